"""Lets someone look on while an environment is played."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym


class Watched(gym.Wrapper):
    """Calls `look(action, observation)` after each step, and with no action after each reset."""

    def __init__(self, env: gym.Env, look: Callable[[Any, Any], None]) -> None:
        super().__init__(env)
        self._look = look

    def reset(self, **options: Any) -> Any:
        outcome = self.env.reset(**options)
        self._look(None, outcome[0])
        return outcome

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        self._look(action, outcome[0])
        return outcome
