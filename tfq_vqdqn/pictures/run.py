"""One run's learning curve and policy."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tfq_vqdqn.envs.masks import mask_reader
from tfq_vqdqn.envs.normalisers import Normalisers
from tfq_vqdqn.pictures.style import line_style, panels

if TYPE_CHECKING:
    from tfq_vqdqn.agents.agent import Agent

_ARROWS = "←↓→↑"
_MOST_LISTED_STATES = 64
_SAMPLED_STEPS = 500


def learning_curve(log: Mapping[str, Sequence[Any]], target: float | None) -> Figure:
    table = pd.DataFrame(log, index=np.arange(1, len(log["return"]) + 1))
    returns = table["return"][table["finished"] == 1]
    window = max(1, min(50, len(returns) // 10))
    figure, (panel,) = panels(width=7.5, height=4)
    panel.plot(returns, ".", color="0.7", markersize=4, label="training episode")
    panel.plot(returns.rolling(window, min_periods=1).mean(), **line_style(0), label=f"mean of the last {window}")
    if "greedy_return" in table:
        panel.plot(table["greedy_return"].dropna(), "o", color=line_style(1)["color"], markersize=3, label="greedy")
    if target is not None:
        panel.axhline(target, color="black", linewidth=0.8, linestyle="--", label=f"target {target:g}")
    panel.set(xlabel="episode", ylabel="return")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def policy_picture(agent: "Agent", env: gym.Env) -> Figure:
    """Arrows on a lake, a table of few discrete states, or else the actions along greedy play."""
    assert agent.layout
    if not isinstance(agent.actions, range):
        return _trace(agent, env)
    if isinstance(env.unwrapped, FrozenLakeEnv) and agent.layout.state_count == np.size(env.unwrapped.desc):
        return _lake(agent, np.asarray(env.unwrapped.desc, str))
    masked = mask_reader(env, len(agent.actions), agent.options.masks)(*env.reset(seed=0)) is not None
    if 0 < agent.layout.state_count <= _MOST_LISTED_STATES and not masked:
        return _table(agent, agent.all_rows())
    with Normalisers(env).frozen_at(agent.statistics):
        return _trajectory(agent, env)


def _quantity(agent: "Agent") -> str:
    return "Q-value" if "epsilon" in agent.log else "score"


def _trace(agent: "Agent", env: gym.Env) -> Figure:
    """Each entry of the action, along one greedy episode."""
    actions, read_mask = list[np.ndarray](), mask_reader(env, len(agent.actions), agent.options.masks)
    with Normalisers(env).frozen_at(agent.statistics):
        (observation, info), ended = env.reset(seed=0), False
        while not ended and len(actions) < _SAMPLED_STEPS:
            actions.append(agent.choose(observation, read_mask(observation, info)))
            observation, _, terminated, truncated, info = env.step(actions[-1])
            ended = terminated or truncated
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
    marks = dict(zip(live, (_ARROWS[action] for action in q.argmax(1)), strict=True))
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
    panel.set_xticks(range(len(rows)), names, rotation=90 * (rows.shape[1] > 1), fontsize=8)
    panel.set_yticks(range(q.shape[1]), list(map(str, agent.actions)))
    panel.set(xlabel="observation", ylabel="action", title="The greedy action is marked")
    return figure


def _trajectory(agent: "Agent", env: gym.Env) -> Figure:
    assert agent.layout
    observations, actions, ended, read_mask = [], [], True, mask_reader(env, len(agent.actions), agent.options.masks)
    for step in range(_SAMPLED_STEPS):
        if ended or step % 125 == 0:
            observation, info = env.reset(seed=step)
        observations.append(agent.layout.rows([observation])[0])
        actions.append(agent.choose(observation, read_mask(observation, info)))
        observation, _, terminated, truncated, info = env.step(actions[-1])
        ended = terminated or truncated
    rows, chosen = np.array(observations), pd.Series(actions)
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
