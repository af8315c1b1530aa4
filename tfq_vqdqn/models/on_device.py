"""A device as a TensorFlow operation, differentiated by parameter shift."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.models.backend import tf
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.quantum.devices.parameter_shift import shifted_steps

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device


def device_values(circuit: VariationalCircuit, angles: tf.Tensor, device: "Device", input_gradients: bool) -> tf.Tensor:
    runner = device.runner(circuit)
    runner.check_can_evaluate()
    jacobian = partial(runner.jacobian, steps=shifted_steps(circuit, input_gradients))

    @tf.custom_gradient
    def execute(angles: tf.Tensor) -> Any:
        def gradient(cotangent: tf.Tensor) -> tf.Tensor:
            return tf.einsum("bko,bo->bk", _from_numpy(jacobian, angles, angles.shape[1], runner.outputs), cotangent)

        return _from_numpy(runner.expectations, angles, runner.outputs), gradient

    return execute(angles)


def _from_numpy(function: Callable[[np.ndarray], np.ndarray], angles: tf.Tensor, *shape: int) -> tf.Tensor:
    if tf.executing_eagerly():  # in this thread, where an open session, Ctrl-C and errors all work
        return tf.constant(function(angles.numpy()), tf.float32)
    found = tf.numpy_function(lambda rows: function(rows).astype(np.float32), [angles], tf.float32)
    return tf.ensure_shape(found, [None, *shape])
