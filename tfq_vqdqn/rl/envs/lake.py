"""Gymnasium's frozen lake with the paper's rewards."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import MAPS, FrozenLakeEnv


class FrozenLake(FrozenLakeEnv):
    """Goal +1, hole -0.2, any other step -0.01; not slippery unless asked.

    Takes gymnasium's own options: `map_name`, `desc`, `is_slippery`, `success_rate`, `reward_schedule`.
    """

    def __init__(
        self,
        render_mode: str | None = None,
        map_name: str = "4x4",
        is_slippery: bool = False,
        reward_schedule: Any = (1.0, -0.2, -0.01),
        **options: Any,
    ) -> None:
        if map_name is not None and map_name not in MAPS:
            raise ValueError(f"map_name must be one of {sorted(MAPS)}, got {map_name!r}")
        if not isinstance(is_slippery, bool):
            raise ValueError(f"is_slippery must be true or false, got {is_slippery!r}")
        super().__init__(
            render_mode, map_name=map_name, is_slippery=is_slippery, reward_schedule=reward_schedule, **options
        )
        self._is_slippery_or_rendered = is_slippery or render_mode == "human"
        self._starts = np.flatnonzero(self.initial_state_distrib).tolist()

    # Gymnasium draws a random number even where there is one outcome, which costs more than a fused update.

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        if len(self._starts) > 1 or self._is_slippery_or_rendered:
            return super().reset(seed=seed, options=options)
        gym.Env.reset(self, seed=seed)
        self.s, self.lastaction = self._starts[0], None
        return self.s, {"prob": 1}

    def step(self, action: Any) -> tuple[int, Any, bool, bool, dict[str, Any]]:
        outcomes = self.P[self.s][action]
        if len(outcomes) > 1 or self._is_slippery_or_rendered:
            return super().step(action)
        probability, self.s, reward, terminated = outcomes[0]
        self.lastaction = action
        return int(self.s), reward, terminated, False, {"prob": probability}
