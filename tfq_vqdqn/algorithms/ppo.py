"""Proximal policy optimisation."""

from tfq_vqdqn.algorithms.on_policy import OnPolicyAgent
from tfq_vqdqn.algorithms.options import PPOOptions
from tfq_vqdqn.algorithms.policy_losses import clipped_loss
from tfq_vqdqn.algorithms.policy_update import Experience
from tfq_vqdqn.models.backend import tf
from tfq_vqdqn.rl.buffers.rollout import Rollout, Steps


class PPO(OnPolicyAgent):
    """PPO with GAE, for Discrete, MultiDiscrete and Box actions.

        agent = vq.PPO(vq.Hybrid.for_env(env, seed=0), environments=8, seed=0)
        agent.compile(keras.optimizers.Adam(0.01), engine="fused")
        agent.fit(lambda: gym.make("Pendulum-v1"), steps=100_000)

    The model is the actor. The options are those of `PPOOptions`; `critic` may also be a Keras model.
    """

    options_class = PPOOptions

    def has_enough(self, rollout: Rollout) -> bool:
        return bool(rollout.steps >= self.options.rollout)

    def learn(self, steps: Steps) -> tuple[list[float], None]:
        options, losses = self.options, []
        features, experience = self.experience(steps, steps.real, options.gae_lambda)
        # Several environments may overshoot the rollout a little. The spare steps join the other batches.
        batches = max(1, len(features) // options.batch_size)
        for _ in range(options.epochs):
            order = self._generator.permutation(len(features))
            for batch in range(batches):
                rows = order[batch::batches]
                losses.append(self.update(features[rows], Experience(*(column.take(rows, 0) for column in experience))))
        return losses, None

    def policy_loss(self, log_chances: tf.Tensor, old_log_chances: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        return clipped_loss(log_chances, old_log_chances, advantages, self.options.clip)
