"""An algorithm's view of its Keras models: outputs, gradients and an optimizer step, whichever engine runs them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.circuit_layer import Executor, circuit_layers
from tfq_vqdqn.models.either_keras import as_keras2_model, users_model
from tfq_vqdqn.models.engines import Engine, has_tfq
from tfq_vqdqn.models.keras_internals import build_optimizer
from tfq_vqdqn.models.mlp import MLP
from tfq_vqdqn.models.on_device import shifted_steps
from tfq_vqdqn.models.on_kernels import circuit_stage
from tfq_vqdqn.models.qnetwork import QNetwork
from tfq_vqdqn.models.staging import has_penalties
from tfq_vqdqn.models.training.compile_settings import CompileSettings, own_engine
from tfq_vqdqn.models.training.flat_optimizer import runs_flat
from tfq_vqdqn.models.training.graph_backend import GraphBackend
from tfq_vqdqn.models.training.kernel_backend import KernelBackend
from tfq_vqdqn.models.training.parts import NETWORK, ONE_STEP, Loss, Objective, Parts, model_name

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device

type Backend = KernelBackend | GraphBackend


class Learner:
    """`agent.learner`: the models of a `NetworkAgent` and their optimizer, on NumPy arrays.

        q = self.learner.outputs(batch.next_observations, target=True)
        loss = self.learner.minimise(self.loss, {"network": batch.observations}, targets=targets)

    The agent's own model is called "network". In `setup`, an algorithm may add further models and variables. All are
    trained by the one optimizer from `compile`, in which `learning_rates` can name each of them.

    Attributes:
        circuits_run: How many circuits these calls would have taken on hardware.
    """

    def __init__(self, model: keras.Model, seed: int) -> None:
        self.parts = Parts(model)
        self.settings: CompileSettings | None = None
        self.device: Device | None = None  # the training device, with a stream of shots of its own
        self.missing_device: str | None = None  # the name of a training device that a file could not hold
        self.is_built = False
        self.circuits_run = 0
        self._seed = seed
        self._backend: Backend | None = None
        self._predictors: dict[Device | None, Backend] = {}
        self._trainable: list[int] = []
        self._circuits: dict[str, tuple[int, int]] = {}
        self._target: list[np.ndarray] = []  # while no backend holds it

    # For an algorithm's `setup`.

    def add_model(self, name: str, model: keras.Model, inputs: int | None = None) -> int:
        """Adds a model such as a critic, and returns its number of outputs. A loaded agent keeps its stored one.

        Args:
            inputs: How many features it takes. The default is as many as the network.
        """
        return self.parts.add(name, as_keras2_model(model), inputs or self.parts.widths[NETWORK])

    def add_variable(self, name: str, initial: Sequence[float] | np.ndarray) -> None:
        """Adds a trained vector, such as a Gaussian's `log_std`. Losses find it beside the models' outputs."""
        self.parts.initial_values[name] = np.array(initial, np.float32).ravel()

    # For an algorithm's `act` and `learn`. These run on the training engine and device.

    def outputs(self, features: Any, model: str = NETWORK, target: bool = False) -> np.ndarray:
        """A model's outputs for a batch of features, with the target weights if `target` is set."""
        features = np.asarray(features, np.float32)
        self.circuits_run += len(features) * self._circuits[model][0]
        return self.backend.outputs(model, features, target)

    def variable(self, name: str) -> np.ndarray:
        """The present value of a vector from `add_variable`."""
        if self._backend:
            return self._backend.variable(name)
        return self.parts.variables[name].numpy()

    def input_gradients(self, features: Any, cotangents: Any, model: str = NETWORK) -> np.ndarray:
        """The gradient of sum(cotangents * outputs) with respect to the features."""
        features = np.asarray(features, np.float32)
        self.circuits_run += len(features) * sum(self._circuits[model])
        return self.backend.input_gradients(model, features, np.asarray(cotangents, np.float32))

    def minimise(self, loss: Loss, inputs: Mapping[str, Any], **data: Any) -> float:
        """One step of the optimizer on a loss that is written in TensorFlow.

        Args:
            loss: `loss(outputs, **data)` gives a scalar tensor. `outputs` has each model's outputs and each variable,
                by name. The function is traced once, so pass whatever changes between calls as `data`.
            inputs: The features for each model that the loss needs, by the model's name.
            data: Arrays, such as actions and targets. No gradient flows through them.

        Returns:
            The loss before the step.

        Raises:
            ValueError: If the loss or its gradient is not finite. The weights then stay as they were.
        """
        arrays = {name: _as_tensor_data(value) for name, value in data.items()}
        return checked_loss(self.backend.minimise(loss, self._features(inputs), arrays))

    def step(self, objective: Objective, inputs: Mapping[str, Any]) -> float:
        """Like `minimise`, for a loss in NumPy with gradients worked out by hand, which is several times faster.

        Args:
            objective: `objective(outputs)` gives the loss, and a dict with its gradient for each entry of `outputs`.
        """
        return checked_loss(self.backend.step(objective, self._features(inputs)))

    def flat_weights(self) -> np.ndarray:
        """A copy of all trainable weights, laid end to end in Keras's order. Frozen ones are left out."""
        return self.backend.flat_weights()

    @contextmanager
    def perturbed(self, offset: np.ndarray) -> Iterator[None]:
        """Within this block the models run with `offset` added to their `flat_weights`. Afterwards those are as before.

        with self.learner.perturbed(0.1 * noise):
            outputs = self.learner.outputs(observations)
        """
        backend, weights = self.backend, self.flat_weights()
        try:
            backend.set_flat_weights(weights + _one_for_each_weight(offset, len(weights)))
            yield
        finally:
            backend.set_flat_weights(weights)

    def apply_gradient(self, gradient: np.ndarray) -> None:
        """One step of the optimizer on a gradient for the `flat_weights`, however it was found. It runs no circuit."""
        checked_loss(self.backend.apply_gradient(_one_for_each_weight(gradient, len(self.flat_weights()))))

    def update_target(self, tau: float = 1.0) -> None:
        """Moves the target weights a share `tau` of the way to the trained ones. They start as a copy of those."""
        self.backend.update_target(tau)

    @property
    def loss_function(self) -> Any:
        """The Keras loss from `compile`, a function of (targets, values)."""
        return self.settings.loss if self.settings else self._refuse_training()

    def keras_model(self, name: str = NETWORK) -> keras.Model | None:
        """With the present weights; or None if there is no model of that name."""
        self.sync_weights()
        return users_model(self.parts.models.get(name))

    # For the agent.

    @property
    def model(self) -> keras.Model:
        """All that is trained."""
        return self.parts.whole

    @property
    def network(self) -> keras.Model:
        return self.parts.models[NETWORK]

    @property
    def engine(self) -> Engine:
        return self.settings.engine if self.settings else own_engine(self.model)

    @property
    def backend(self) -> Backend:
        return self._backend or self._refuse_training()

    @property
    def kernels(self) -> KernelBackend | None:
        return self._backend if isinstance(self._backend, KernelBackend) else None

    def next_memory(self, oldest_steps: np.ndarray) -> np.ndarray:
        """A recurrent network's memory after windows of one step, on the training engine and device."""
        assert self.parts.window
        return self.outputs(oldest_steps, ONE_STEP)[:, -self.parts.window.memory :]

    def build(self) -> None:
        """Follows the algorithm's `setup`, after which no more models are added."""
        self.parts.join()
        self.is_built = True
        self._circuits = {name: self.circuits_per_sample(name) for name in self.parts.widths}
        self._predictors.clear()
        if self.settings:
            self.compile(self.settings)

    def compile(self, settings: CompileSettings) -> None:
        """Raises, and changes nothing, if these settings cannot run. Until `build`, they are only kept."""
        layers = circuit_layers(self.model)
        if settings.device and not layers:
            raise ValueError("a device runs quantum circuits, and this model has no vq.CircuitLayer")
        device = settings.device and settings.device.replace()
        for layer in layers:
            if settings.engine == "fused":
                circuit_stage(layer.variational, np.zeros(0), device or layer.device)
            elif device:
                device.runner(layer.variational).check_can_evaluate()
        self.sync_weights()
        if self.is_built:
            target, self._backend = self.get_target(), self._new_backend(settings, device)
            self.set_target(target)
            self._trainable = list(map(id, self.model.trainable_variables))
        self.settings, self.device, self.missing_device = settings, device, None
        self._predictors.clear()

    def prepare_training(self) -> None:
        """Raises if it cannot train yet."""
        if self.missing_device or not self.settings:
            self._refuse_training()

    @property
    def is_stale(self) -> bool:
        """Whether layers have been frozen or thawed since `compile`."""
        return self._trainable != list(map(id, self.model.trainable_variables))

    def finish_training(self) -> None:
        assert self.settings
        if getattr(self.settings.optimizer, "use_ema", False):
            self.settings.optimizer.finalize_variable_values(self.model.trainable_variables)

    def sync_weights(self) -> None:
        """Makes the Keras variables current, and expects that someone may change them."""
        if self._backend:
            self._backend.sync_weights()

    def get_weights(self) -> list[np.ndarray]:
        if self.kernels and self.kernels.is_current:
            return self.kernels.get_weights()
        return [variable.numpy() for variable in self.model.weights] if self.model.built else []

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        self.sync_weights()
        if len(weights) or self.model.built:
            self.model.set_weights(weights)

    def get_target(self) -> list[np.ndarray]:
        """Empty until the target has been used."""
        return self._backend.get_target() if self._backend else self._target

    def set_target(self, weights: list[np.ndarray]) -> None:
        self._target = [] if self._backend else weights
        if self._backend and weights:
            self._backend.set_target(weights)

    def predictor(self, device: "Device | None") -> Callable[[np.ndarray], np.ndarray]:
        """The network's outputs outside training, on the weights of now. A device chooses its own simulator."""
        backend, window = self._predicting_backend(device), self.parts.window

        def predict(features: np.ndarray) -> np.ndarray:
            if window and features.shape[1] != window.width:  # outside training, a window has just one step
                return backend.outputs(ONE_STEP, features, False)[:, : -window.memory]
            return backend.outputs(NETWORK, features, False)

        return predict

    def stepper(self, device: "Device | None") -> Callable[[np.ndarray], np.ndarray]:
        """Like `predictor`, for a recurrent network on windows of one step. The next memory follows the outputs."""
        backend = self._predicting_backend(device)
        return lambda features: backend.outputs(ONE_STEP, features, False)

    def circuits_per_reading(self) -> int:
        """On hardware: the circuits that one step of an evaluation takes."""
        return self.circuits_per_sample(ONE_STEP if self.parts.window else NETWORK)[0]

    def circuits_per_sample(self, model: str = NETWORK) -> tuple[int, int]:
        """On hardware: the circuits of a forward pass, and the further ones that parameter shift takes."""
        circuits = [layer.variational for layer in circuit_layers(self.parts.models[model_name(model)])]
        if unrolling := self.parts.unrollings.get(model):
            circuits *= unrolling.window.steps
        shifts = (2 * len(shifted_steps(one, self._needs_input_gradients)) * len(one.settings) for one in circuits)
        return sum(len(one.settings) for one in circuits), sum(shifts)

    def _predicting_backend(self, device: "Device | None") -> Backend:
        if device not in self._predictors:
            self._predictors = {key: kept for key, kept in self._predictors.items() if key is None}
            self._predictors[device] = self._new_predictor(device)
        backend = self._predictors[device]
        if isinstance(backend, KernelBackend):
            backend.set_weights(self.get_weights())
            if backend.device and backend.device.shots:
                backend.seed_shots(int(backend.device.generator.integers(2**63)))
        else:
            self.sync_weights()
        return backend

    def _new_backend(self, settings: CompileSettings, device: "Device | None") -> Backend:
        variables = self.model.trainable_variables
        if not variables:
            raise ValueError("the model has no trainable weights")
        factors = settings.factors_for(self.model)
        build_optimizer(settings.optimizer, variables)
        fits_kernels = settings.engine == "fused" and runs_flat(settings.optimizer) and not has_penalties(self.model)
        if fits_kernels and (kernels := KernelBackend.of(self.parts, list(self.parts.models), device)):
            kernels.train_with(settings.optimizer, factors)
            return kernels
        graphs = GraphBackend(self.parts, Executor(settings.engine, device, self._needs_input_gradients))
        graphs.train_with(settings.optimizer, factors, self._seed)
        return graphs

    def _new_predictor(self, device: "Device | None") -> Backend:
        if device and not circuit_layers(self.network):
            raise ValueError("a device runs quantum circuits, and this model has no vq.CircuitLayer")
        # Parameter shift trains without TensorFlow Quantum, but values off the device then need the kernels.
        fused = device.simulator == "fused" if device else self.engine == "fused" or not has_tfq()
        kernels = KernelBackend.of(self.parts, [NETWORK], device) if fused else None
        return kernels or GraphBackend(self.parts, Executor("fused" if fused else "tfq", device))

    @property
    def _needs_input_gradients(self) -> bool:
        """Whether parameter shift must differentiate a circuit's inputs too, because something trains through them."""
        widths = self.parts.widths
        plain = all(isinstance(model, QNetwork | MLP) for model in self.parts.models.values())
        return not plain or len(set(widths.values())) > 1

    def _features(self, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        features = {name: np.asarray(batch, np.float32) for name, batch in inputs.items()}
        for name, batch in features.items():
            if name not in self._circuits:
                raise ValueError(f"there is no model {name!r}; the learner has {', '.join(self._circuits)}")
            self.circuits_run += len(batch) * sum(self._circuits[name])
        return features

    def _refuse_training(self) -> Any:
        if self.missing_device:
            raise ValueError(f"the training device {self.missing_device} is not saved: compile with it again")
        raise ValueError("call compile(optimizer=...) before fit")


def checked_loss(loss: float) -> float:
    if math.isnan(loss):
        raise ValueError(
            "the loss or its gradient is NaN or infinite, so that update was not applied: "
            "lower the learning rate, or scale the rewards"
        )
    return loss


def _one_for_each_weight(values: np.ndarray, count: int) -> np.ndarray:
    values = np.asarray(values, np.float32)
    if values.shape != (count,):
        raise ValueError(f"expected a value for each of the {count} trainable weights, got the shape {values.shape}")
    return values


def _as_tensor_data(value: Any) -> np.ndarray:
    """Models give float32, and TensorFlow does not mix that with NumPy's default."""
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == np.float64 else array
