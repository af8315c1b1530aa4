"""Channel selection beside a primary user who follows a repeating schedule."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np


class CognitiveRadio(gym.Env[Any, Any]):
    """Pick a channel each step: +1 if it is free, `collision_reward` if the primary user holds it.

    The observation is (channel last occupied) * period + (step mod period), and 0 at the start.

    Args:
        channels: How many channels, 2 or more.
        schedule: The channels that the primary user holds in turn. The default is the sweep 0, 1, 2, ...
        collision_reward: The reward for picking the occupied channel.
        max_collisions: The collision that terminates the episode.
        max_steps: The step that truncates it.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        channels: int = 4,
        schedule: Sequence[int] | None = None,
        collision_reward: float = -1.0,
        max_collisions: int = 3,
        max_steps: int = 100,
        render_mode: str | None = None,
    ) -> None:
        counts = ("channels", channels, 2), ("max_collisions", max_collisions, 1), ("max_steps", max_steps, 1)
        for name, value, least in counts:
            if not isinstance(value, int | np.integer) or value < least:
                raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}")
        if not isinstance(collision_reward, int | float | np.number) or not math.isfinite(collision_reward):
            raise ValueError(f"collision_reward must be a finite number, got {collision_reward!r}")
        turns = list(range(channels) if schedule is None else schedule)
        if not turns or any(turn not in range(channels) for turn in turns):
            raise ValueError(f"schedule must list channels from 0 to {channels - 1}, got {schedule!r}")
        self.channels = int(channels)
        self.schedule = [int(turn) for turn in turns]
        self.collision_reward = float(collision_reward)
        self.max_collisions = max_collisions
        self.max_steps = max_steps
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Discrete(channels * len(turns))
        self.action_space = gym.spaces.Discrete(channels)
        self._time = self._collisions = 0
        self._picked: int | None = None
        self._occupied: int | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._time = self._collisions = 0
        self._picked = self._occupied = None
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if action not in range(self.channels):
            raise ValueError(f"the action must be a channel from 0 to {self.channels - 1}, got {action!r}")
        period = len(self.schedule)
        self._picked, self._occupied = int(action), self.schedule[self._time % period]
        collided = self._picked == self._occupied
        self._collisions += collided
        self._time += 1
        return (
            self._occupied * period + self._time % period,
            self.collision_reward if collided else 1.0,
            self._collisions >= self.max_collisions,
            self._time >= self.max_steps,
            {"collisions": self._collisions},
        )

    def render(self) -> Any:
        """One line: P is the primary user, A the agent, X a collision."""
        if self.render_mode != "ansi":
            return None
        marks = (".PAX"[(c == self._occupied) + 2 * (c == self._picked)] for c in range(self.channels))
        return f"step {self._time:3d}  {' '.join(marks)}  collisions {self._collisions}/{self.max_collisions}"
