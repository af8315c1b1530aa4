"""What can be read off an environment and its wrappers."""

from typing import Any

import gymnasium as gym

DEFAULT_STEP_LIMIT = 10_000


def layers_of(env: Any) -> list[Any]:
    """The outermost wrapper first, and the environment itself last."""
    layers = [env]
    while isinstance(layers[-1], gym.Wrapper | gym.vector.VectorWrapper):
        layers.append(layers[-1].env)
    return layers


def step_limit(env: gym.Env) -> int:
    """A length that no episode of an environment with a time limit passes, or the default for one without."""
    layers = layers_of(env)
    limits = [layer._max_episode_steps for layer in layers if isinstance(layer, gym.wrappers.TimeLimit)]
    registered = getattr(layers[-1].spec, "max_episode_steps", None)
    return int(max(limits, default=registered or DEFAULT_STEP_LIMIT))


def checked_reward(reward: Any) -> float:
    value = float(reward)
    if not -3e38 < value < 3e38:
        raise ValueError(f"the environment gave a reward of {value}; rewards must be finite, not NaN")
    return value
