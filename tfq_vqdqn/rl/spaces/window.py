"""The features of an agent with a recurrent model: a window over its episode's latest steps."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Window:
    """The layout of one row: the model's memory from before the window, then each step, the oldest first.

    A step is a flag and that step's features. The flag is 0 where the memory is wiped before the step, as at an
    episode's start, and otherwise 1. So a row holds all that the model's outputs depend on, and buffers and losses can
    treat it like any other observation.

    Attributes:
        steps: How many steps the model is run over, and so how far back its gradients reach.
        features: How many features one observation has.
        memory: How many numbers the model carries from one step to the next.
    """

    steps: int
    features: int
    memory: int

    @property
    def width(self) -> int:
        return self.memory + self.steps * (1 + self.features)

    @property
    def one_step(self) -> "Window":
        """The layout of a row's beginning: the memory and the oldest step."""
        return replace(self, steps=1)

    def ending_with(self, row: np.ndarray | None, features: np.ndarray) -> np.ndarray:
        """A row from `moved_on`, with its newest features filled in. At an episode's start there is no row yet."""
        if row is None:
            row = np.zeros(self.width, np.float32)
            self._features_of(row)[:] = features  # as padding, since a model need not be finite at zero
        else:
            row = row.copy()
            row[-self.features :] = features
        return row

    def moved_on(self, rows: np.ndarray, memory: np.ndarray) -> np.ndarray:
        """The rows of the next step, given the memory after their oldest step. Their newest features are blank."""
        following, step = np.zeros_like(rows), 1 + self.features
        following[:, : self.memory] = memory
        following[:, self.memory : -step] = rows[:, self.memory + step :]
        following[:, -step] = 1
        return following

    def converted(self, rows: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """With `function` applied to the features of every step."""
        rows = rows.copy()
        features = self._features_of(rows)
        features[:] = function(features)
        return rows

    def _features_of(self, rows: np.ndarray) -> np.ndarray:
        """A view of the shape (..., steps, features)."""
        return rows[..., self.memory :].reshape(*rows.shape[:-1], self.steps, 1 + self.features)[..., 1:]
