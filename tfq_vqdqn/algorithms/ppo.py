"""Proximal policy optimisation."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

import tfq_vqdqn as vq
from tfq_vqdqn import Count, Positive, Share
from tfq_vqdqn.algorithms.policy_gradient import PolicyGradient


class PPO(PolicyGradient, kind="ppo"):
    """PPO with generalised advantage estimation, for discrete, multi-discrete and continuous actions.

        agent = vq.PPO(vq.Hybrid.for_env(env, seed=0), environments=8, seed=0)
        agent.compile(vq.keras.optimizers.Adam(0.01), engine="fused")
        agent.fit(lambda: gym.make("Pendulum-v1"), steps=100_000)

    To change it, override `policy_loss`, `loss` or `learn`. `Agent` and `PolicyGradient` describe the other arguments.

    Args:
        rollout: Steps between updates, over all environments. Half of Stable-Baselines3's.
        batch_size: Steps in one batch. Circuits run sooner on larger ones than its 64.
        epochs: Passes over each rollout. 4 is from CleanQRL.
        gae_lambda: At 0 advantages rest on the critic's next value, and at 1 on all the later rewards.
        clip: How far from 1 the ratio of an action's new and old probability may move and still be rewarded.
    """

    critic: Literal["network", "circuit"] = "network"
    rollout: Annotated[Count, Field(le=10**7)] = 1024
    batch_size: Count = 256
    epochs: Count = 4
    gae_lambda: Share = 0.95
    clip: Positive = 0.2

    search_space: ClassVar = {
        "gamma": [0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999],
        "gae_lambda": [0.8, 0.9, 0.95, 0.98],
        "rollout": [256, 512, 1024, 2048, 4096],
        "batch_size": [64, 128, 256],
        "epochs": [4, 8, 16],
        "entropy": [0.0, 0.003, 0.01, 0.03],
    }

    def learn(self, step: vq.Transition) -> float | None:
        self.buffer.add(step, *step.next_state)
        if len(self.buffer) < self.options.rollout:
            return None
        size, losses = len(self.buffer), []
        data = self.training_data(self.buffer.take(), self.gae_lambda)
        batches = max(1, size // self.batch_size)  # any spare steps join the other batches
        for _ in range(self.epochs):
            order = self.rng.permutation(size)
            for batch in range(batches):
                rows = order[batch::batches]
                losses.append(self.update(**{name: column.take(rows, 0) for name, column in data.items()}))
        return float(np.mean(losses))

    def policy_loss(self, log_probs: Any, old_log_probs: Any, advantages: Any) -> Any:
        tf = vq.tf
        ratios = tf.exp(log_probs - old_log_probs)
        clipped = tf.clip_by_value(ratios, 1 - self.clip, 1 + self.clip)
        return -tf.reduce_mean(tf.minimum(ratios * advantages, clipped * advantages))
