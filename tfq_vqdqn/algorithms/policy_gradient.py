"""What PPO and REINFORCE share: an actor that samples its actions, a critic, and a loss on advantages."""

from abc import abstractmethod
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

import tfq_vqdqn as vq
from tfq_vqdqn import Count, NonNegative, Number, Positive

Size = Annotated[Count, Field(le=4096)]


def generalised_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    done: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """GAE over steps in order of time. A step that is `done` but not `terminated` bootstraps from its next value."""
    td_errors = (rewards + gamma * next_values * ~terminated - values).tolist()
    carried = (gamma * gae_lambda * ~done).tolist()
    advantages, advantage = [], 0.0
    for td_error, share in zip(reversed(td_errors), reversed(carried), strict=True):
        advantage = td_error + share * advantage
        advantages.append(advantage)
    return np.array(advantages[::-1])


def standardised(values: np.ndarray) -> np.ndarray:
    """A single value stays as it is."""
    return (values - values.mean()) / (values.std(ddof=1) + 1e-8) if len(values) > 1 else values


class PolicyGradient(vq.CriticAgent):
    """A subclass supplies `learn`, which says when and how to update, and `policy_loss`.

    Defaults are those of Stable-Baselines3 where it has the option. The critic predicts returns in units of their
    recent mean and standard deviation, so that rewards may have any size.

    Args:
        model: The actor. It gives a logit for each discrete action, or the means of a Gaussian over continuous ones.
        critic: A tanh "network" of the widths `critic_hidden`, a "circuit" of the actor's shape, or a Keras model
            from the actor's features to one value.
        value_weight: The weight of the critic's squared error in the loss.
        entropy: The weight of the entropy bonus.
        standardise: Whether to standardise the advantages of each batch.
        inverse_temperature: Multiplies the outputs before the softmax.
        log_std: Where the logarithm of the Gaussian's standard deviation starts. 0 is half of the actions' range.
    """

    environments: Size = 1
    critic: Literal["network", "circuit", "none"] = "network"
    critic_hidden: tuple[Size, ...] = (64, 64)
    value_weight: NonNegative = 0.5
    entropy: NonNegative = 0.0
    standardise: bool = True
    inverse_temperature: Positive = 1.0
    log_std: Number = 0.0

    samples_actions = True

    @classmethod
    def weight_groups(cls, options: Any, actions: Any) -> list[str]:
        groups = [] if options.critic == "none" else ["critic"]
        return [*groups, "log_std"] if isinstance(actions, vq.ContinuousActions) else groups

    def setup(self) -> None:
        self.buffer = vq.RolloutBuffer(len(self.actions))
        self.return_scale = vq.ReturnScale()
        critic = self.critic or self.make_critic()
        self._has_critic = critic is not None
        if self._has_critic and self.learner.add_model("critic", critic) != 1:
            raise ValueError("a critic must give one value for each observation")
        self._is_continuous = isinstance(self.actions, vq.ContinuousActions)
        if self._is_continuous:
            self.learner.add_variable("log_std", np.full(len(self.actions), self.log_std))

    def make_critic(self) -> "vq.keras.Model | None":
        seed = vq.derive_seed(self.seed, "critic")
        return vq.new_critic(
            self.options.critic, self.network, self.encoding, self.critic_hidden, seed, self.feature_count
        )

    @property
    def distribution(self) -> Any:
        if isinstance(self.actions, vq.ContinuousActions):
            return vq.Gaussian(self.learner.variable("log_std"))
        return vq.Categorical(self.actions, self.inverse_temperature)

    def act(self, observations: list[Any], masks: list[Any], states: list[Any]) -> tuple[Any, Any]:
        """The state is what the action was drawn from, which `learn` stores for the ratio of probabilities."""
        distribution, outputs = self.distribution, self.learner.outputs(observations)
        log_std = distribution.log_std if self._is_continuous else 0.0
        return distribution.sample(outputs, masks, self.rng), [(row, log_std) for row in outputs]

    def training_data(self, rollout: "vq.Rollout", gae_lambda: float) -> dict[str, np.ndarray]:
        """What `update` takes, with a row for each step. That includes the advantages and the critic's targets."""
        values = next_values = np.zeros(len(rollout.rewards))
        if self._has_critic:
            mean, std = self.return_scale.mean_and_std()
            both = self.learner.outputs(np.concatenate([rollout.observations, rollout.next_observations]), "critic")
            values, next_values = mean + std * both.reshape(2, -1).astype(float)
        ends = rollout.terminated, rollout.done
        advantages = generalised_advantages(rollout.rewards, values, next_values, *ends, self.gamma, gae_lambda)
        self.return_scale.add(returns := advantages + values)
        mean, std = self.return_scale.mean_and_std()
        return {
            "observations": rollout.observations,
            "actions": rollout.actions,
            "masks": rollout.masks,
            "old_outputs": rollout.outputs,
            "old_log_std": rollout.log_std,
            "advantages": advantages / std if self.standardise else advantages,
            "returns": (returns - mean) / std,
        }

    def update(self, observations: np.ndarray, advantages: np.ndarray, **data: np.ndarray) -> float:
        """One step of the optimizer on a batch of `training_data`. Returns the loss."""
        inputs = dict.fromkeys(["network", "critic"] if self._has_critic else ["network"], observations)
        advantages = standardised(advantages) if self.standardise else advantages
        return self.learner.minimise(self.loss, inputs, advantages=advantages, **data)

    def loss(self, outputs: dict[str, Any], actions: Any, masks: Any, advantages: Any, returns: Any, **old: Any) -> Any:
        """The policy's loss, less the entropy bonus, plus the critic's squared error. All are tensors."""
        tf, evaluate = vq.tf, self.distribution.log_prob_and_entropy
        log_probs, entropies = evaluate(outputs["network"], actions, masks, outputs.get("log_std"))
        old_log_probs, _ = evaluate(old["old_outputs"], actions, masks, old["old_log_std"])
        loss = self.policy_loss(log_probs, old_log_probs, advantages) - self.entropy * tf.reduce_mean(entropies)
        if self._has_critic:
            loss += self.value_weight * tf.reduce_mean(tf.square(outputs["critic"][:, 0] - returns))
        return loss

    @abstractmethod
    def policy_loss(self, log_probs: Any, old_log_probs: Any, advantages: Any) -> Any:
        """From tensors with an entry for each step. The old log-probabilities are those at the time of acting."""

    def describe_policy(self) -> dict[str, Any]:
        own = {"log_std": self.distribution.log_std.tolist()} if isinstance(self.actions, vq.ContinuousActions) else {}
        return {**(super().describe_policy() or {}), "inverse_temperature": self.inverse_temperature, **own}

    def cost_of_training(self, steps: int) -> "vq.Estimate":
        """Each step is read once by the actor and twice by the critic, and then differentiated in each epoch."""
        actor = self.learner.circuits_per_sample()
        critic = self.learner.circuits_per_sample("critic") if self._has_critic else (0, 0)
        each = actor[0] + 2 * critic[0] + getattr(self, "epochs", 1) * (sum(actor) + sum(critic))
        return vq.Estimate(max(1, steps // self.environments), steps * each)

    def hardware_cost(self, evaluation_steps: int) -> int:
        return self.cost_of_training(self.steps).circuits + self.cost_of_reading(evaluation_steps).circuits
