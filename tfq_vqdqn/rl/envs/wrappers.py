"""What can be read off an environment and its wrappers."""

from typing import Any
from weakref import WeakKeyDictionary

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

DEFAULT_STEP_LIMIT = 10_000

_local_copies: WeakKeyDictionary[AsyncVectorEnv, gym.Env] = WeakKeyDictionary()


def layers_of(env: Any) -> list[Any]:
    """The outermost wrapper first, and the environment itself last."""
    layers = [env]
    while isinstance(layers[-1], gym.Wrapper | gym.vector.VectorWrapper):
        layers.append(layers[-1].env)
    return layers


def layers_within(env: Any) -> list[Any]:
    """The layers of one sub-environment of a vector environment, to look at. Empty if it has none."""
    base = layers_of(env)[-1]
    if isinstance(base, SyncVectorEnv):
        return layers_of(base.envs[0])
    if not isinstance(base, AsyncVectorEnv):
        return []
    if base not in _local_copies:  # the real ones are in other processes
        _local_copies[base] = base.env_fns[0]()
        _local_copies[base].close()
    return layers_of(_local_copies[base])


def step_limit(env: Any) -> int:
    """A length that no episode of an environment with a time limit passes, or the default for one without."""
    layers = layers_within(env) or layers_of(env)
    limits = [layer._max_episode_steps for layer in layers if isinstance(layer, gym.wrappers.TimeLimit)]
    registered = getattr(layers[-1].spec, "max_episode_steps", None)
    return int(max(limits, default=registered or DEFAULT_STEP_LIMIT))
