"""The base of algorithms on Keras models. TensorFlow loads only once one of them is made."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from tfq_vqdqn.common.seeding import derive_seed
from tfq_vqdqn.common.settings import Count
from tfq_vqdqn.quantum.devices.options import Estimate
from tfq_vqdqn.rl.agent import Agent
from tfq_vqdqn.rl.collector import Episode
from tfq_vqdqn.rl.hyperparameters import argument
from tfq_vqdqn.rl.memory import MemoryReader, TrainingMemory, convert_windows
from tfq_vqdqn.rl.spaces.actions import Actions
from tfq_vqdqn.rl.spaces.encoding import Encoding
from tfq_vqdqn.rl.spaces.layout import Layout
from tfq_vqdqn.rl.spaces.scale import ScaleCalibration

if TYPE_CHECKING:
    from tfq_vqdqn.models.backend import keras
    from tfq_vqdqn.models.training.compile_settings import CompileSettings
    from tfq_vqdqn.quantum.devices.device import Device


class NetworkAgent(Agent):
    """Subclass this for an algorithm that trains a Keras model, on either engine and under any device.

        class Regression(vq.NetworkAgent):
            def act(self, observations, masks, states):
                return self.rng.integers(len(self.actions), size=len(observations)), states

            def learn(self, step):
                data = {"actions": [step.action], "rewards": [step.reward]}
                return self.learner.minimise(self.loss, {"network": [step.observation]}, **data)

            def loss(self, outputs, actions, rewards):
                return vq.tf.reduce_mean((vq.tf.gather(outputs["network"], actions, batch_dims=1) - rewards) ** 2)

    A built-in model finds the scale of its observations during the first steps of training. A part that keeps encoded
    observations follows that if it has a method `map_observations(function)`, as the built-in buffers do.

    A recurrent model gives any such algorithm memory. Each observation in `act` and `learn` is then a row of
    `feature_count` numbers that holds the episode's latest steps and the model's memory from before those.

    Args:
        model: A Keras 2 or 3 model from observations to Q-values, logits or means, such as `vq.QNetwork.for_env(env)`.
            It is recurrent if it takes the shape (episodes, None, features), as `vq.QuantumLSTM` does.
        window: For a recurrent model: through how many steps gradients flow back. Its memory lasts the whole episode.

    Attributes:
        learner: Gives the model's outputs, and steps its optimizer; see `Learner`.
    """

    model: Any = argument(kw_only=False)
    # Left out of stored configs at its default, as `environments` is.
    window: Annotated[Count, Field(le=1024, exclude_if=lambda steps: steps == 8)] = 8

    takes_model = True
    takes_memory = True
    takes_device = True

    def __init__(self, model: "keras.Model", *, seed: int | None = None, **options: Any) -> None:
        from tfq_vqdqn.models.backend import keras
        from tfq_vqdqn.models.either_keras import as_keras2_model
        from tfq_vqdqn.models.encoded import EncodedModel
        from tfq_vqdqn.models.training.learner import Learner

        super().__init__(seed=seed, **options)
        model = as_keras2_model(model)
        if not isinstance(model, keras.Model):
            raise ValueError(f"expected a Keras model, such as vq.QNetwork.for_env(env), got {model!r:.80}")
        self.learner = Learner(model, derive_seed(self.seed, "dropout"))
        self._calibration: ScaleCalibration | None = None
        self._is_noisy = False
        network = self.learner.network
        self._has_own_encoding = isinstance(network, EncodedModel)
        if self._has_own_encoding:
            self.layout, self.actions = network.encoding.layout, range(network.action_count)
            self._use_encoding(network.encoding)
            if self.action_kinds == ("discrete",):  # an environment would then tell it nothing new
                self._set_up(self.layout, self.actions)

    def compile(  # type: ignore[override]
        self,
        optimizer: Any = "adam",
        engine: str | None = None,
        learning_rates: Mapping[str, float] | None = None,
        device: "Device | None" = None,
        loss: Any = "mse",
    ) -> None:
        """Chooses how to train. Calling it again keeps the weights, and all that the agent has collected.

            agent.compile(vq.keras.optimizers.Adam(0.01), engine="fused", learning_rates={"output_scale": 0.1})

        Args:
            optimizer: A Keras optimizer or its name. Pass `agent.optimizer` to keep its state.
            engine: "tfq", or the far faster "fused". By default the model's own, else "tfq" where that is installed.
            learning_rates: Other rates for groups of weights: "angles", "input_scale", "output_scale", "bias", a
                layer's name, or the algorithm's own, such as "critic". They keep their ratio to the optimizer's.
            device: Train under this device's noise.
            loss: A Keras loss, its name, or a function of (targets, values), for an algorithm that takes one.
        """
        from tfq_vqdqn.models.training.compile_settings import CompileSettings

        if loss != "mse" and not self.takes_loss:
            raise ValueError(f"{type(self).__name__} has a loss of its own: override its `loss` method to change it")
        network = self.learner.network
        self._compile(CompileSettings.from_arguments(network, optimizer, loss, engine, learning_rates, device))
        by_parameter_shift = self.needs_gradients and self.engine == "tfq"
        if device and by_parameter_shift and (shifts := self.learner.circuits_per_sample()[1]):
            warnings.warn(
                f"training on {device.name} by parameter shift runs {shifts:,} more circuits for each sample of an "
                'update; engine="fused" trains under simulated noise over a thousand times faster',
                stacklevel=2,
            )

    @property
    def network(self) -> "keras.Model":
        """The Keras model, with the present weights."""
        with self._lock:
            return self.learner.keras_model()

    @property
    def optimizer(self) -> "keras.optimizers.Optimizer | None":
        """The Keras optimizer, with its present state."""
        self._sync_weights()
        return self.learner.settings.optimizer if self.learner.settings else None

    @property
    def encoding(self) -> Any:
        """A built-in model's own, which changes with its observation scale."""
        return self.learner.network.encoding if self._has_own_encoding else self._encoding

    @property
    def feature_count(self) -> int:
        return window.width if (window := self.learner.parts.window) else super().feature_count

    @property
    def has_memory(self) -> bool:
        return self.learner.parts.window is not None or super().has_memory

    @property
    def engine(self) -> str:
        return self.learner.engine

    @property
    def path(self) -> str | None:
        if self.engine != "fused":
            return None
        return "kernels" if self.learner.kernels else "operation"

    def outputs(self, observations: Any, device: "Device | None" = None) -> np.ndarray:
        """For prediction. In `act` and `learn`, use `self.learner.outputs`, which runs on the training device."""
        return self.learner.predictor(device)(np.asarray(observations, np.float32))

    def get_weights(self) -> list[np.ndarray]:
        with self._lock:
            return self.learner.get_weights()

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        with self._lock:
            self.learner.set_weights(weights)

    def count_params(self) -> int:
        """Those that decide how it acts: the network's and any variables', but not a critic's."""
        network, variables = self.learner.network, self.learner.parts.initial_values.values()
        return (int(network.count_params()) if network.built else 0) + sum(map(len, variables))

    def cost_of_reading(self, samples: int) -> Estimate:
        return Estimate(1, samples * self.learner.circuits_per_reading())

    def hardware_cost(self, evaluation_steps: int) -> int:
        return self.learner.circuits_run + self.cost_of_reading(evaluation_steps).circuits

    def get_state(self) -> dict[str, Any]:
        from tfq_vqdqn.models.training import stored_settings

        self._sync_weights()
        training, optimizer = stored_settings.describe(self.learner)
        return super().get_state() | {
            "network": self.learner.model,
            "device": None,  # it is among the settings of training
            "training": training,
            "optimizer": optimizer,
            "target": self.learner.get_target(),
            "calibration": self._calibration.rows if self._calibration else None,
            "circuits_run": self.learner.circuits_run,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        from tfq_vqdqn.models.training import stored_settings

        super().set_state(state)
        if self._has_own_encoding and state["encoding"]:  # the scale in which the buffers were saved
            self._use_encoding(Encoding.from_config(state["encoding"]))
        self.learner.set_target(state["target"])
        self.learner.circuits_run = state["circuits_run"]
        if state["calibration"] is not None:
            self._calibration = ScaleCalibration(self.layout, state["calibration"])
        if training := state["training"]:
            self._compile(stored_settings.restored(training, state["optimizer"], self.learner.model))
            self.learner.missing_device = training["missing_device"]

    def _compile(self, settings: "CompileSettings") -> None:
        from tfq_vqdqn.models.circuit_layer import takes_shots

        with self._lock:
            self.learner.compile(settings)
            self.device = self.learner.device
            self._is_noisy = takes_shots(self.learner.model, self.device)
            self._choose_step_hook()
            if self._is_set_up:
                self.on_change()

    def _set_up(self, layout: Layout, actions: Actions, encoding: Encoding | None = None) -> None:
        from tfq_vqdqn.models.model_inputs import count_outputs

        if self._is_set_up:
            self.actions = actions
            return
        if not self._has_own_encoding:
            encoding = encoding or self.make_encoding(layout)
            if (outputs := count_outputs(self.learner.network, encoding.width)) != len(actions):
                raise ValueError(f"the model has {outputs} outputs, but the environment has {len(actions)} actions")
        super()._set_up(layout, actions, self._encoding or encoding)

    def _after_setup(self) -> None:
        self.learner.build()
        self.device = self.learner.device

    def make_encoding(self, layout: Layout) -> Encoding:
        """For a model that carries none: one-hot, plain numbers or bits, whichever has the width that it takes."""
        from tfq_vqdqn.models.model_inputs import encoding_for

        return encoding_for(self.learner.network, layout)

    def _use_encoding(self, encoding: Encoding) -> None:
        super()._use_encoding(encoding)
        self.learner.parts.set_features(encoding.width, self.window)
        if self.learner.parts.window and not self.takes_memory:
            raise ValueError(f"{type(self).__name__} cannot train a recurrent model: use vq.PPO or vq.DQN")

    def _apply_changes(self) -> None:
        if (window := self.learner.parts.window) and window.steps != self.window:
            raise ValueError("the recurrent model is unrolled already, so window cannot change")
        super()._apply_changes()
        if self.learner.settings and not self.learner.missing_device:
            self._compile(self.learner.settings)  # a traced loss holds the earlier values

    def _predictor(self, device: "Device | None") -> tuple[Callable[[Any], np.ndarray], bool]:
        from tfq_vqdqn.models.circuit_layer import takes_shots

        if type(self).outputs is not NetworkAgent.outputs:
            return super()._predictor(device)
        return self.learner.predictor(device), not takes_shots(self.learner.network, device)

    def _memory_reader(self, device: "Device | None") -> MemoryReader | None:
        if not (window := self.learner.parts.window):
            return None
        own_outputs = None if type(self).outputs is NetworkAgent.outputs else partial(self.outputs, device=device)
        return MemoryReader(window, self.learner.stepper(device), own_outputs)

    def _in_training(self) -> Any:
        return TrainingMemory(self, window) if (window := self.learner.parts.window) else self

    def _circuits(self) -> list[Any]:
        from tfq_vqdqn.models.circuit_layer import circuit_layers

        return [layer.variational for layer in circuit_layers(self.learner.network)]

    def _noisy_outputs(self, features: np.ndarray, device: "Device", measured: Any) -> Callable[[], tuple[Any, Any]]:
        from tfq_vqdqn.models.shot_noise import outputs_and_covariance

        if len(self._circuits()) > 1 or self.has_memory or type(self).outputs is not NetworkAgent.outputs:
            return super()._noisy_outputs(features, device, measured)
        weights, runner = self.get_weights()[: len(self.learner.network.weights)], device.runner(self._circuits()[0])

        def find() -> tuple[Any, Any]:
            with self._lock:
                self.learner.sync_weights()
                return outputs_and_covariance(self.learner.network, weights, features, runner, measured)

        return find

    def _prepare_training(self) -> None:
        self.learner.prepare_training()
        if self.learner.is_stale:
            self._apply_changes()
        if self._has_own_encoding:
            self._follow_model_scale()
            if self.learner.network.lacks_scale:
                self._calibration = ScaleCalibration(self.layout)
        self._choose_step_hook()

    def _finish_training(self) -> None:
        self.learner.finish_training()

    def _sync_weights(self) -> None:
        with self._lock:
            self.learner.sync_weights()

    def _before_episodes(self) -> None:
        if self._has_own_encoding and self._encoding.takes_scale:
            self._follow_model_scale()

    def _choose_step_hook(self) -> None:
        self._before_acting = self._calibrate_and_seed_shots if self._calibration or self._is_noisy else None

    def _calibrate_and_seed_shots(self, episodes: list[Episode]) -> None:
        if self._is_noisy:  # shots follow from the step's number, so a saved agent needs no state of the device
            self.learner.backend.seed_shots(
                derive_seed(self.seed, "shots", self.device and self.device.seed, self.steps)
            )
        for episode in episodes:
            if self._calibration and self._calibration.add(episode.observation, self.episodes):
                self._rescale(self._calibration)

    def _rescale(self, calibration: ScaleCalibration) -> None:
        """Calibration ends if the model has since got its scale elsewhere, as from `adapt` or `load_weights`."""
        variable, (earlier, scale) = self.learner.network.observation_scale, calibration.scales()
        is_ours = np.array_equal(variable.numpy(), earlier)
        if is_ours:
            variable.assign(scale)
            self._follow_model_scale()
        if calibration.finished or not is_ours:
            self._calibration = None
            self._choose_step_hook()

    def _follow_model_scale(self) -> None:
        """Keeps the observations that the agent holds in the model's scale, which is one of its weights."""
        earlier, encoding = self._encoding, self.learner.network.encoding
        if encoding is earlier:
            return
        with self._lock:
            self._use_encoding(encoding)
            if self._loop:
                self._loop.collector.encode_again(self._encode)
            if encoding != earlier:
                self._convert_observations(partial(encoding.converted, earlier=earlier))

    def _convert_observations(self, convert: Callable[[np.ndarray], np.ndarray]) -> None:
        if window := self.learner.parts.window:
            convert = partial(window.converted, function=convert)
            convert_windows(self._loop.collector.running if self._loop else [], convert)
        for part in vars(self).values():
            if hasattr(part, "map_observations"):
                part.map_observations(convert)
