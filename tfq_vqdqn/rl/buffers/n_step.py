"""Turns single steps into transitions that span several."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tfq_vqdqn.rl.collector import Transition


class NStepReturns:
    """Holds each environment's latest steps until their n-step returns are known."""

    def __init__(self) -> None:
        self._waiting: dict[int, list[Transition]] = {}

    def add(self, step: Transition, n: int, gamma: float, cut: bool = False) -> list[tuple[Transition, float, float]]:
        """For each step that is now complete: that step, its return, and the discount of `step.next_observation`.

        An episode's last steps get shorter returns. So do all waiting steps if `cut` is set.
        """
        waiting = self._waiting.setdefault(step.env, [])
        if step.first:
            waiting.clear()
        waiting.append(step)
        flush, complete = cut or step.terminated or step.truncated, []
        while waiting and (flush or len(waiting) >= n):
            total = sum([gamma**age * one.reward for age, one in enumerate(waiting)])
            discount = 0.0 if step.terminated else gamma ** len(waiting)
            complete.append((waiting.pop(0), total, discount))
        return complete

    def map_observations(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        for waiting in self._waiting.values():
            waiting[:] = [replace(step, observation=function(step.observation)) for step in waiting]

    def get_state(self) -> dict[str, Any]:
        return {"waiting": self._waiting}

    def set_state(self, state: dict[str, Any]) -> None:
        self._waiting = state["waiting"]
