"""The latest steps of an episode, until their n-step returns are known."""

from collections import deque
from typing import Any

import numpy as np

from tfq_vqdqn.rl.envs.masks import Mask


class NStepQueue:
    def __init__(self) -> None:
        self._steps: deque[tuple[np.ndarray, int, Mask, float]] = deque()

    def clear(self) -> None:
        self._steps.clear()

    def add(
        self, state: np.ndarray, action: int, mask: Mask, reward: float, ended: bool, options: Any
    ) -> list[tuple[np.ndarray, int, Mask, float, float]]:
        """(state, action, mask, return, discount) of each step now complete. An episode's last have shorter returns."""
        gamma, steps, complete = options.gamma, self._steps, []
        steps.append((state, action, mask, reward))
        while steps and (ended or len(steps) >= options.n_step):
            gain, discount = sum(gamma**age * step[3] for age, step in enumerate(steps)), gamma ** len(steps)
            complete.append((*steps.popleft()[:3], gain, discount))
        return complete

    def own_states(self) -> list[np.ndarray]:
        """The waiting states, as arrays that nothing else uses and that may be changed in place."""
        self._steps = deque((state.copy(), *rest) for state, *rest in self._steps)  # type: ignore[misc]
        return [step[0] for step in self._steps]

    def get_state(self) -> dict[str, np.ndarray]:
        columns = {"states": 0, "actions": 1, "rewards": 3}
        masks = {f"mask-{age}": step[2] for age, step in enumerate(self._steps) if step[2] is not None}
        return {name: np.array([step[k] for step in self._steps]) for name, k in columns.items()} | masks

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        masks = [state.get(f"mask-{age}") for age in range(len(state["actions"]))]
        columns = state["states"], state["actions"].tolist(), masks, state["rewards"].tolist()
        self._steps = deque(zip(*columns, strict=True))
