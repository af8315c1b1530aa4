"""Uniformly random play, as the level that an agent must beat."""

from typing import Any

import numpy as np

from tfq_vqdqn.rl.collector import Policy
from tfq_vqdqn.rl.distributions import Categorical
from tfq_vqdqn.rl.envs.masks import Mask
from tfq_vqdqn.rl.spaces.actions import Actions, ContinuousActions


def random_policy(actions: Actions, seed: int) -> Policy:
    rng = np.random.default_rng(seed)
    categorical = None if isinstance(actions, ContinuousActions) else Categorical(actions)

    def random_action(mask: Mask) -> Any:
        return categorical.mode(rng.random(len(actions)), mask) if categorical else rng.uniform(-1, 1, len(actions))

    return lambda observations, masks, states: ([random_action(mask) for mask in masks], states)
