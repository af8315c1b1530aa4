"""Finds out what each circuit in a model is given."""

from typing import NamedTuple

import numpy as np

from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.circuit_layer import CircuitLayer, Executor
from tfq_vqdqn.models.model_inputs import call_on_features


class CircuitCall(NamedTuple):
    layer: CircuitLayer
    inputs: np.ndarray


def circuit_calls(network: keras.Model, features: np.ndarray) -> list[CircuitCall]:
    """Runs the model on the kernels, and gives every call of a circuit layer in order."""
    calls: list[CircuitCall] = []

    def record(layer: CircuitLayer, inputs: tf.Tensor) -> None:
        calls.append(CircuitCall(layer, np.asarray(inputs)))

    with Executor("fused", watcher=record).in_use():
        call_on_features(network, tf.constant(features, tf.float32))
    return calls
