"""Find the size of a task's rewards and returns, so that learning does not depend on it."""

from statistics import median_low
from typing import Any

import numpy as np

_CALIBRATION_STEPS = 2048
# The share of the returns' mean and variance that an update carries over from earlier ones.
_RETURN_MOMENTUM = 0.9


class RewardScale:
    """`size` is the median size of the non-zero rewards in training's first steps, or else of the first one after."""

    def __init__(self) -> None:
        self.size, self.settled = 1.0, False
        self._seen: list[float] = []

    def add(self, reward: float, steps: int) -> float:
        """Returns the factor by which rewards that were divided by the earlier size must now be multiplied."""
        earlier = self.size
        if reward:
            self._seen.append(abs(reward))
        self.settled = bool(self._seen) and steps >= _CALIBRATION_STEPS
        if self.settled or (reward and len(self._seen).bit_count() == 1):
            self.size = median_low(self._seen)
        return earlier / self.size

    def get_state(self) -> dict[str, Any]:
        return {"size": self.size, "settled": self.settled, "seen": np.array([] if self.settled else self._seen)}

    def set_state(self, state: dict[str, Any]) -> None:
        self.size, self.settled, self._seen = float(state["size"]), bool(state["settled"]), state["seen"].tolist()


class ReturnScale:
    """The running mean and standard deviation of returns, in whose units a critic predicts."""

    def __init__(self) -> None:
        self._moments = np.zeros(3)  # weighted sums of 1, the return and its square

    def add(self, returns: np.ndarray) -> None:
        self._moments = _RETURN_MOMENTUM * self._moments + [1, returns.mean(), np.mean(returns**2)]

    def mean_and_std(self) -> tuple[float, float]:
        """Both are 0 before any return is known, so that an untrained critic's values count for nothing."""
        weight, total, squares = self._moments
        if not weight:
            return 0.0, 0.0
        mean = total / weight
        std = np.sqrt(max(squares / weight - mean**2, 0))
        return mean, max(std, 1e-3 * abs(mean)) or 1.0

    def get_state(self) -> dict[str, Any]:
        return {"moments": self._moments}

    def set_state(self, state: dict[str, Any]) -> None:
        self._moments = state["moments"]
