"""How the shot noise of a model's one circuit reaches the model's outputs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.circuit_layer import Executor
from tfq_vqdqn.models.model_inputs import call_on_features, copy_of

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.runner import Runner


def outputs_and_covariance(
    model: keras.Model, weights: Sequence[np.ndarray], features: np.ndarray, runner: "Runner", measured: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The mean outputs on the runner's device, and one shot's covariance, carried through the layers after the circuit.

    Args:
        weights: The model's weights at the time in question. Training may have gone on since.
        measured: On hardware, the outcome frequencies that stand in for exact probabilities.
    """
    if not all(map(np.array_equal, weights, model.get_weights())):
        model = copy_of(model, features.shape[1])
        model.set_weights(weights)
    seen: dict[str, Any] = {}
    with tf.GradientTape(persistent=True) as tape:

        def execute(angles: tf.Tensor) -> tf.Tensor:
            means, seen["covariance"] = runner.moments(angles.numpy(), measured)
            seen["means"] = tf.constant(means, tf.float32)
            tape.watch(seen["means"])
            return seen["means"]

        with Executor(stand_in=execute).in_use():
            outputs = call_on_features(model, tf.constant(features))
        columns = tf.unstack(outputs, axis=1)
    jacobians = np.stack([tape.gradient(column, seen["means"]) for column in columns], 1)
    return outputs.numpy(), jacobians @ seen["covariance"] @ jacobians.transpose(0, 2, 1)
