"""A `QuantumFunction` on the kernels as a TensorFlow operation, with gradients for its weights and inputs."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.models.backend import tf
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.quantum.function import QuantumFunction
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
def _on_kernels(circuit: VariationalCircuit, device: "Device | None") -> QuantumFunction:
    return QuantumFunction(circuit, device=device, simulator="fused")


def kernel_values(
    circuit: VariationalCircuit, weights: Sequence[tf.Tensor], features: tf.Tensor, device: "Device | None"
) -> tf.Tensor:
    """The circuit's expectation values. A device's shots add noise to them, but not to their gradients.

    `weights` holds the angles and then any input scales. NumPy joins them and splits their gradient, because in
    TensorFlow each such step would be one more operation in every training step.
    """
    function = _on_kernels(circuit, device)
    ends = accumulate((part.shape[0] for part in weights), initial=0)
    parts = [slice(start, end) for start, end in pairwise(ends)]

    def values(features: np.ndarray, *weights: np.ndarray) -> list[np.ndarray]:
        return [function(np.concatenate(weights), features)]

    def gradients(cotangent: np.ndarray, features: np.ndarray, *weights: np.ndarray) -> list[np.ndarray]:
        d_weights, d_features = function.vjp(np.concatenate(weights), features, cotangent)
        return [d_features, *(d_weights[part] for part in parts)]

    @tf.custom_gradient
    def backward(cotangent: tf.Tensor, *arguments: tf.Tensor) -> Any:
        inputs = [cotangent, *arguments]

        def zeros_or_refusal(*arrays: np.ndarray) -> list[np.ndarray]:
            # TensorFlow builds second derivatives that nobody asked for, and feeds them zeros.
            if any(array.any() for array in arrays[len(inputs) :]):
                raise ValueError("a circuit has no second derivatives here")
            return [np.zeros_like(array) for array in arrays[: len(inputs)]]

        def second_derivatives(*cotangents: tf.Tensor) -> list[tf.Tensor]:
            return _call(zeros_or_refusal, [*inputs, *cotangents], [tensor.shape for tensor in inputs])

        return _call(gradients, inputs, [argument.shape for argument in arguments]), second_derivatives

    @tf.custom_gradient
    def forward(*arguments: tf.Tensor) -> Any:
        shape = [features.shape[0], function.output_count]
        (result,) = _call(values, arguments, [shape], stateful=bool(device and device.shots))
        return result, lambda cotangent: backward(tf.convert_to_tensor(cotangent), *arguments)

    return forward(features, *weights)


def _call(
    function: Callable[..., list[np.ndarray]], arguments: Sequence[tf.Tensor], shapes: list[Any], stateful: bool = False
) -> list[tf.Tensor]:
    """Runs a NumPy function on tensors. Its results are float32, and have these shapes."""
    if tf.executing_eagerly():
        return [tf.constant(array) for array in function(*(argument.numpy() for argument in arguments))]
    results = tf.numpy_function(function, list(arguments), [tf.float32] * len(shapes), stateful=stateful)
    for tensor, shape in zip(results, shapes, strict=True):
        tensor.set_shape(shape)
    return list(results)
