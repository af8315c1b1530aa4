"""The simulator as a TensorFlow operation: expectation values, and their slopes for weights and inputs."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.models.backend import tf
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.quantum.simulator.simulation import Simulation
from tfq_vqdqn.quantum.simulator.stages import Circuit
from tfq_vqdqn.quantum.simulator.statevector import StateVector

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device


def circuit_stage(circuit: VariationalCircuit, weights: np.ndarray, device: "Device | None") -> Circuit:
    """Raises if the circuit is past the kernels' limits."""
    if device:
        return Circuit(circuit, weights, device.runner(circuit).noisy_circuits, device.shots)
    StateVector.check_fits(len(circuit.qubits))
    return Circuit(circuit, weights)


@lru_cache(maxsize=8)
def _simulation(circuit: VariationalCircuit, weights: int, device: "Device | None") -> Simulation:
    stage = circuit_stage(circuit, np.arange(weights), device)
    return Simulation([stage], circuit.feature_count, np.ones(weights, np.float32), input_gradients=True)


def kernel_values(
    circuit: VariationalCircuit, weights: tf.Tensor, features: tf.Tensor, device: "Device | None"
) -> tf.Tensor:
    """`weights` are numbered as in `AngleTable`. Shots move the values, and not their slopes."""
    simulation, sampled = _simulation(circuit, weights.shape[0], device), bool(device and device.shots)

    def outputs(weights: np.ndarray, features: np.ndarray) -> list[np.ndarray]:
        with simulation.lock:
            simulation.weights[:] = weights
            if device and sampled:
                simulation.shot_seed = int(device.generator.integers(2**63))
            return [simulation.outputs(features)]

    def gradients(weights: np.ndarray, features: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with simulation.lock:
            simulation.weights[:] = weights
            return simulation.gradients(features, slopes)

    @tf.custom_gradient
    def differentiate(*arguments: tf.Tensor) -> Any:
        def refuse(*slopes: tf.Tensor) -> list[tf.Tensor]:
            return _call(_zeros_or_refusal, [*arguments, *slopes], [argument.shape for argument in arguments])

        return _call(gradients, arguments, [weights.shape, features.shape]), refuse

    @tf.custom_gradient
    def execute(weights: tf.Tensor, features: tf.Tensor) -> Any:
        shape = [features.shape[0], len(circuit.observables)]
        (values,) = _call(outputs, [weights, features], [shape], stateful=sampled)
        return values, lambda slopes: differentiate(weights, features, tf.convert_to_tensor(slopes))

    return execute(weights, features)


def _call(function: Callable[..., Any], arguments: Any, shapes: list[Any], stateful: bool = False) -> list[tf.Tensor]:
    if tf.executing_eagerly():
        return [tf.constant(array) for array in function(*(argument.numpy() for argument in arguments))]
    found = tf.numpy_function(function, list(arguments), [tf.float32] * len(shapes), stateful=stateful)
    for tensor, shape in zip(found, shapes, strict=True):
        tensor.set_shape(shape)
    return list(found)


def _zeros_or_refusal(*arrays: np.ndarray) -> list[np.ndarray]:
    """TensorFlow builds second derivatives that nobody asked for, and feeds them zeros."""
    if any(slopes.any() for slopes in arrays[3:]):
        raise ValueError("a circuit has no second derivatives here")
    return [np.zeros_like(array) for array in arrays[:3]]
