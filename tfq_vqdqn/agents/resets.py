"""Starts each episode from a seed of its own, so that a resumed run needs no state from the environment."""

import hashlib
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

_USE_ONLY_NP_RANDOM = (
    "gymnasium.envs.toy_text",
    "gymnasium.envs.classic_control",
    "gymnasium.wrappers.common",
    "tfq_vqdqn.",
)


def episode_starter(env: gym.Env, first_seed: int) -> Callable[[int], Any]:
    """A function from an episode's number to its first observation."""
    layers = [env]
    while isinstance(layers[-1], gym.Wrapper):
        layers.append(layers[-1].env)
    if not all(type(layer).__module__.startswith(_USE_ONLY_NP_RANDOM) for layer in layers):
        # Below 2**32, since many environments pass it to NumPy's legacy seeding.
        return lambda episode: env.reset(seed=(first_seed + episode) % 2**32)[0]

    # A seeded reset builds a new generator, which takes as long as a fused step. Setting its state does not.
    generator = np.random.Generator(np.random.PCG64(0))

    def start(episode: int) -> Any:
        digest = hashlib.blake2b(b"%d %d" % (first_seed, episode), digest_size=16).digest()
        state = {"state": int.from_bytes(digest, "little"), "inc": 1}
        generator.bit_generator.state = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}
        layers[-1].np_random = generator
        return env.reset()[0]

    return start
