"""Deep Q-learning with replay and a target network, on any Keras model."""

import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.algorithms import archive
from tfq_vqdqn.algorithms.dqn_fused import KernelUpdate, kernel_loss
from tfq_vqdqn.algorithms.dqn_graph import GraphUpdate, ThriftyUpdate
from tfq_vqdqn.algorithms.network_agent import NetworkAgent
from tfq_vqdqn.algorithms.options import DQNOptions
from tfq_vqdqn.algorithms.value_based import ValueAgent
from tfq_vqdqn.common.seeding import derive_seed
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.training.compile_settings import CompileSettings
from tfq_vqdqn.models.training.learner import not_finite
from tfq_vqdqn.models.training.reward_unit import RewardUnit
from tfq_vqdqn.quantum.devices.options import Estimate
from tfq_vqdqn.rl.buffers.n_step import NStepQueue
from tfq_vqdqn.rl.buffers.replay import ReplayBuffer
from tfq_vqdqn.rl.envs.masks import Mask
from tfq_vqdqn.rl.evaluation.greedy import greedy_policy
from tfq_vqdqn.rl.evaluation.play import Policy
from tfq_vqdqn.rl.spaces.encoding import Encoding

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device


class DQN(NetworkAgent, ValueAgent):
    """A Keras-style DQN. With a `QNetwork` it is the paper's VQ-DQN.

        agent = vq.DQN(model, gamma=0.9, batch_size=5, memory=80, target_update=20, seed=0)
        agent.compile(optimizer=keras.optimizers.RMSprop(0.01))
        agent.fit(env, episodes=300)

    The options are those of `DQNOptions`. `seed` seeds exploration, replay and the episodes.
    """

    options_class = DQNOptions
    # Both exist once the observations are known, and the second only after `compile`.
    _memory: ReplayBuffer
    _update: KernelUpdate | GraphUpdate

    def __init__(self, model: keras.Model, *, seed: int | None = None, **options: Any) -> None:
        super().__init__(seed, options)
        self._recent, self._unit, self._compiled = NStepQueue(), RewardUnit(), False
        self._target_update = self.options.steps_between_refreshes
        # The target while no update holds it. Until training starts there is none, and the weights then become it.
        self._parked_target: list[np.ndarray] = []
        self.take_model(model)

    @property
    def reward_unit(self) -> float:
        """The network's outputs times this are the Q-values. It is 1 without `scale_rewards`."""
        return self._unit.size

    @property
    def longest_run(self) -> int:  # type: ignore[override]
        return int(self._options.longest_run)

    def predict(self, observations: Any, device: "Device | None" = None) -> np.ndarray:
        return super().predict(observations, device) * self.reward_unit

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = "mse",
        engine: str | None = None,
        learning_rates: Mapping[str, float] | None = None,
        device: "Device | None" = None,
    ) -> None:
        """Chooses how to train. Calling it again keeps the weights, the replay memory and the target.

        Args:
            optimizer: A Keras optimizer or its name. Pass `agent.optimizer` to keep its state.
            loss: A Keras loss, its name, or a function of (targets, values).
            engine: "tfq", or the far faster "fused". By default the model's own, else "tfq" where that is installed.
            learning_rates: Other rates for weight groups: "angles", "input_scale", "output_scale", "bias", or
                a layer's name. They keep their ratio to the optimizer's rate when that changes.
            device: Train under this device's noise.
        """
        self.use_settings(CompileSettings.from_arguments(self.network, optimizer, loss, engine, learning_rates, device))
        if device and self.engine == "tfq":
            warnings.warn(
                f"training on {device.name} by parameter shift runs up to {self.circuits_per_update():,} circuits "
                'for each update; engine="fused" trains under simulated noise over a thousand times faster',
                stacklevel=2,
            )

    def circuits_per_update(self) -> int:
        """How many circuits one update takes on hardware, where gradients need parameter shift."""
        reading, shifting = self._learner.circuits_per_pass()
        return int(self.options.batch_size * ((2 + self.options.double) * reading + shifting))

    def hardware_cost(self, evaluation_steps: int) -> int:
        """The circuits that training so far would have taken: every update, and one reading for each step."""
        updates = int(self.optimizer.iterations.numpy()) if self.optimizer else 0
        return updates * self.circuits_per_update() + self.cost_of_reading(self.steps + evaluation_steps).circuits

    def use_settings(self, settings: CompileSettings) -> None:
        learner, options = self._learner, self.options
        with learner.lock:
            target = self._target()
            learner.compile(settings, loss_is_a_kernel=kernel_loss(settings.loss) is not None)
            self._parked_target, self._compiled = target, bool(self._observer)
            if learner.mirror:
                self._update = KernelUpdate(
                    learner.mirror, learner.width, settings.loss, options.batch_size, options.double, options.gap
                )
            elif self._compiled:
                kind = ThriftyUpdate if settings.engine == "tfq" else GraphUpdate
                self._update = kind(learner, self._memory.action_count, options.double, options.gap)
            if self.training_env is not None:
                self._hand_over_target()

    def use_encoding(self, encoding: Encoding, outputs: int) -> None:
        super().use_encoding(encoding, outputs)
        seed = derive_seed(self.seed, "replay")
        self._memory = ReplayBuffer(self.options.memory, encoding.width, outputs, self.options.batch_size, seed)

    def take_options(self, options: Any) -> None:
        with self._learner.lock:
            before = self._options
            if self._observer and (options.memory, options.batch_size) != (before.memory, before.batch_size):
                self._memory = self._memory.resized(options.memory, options.batch_size)
            self._options, self._target_update = options, options.steps_between_refreshes
            self.reapply_settings()

    def greedy_policy(self, device: "Device | None", table: bool = False) -> Policy:
        return greedy_policy(self._learner, self.observer.model_encoding, device, table)

    def release(self) -> None:
        super().release()
        if self._compiled:
            self._update.forget_weights()

    def prepare_training(self) -> None:
        super().prepare_training()
        self._hand_over_target()
        self._survey = self._observe if self.observer.survey else None

    def cost_of_training(self, steps: int) -> Estimate:
        options = self.options
        first = max(self.steps, options.warmup, self.steps + options.batch_size - self._memory.added)
        updates = max(0, (self.steps + steps) // options.update_every - first // options.update_every)
        greedy = round(sum(1 - options.exploration(self.steps + k, self.episodes) for k in range(min(steps, 10**5))))
        jobs_each, circuits_each = 3 + options.double, self.circuits_per_update()
        circuits = updates * circuits_each + self.cost_of_reading(greedy).circuits
        tip = f"Each update takes {jobs_each} jobs and {circuits_each:,} circuits."
        return Estimate(max(1, updates * jobs_each + greedy), circuits, tip=tip)

    def encoder(self) -> Callable[[Any], np.ndarray]:
        return self.observer.encode

    def begin_episode(self) -> None:
        self._recent.clear()
        self._follow_scale()
        if device := self._noise:
            self._update.seed_shots(derive_seed(self.seed, "shots", device.seed, self.episodes))

    def act(self, state: np.ndarray, mask: Mask = None) -> int:
        with self._learner.lock:
            return self._update.best_action(state, mask)

    def learn(
        self,
        state: Any,
        action: int,
        reward: float,
        after: Any,
        terminated: bool,
        ended: bool,
        acts_next: bool,
        mask: Mask = None,
        next_mask: Mask = None,
    ) -> float | None:
        with self._learner.lock:
            options, memory, steps, loss = self._options, self._memory, self.steps, None
            if options.scale_rewards and not self._unit.settled and (change := self._unit.add(reward, steps)) != 1:
                memory.rewards[: len(memory)] *= change
            unit = self._unit.size
            if options.n_step == 1:
                memory.add(state, action, reward / unit, 0.0 if terminated else options.gamma, after, next_mask, mask)
            else:
                cut = ended or (options.cut_returns and not acts_next)
                for first, taken, own, gain, discount in self._recent.add(state, action, mask, reward, cut, options):
                    memory.add(first, taken, gain / unit, 0.0 if terminated else discount, after, next_mask, own)
            if memory.added > options.batch_size and steps > options.warmup and steps % options.update_every == 0:
                memory.draw()
                loss = self._update.update(memory, after if acts_next else None)
                if loss != loss:
                    raise not_finite(steps)
            if steps % self._target_update == 0:
                self._update.refresh_target(options.tau)
            return loss

    def episode_so_far(self) -> dict[str, np.ndarray]:
        return self._recent.get_state() | ({"shots": np.array(self._update.shot_state)} if self._noise else {})

    def resume_episode(self, so_far: dict[str, np.ndarray]) -> None:
        self._recent.set_state(so_far)
        if self._noise and "shots" in so_far:
            self._update.shot_state = so_far["shots"].item()

    def get_state(self) -> archive.Contents:
        contents = super().get_state()
        contents.put_group("target", self._target())
        contents.put_named("reward-unit", self._unit.get_state())
        if self._observer:
            contents.put_named("memory", self._memory.get_state())
        return contents

    def set_state(self, contents: archive.Contents) -> None:
        self._parked_target = contents.group("target")
        super().set_state(contents)
        if self._observer:
            self._memory.set_state(contents.take_named("memory"))

    def take_weights(self, contents: archive.Contents) -> None:
        super().take_weights(contents)
        self._unit.set_state(contents.named("reward-unit"))

    @property
    def _noise(self) -> "Device | None":
        mirror = self._learner.mirror
        return mirror.staged.device if mirror else self._learner.device

    def _target(self) -> list[np.ndarray]:
        return self._parked_target or (self._update.get_target() if self._compiled and self.steps else [])

    def _hand_over_target(self) -> None:
        if self._parked_target or not self.steps:
            self._update.set_target(self._parked_target or self.get_weights())
            self._parked_target = []

    def _observe(self, observation: Any) -> bool:
        if rescaled := self.observer.observe(observation, self.episodes):
            self._survey = self._observe if self.observer.survey else None
            self._follow_scale()
        return rescaled

    def _follow_scale(self) -> None:
        """Keeps what is remembered in the model's scale."""
        if earlier := self.observer.follow_model():
            with self._learner.lock:
                for features in (*self._memory.features(), *self._recent.own_states()):
                    self.observer.encoding.convert(features, earlier)
