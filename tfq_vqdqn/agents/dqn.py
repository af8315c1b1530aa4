"""Deep Q-learning with replay and a target network, on any Keras model."""

import json
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np

from tfq_vqdqn.agents import archive
from tfq_vqdqn.agents.model_inputs import count_outputs, encoding_for
from tfq_vqdqn.agents.options import DQNOptions
from tfq_vqdqn.agents.stored_training import restore_training, store_training
from tfq_vqdqn.agents.value_based import ValueAgent
from tfq_vqdqn.engines.base import Engine, Training
from tfq_vqdqn.engines.fused import FusedEngine
from tfq_vqdqn.engines.fused_support import check_supported
from tfq_vqdqn.engines.replay import ReplayMemory
from tfq_vqdqn.engines.tfq import TFQEngine
from tfq_vqdqn.evaluation.noise_report import device_policy
from tfq_vqdqn.evaluation.play import Policy
from tfq_vqdqn.forks import reentrant_lock
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.circuit_layer import circuit_layer_of
from tfq_vqdqn.models.encoded import EncodedModel
from tfq_vqdqn.observations.encoding import Encoding
from tfq_vqdqn.observations.layout import Layout
from tfq_vqdqn.observations.remembering import remembering
from tfq_vqdqn.observations.scale import ScaleSurvey
from tfq_vqdqn.seeding import derive_seed
from tfq_vqdqn.settings import Positive, Settings

if TYPE_CHECKING:
    from tfq_vqdqn.devices.device import Device


class _CompileOptions(Settings):
    engine: Literal["tfq", "fused"]
    learning_rates: dict[str, Positive]


class DQN(ValueAgent):
    """A Keras-style DQN. With a `QNetwork` it is the paper's VQ-DQN.

        agent = vq.DQN(model, gamma=0.9, batch_size=5, memory=80, target_update=20, seed=0)
        agent.compile(optimizer=keras.optimizers.RMSprop(0.01))
        agent.fit(env, episodes=300)

    The options are those of `DQNOptions`. `seed` seeds exploration, replay and the episodes.
    """

    options_class = DQNOptions

    def __init__(self, model: keras.Model, *, seed: int | None = None, **options: Any) -> None:
        if not isinstance(model, keras.Model):
            raise ValueError(f"expected a tf_keras model, such as vq.QNetwork.for_env(env), got {model!r:.80}")
        super().__init__(seed, options)
        self._network = model
        self._lock, self._scaled = reentrant_lock(), False
        self._encoding: Encoding | None = None  # that of the replay memory
        self._scale_survey: ScaleSurvey | None = None
        self.training: Training | None = None
        self.missing_device: str | None = None
        self._memory: Any = None
        self._trainer: Any = None
        self._target_weights: list[np.ndarray] = []
        self._players: dict[Any, Engine] = {}
        self._recent: deque[tuple[np.ndarray, int, float]] = deque()
        self._target_update = self.options.steps_between_refreshes
        if isinstance(model, EncodedModel):
            self._use_encoding(model.encoding, model.action_count)
            self.layout, self.actions = model.encoding.layout, range(model.action_count)

    @property
    def encoding(self) -> Encoding | None:
        return self._network.encoding if isinstance(self._network, EncodedModel) else self._encoding

    @property
    def network(self) -> keras.Model:
        self.release()
        return self._network

    @property
    def optimizer(self) -> keras.optimizers.Optimizer | None:
        self.release()
        return self.training.optimizer if self.training else None

    @property
    def layers(self) -> Sequence[keras.layers.Layer]:
        return list(self.network.layers)

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = "mse",
        engine: str = "tfq",
        learning_rates: Mapping[str, float] | None = None,
        device: "Device | None" = None,
    ) -> None:
        """Chooses how to train. Calling it again keeps the weights, the replay memory and the target.

        Args:
            optimizer: A Keras optimizer or its name. Pass `agent.optimizer` to keep its state.
            loss: A Keras loss, its name, or a function of (targets, values).
            engine: "tfq" runs anything. "fused" is far faster, and refuses here what it cannot run.
            learning_rates: Other rates for weight groups: "angles", "input_scale", "output_scale", "bias", or
                a layer's name. They keep their ratio to the optimizer's rate when that changes.
            device: Train under this device's noise.
        """
        chosen = _CompileOptions(engine=cast(Any, engine), learning_rates=dict(learning_rates or {}))
        self.release()
        if isinstance(optimizer, str):
            optimizer = keras.optimizers.get(optimizer, use_legacy_optimizer=False)
        if not isinstance(optimizer, keras.optimizers.Optimizer | keras.optimizers.legacy.Optimizer):
            raise ValueError(f"expected an optimizer from tf_keras.optimizers, got {optimizer!r:.80}")
        factors = Training.factors_from_rates(optimizer, chosen.learning_rates)
        self.use_training(Training(optimizer, keras.losses.get(loss), chosen.engine, factors, device))
        if device and chosen.engine == "tfq":
            warnings.warn(
                f"training on {device.name} by parameter shift runs up to {self.circuits_per_update():,} circuits "
                'for each update; engine="fused" trains under simulated noise over a thousand times faster',
                stacklevel=2,
            )

    def circuits_per_update(self) -> int:
        """How many circuits one update takes on hardware, where gradients need parameter shift."""
        runs = 2 + self.options.double + 2 * len(TFQEngine.shifted_steps(self._network))
        return int(self.options.batch_size * runs * len(circuit_layer_of(self._network).variational.settings))

    def use_training(self, training: Training) -> None:
        """`compile`, from settings that are already resolved."""
        if training.device:
            circuit_layer_of(self._network)
        if training.engine == "fused":
            check_supported(self._network, training)
        with self._lock:
            self.release()
            target = self._current_target()
            self._trainer = self._new_engine(training, training.device) if self.encoding else None
            self.training, self.missing_device, self._target_weights = training, None, target
            self._players.clear()
            if self.training_env is not None:
                self.prepare_training()

    def predict(self, observations: Any, device: "Device | None" = None) -> np.ndarray:
        with self._lock:
            return self._player(device).q_values(self._require_encoding()(observations))

    def get_weights(self) -> list[np.ndarray]:
        with self._lock:
            if self._trainer:
                return list(self._trainer.get_weights())
            return list(self._network.get_weights()) if self._network.built else []

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        with self._lock:
            if len(weights) or self._network.built:
                self.network.set_weights(weights)

    def count_params(self) -> int:
        return int(self._network.count_params()) if self._network.built else 0

    def take_options(self, options: Any) -> None:
        with self._lock:
            before = self._options
            if self._memory is not None and (options.memory, options.batch_size) != (before.memory, before.batch_size):
                self._memory = self._memory.resized(options.memory, options.batch_size)
            self._options, self._target_update = options, options.steps_between_refreshes
            if self.training and not self.missing_device:
                self.use_training(self.training)

    def adopt(self, layout: Layout, actions: int) -> None:
        encoding = encoding_for(self._network, layout)
        if (outputs := count_outputs(self._network, encoding.width)) != actions:
            raise ValueError(f"the model has {outputs} outputs, but the environment has {actions} actions")
        self._use_encoding(encoding, actions)
        if self.training:
            self.use_training(self.training)

    def all_rows(self) -> np.ndarray:
        return self._require_encoding().all_rows()

    def encoder(self) -> Callable[[Any], np.ndarray]:
        return self._encode

    def greedy_policy(self, device: "Device | None") -> Policy:
        encoding, lock = self._require_encoding(), self._lock
        with lock:
            player, encode = self._player(device), self._encode if encoding is self._encoding else _encoder(encoding)
        if device:
            return device_policy(self, player, device)
        known: dict[bytes, int] = {}

        def choose(observation: Any) -> int:
            state = encode(observation)
            with lock:
                return player.best_action(state)

        def recall(observation: Any) -> int:
            if (key := encode(observation).tobytes()) not in known:
                known[key] = choose(observation)
            return known[key]

        chosen = recall if encoding.layout.finite else choose
        return Policy(lambda observations: list(map(chosen, observations)))

    def prepare_training(self) -> None:
        if self.missing_device:
            raise ValueError(f"the training device {self.missing_device} is not saved: compile with it again")
        if not self.training:
            raise ValueError("call compile(optimizer=...) before fit")
        if self._target_weights or not self.steps:
            self._trainer.set_target(self._target_weights or self.get_weights())
            self._target_weights = []
        if isinstance(self._network, EncodedModel) and self._network.lacks_scale:
            self._start_survey(None)

    def finish_training(self) -> None:
        assert self.training
        if getattr(self.training.optimizer, "use_ema", False):
            self.training.optimizer.finalize_variable_values(self._network.trainable_variables)

    def begin_episode(self) -> None:
        self._recent.clear()
        if self._scaled:
            self._follow_scale()
        if self.training and self.training.device:
            self._trainer.seed_shots(derive_seed(self.seed, "shots", self.training.device.seed, self.episodes))

    def episode_so_far(self) -> dict[str, np.ndarray]:
        so_far = dict(
            zip(("states", "actions", "rewards"), map(np.array, zip(*self._recent, strict=True)), strict=False)
        )
        noisy = self.training and self.training.device
        return so_far | {"shots": np.array(json.dumps(self._trainer.shot_state if noisy else None))}

    def resume_episode(self, so_far: dict[str, np.ndarray]) -> None:
        if "states" in so_far:
            self._recent.extend(
                zip(so_far["states"], so_far["actions"].tolist(), so_far["rewards"].tolist(), strict=True)
            )
        if (shots := json.loads(so_far["shots"].item())) is not None:
            self._trainer.shot_state = shots

    def act(self, state: np.ndarray) -> int:
        with self._lock:
            return self._trainer.best_action(state)

    def learn(
        self, state: Any, action: int, reward: float, after: Any, terminated: bool, ended: bool, acts_next: bool
    ) -> float | None:
        with self._lock:
            options, memory, steps, loss = self._options, self._memory, self.steps, None
            if options.n_step == 1:
                memory.add(state, action, reward, 0.0 if terminated else options.gamma, after)
            else:
                self._add_n_step(state, action, reward, after, terminated, ended)
            if memory.added > options.batch_size and steps > options.warmup and steps % options.update_every == 0:
                memory.draw()
                loss = self._trainer.update(memory, after if acts_next else None)
                if loss != loss:
                    raise ValueError(
                        f"the loss or its gradient is NaN or infinite at step {steps}, so that update was not "
                        "applied: lower the learning rate, or scale the rewards"
                    )
            if steps % self._target_update == 0:
                self._trainer.refresh_target(options.tau)
            return loss

    def release(self) -> None:
        with self._lock:
            if self._trainer:
                self._trainer.release()

    @contextmanager
    def holding_weights(self) -> Iterator[None]:
        with self._lock, self._trainer.undisturbed() if self._trainer else super().holding_weights():
            yield

    def holding_still(self) -> AbstractContextManager[Any]:
        return self._lock

    def get_state(self) -> archive.Contents:
        contents = super().get_state()
        contents.network = self._network
        contents.header["encoding"] = self._encoding and self._encoding.get_config()
        contents.put_group("target", self._current_target())
        if self.encoding:
            contents.put_named("memory", self._memory.get_state())
        if self._scale_survey:
            contents.arrays["survey"] = self._scale_survey.rows
        store_training(self, contents)
        return contents

    def set_state(self, contents: archive.Contents) -> None:
        if contents.header["encoding"]:
            encoding = Encoding.from_config(contents.header["encoding"])
            if self._encoding and encoding.width != self._encoding.width:
                raise ValueError("its encoding does not fit its network")
            self._use_encoding(encoding, len(self.actions) or count_outputs(self._network, encoding.width))
            self._memory.set_state(contents.take_named("memory"))
        super().set_state(contents)
        if "survey" in contents.arrays:
            self._start_survey(contents.arrays["survey"])
        self._target_weights = contents.group("target")
        restore_training(self, contents)

    def _add_n_step(self, state: Any, action: int, reward: float, after: Any, terminated: bool, ended: bool) -> None:
        """An episode's last steps are stored with the shorter returns that they have."""
        gamma, recent = self.options.gamma, self._recent
        recent.append((state, action, reward))
        while recent and (ended or len(recent) >= self.options.n_step):
            gain = sum(gamma**age * step[2] for age, step in enumerate(recent))
            discount = 0.0 if terminated else gamma ** len(recent)
            self._memory.add(*recent.popleft()[:2], gain, discount, after)

    def _use_encoding(self, encoding: Encoding, actions: int) -> None:
        seed = derive_seed(self.seed, "replay")
        self._memory = ReplayMemory(self.options.memory, encoding.width, actions, self.options.batch_size, seed)
        self._encoding, self._encode, self._scaled = encoding, _encoder(encoding), encoding.takes_scale

    def _start_survey(self, rows: np.ndarray | None) -> None:
        self._scale_survey, self._survey = ScaleSurvey(self._require_encoding().layout, rows), self._observe

    def _observe(self, observation: Any) -> bool:
        assert self._scale_survey
        if (scale := self._scale_survey.add(observation, self.episodes)) is None:
            return False
        if self._scale_survey.settled:
            self._scale_survey = self._survey = None
        self._network.observation_scale.assign(scale)
        self._follow_scale()
        return True

    def _follow_scale(self) -> None:
        """Keeps what is remembered in the model's scale, which new weights or observations may have changed."""
        earlier, encoding = self._encoding, self._require_encoding()
        assert earlier
        if encoding is not earlier:
            with self._lock:
                if encoding != earlier:
                    memory, recent = self._memory, [(s.copy(), a, r) for s, a, r in self._recent]
                    remembered = memory.states[: len(memory)], memory.next_states[: len(memory)]
                    for features in (*remembered, *(step[0] for step in recent)):
                        encoding.convert(features, earlier)
                    self._recent = deque(recent)
                self._encoding, self._encode = encoding, _encoder(encoding)

    def _require_encoding(self) -> Encoding:
        if not (encoding := self.encoding):
            raise ValueError("this model's observations are not known yet: call agent.bind(env), or fit it")
        return encoding

    def _current_target(self) -> list[np.ndarray]:
        """Until training starts there is none, so weights set before then become the first target."""
        return self._target_weights or (self._trainer.get_target() if self._trainer and self.steps else [])

    def _new_engine(self, training: Training, device: "Device | None") -> Engine:
        engine = FusedEngine if training.engine == "fused" else TFQEngine
        return engine(self._network, self._require_encoding().width, training, self.options.double, device)

    def _player(self, device: "Device | None") -> Engine:
        """The engine for values outside training: on this device, or without noise."""
        if device is None and self._trainer and self.training and not self.training.device:
            return self._trainer
        self.release()
        if device not in self._players:
            self._players = {key: player for key, player in self._players.items() if key is None}
            if device is None and self.training:
                self._players[None] = self._new_engine(self.training, None)
            else:
                self._players[device] = TFQEngine(self._network, self._require_encoding().width, device=device)
        self._players[device].release()
        return self._players[device]


def _encoder(encoding: Encoding) -> Callable[[Any], np.ndarray]:
    return remembering(lambda observation: encoding([observation])[0], encoding.layout)
