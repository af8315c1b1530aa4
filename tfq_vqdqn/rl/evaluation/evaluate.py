"""Plays an agent's policy without learning: on which environments, with which statistics, and for how long."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from tfq_vqdqn.common.seeding import derive_seed, resolve_seed
from tfq_vqdqn.common.settings import Count, Settings, Whole
from tfq_vqdqn.quantum.devices.options import Estimate
from tfq_vqdqn.rl.collector import Collector, Episode, Policy
from tfq_vqdqn.rl.envs.normalisers import Normalisers
from tfq_vqdqn.rl.evaluation.players import MAX_TABLE_STATES, player_for
from tfq_vqdqn.rl.evaluation.result import Evaluation

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device
    from tfq_vqdqn.rl.agent import Agent

_MOST_SIDE_BY_SIDE = 256
# After this many episodes with the very same actions and rewards, the task is taken to be deterministic.
_ENOUGH_EQUAL_EPISODES = 200


class _Length(Settings):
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
    sample: bool = False,
) -> Evaluation:
    """See `Agent.evaluate`. A `stand_in` plays in the agent's place."""
    length = _Length(episodes=episodes, max_steps=max_steps, steps=steps)
    agent._check_device(device)
    if sample and not agent.samples_actions:
        raise ValueError(f"sample=True draws from a policy's distribution, and {type(agent).__name__} is deterministic")
    first_seed = derive_seed(agent.seed if seed is None else resolve_seed(seed), "evaluation")
    with ExitStack() as stack:
        stack.enter_context(agent._lock)
        envs = _open(agent, env, min(length.episodes, _MOST_SIDE_BY_SIDE) if device and not table else 1, stack)
        actions, limit = agent._actions_in(envs[0]), length.max_steps or agent.options.max_episode_steps

        def play_on(device: "Device | None") -> Evaluation:
            # Players take raw observations, so the collector's encoding is the identity.
            collector = Collector(envs, actions, list, first_seed, limit, agent.options.masks)
            if stand_in:
                return _play(collector, stand_in, length)
            player = player_for(agent, device, table, np.random.default_rng(first_seed) if sample else None)
            return replace(_play(collector, player.act, length), noise=player.noise_report())

        if device:
            stack.enter_context(device.one_call(lambda: _cost(agent, play_on(None), len(envs), table)))
        return play_on(device)


def _play(collector: Collector, policy: Policy, length: _Length) -> Evaluation:
    """Further episodes start for as long as those that have ended took fewer than `length.steps` steps."""
    results: dict[int, tuple[float, int, bool]] = {}
    first: Episode | None = None
    steps, all_equal = 0, True
    collector.start_episodes(length.episodes)
    while collector.running:
        collector.step(policy)
        while collector.ended:
            episode = collector.ended.popleft()
            results[episode.number] = episode.total_reward, len(episode.rewards), episode.ending == "limit"
            steps += len(episode.rewards)
            first = first or episode
            all_equal = all_equal and episode.rewards == first.rewards and _same_actions(episode, first)
            wants_steps = steps < length.steps and not (all_equal and len(results) >= _ENOUGH_EQUAL_EPISODES)
            if collector.started < length.episodes or wants_steps:
                collector.start_episodes(1)
    returns, lengths, cut = zip(*(results[number] for number in sorted(results)), strict=True)
    return Evaluation(list(returns), list(lengths), sum(cut))


def _same_actions(episode: Episode, other: Episode) -> bool:
    if type(episode.actions[0]) is int:
        return episode.actions == other.actions
    return np.array_equal(episode.actions, other.actions)


def _open(agent: "Agent", env: Any, wanted: int, stack: ExitStack) -> list[gym.Env]:
    """The environments use training's statistics until `stack` closes."""
    envs: list[gym.Env] = []
    statistics = agent.statistics
    for _ in range(wanted if callable(env) else 1):
        one = env() if callable(env) else env
        if not isinstance(one, gym.Env):
            raise ValueError(
                f"evaluation needs one gymnasium environment, or a function that makes one, got {one!r:.80}"
            )
        if any(one.unwrapped is other.unwrapped for other in envs):
            break  # the function hands out one environment again and again
        if not agent.steps:  # an agent that has trained keeps its spaces
            agent.bind(one)
        envs.append(one)
        borrowed = agent._loop is not None and agent._loop.lend(one)
        if callable(env) and not borrowed:
            stack.callback(one.close)
        if (normalisers := Normalisers(one)) or statistics:
            stack.enter_context(normalisers.frozen_at(statistics))
    return envs


def _cost(agent: "Agent", rehearsal: Evaluation, side_by_side: int, table: bool) -> Estimate:
    """What a backend would be sent, if episodes last as long as they do without noise."""
    if table:
        return agent.cost_of_reading(len(agent.all_rows()))
    steps, tip = sum(rehearsal.lengths), ""
    if side_by_side == 1 < len(rehearsal.lengths):
        tip += "Given a function that makes the environment, episodes would share jobs. "
    if 0 < agent.layout.state_count < min(steps, MAX_TABLE_STATES) and not agent.has_memory:
        tip += f"With table=True, one job would read all {len(agent.all_rows())} states."
    jobs = max(*rehearsal.lengths, math.ceil(steps / side_by_side))
    return Estimate(jobs, agent.cost_of_reading(steps).circuits, "about ", tip)
