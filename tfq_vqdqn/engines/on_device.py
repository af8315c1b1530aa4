"""A device as a differentiable TensorFlow function."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.models.backend import tf
from tfq_vqdqn.models.circuit_layer import Executor

if TYPE_CHECKING:
    from tfq_vqdqn.devices.runner import Runner


def device_executor(runner: "Runner", shifted: Sequence[int], failures: list[BaseException]) -> Executor:
    """Differentiates the `shifted` angles. Errors go in `failures`, since TensorFlow would bury them."""

    def from_graph(function: Callable[[np.ndarray], np.ndarray], angles: tf.Tensor, *shape: int) -> tf.Tensor:
        def guarded(values: np.ndarray) -> np.ndarray:
            try:
                return function(values).astype(np.float32)
            except BaseException as failure:
                failures.append(failure)
                raise

        return tf.ensure_shape(tf.numpy_function(guarded, [angles], tf.float32), [None, *shape])

    @tf.custom_gradient
    def execute(angles: tf.Tensor) -> Any:
        def gradient(slopes: tf.Tensor) -> tf.Tensor:
            jacobian = from_graph(partial(runner.jacobian, steps=shifted), angles, angles.shape[1], runner.outputs)
            return tf.einsum("bko,bo->bk", jacobian, slopes)

        return from_graph(runner.expectations, angles, runner.outputs), gradient

    return execute
