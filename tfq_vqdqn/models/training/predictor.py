"""A model's outputs from its features, outside training."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.circuit_layer import Executor, circuit_layers, takes_shots
from tfq_vqdqn.models.engines import Engine
from tfq_vqdqn.models.keras_internals import Graph
from tfq_vqdqn.models.model_inputs import call_on_features
from tfq_vqdqn.models.staging import Staged, staged
from tfq_vqdqn.models.training.mirror import FlatWeights
from tfq_vqdqn.quantum.simulator.simulation import Simulation

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device


class GraphPredictor:
    """Runs the Keras model, on the Keras variables as they are."""

    def __init__(self, model: keras.Model, width: int, executor: Executor) -> None:
        self._model, self._width, self._executor = model, width, executor
        self.repeatable = not takes_shots(model, executor.device)

    def outputs(self, features: np.ndarray) -> np.ndarray:
        return self._graph(features)[0]

    def best(self, state: np.ndarray) -> int:
        return int(self.outputs(state[None]).argmax())

    @cached_property
    def _graph(self) -> Graph:
        def outputs(features: tf.Tensor) -> list[tf.Tensor]:
            with self._executor.in_use():
                return [call_on_features(self._model, features)]

        device = self._executor.device
        return Graph(outputs, [tf.TensorSpec([None, self._width])], eager=bool(device and not device.simulated))


class KernelPredictor:
    """Runs the kernels, on the weights that it was last given."""

    def __init__(self, model: keras.Model, width: int, stages: Staged) -> None:
        self._flat = FlatWeights(model, stages)
        self._simulation = Simulation(stages.stages, width, self._flat.array)
        self._single = (
            self._simulation if stages.device else Simulation(stages.stages, width, self._flat.array, batch=1)
        )
        self._shots = stages.device.generator if stages.device and stages.device.shots else None
        self.repeatable = self._shots is None

    def load(self, weights: list[np.ndarray]) -> None:
        self._flat.fill(self._flat.array, weights)
        if self._shots:
            self._simulation.shot_seed = int(self._shots.integers(2**63))

    def outputs(self, features: np.ndarray) -> np.ndarray:
        return self._simulation.outputs(features)

    def best(self, state: np.ndarray) -> int:
        return self._single.best_output(self._single.network, state)


Predictor = GraphPredictor | KernelPredictor


def new_predictor(
    model: keras.Model, whole: keras.Model, width: int, engine: Engine, device: "Device | None"
) -> Predictor:
    """A device's own simulator decides what runs on it; without one, the engine does. `whole` holds `model`."""
    if device:
        if not circuit_layers(model):
            raise ValueError("a device runs quantum circuits, and this model has no vq.CircuitLayer")
        engine = "fused" if device.simulator == "fused" else "tfq"
    if engine == "fused" and (stages := staged(model, device, whole)):
        return KernelPredictor(whole, width, stages)
    return GraphPredictor(model, width, Executor(engine, device))
