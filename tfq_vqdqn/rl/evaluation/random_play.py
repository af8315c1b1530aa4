"""Uniformly random play, as the level that an agent must beat."""

import numpy as np

from tfq_vqdqn.rl.envs.masks import Mask
from tfq_vqdqn.rl.evaluation.play import Policy
from tfq_vqdqn.rl.spaces.actions import Actions, ContinuousActions, SeveralActions


def random_policy(actions: Actions, seed: int) -> Policy:
    generator = np.random.default_rng(seed)

    def choose(mask: Mask) -> object:
        if isinstance(actions, ContinuousActions):
            return generator.uniform(-1, 1, len(actions))
        scores = generator.random(len(actions)) + (0 if mask is None else mask)
        return (
            [scores[part].argmax() for part in actions.parts]
            if isinstance(actions, SeveralActions)
            else scores.argmax()
        )

    return Policy(lambda observations, masks: list(map(choose, masks)))
