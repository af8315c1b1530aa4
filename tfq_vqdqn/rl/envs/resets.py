"""Starts each episode from a seed of its own, so that a resumed run needs no state from the environment."""

import hashlib
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from tfq_vqdqn.rl.envs.wrappers import layers_of

_USE_ONLY_NP_RANDOM = (
    "gymnasium.envs.toy_text",
    "gymnasium.envs.classic_control",
    "gymnasium.wrappers.common",
    "tfq_vqdqn.",
)

Starter = Callable[[int], tuple[Any, dict[str, Any]]]


def episode_starter(env: gym.Env, first_seed: int) -> Starter:
    """A function from an episode's number to what `reset` gives. Wrappers do not change which episode that is."""
    *wrappers, base = layers_of(env)

    def seed_of(episode: int) -> int:
        return (first_seed + episode) % 2**32  # many environments pass it to NumPy's legacy seeding

    if not _uses_only_np_random(base):
        return lambda episode: env.reset(seed=seed_of(episode))

    # A seeded reset builds a new generator, which takes as long as a fused step. Setting its state does not.
    generator = np.random.Generator(np.random.PCG64(0))
    wrappers_need_seed = not all(map(_uses_only_np_random, wrappers))

    def start(episode: int) -> tuple[Any, dict[str, Any]]:
        digest = hashlib.blake2b(b"%d %d" % (first_seed, episode), digest_size=16).digest()
        state = {"state": int.from_bytes(digest, "little"), "inc": 1}
        generator.bit_generator.state = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}
        base.np_random = generator
        return _reset_seeding_only_wrappers(env, seed_of(episode)) if wrappers_need_seed else env.reset()

    return start


def _uses_only_np_random(layer: gym.Env) -> bool:
    return type(layer).__module__.startswith(_USE_ONLY_NP_RANDOM) and "reset" not in vars(layer)


def _reset_seeding_only_wrappers(env: gym.Env, given: int) -> tuple[Any, dict[str, Any]]:
    """The environment itself is seeded already. A seed that a wrapper puts in this one's place still reaches it."""
    base: Any = env.unwrapped
    reset = base.reset
    base.reset = lambda *, seed=None, options=None: reset(seed=None if seed == given else seed, options=options)
    try:
        return env.reset(seed=given)
    finally:
        del base.reset
