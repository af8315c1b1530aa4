"""Any supported observation space as a row of numeric columns."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MAX_COLUMNS = 1024
MAX_TABLE_ENTRIES = 10_000_000
# Many environments write "no bound" as the largest float.
UNBOUNDED = 1e9

_Column = tuple[float | None, float | None, bool]


@dataclass(frozen=True)
class Layout:
    """The columns of a flattened observation. A missing bound is None.

    `parts` mirrors the space's nesting: a size for an array or scalar, a list for a Tuple, a dict for a Dict.
    """

    parts: Any
    low: list[float | None]
    high: list[float | None]
    discrete: list[bool]

    @classmethod
    def of(cls, space: gym.Space) -> "Layout":
        columns: list[_Column] = []
        parts = _describe(space, columns)
        if not columns:
            raise ValueError(f"the observation space {space} is empty")
        low, high, discrete = map(list, zip(*columns, strict=True))
        return cls(parts, low, high, discrete)

    @classmethod
    def of_env(cls, env: Any) -> "Layout":
        """Of one environment's observations, also within a vector environment."""
        return cls.of(env.single_observation_space if isinstance(env, gym.vector.VectorEnv) else env.observation_space)

    def get_config(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def width(self) -> int:
        return len(self.low)

    @cached_property
    def finite(self) -> bool:
        return all(self.discrete)

    @property
    def is_labels(self) -> bool:
        """One discrete entry, or only flags. Several many-valued entries are usually quantities."""
        return self.finite and (self.width == 1 or max(self.sizes) <= 2)

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        low = [-math.inf if bound is None else bound for bound in self.low]
        high = [math.inf if bound is None else bound for bound in self.high]
        return np.array(low, float), np.array(high, float)

    @cached_property
    def sizes(self) -> list[int]:
        """How many values each discrete column takes; 0 for a continuous one."""
        spans = self.bounds[1] - self.bounds[0]
        return [int(span) + 1 if whole else 0 for span, whole in zip(spans, self.discrete, strict=True)]

    @cached_property
    def state_count(self) -> int:
        """The number of distinct observations; 0 if any column is continuous."""
        return math.prod(self.sizes)

    def check_tabular(self, actions: int) -> None:
        if not self.finite:
            raise ValueError("a tabular agent needs discrete observations, not a continuous Box")
        if self.state_count * actions > MAX_TABLE_ENTRIES:
            raise ValueError(
                f"{self.state_count} states × {actions} actions is past {MAX_TABLE_ENTRIES:,} table entries"
            )

    def all_rows(self) -> np.ndarray:
        """Every observation of a finite space, in the order of `state_numbers`."""
        return np.indices(self.sizes).reshape(self.width, -1).T + self.bounds[0]

    def state_numbers(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(np.ravel_multi_index(tuple((rows - self.bounds[0]).astype(int).T), self.sizes))

    def rows(self, observations: Any, labels: bool = False) -> np.ndarray:
        """A batch of observations, nested or already flat, as a finite array (batch, width).

        With `labels`, each discrete entry must be one of its declared values, as bits and tables need.
        """
        try:
            if isinstance(self.parts, int) or _is_flat(observations):
                rows = np.asarray(observations, float)
            else:
                rows = np.array([list(_flatten(self.parts, one)) for one in observations], float)
            rows = rows.reshape(len(rows), self.width)
        except (ValueError, TypeError, KeyError, IndexError):
            raise ValueError(
                f"expected a list of observations, each of {self.width} number(s), got {observations!r:.200}"
            ) from None
        if np.count_nonzero(np.isfinite(rows)) < rows.size:  # for one observation, far quicker than all()
            raise ValueError(f"an observation is NaN or infinite: {rows[~np.isfinite(rows).all(1)][0]}")
        if labels and any(self.discrete):
            self._check_labels(rows)
        return rows

    def _check_labels(self, rows: np.ndarray) -> None:
        low, high = self.bounds
        outside = ((rows < low) | (rows > high) | (rows % 1 != 0)) & self.discrete
        if np.count_nonzero(outside):
            row, column = np.argwhere(outside)[0]
            raise ValueError(
                f"observation value {rows[row, column]:g} is outside the encoding's range: entry {column} "
                f"must be a whole number from {low[column]:g} to {high[column]:g}"
            )


def _describe(space: gym.Space, columns: list[_Column]) -> Any:
    if isinstance(space, spaces.Tuple):
        return [_describe(part, columns) for part in space.spaces]
    if isinstance(space, spaces.Dict):
        if not all(isinstance(key, str) for key in space.spaces):
            raise ValueError(f"the keys of a Dict observation space must be strings, got {list(space.spaces)}")
        return {key: _describe(part, columns) for key, part in space.spaces.items()}
    low: Any
    high: Any
    if isinstance(space, spaces.Discrete):
        low, high = space.start, space.start + space.n - 1
    elif isinstance(space, spaces.MultiDiscrete):
        low, high = space.start, space.start + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    elif isinstance(space, spaces.Box):
        low, high = space.low, space.high
    else:
        raise ValueError(
            f"the observation space {space} is not supported: "
            "use Discrete, MultiDiscrete, MultiBinary, Box, or a Tuple or Dict of them. To leave out an entry of a "
            "Dict, such as a text, wrap the environment in gymnasium.wrappers.FilterObservation(env, keys_to_keep)"
        )
    if len(columns) + np.size(low) > MAX_COLUMNS:
        raise ValueError(f"observations have more than {MAX_COLUMNS} numbers, like an image: reduce them")
    discrete = not isinstance(space, spaces.Box)
    for pair in zip(np.ravel(low), np.ravel(high), strict=True):
        least, most = (float(bound) if discrete or abs(float(bound)) < UNBOUNDED else None for bound in pair)
        columns.append((least, most, discrete))
    return int(np.size(low))


def _is_flat(observations: Any) -> bool:
    return all(isinstance(one, np.ndarray) and one.dtype != object for one in observations)


def _flatten(parts: Any, observation: Any) -> Iterator[float]:
    if isinstance(parts, int):
        yield from np.reshape(observation, parts)
    elif isinstance(parts, dict):
        for key, part in parts.items():
            yield from _flatten(part, observation[key])
    else:
        for part, value in zip(parts, observation, strict=True):
            yield from _flatten(part, value)
