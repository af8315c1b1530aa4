"""An actor, its critic and its distribution over actions, on one learner."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.algorithms import archive
from tfq_vqdqn.algorithms.network_agent import NetworkAgent
from tfq_vqdqn.algorithms.policy_losses import generalised_advantages, standardised, value_loss
from tfq_vqdqn.algorithms.policy_update import Experience, GraphPolicyUpdate, KernelPolicyUpdate
from tfq_vqdqn.common.seeding import derive_seed
from tfq_vqdqn.models.actor_critic import ActorCritic, new_critic
from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.circuit_layer import circuit_layers
from tfq_vqdqn.models.model_inputs import count_outputs
from tfq_vqdqn.models.training.compile_settings import CompileSettings
from tfq_vqdqn.models.training.distributions import distribution_for
from tfq_vqdqn.models.training.learner import not_finite
from tfq_vqdqn.quantum.devices.options import Estimate
from tfq_vqdqn.rl.buffers.rollout import Steps
from tfq_vqdqn.rl.envs.masks import Mask
from tfq_vqdqn.rl.evaluation.greedy import Rule, greedy_policy
from tfq_vqdqn.rl.evaluation.play import Policy
from tfq_vqdqn.rl.spaces.actions import Actions, ContinuousActions, actions_config, actions_of

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device

# The share of the returns' mean and size that an update carries over from earlier ones.
_RETURN_MEMORY = 0.9


class PolicyAgent(NetworkAgent):
    """The critic and the Gaussian's spreads are made at the first `bind` or `fit`, when the actions are known.

    The critic predicts returns in units of their recent mean and spread, so that rewards may have any size.
    """

    _update: KernelPolicyUpdate | GraphPolicyUpdate

    def __init__(self, model: keras.Model, seed: int | None, options: dict[str, Any]) -> None:
        self._own_critic = options.pop("critic") if isinstance(options.get("critic"), keras.Model) else None
        super().__init__(seed, options)
        self._generator = np.random.default_rng(derive_seed(self.seed, "exploration"))
        self._return_moments = np.zeros(3)  # weighted sums of 1, the return and its square
        self._noisy = False
        self.take_model(model)

    @abstractmethod
    def policy_loss(self, log_chances: tf.Tensor, old_log_chances: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor: ...

    @property
    def critic(self) -> keras.Model | None:
        self.release()
        return self._learner.critic if self._is_whole else self._own_critic

    def compile(
        self,
        optimizer: Any = "adam",
        engine: str | None = None,
        learning_rates: Mapping[str, float] | None = None,
        device: "Device | None" = None,
    ) -> None:
        """As for `DQN`, without a loss. `learning_rates` may also name "critic" and "log_std"."""
        self.use_settings(
            CompileSettings.from_arguments(self.network, optimizer, "mse", engine, learning_rates, device)
        )

    def use_settings(self, settings: CompileSettings) -> None:
        learner = self._learner
        with learner.lock:
            learner.compile(settings, loss_is_a_kernel=True, complete=self._is_whole)
            if self._is_whole:
                self._distribution = distribution_for(self.actions, self.options.inverse_temperature)
                kind = KernelPolicyUpdate if learner.mirror else GraphPolicyUpdate
                self._update = kind(learner, len(self.actions), self.loss)
                self._noisy = bool(learner.device) or any(layer.device for layer in circuit_layers(learner.model))

    def take_options(self, options: Any) -> None:
        if self._is_whole and (options.critic, options.critic_hidden) != (
            self.options.critic,
            self.options.critic_hidden,
        ):
            raise ValueError("the critic is built, so its options cannot change")
        super().take_options(options)
        self.reapply_settings()

    def actions_in(self, env: Any) -> Actions:
        return actions_of(env)

    def bind(self, env: Any) -> None:
        if self._is_whole and type(self.actions_in(env)) is not type(self.actions):
            raise ValueError("this agent was built for another kind of action space")
        super().bind(env)
        if self._is_whole:
            return
        options, encoding, actor = self.options, self.observer.encoding, self._learner.model
        critic = self._own_critic
        critic = critic or new_critic(
            options.critic, actor, encoding, options.critic_hidden, derive_seed(self.seed, "critic")
        )
        if critic is not None and count_outputs(critic, encoding.width) != 1:
            raise ValueError("a critic must give one value for each observation")
        whole = ActorCritic(actor, critic, len(self.actions) * isinstance(self.actions, ContinuousActions))
        if whole.log_std is not None:
            whole.log_std.assign(np.full(len(self.actions), options.log_std))
        self._learner.model = whole
        self._learner.forget_predictors()
        if self._learner.settings:
            self.use_settings(self._learner.settings)

    def loss(self, outputs: tf.Tensor, values: tf.Tensor, log_std: tf.Tensor, seen: Experience) -> tf.Tensor:
        """The policy's loss, less the entropy bonus, plus the critic's."""
        options, judge = self.options, self._distribution.log_chance_and_entropy
        log_chances, entropies = judge(outputs, seen.penalties, log_std[None], seen.choices)
        old_log_chances, _ = judge(seen.old_outputs, seen.penalties, seen.old_log_std, seen.choices)
        advantages = standardised(seen.advantages) if options.standardise else seen.advantages
        loss = self.policy_loss(log_chances, old_log_chances, advantages) - options.entropy * tf.reduce_mean(entropies)
        return loss if self._learner.critic is None else loss + options.value_weight * value_loss(values, seen.returns)

    def experience(self, steps: Steps, used: np.ndarray, smoothing: float) -> tuple[np.ndarray, Experience]:
        """The features and experience of the steps that `used` marks, with advantages by GAE."""
        values = np.zeros((2, *used.shape))
        if self._learner.critic is not None:
            centre, spread = self._return_scale()
            both = np.concatenate([steps.features[used], steps.next_features[used]])
            values[:, used] = centre + spread * self._update.values(both).reshape(2, -1)
        rewards, ended = steps.rewards * used, steps.ended | ~used
        advantages = generalised_advantages(
            rewards, values[0], values[1], steps.terminated, ended, self.options.gamma, smoothing
        )
        returns = (advantages + values[0])[used]
        self._return_moments = _RETURN_MEMORY * self._return_moments + [1, returns.mean(), np.mean(returns**2)]
        centre, spread = self._return_scale()
        log_std = np.broadcast_to(steps.log_std[:, None], steps.outputs.shape)
        tables = (
            self._distribution.as_numbers(steps.choices[used]),
            steps.penalties[used],
            steps.outputs[used],
            log_std[used],
        )
        numbers = advantages[used] / (spread if self.options.standardise else 1), (returns - centre) / spread
        return steps.features[used], Experience(*tables, *(column.astype(np.float32) for column in numbers))

    def update(self, features: np.ndarray, experience: Experience) -> float:
        if (loss := self._update.update(features, experience)) != loss:
            raise not_finite(self.steps)
        return loss

    def greedy_choice(self, outputs: np.ndarray, mask: Mask) -> Any:
        return distribution_for(self.actions, 1.0).greedy(outputs, mask)

    def greedy_policy(self, device: "Device | None", table: bool = False) -> Policy:
        distribution, log_std = distribution_for(self.actions, self.options.inverse_temperature), self._log_std()
        choose = None if isinstance(self.actions, range) else distribution.greedy
        rule = Rule(choose, lambda ideal, noisy, mask: distribution.distance(ideal, noisy, mask, log_std))
        return greedy_policy(self._learner, self.observer.model_encoding, device, table, rule)

    def describe_policy(self) -> dict[str, Any]:
        """What turns the actor's outputs into an action, for an export."""
        own = {"log_std": self._log_std().tolist()} if isinstance(self.actions, ContinuousActions) else {}
        return {"actions": actions_config(self.actions), "inverse_temperature": self.options.inverse_temperature, **own}

    def count_params(self) -> int:
        """The actor's, with the Gaussian's spreads. `critic.count_params()` gives the rest."""
        return super().count_params() + len(self.actions) * isinstance(self.actions, ContinuousActions)

    def hardware_cost(self, evaluation_steps: int) -> int:
        return self._training_circuits(self.steps) + self.cost_of_reading(evaluation_steps).circuits

    def cost_of_training(self, steps: int) -> Estimate:
        return Estimate(max(1, steps // max(1, len(self._training_envs))), self._training_circuits(steps))

    def get_state(self) -> archive.Contents:
        contents = super().get_state()
        contents.header["random"] = self._generator.bit_generator.state
        contents.arrays["return_moments"] = self._return_moments
        return contents

    def set_state(self, contents: archive.Contents) -> None:
        super().set_state(contents)
        self._generator.bit_generator.state, self._return_moments = (
            contents.header["random"],
            contents.arrays["return_moments"],
        )

    @property
    def _is_whole(self) -> bool:
        return isinstance(self._learner.model, ActorCritic)

    def _log_std(self) -> np.ndarray:
        return self.get_weights()[-1] if isinstance(self.actions, ContinuousActions) else np.zeros(0)

    def _return_scale(self) -> tuple[float, float]:
        weight, total, squares = self._return_moments
        if not weight:
            return 0.0, 0.0
        centre = total / weight
        return centre, max(np.sqrt(max(squares / weight - centre**2, 0)), 1e-3 * abs(centre)) or 1.0

    def _training_circuits(self, steps: int) -> int:
        """Each step is read once by the actor and twice by the critic, and then differentiated in each epoch."""
        actor, both = self._learner.circuits_per_pass(), self._learner.circuits_per_pass(whole=True)
        return int(steps * (2 * both[0] - actor[0] + getattr(self.options, "epochs", 1) * sum(both)))
