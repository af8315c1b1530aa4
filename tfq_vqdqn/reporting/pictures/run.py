"""One run's learning curve and policy."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv
from matplotlib.ticker import MaxNLocator

from tfq_vqdqn.common.figure import Figure
from tfq_vqdqn.reporting.pictures.episodes import running_mean, training_returns
from tfq_vqdqn.reporting.pictures.style import REFERENCE_LINE, line_style, panels, return_axis
from tfq_vqdqn.rl.envs.masks import is_masked
from tfq_vqdqn.rl.envs.watching import Watched

if TYPE_CHECKING:
    from tfq_vqdqn.rl.agent import Agent

_ARROWS = "←↓→↑"
_MOST_LISTED_STATES, _MOST_SCATTERED = 64, 8
_SAMPLED_STEPS = 500
_MOST_DOTS = 5000


def learning_curve(log: Mapping[str, Sequence[Any]], target: float | None, environments: int = 1) -> Figure:
    table = pd.DataFrame(log, index=np.arange(1, len(log["return"]) + 1))
    returns = training_returns(table, environments)["return"]
    window = max(environments, min(50, len(returns) // 10), len(returns) // 100)
    figure, (panel,) = panels(width=7.5, height=4)
    panel.plot(
        returns.iloc[:: 1 + len(returns) // _MOST_DOTS], ".", color="0.7", markersize=4, label="training episode"
    )
    panel.plot(running_mean(returns, window, environments), **line_style(0), label=f"mean of the last {window}")
    if "greedy_return" in table:
        panel.plot(table["greedy_return"].dropna(), "o", color=line_style(1)["color"], markersize=3, label="greedy")
    if target is not None:
        panel.axhline(target, **REFERENCE_LINE, label=f"target {target:g}")
    shown = pd.concat([returns, table["greedy_return"].dropna()]) if "greedy_return" in table else returns
    return_axis(panel, "return", shown.index, shown, target)
    panel.set_xlabel("episode")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def policy_picture(agent: "Agent", env: gym.Env) -> Figure | None:
    """Arrows on a lake, a table of few discrete states, or the actions along greedy play; or None.

    The scatter plot shows two entries of the observation, so it is left out where those are labels, or two of many.
    """
    layout = agent.layout
    assert layout
    if not isinstance(agent.actions, range) or agent.has_memory:  # with memory, an observation has no one action
        return _trace(agent, env)
    if agent.policy():  # its action depends on its memory, and not on the observation alone
        return None
    if isinstance(env.unwrapped, FrozenLakeEnv) and layout.state_count == np.size(env.unwrapped.desc):
        return _lake(agent, np.asarray(env.unwrapped.desc, str))
    masked = is_masked(env, len(agent.actions), agent.options.masks)
    if 0 < layout.state_count <= _MOST_LISTED_STATES and not masked:
        return _table(agent, agent.all_rows())
    return None if layout.is_labels or layout.width > _MOST_SCATTERED else _trajectory(agent, env)


def _quantity(agent: "Agent") -> str:
    return "Q-value" if agent.gives_q_values else "logit" if agent.samples_actions else "output"


def _greedy_steps(agent: "Agent", env: gym.Env, **length: Any) -> tuple[np.ndarray, list[Any]]:
    """The observations of greedy play, as rows, and the action taken on each."""
    layout, seen = agent.layout, list[tuple[Any, np.ndarray]]()
    assert layout
    agent.evaluate(Watched(env, lambda action, state: seen.append((action, layout.rows([state])[0].copy()))), **length)
    steps = [(row, action) for (_, row), (action, _) in pairwise(seen) if action is not None]
    return np.array([row for row, _ in steps]), [action for _, action in steps]


def _trace(agent: "Agent", env: gym.Env) -> Figure:
    """Each entry of the action, along one greedy episode."""
    actions = _greedy_steps(agent, env, episodes=1, max_steps=min(_SAMPLED_STEPS, agent.step_limit(env)))[1]
    figure, (panel,) = panels(width=6.4, height=4)
    for entry, values in enumerate(np.reshape(actions, (len(actions), -1)).T[:10]):
        panel.plot(values, label=f"action[{entry}]", **line_style(entry))
    panel.set(xlabel="step", ylabel="action", title="One greedy episode")
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _lake(agent: "Agent", tiles: np.ndarray) -> Figure:
    live = np.flatnonzero(~np.isin(tiles, ["H", "G"]))
    live = live[live < len(agent.all_rows())]
    q = agent.predict(live)
    values = np.full(tiles.size, np.nan)
    values[live] = q.max(1)
    figure, (panel,) = panels(width=5.4, height=4.6)
    panel.set_facecolor("0.85")
    figure.colorbar(panel.imshow(values.reshape(tiles.shape), cmap="summer"), label=f"best {_quantity(agent)}")
    marks = dict(zip(map(int, live), (_ARROWS[action] for action in q.argmax(1)), strict=True))
    for state, ((row, column), tile) in enumerate(np.ndenumerate(tiles)):
        text, size = (marks[state], 90) if state in marks else ({"H": "hole", "G": "goal"}.get(tile, ""), 44)
        panel.text(column, row, text, ha="center", va="center", fontsize=size / len(tiles))
        if tile == "S":
            panel.text(column, row - 0.33, "start", ha="center", va="center", fontsize=36 / len(tiles))
    panel.set(xticks=[], yticks=[], title="Greedy policy")
    return figure


def _table(agent: "Agent", rows: np.ndarray) -> Figure:
    q = agent.predict(rows)
    figure, (panel,) = panels(width=max(5, 2 + 0.22 * len(rows)), height=max(2.8, 1.5 + 0.25 * q.shape[1]))
    figure.colorbar(panel.imshow(q.T, aspect="auto", cmap="viridis"), label=_quantity(agent))
    panel.plot(q.argmax(1), "o", color="white", markeredgecolor="black")
    names = [",".join(f"{value:g}" for value in row) for row in rows]
    panel.set_xticks(range(len(rows)), names, rotation=90 if rows.shape[1] > 1 else 0, fontsize=8)
    panel.set_yticks(range(q.shape[1]), list(map(str, agent.actions)))
    panel.set(xlabel="observation", ylabel="action", title="The greedy action is marked")
    return figure


def _trajectory(agent: "Agent", env: gym.Env) -> Figure:
    rows, actions = _greedy_steps(agent, env, episodes=4, steps=_SAMPLED_STEPS, max_steps=_SAMPLED_STEPS // 4)
    chosen = pd.Series(actions)
    # The two entries whose means differ most between actions.
    table = pd.DataFrame(rows)
    explained = (table.groupby(chosen).transform("mean").var() / table.var()).fillna(0)
    first, *others = explained.sort_values(ascending=False, kind="stable").index
    heights = rows[:, others[0]] if others else chosen.to_numpy()
    figure, (panel,) = panels(width=6.4, height=4.4)
    for action in sorted(set(actions)):
        here = (chosen == action).to_numpy()
        colour = line_style(agent.actions.index(action))["color"]
        panel.plot(rows[here, first], heights[here], ".", color=colour, label=f"action {action}")
    panel.set(xlabel=f"observation[{first}]", ylabel=f"observation[{others[0]}]" if others else "action")
    panel.set_title("Greedy actions along greedy play")
    figure.legend(loc="outside right upper", frameon=False)
    return figure
