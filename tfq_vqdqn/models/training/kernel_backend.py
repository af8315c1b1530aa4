"""Runs a learner's models and optimizer in the compiled kernels, on flat copies of the Keras variables."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.common.seeding import derive_seed
from tfq_vqdqn.models.backend import keras, tf, value_of
from tfq_vqdqn.models.keras_internals import Graph
from tfq_vqdqn.models.staging import Staged
from tfq_vqdqn.models.training.flat_optimizer import FlatOptimizer, step
from tfq_vqdqn.models.training.parts import NETWORK, Loss, Objective, Parts, spec_of, traced_once, traced_size
from tfq_vqdqn.models.training.schedules import RateSource
from tfq_vqdqn.quantum.simulator.simulation import Simulation

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device


class KernelBackend:
    """The methods are those of `GraphBackend`.

    Copying weights costs more than a small update. So the flat arrays take over at the first call that needs them, and
    the Keras variables fall behind until `sync_weights`.

    Attributes:
        weights, target_weights: The constant 1, then the trainable variables, then the frozen ones.
        is_current: Whether the flat arrays have taken over.
        device: The device whose noise the circuits run under, if any.
    """

    def __init__(self, parts: Parts, models: Mapping[str, Staged]) -> None:
        self._parts, self._staged = parts, models
        first = next(iter(models.values()))
        self.weights, self.target_weights = np.ones((2, first.size), np.float32)
        self.device = next((model.device for model in models.values() if model.device), None)
        self.is_current = self._keras_is_behind = self._has_target = False
        self._places: dict[int, slice] = {}
        start = 1
        for variable in first.variables:
            self._places[id(variable)] = slice(start, start := start + variable.shape.num_elements())
        self._all_variables = [(one, self._places.get(id(one)), tuple(one.shape)) for one in parts.whole.weights]
        self._vectors = {name: self._places[id(variable)] for name, variable in parts.variables.items()}
        # Each Keras variable with the view of a flat array that stands for it.
        self._copies = [(one, self.weights[self._places[id(one)]].reshape(one.shape)) for one in first.variables]
        self._simulations: dict[tuple[Any, ...], Simulation] = {}
        self._loss_graphs: dict[Any, Graph] = {}
        self._rate: RateSource | None = None
        self._shot_seed = self._calls_since_seeding = 0

    @classmethod
    def of(cls, parts: Parts, names: Sequence[str], device: "Device | None") -> "KernelBackend | None":
        """None if any of these models has a layer that the kernels lack."""
        models = {name: parts.staged(name, device) for name in parts.names_for(names)}
        return cls(parts, {name: model for name, model in models.items() if model}) if all(models.values()) else None

    def train_with(self, optimizer: keras.optimizers.Optimizer, rate_factors: list[float]) -> None:
        self.optimizer = FlatOptimizer(optimizer, self._parts.whole.trainable_variables, rate_factors)
        self._copies += self.optimizer.mirrors()
        self._trainable = slice(1, 1 + self.optimizer.size)
        self._rate = RateSource(optimizer)

    def outputs(self, name: str, features: np.ndarray, target: bool) -> np.ndarray:
        if target:
            self.start_target()
        elif not self.is_current:
            self.take_over()
        simulation = self.simulation(name, len(features), target)
        self.draw_shots(name, simulation)
        return simulation.outputs(features)

    def variable(self, name: str) -> np.ndarray:
        if not self.is_current:
            return value_of(self._parts.variables[name]).copy()
        return self.weights[self._vectors[name]].copy()

    def input_gradients(self, name: str, features: np.ndarray, cotangents: np.ndarray) -> np.ndarray:
        self.take_over()
        simulation = self.simulation(name, len(features), input_gradients=True)
        self.draw_shots(name, simulation)
        return simulation.gradients(features, cotangents)[1]

    def minimise(self, loss: Loss, inputs: dict[str, np.ndarray], data: dict[str, np.ndarray]) -> float:
        """TensorFlow differentiates the loss alone, for the outputs that the kernels give it."""

        def objective(outputs: dict[str, np.ndarray]) -> tuple[float, dict[str, np.ndarray]]:
            key = loss, *outputs, *data, *map(traced_size, [*outputs.values(), *data.values()])
            graph = traced_once(self._loss_graphs, key, lambda: _loss_and_gradients(loss, outputs, data, self._vectors))
            value, *gradients = graph(*outputs.values(), *data.values())
            return float(value), dict(zip(outputs, gradients, strict=True))

        return self.step(objective, inputs)

    def step(self, objective: Objective, inputs: dict[str, np.ndarray]) -> float:
        self.take_over()
        simulations = {name: self.simulation(name, len(features)) for name, features in inputs.items()}
        seeds = {name: self.draw_shots(name, simulation) for name, simulation in simulations.items()}
        outputs = {name: simulation.outputs(inputs[name]) for name, simulation in simulations.items()}
        loss, cotangents = objective(outputs | {name: self.variable(name) for name in self._vectors})

        gradient = np.zeros_like(self.weights)
        for name, cotangent in cotangents.items():
            if name in self._vectors:
                gradient[self._vectors[name]] += cotangent
                continue
            if seeds[name] is not None:  # the backward pass must see the same shots
                simulations[name].shot_seed = seeds[name]
            gradient += simulations[name].gradients(inputs[name], cotangent)[0]
        network = next(iter(simulations.values())).network
        network.gradient[:] = gradient
        self.begin_update()
        return float(step(network, self.optimizer, float(loss)))

    def flat_weights(self) -> np.ndarray:
        self.take_over()
        return self.weights[self._trainable].copy()

    def set_flat_weights(self, weights: np.ndarray) -> None:
        self.take_over()
        self.weights[self._trainable], self._keras_is_behind = weights, True

    def apply_gradient(self, gradient: np.ndarray) -> float:
        network = self.simulation(NETWORK, 1).network
        network.gradient[self._trainable] = gradient
        self.begin_update()
        return float(step(network, self.optimizer, 0.0))

    def update_target(self, tau: float) -> None:
        self.start_target()
        trained, target = self.weights[1:], self.target_weights[1:]
        target[:] = trained if tau == 1 else (1 - tau) * target + tau * trained

    def get_target(self) -> list[np.ndarray]:
        return self._as_list(self.target_weights) if self._has_target else []

    def set_target(self, weights: list[np.ndarray]) -> None:
        self._fill(self.target_weights, weights)
        self._has_target = True

    def seed_shots(self, seed: int) -> None:
        self._shot_seed, self._calls_since_seeding = seed, 0

    def sync_weights(self) -> None:
        if self._keras_is_behind and self._rate:
            for variable, copy in self._copies:
                tf.raw_ops.AssignVariableOp(resource=variable.handle, value=copy.copy())
            self._rate.show(self.optimizer.rate)
        self.is_current = self._keras_is_behind = False

    # What only the kernels have, also for an algorithm with a kernel of its own.

    def get_weights(self) -> list[np.ndarray]:
        return self._as_list(self.weights)

    def set_weights(self, weights: list[np.ndarray]) -> None:
        """For a backend that only predicts."""
        self._fill(self.weights, weights)
        self.is_current = True

    def take_over(self) -> None:
        if self.is_current:
            return
        for variable, copy in self._copies:
            copy[...] = value_of(variable)
        if self._rate:
            self.optimizer.read_settings()
            self.optimizer.update(rate=self._rate.read())
        self.is_current = True

    def start_target(self) -> None:
        self.take_over()
        if not self._has_target:
            self.target_weights[:], self._has_target = self.weights, True

    def begin_update(self) -> None:
        """Call it before a kernel changes the flat weights."""
        if not self._keras_is_behind:
            self.take_over()
            self._keras_is_behind = True
        if self._rate.schedule:  # type: ignore[union-attr]
            self.optimizer.update(rate=self._rate.at(int(self.optimizer.iterations[0])))  # type: ignore[union-attr]

    def simulation(self, name: str, batch: int, target: bool = False, input_gradients: bool = False) -> Simulation:
        """A state's layout depends on the batch size, but only up to a point, so a few sizes stand for all."""
        key = name, min(batch, 8) if batch < 16 else 32, target, input_gradients
        if key not in self._simulations:
            weights = self.target_weights if target else self.weights
            stages, width = self._staged[name].stages, self._parts.widths[name]
            self._simulations[key] = Simulation(stages, width, weights, input_gradients, max(1, key[1]))
        return self._simulations[key]

    def draw_shots(self, name: str, simulation: Simulation) -> Any:
        """Gives a noisy model's next call shots of its own, and returns their seed; or None without noise."""
        if not self._staged[name].device:
            return None
        self._calls_since_seeding += 1
        simulation.shot_seed = seed = derive_seed(self._shot_seed, self._calls_since_seeding) << 32 ^ self._shot_seed
        return seed

    def _as_list(self, flat: np.ndarray) -> list[np.ndarray]:
        """As Keras lists weights. Those that the kernels do not hold, such as an observation scale, come from Keras."""
        return [(flat[at].reshape(shape) if at else value_of(one)).copy() for one, at, shape in self._all_variables]

    def _fill(self, flat: np.ndarray, weights: list[np.ndarray]) -> None:
        for (_, place, _), weight in zip(self._all_variables, weights, strict=True):
            if place:
                flat[place] = weight.ravel()


def _loss_and_gradients(loss: Loss, outputs: dict[str, np.ndarray], data: dict[str, np.ndarray], vectors: Any) -> Graph:
    names, keywords = list(outputs), list(data)

    def differentiate(*tensors: tf.Tensor) -> list[tf.Tensor]:
        watched = list(tensors[: len(names)])
        with tf.GradientTape() as tape:
            tape.watch(watched)
            given = dict(zip(keywords, tensors[len(names) :], strict=True))
            value = loss(dict(zip(names, watched, strict=True)), **given)
        gradients = tape.gradient(value, watched, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        return [value, *map(tf.convert_to_tensor, gradients)]

    specs = [tf.TensorSpec(one.shape) if name in vectors else spec_of(one, sized=True) for name, one in outputs.items()]
    return Graph(differentiate, [*specs, *(spec_of(array, sized=True) for array in data.values())])
