"""A digest of what an environment does and holds, so that runs on different data are never pooled."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium as gym
import numpy as np

from tfq_vqdqn.experiments.configs.code_identity import short_digest
from tfq_vqdqn.rl.collector import Collector
from tfq_vqdqn.rl.envs.wrappers import layers_of
from tfq_vqdqn.rl.evaluation.random_play import random_policy
from tfq_vqdqn.rl.spaces.actions import actions_of

_STEPS = 100


def data_digest(make_env: Callable[[], gym.Env]) -> str:
    """Covers a short seeded stretch of random play, and the arrays and tables that the environment keeps.

    The arrays show a change in rows that the play does not reach. Everything is sampled twice, and what differs
    between the two is left out, so that an environment that ignores its seed still keeps its runs.
    """
    first, second = _sample(make_env), _sample(make_env)
    return short_digest(repr(sorted(first.items() & second.items())).encode())


def _sample(make_env: Callable[[], gym.Env]) -> dict[str, str]:
    with _seeded_global_generators(), make_env() as env:
        parts = {"play": _digest(list(_random_play(env)))}
        for depth, layer in enumerate(layers_of(env)):
            for name, value in vars(layer).items():
                if (numbers := _numbers_in(value)) is not None:
                    parts[f"{depth} {name}"] = _digest(numbers)
    return parts


@contextmanager
def _seeded_global_generators() -> Iterator[None]:
    """Many environments draw from these, whatever seed `reset` is given."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _random_play(env: gym.Env) -> Iterator[str]:
    """A digest of each step. An error ends the play; the runs themselves will report it."""
    with suppress(Exception):
        actions = actions_of(env)
        collector = Collector([env], actions, encode=_digests, first_seed=0, limit=None, obeys_masks=True)
        policy = random_policy(actions, seed=0)
        for _ in range(_STEPS):
            collector.start_episodes()
            (step,) = collector.step(policy)
            yield _digest([step.observation, step.reward, step.next_observation])


def _numbers_in(value: Any) -> np.ndarray | None:
    """Those of an array, a list of numbers or a pandas table; None for anything else."""
    if hasattr(value, "select_dtypes"):
        value = value.select_dtypes("number")
    if isinstance(value, list | tuple) or hasattr(value, "__array__"):
        with suppress(Exception):  # a ragged list, or an array that NumPy cannot read
            numbers = np.asarray(value)
            return numbers if numbers.ndim and numbers.dtype.kind in "biuf" else None
    return None


def _digest(value: Any) -> str:
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        return short_digest("".join(map(_digest, value)).encode())
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "biuf":
        return short_digest(str(value).encode())
    # Single precision hides the last digits, in which processors and library versions differ.
    return short_digest(numbers.astype(np.float32).tobytes())


def _digests(values: list[Any]) -> list[str]:
    return [_digest(value) for value in values]
