"""Exact Q-values by value iteration, where an environment gives its transition table, and an agent's error."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tfq_vqdqn.rl.envs.lake import FrozenLake
from tfq_vqdqn.rl.envs.masks import is_masked
from tfq_vqdqn.rl.envs.wrappers import layers_of

_MOST_SWEEPS, _MOST_STATES = 50_000, 20_000
_TOY_TASKS = "gymnasium.envs.toy_text"


def exact_q_values(env: gym.Env, gamma: float) -> tuple[list[int], np.ndarray] | None:
    """The states in which an episode can act, and the best policy's Q-values there. Time limits are left aside.

    None without a table `P` as in gymnasium's toy tasks, or under a wrapper that may change the task.
    """
    base: Any
    *wrappers, base = layers_of(env)
    plain = all(type(wrapper).__module__ == "gymnasium.wrappers.common" for wrapper in wrappers)
    if any(kind.__module__.startswith(_TOY_TASKS) for kind in type(base).__mro__):  # whose table a subclass may outdate
        follows_table = base.step.__module__.startswith((_TOY_TASKS, FrozenLake.__module__))
        plain &= follows_table and not getattr(base, "fickle_passenger", False)
    discrete = all(isinstance(space, gym.spaces.Discrete) for space in (env.observation_space, env.action_space))
    if not (plain and discrete and isinstance(getattr(base, "P", None), Mapping)) or len(base.P) > _MOST_STATES:
        return None
    starts = getattr(base, "initial_state_distrib", None)
    states = [env.reset(seed=0)[0]] if starts is None else np.flatnonzero(starts).tolist()
    try:
        actions, rows = len(base.P[states[0]]), list(_transitions(base.P, states))
    except (TypeError, ValueError, LookupError):  # some other thing of that name
        return None
    entries, followers, rewards, going_on = map(np.array, zip(*rows, strict=True))
    discounts = gamma * going_on
    values = np.zeros(len(states))
    for _ in range(_MOST_SWEEPS):
        q = np.bincount(entries, rewards + discounts * values[followers]).reshape(-1, actions)
        earlier, values = values, q.max(1)
        if np.abs(values - earlier).max() <= 1e-10 * np.abs(values).max():
            return states, q
    return None


def _transitions(table: Mapping[int, Any], states: list[int]) -> Iterator[tuple[int, int, float, float]]:
    """(entry of Q, next state's place, expected reward, probability of going on). It adds new ones to `states`."""
    places, entries = {state: place for place, state in enumerate(states)}, itertools.count()
    for state in states:
        for action, entry in zip(sorted(table[state]), entries, strict=False):
            for probability, after, reward, terminated in table[state][action]:
                if probability and not terminated and places.setdefault(after, len(states)) == len(states):
                    states.append(after)
                yield entry, places.get(after, 0), probability * reward, probability * (not terminated)


def q_errors(agent: Any, env: gym.Env) -> dict[str, float]:
    """The mean and largest error over states and allowed actions, and the share of states whose action is optimal.

    Under advantage learning, the exact values have their gaps widened as the agent's are. An agent with memory has
    no one value for a state.
    """
    if agent.has_memory or not (found := exact_q_values(env, agent.options.gamma)):
        return {}
    (states, exact), learned = found, agent.predict(found[0])
    allowed = np.ones(exact.shape, bool)
    if is_masked(env, exact.shape[1], agent.options.masks):
        if not (mask_of := getattr(env.unwrapped, "action_mask", None)):
            return {}
        allowed = np.array(list(map(mask_of, states)), bool)
    best = exact.max(1, keepdims=True)
    errors = np.abs(learned - best + (best - exact) / (1 - getattr(agent.options, "gap", 0)))[allowed]
    chosen = np.take_along_axis(exact, np.where(allowed, learned, -np.inf).argmax(1)[:, None], 1)
    optimal = chosen >= best - 1e-8 * np.abs(exact).max()
    return {"q_error": errors.mean(), "largest_q_error": errors.max(), "optimal_share": optimal.mean()}
