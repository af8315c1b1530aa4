"""The latest steps of an episode, until their n-step returns are known."""

from collections import deque
from typing import Any

import numpy as np


class NStepQueue:
    def __init__(self) -> None:
        self._steps: deque[tuple[np.ndarray, int, float]] = deque()

    def clear(self) -> None:
        self._steps.clear()

    def add(
        self, state: np.ndarray, action: int, reward: float, ended: bool, options: Any
    ) -> list[tuple[np.ndarray, int, float, float]]:
        """(state, action, return, discount) of each step now complete. An episode's last have shorter returns."""
        gamma, steps, complete = options.gamma, self._steps, []
        steps.append((state, action, reward))
        while steps and (ended or len(steps) >= options.n_step):
            gain, discount = sum(gamma**age * step[2] for age, step in enumerate(steps)), gamma ** len(steps)
            complete.append((*steps.popleft()[:2], gain, discount))
        return complete

    def own_states(self) -> list[np.ndarray]:
        """The waiting states, as arrays that nothing else uses and that may be changed in place."""
        self._steps = deque((state.copy(), action, reward) for state, action, reward in self._steps)
        return [step[0] for step in self._steps]

    def get_state(self) -> dict[str, np.ndarray]:
        return {
            name: np.array([step[k] for step in self._steps]) for k, name in enumerate(("states", "actions", "rewards"))
        }

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        self._steps = deque(zip(state["states"], state["actions"].tolist(), state["rewards"].tolist(), strict=True))
