"""Finds the size of a task's rewards, so that learning does not depend on it."""

from statistics import median_low

import numpy as np

_SURVEYED_STEPS = 2048


class RewardUnit:
    """`size` is the median size of the rewards, zeros aside, in training's first steps; or else of the first after."""

    def __init__(self) -> None:
        self.size, self.settled = 1.0, False
        self._seen: list[float] = []

    def add(self, reward: float, steps: int) -> float:
        """The factor by which this changes a value that is given in units."""
        earlier = self.size
        self._seen += [abs(reward)] if reward else []
        count = len(self._seen)
        self.settled = count > 0 and steps >= _SURVEYED_STEPS
        if self.settled or (reward and not count & (count - 1)):
            self.size = median_low(self._seen)
        return earlier / self.size

    def get_state(self) -> dict[str, np.ndarray]:
        seen = [] if self.settled else self._seen
        return {"size": np.array(self.size), "settled": np.array(self.settled), "seen": np.array(seen)}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        if state:
            self.size, self.settled, self._seen = float(state["size"]), bool(state["settled"]), state["seen"].tolist()
