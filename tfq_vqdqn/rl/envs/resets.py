"""Starts each episode from a seed of its own, so that a resumed run needs no state from the environment."""

import hashlib
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from tfq_vqdqn.rl.envs.checks import RESET_RULE, checked_reset
from tfq_vqdqn.rl.envs.wrappers import layers_of

_TASKS_THAT_USE_ONLY_NP_RANDOM = ("gymnasium.envs.toy_text", "gymnasium.envs.classic_control", "tfq_vqdqn.")

Reset = Callable[[int], tuple[Any, dict[str, Any]]]


def seeded_reset(env: gym.Env, first_seed: int) -> Reset:
    """A function from an episode's number to its first observation and info."""

    def reset_with_seed(episode: int) -> tuple[Any, dict[str, Any]]:
        try:
            return checked_reset(env.reset(seed=(first_seed + episode) % 2**32))  # the range of NumPy's legacy seeds
        except TypeError as error:
            if "reset() got an unexpected keyword argument" in str(error):
                raise ValueError(f"{RESET_RULE}: {error}") from None
            raise

    if not _uses_only_np_random(env):
        return reset_with_seed

    # A seeded reset builds a new generator, which takes as long as a whole step of training. Setting a state does not.
    generator, base = np.random.Generator(np.random.PCG64(0)), env.unwrapped

    def reset_from_state(episode: int) -> tuple[Any, dict[str, Any]]:
        digest = hashlib.blake2b(b"%d %d" % (first_seed, episode), digest_size=16).digest()
        state = {"state": int.from_bytes(digest, "little"), "inc": 1}
        generator.bit_generator.state = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}
        base.np_random = generator
        return env.reset()

    return reset_from_state


def _uses_only_np_random(env: gym.Env) -> bool:
    """False if any code of the user's takes part in `reset`, since that may want the seed itself."""
    layers = layers_of(env)
    resets = (getattr(layer.reset, "__module__", None) or "" for layer in layers)
    known_task = type(layers[-1]).__module__.startswith(_TASKS_THAT_USE_ONLY_NP_RANDOM)
    return known_task and all(module.startswith(("gymnasium.", "tfq_vqdqn.")) for module in resets)
