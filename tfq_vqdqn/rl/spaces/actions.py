"""An action space as an agent sees it.

An agent works with action numbers counted from 0, or with continuous values of about -1 to 1. Indexing one of these
objects turns that into the environment's own action, and `len` is the number of outputs that a model needs. A Discrete
space is a plain `range`.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tfq_vqdqn.rl.envs.wrappers import layers_of, layers_within
from tfq_vqdqn.rl.spaces.layout import UNBOUNDED

# An integer Box with more values than this in an entry is treated as continuous, and rounded.
_MOST_CATEGORIES = 32


@dataclass(frozen=True)
class SeveralActions:
    """MultiDiscrete, MultiBinary or a small integer Box. The outputs are the logits of each part in turn."""

    sizes: list[int]
    start: list[int]
    shape: list[int]
    dtype: str = "int64"

    def __len__(self) -> int:
        return sum(self.sizes)

    def __getitem__(self, choice: Any) -> np.ndarray:
        return np.add(choice, self.start).astype(self.dtype).reshape(self.shape)

    @cached_property
    def parts(self) -> list[slice]:
        ends = np.cumsum(self.sizes).tolist()
        return [slice(end - size, end) for size, end in zip(self.sizes, ends, strict=True)]


@dataclass(frozen=True)
class ContinuousActions:
    """A Box. Values of -1 to 1 span each entry's bounds, and are clipped to them.

    Attributes:
        low, high: A missing bound is None.
        origin: Where an entry lacks a bound, the value is added to this, so that -1 to 1 lie within the space.
    """

    low: list[float | None]
    high: list[float | None]
    shape: list[int]
    dtype: str
    origin: list[float] | None = None

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, choice: Any) -> np.ndarray:
        low, high, centre, half_range = self._ranges
        action = np.minimum(np.maximum(centre + half_range * choice, low), high)
        return (action if self.dtype.startswith("float") else action.round()).astype(self.dtype).reshape(self.shape)

    @property
    def is_bounded(self) -> bool:
        return None not in (*self.low, *self.high)

    @cached_property
    def _ranges(self) -> tuple[np.ndarray, ...]:
        low = np.array([-np.inf if bound is None else bound for bound in self.low])
        high = np.array([np.inf if bound is None else bound for bound in self.high])
        origin = np.array(self.origin or [0.0] * len(low))
        ends = np.where(np.isfinite(high - low), [low, high], [origin - 1, origin + 1])
        return low, high, ends.mean(0), (ends[1] - ends[0]) / 2


Actions = range | SeveralActions | ContinuousActions


def spaces_of(env: Any) -> tuple[gym.Space, gym.Space]:
    """The observations and actions of one environment, also within a vector environment."""
    if isinstance(env, gym.vector.VectorEnv):
        return env.single_observation_space, env.single_action_space
    if not isinstance(env, gym.Env):
        raise ValueError(f"expected a gymnasium environment, such as gym.make('CartPole-v1'), got {env!r}")
    return env.observation_space, env.action_space


def actions_of(env: Any) -> Actions:
    space = spaces_of(env)[1]
    if isinstance(space, spaces.Discrete):
        return range(int(space.start), int(space.start + space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return _several(space, space.start, space.nvec)
    if isinstance(space, spaces.MultiBinary):
        return _several(space, np.zeros(space.shape, int), np.full(space.shape, 2))
    if not isinstance(space, spaces.Box):
        raise ValueError(f"the action space {space} is not supported: use Discrete, MultiDiscrete, MultiBinary or Box")
    low, high = _true_bounds(env, space)
    if not np.issubdtype(space.dtype, np.floating) and (high - low < _MOST_CATEGORIES).all():
        return _several(space, low.astype(int), (high - low + 1).astype(int))
    origin = np.where(np.isfinite(high - low), 0, np.clip(0, low + 1, high - 1)).ravel()
    lows, highs = ([bound if np.isfinite(bound) else None for bound in side.ravel().tolist()] for side in (low, high))
    dtype = np.dtype(space.dtype).name
    return ContinuousActions(lows, highs, list(space.shape), dtype, origin.tolist() if origin.any() else None)


def _several(space: gym.Space, start: np.ndarray, sizes: np.ndarray) -> SeveralActions:
    shape, dtype = list(space.shape or ()), np.dtype(space.dtype).name
    return SeveralActions(sizes.ravel().tolist(), start.ravel().tolist(), shape, dtype)


def _true_bounds(env: Any, space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """A wrapper that only clips, such as `ClipAction`, declares no bounds. The ones that matter are then further in."""
    for outer, inner in pairwise([*layers_of(env), *layers_within(env)]):
        if not isinstance(inner_space := spaces_of(inner)[1], spaces.Box) or space.is_bounded():
            break
        if inner_space != space and not _only_clips(outer, inner_space):
            break
        space = inner_space
    low, high = space.low.astype(float), space.high.astype(float)
    return np.where(low > -UNBOUNDED, low, -np.inf), np.where(high < UNBOUNDED, high, np.inf)


def _only_clips(wrapper: Any, inner: spaces.Box) -> bool:
    """Whether it passes on unchanged the actions that are within the inner bounds."""
    wrapper = getattr(wrapper, "wrapper", wrapper)  # gymnasium's vector wrappers hold the plain one
    if not isinstance(wrapper, gym.ActionWrapper) or wrapper.action_space.shape != inner.shape:
        return False
    low, high = np.maximum(inner.low, -UNBOUNDED), np.minimum(inner.high, UNBOUNDED)
    probes = ((low + share * (high - low)).astype(inner.dtype) for share in (0.0, 0.3, 1.0))
    return all(np.allclose(wrapper.action(probe), probe) for probe in probes)


def check_allows_any(actions: Actions, mask: np.ndarray) -> None:
    parts = actions.parts if isinstance(actions, SeveralActions) else [slice(None)]
    if not all(np.count_nonzero(mask[part]) for part in parts):
        raise ValueError("the action mask allows no action, but the episode has not terminated")


def actions_config(actions: Actions) -> Any:
    return [actions.start, actions.stop] if isinstance(actions, range) else asdict(actions)


def actions_from_config(config: Any) -> Actions:
    if isinstance(config, list):
        return range(*config)
    return SeveralActions(**config) if "sizes" in config else ContinuousActions(**config)
