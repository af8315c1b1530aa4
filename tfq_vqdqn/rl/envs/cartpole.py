"""A task that needs memory."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

_POSITIONS = slice(0, 4, 2)  # each is followed by its velocity


class CartPoleNoVelocity(CartPoleEnv):
    """CartPole-v1, of which only the cart's position and the pole's angle are observed.

    gym.make("vqdqn/CartPoleNoVelocity-v0")
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode=render_mode)
        full: Any = self.observation_space
        self.observation_space = gym.spaces.Box(full.low[_POSITIONS], full.high[_POSITIONS])

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = super().reset(seed=seed, options=options)
        return observation[_POSITIONS].copy(), info

    def step(self, action: Any) -> tuple[Any, ...]:
        observation, *rest = super().step(action)
        return observation[_POSITIONS].copy(), *rest
