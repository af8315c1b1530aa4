"""An action space as an agent sees it: `len` counts the model's outputs, and indexing turns a choice into an action.

A Discrete space is a plain `range`.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


@dataclass(frozen=True)
class SeveralActions:
    """MultiDiscrete. The outputs are the scores of each part's options in turn, and a choice counts each from 0."""

    sizes: list[int]
    start: list[int]
    shape: list[int]

    def __len__(self) -> int:
        return sum(self.sizes)

    def __getitem__(self, choice: Any) -> np.ndarray:
        return np.add(choice, self.start).astype(np.int64).reshape(self.shape)

    @cached_property
    def parts(self) -> list[slice]:
        ends = np.cumsum(self.sizes).tolist()
        return [slice(end - size, end) for size, end in zip(self.sizes, ends, strict=True)]


@dataclass(frozen=True)
class ContinuousActions:
    """A Box. A choice of -1 to 1 spans each entry's bounds, and is clipped to them. A missing bound is None."""

    low: list[float | None]
    high: list[float | None]
    shape: list[int]
    dtype: str

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, choice: Any) -> np.ndarray:
        low, high, centre, reach = self._ranges
        return np.minimum(np.maximum(centre + reach * choice, low), high).astype(self.dtype).reshape(self.shape)

    @cached_property
    def _ranges(self) -> tuple[np.ndarray, ...]:
        low = np.array([-np.inf if bound is None else bound for bound in self.low])
        high = np.array([np.inf if bound is None else bound for bound in self.high])
        ends = np.where(np.isfinite(high - low), [low, high], [[-1], [1]])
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
        return SeveralActions(space.nvec.ravel().tolist(), space.start.ravel().tolist(), list(space.shape))
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        low, high = ([x if np.isfinite(x) else None for x in side.ravel().tolist()] for side in (space.low, space.high))
        return ContinuousActions(low, high, list(space.shape), np.dtype(space.dtype).name)
    raise ValueError(f"the action space {space} is not supported: use Discrete, MultiDiscrete or a Box of floats")


def discrete_actions(env: Any) -> range:
    """The environment's actions, or an error that says why Q-learning cannot drive it."""
    if isinstance(env, gym.vector.VectorEnv):
        raise ValueError("Q-learning takes one environment, from gym.make; vq.PPO takes vector environments")
    if not isinstance(actions := actions_of(env), range):
        kind = "continuous" if isinstance(actions, ContinuousActions) else "not Discrete"
        raise ValueError(
            f"the action space {env.action_space} is {kind}, and Q-learning needs a Discrete one: "
            "use vq.PPO, or agent.kind=ppo in a config"
        )
    return actions


def actions_config(actions: Actions) -> Any:
    return [actions.start, actions.stop] if isinstance(actions, range) else asdict(actions)


def actions_from_config(config: Any) -> Actions:
    if isinstance(config, list):
        return range(*config)
    return SeveralActions(**config) if "sizes" in config else ContinuousActions(**config)
