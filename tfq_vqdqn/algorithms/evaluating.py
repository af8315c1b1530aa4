"""Sets up an agent's greedy play: its environments, on training's statistics, and what a backend would be sent."""

import math
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING

import gymnasium as gym

from tfq_vqdqn.common.seeding import derive_seed, resolve_seed
from tfq_vqdqn.common.settings import Count, Settings, Whole
from tfq_vqdqn.quantum.devices.options import Estimate
from tfq_vqdqn.rl.envs.normalisers import Normalisers
from tfq_vqdqn.rl.evaluation.greedy import MAX_TABLE_STATES
from tfq_vqdqn.rl.evaluation.play import Evaluation, Policy, play

if TYPE_CHECKING:
    from tfq_vqdqn.algorithms.agent import Agent
    from tfq_vqdqn.quantum.devices.device import Device

_MOST_SIDE_BY_SIDE = 256


class _Episodes(Settings):
    episodes: Count
    max_steps: Count | None
    steps: Whole


def evaluate(
    agent: "Agent",
    env: gym.Env | Callable[[], gym.Env],
    episodes: int,
    device: "Device | None",
    seed: int | None,
    max_steps: int | None,
    table: bool,
    steps: int,
    stand_in: Policy | None = None,
) -> Evaluation:
    """See `Agent.evaluate`. A `stand_in` plays in the agent's place."""
    asked = _Episodes(episodes=episodes, max_steps=max_steps, steps=steps)
    first_seed = derive_seed(agent.seed if seed is None else resolve_seed(seed), "evaluation")
    with ExitStack() as stack:
        stack.enter_context(agent.holding_still())
        envs = _open(agent, env, min(asked.episodes, _MOST_SIDE_BY_SIDE) if device and not table else 1, stack)
        limit = asked.max_steps or agent.step_limit(envs[0])

        def play_on(chosen: "Device | None") -> Evaluation:
            policy, masks = stand_in or agent.greedy_policy(chosen, table), agent.options.masks
            return play(envs, policy, agent.actions, asked.episodes, first_seed, limit, masks, asked.steps)

        stack.enter_context(
            device.one_call(lambda: _cost(agent, play_on(None), len(envs), table)) if device else nullcontext()
        )
        result = play_on(device)
    return result


def _open(agent: "Agent", env: gym.Env | Callable[[], gym.Env], wanted: int, stack: ExitStack) -> list[gym.Env]:
    """The environments use training's statistics until `stack` closes."""
    envs: list[gym.Env] = []
    statistics = agent.statistics
    for _ in range(wanted if callable(env) else 1):
        if not isinstance(one := env() if callable(env) else env, gym.Env):
            raise ValueError(
                f"evaluation needs one gymnasium environment, or a function that makes one, got {one!r:.80}"
            )
        agent.bind(one)
        if any(one.unwrapped is other.unwrapped for other in envs):
            break  # the function hands out one environment again and again
        envs.append(one)
        if agent.trains_on(one):
            agent.env_was_borrowed = True
        elif callable(env):
            stack.callback(one.close)
        if (normalisers := Normalisers(one)) or statistics:
            stack.enter_context(normalisers.frozen_at(statistics))
    return envs


def _cost(agent: "Agent", rehearsal: Evaluation, side_by_side: int, table: bool) -> Estimate:
    """Episodes are taken to last as long as they do without noise."""
    assert agent.layout
    if table:
        return agent.cost_of_reading(len(agent.all_rows()))
    steps = sum(rehearsal.lengths)
    alone = side_by_side == 1 < len(rehearsal.lengths)
    tip = "Given a function that makes the environment, episodes would share jobs. " if alone else ""
    if 0 < agent.layout.state_count < min(steps, MAX_TABLE_STATES):
        tip += f"With table=True, one job would read all {len(agent.all_rows())} states."
    jobs = max(*rehearsal.lengths, math.ceil(steps / side_by_side))
    return Estimate(jobs, agent.cost_of_reading(steps).circuits, "about ", tip)
