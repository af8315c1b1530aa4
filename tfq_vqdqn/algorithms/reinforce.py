"""Monte Carlo policy gradients."""

import numpy as np

from tfq_vqdqn.algorithms.on_policy import OnPolicyAgent
from tfq_vqdqn.algorithms.options import REINFORCEOptions
from tfq_vqdqn.algorithms.policy_losses import reinforce_loss
from tfq_vqdqn.models.backend import tf
from tfq_vqdqn.rl.buffers.rollout import Rollout, Steps


class REINFORCE(OnPolicyAgent):
    """One update for every few whole episodes, on each step's discounted return less the baseline's value.

        agent = vq.REINFORCE(vq.QNetwork.for_env(env, seed=0), batch_episodes=10, seed=0)
        agent.compile(keras.optimizers.Adam(0.01), engine="fused")
        agent.fit(env, episodes=500)

    The options are those of `REINFORCEOptions`; `critic`, which is the baseline, may also be a Keras model.
    """

    options_class = REINFORCEOptions

    def has_enough(self, rollout: Rollout) -> bool:
        return bool(rollout.episodes >= self.options.batch_episodes)

    def learn(self, steps: Steps) -> tuple[list[float], Steps]:
        complete = np.logical_or.accumulate(steps.ended[::-1])[::-1]
        loss = self.update(*self.experience(steps, steps.real & complete, smoothing=1.0))
        return [loss], steps._replace(real=steps.real & ~complete)

    def policy_loss(self, log_chances: tf.Tensor, old_log_chances: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        return reinforce_loss(log_chances, advantages)
