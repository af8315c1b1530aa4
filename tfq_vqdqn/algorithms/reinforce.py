"""Monte Carlo policy gradients."""

from typing import Any, ClassVar

import tfq_vqdqn as vq
from tfq_vqdqn import Count
from tfq_vqdqn.algorithms.policy_gradient import PolicyGradient


class REINFORCE(PolicyGradient, kind="reinforce"):
    """One update for every few whole episodes, on each step's discounted return less the baseline's value.

        agent = vq.REINFORCE(vq.QNetwork.for_env(env, seed=0), batch_episodes=10, seed=0)
        agent.compile(vq.keras.optimizers.Adam(0.01), engine="fused")
        agent.fit(env, episodes=500)

    The baseline is the `critic`. With "none", a time limit counts as an end, since there is no value to go on from.
    `Agent` and `PolicyGradient` describe the other arguments.

    Args:
        batch_episodes: Episodes in one update. 10 is from TensorFlow Quantum's tutorial.
    """

    batch_episodes: Count = 10

    search_space: ClassVar = {
        "gamma": [0.8, 0.9, 0.95, 0.98, 0.99, 1.0],
        "batch_episodes": [1, 2, 5, 10, 20],
        "entropy": [0.0, 0.003, 0.01, 0.03],
    }

    def learn(self, step: vq.Transition) -> float | None:
        self.buffer.add(step, *step.next_state)
        if self.buffer.episodes < self.options.batch_episodes:
            return None
        return self.update(**self.training_data(self.buffer.take(whole_episodes=True), gae_lambda=1.0))

    def policy_loss(self, log_probs: Any, old_log_probs: Any, advantages: Any) -> Any:
        return -vq.tf.reduce_mean(log_probs * advantages)
