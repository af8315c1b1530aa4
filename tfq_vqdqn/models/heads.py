"""The last layer of a `QNetwork`, which turns expectation values into outputs."""

import math
from typing import Any

import numpy as np

from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.keras_internals import without_autograph

# Advantages start this much smaller than the state's value, so that early errors in them stay small too.
_FIRST_ADVANTAGE = 0.05


class ScaleAndBias(keras.layers.Layer):
    """A trainable scale and bias for each action; either may be absent."""

    kind = "linear"

    def __init__(self, actions: int, scale: bool, bias: bool) -> None:
        super().__init__(name="outputs", dtype="float32")
        self.actions = actions
        self.scale = self.add_weight("output_scale", [actions], initializer="ones") if scale else None
        self.bias = self.add_weight("bias", [actions], initializer="zeros") if bias else None

    @without_autograph
    def call(self, values: tf.Tensor) -> tf.Tensor:
        values = values if self.scale is None else values * self.scale
        return values if self.bias is None else values + self.bias

    def initialize(self, factor: float) -> None:
        """Sets each scale to `factor`, and each bias to 0."""
        if self.scale is not None:
            self.scale.assign(np.full(self.actions, factor))
        if self.bias is not None:
            self.bias.assign(tf.zeros_like(self.bias))

    def as_affine(self) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the offsets that give the same outputs."""
        scale = np.ones(self.actions) if self.scale is None else self.scale.numpy()
        return np.diag(scale), np.zeros(self.actions) if self.bias is None else self.bias.numpy()

    @property
    def formula(self) -> str:
        """An output's label, for `CircuitLayer.draw`."""
        scale = "" if self.scale is None else "w_# "
        bias = "" if self.bias is None else " + c_#"
        return f"Q_# = {scale}{{}}{bias}"


class SharedScale(keras.layers.Layer):
    """One scale for all actions, trained by its logarithm, so that values of any size are reached at one rate.

    Q[a] = e^g (z[a] + c[a] + c), or in the dueling form e^g (v + c + e^h (z[a] + c[a])), where v is a last readout.
    `scale` is [g] or [g, h], and `bias` ends with c.
    """

    def __init__(self, actions: int, dueling: bool, bias: bool) -> None:
        super().__init__(name="outputs", dtype="float32")
        self.actions, self.dueling, self.kind = actions, dueling, "dueling" if dueling else "shared"
        self.scale = self.add_weight("output_scale", [2 if dueling else 1], initializer="zeros")
        self.bias = self.add_weight("bias", [actions + 1], initializer="zeros") if bias else None

    @without_autograph
    def call(self, values: tf.Tensor) -> tf.Tensor:
        values = values if self.dueling else tf.pad(values, [[0, 0], [0, 1]])
        values = values if self.bias is None else values + self.bias
        factors = tf.exp(self.scale)
        return factors[0] * (values[:, -1:] + values[:, :-1] * (factors[1] if self.dueling else 1))

    def initialize(self, factor: float) -> None:
        self.scale.assign([math.log(factor), math.log(_FIRST_ADVANTAGE)] if self.dueling else [math.log(factor)])
        if self.bias is not None:
            self.bias.assign(tf.zeros_like(self.bias))

    def as_affine(self) -> tuple[np.ndarray, np.ndarray]:
        factors: Any = np.exp(self.scale.numpy().astype(float))
        matrix = np.vstack([factors.prod() * np.eye(self.actions), np.full(self.actions, factors[0])])
        offsets = np.zeros(self.actions) if self.bias is None else self.bias.numpy() @ matrix
        return (matrix if self.dueling else matrix[:-1]), offsets

    @property
    def formula(self) -> str:
        own, shared = ("{}", "") if self.bias is None else ("{} + c_#", " + c")
        return rf"Q_# = e^g\,(V{shared} + e^h\,({own}))" if self.dueling else rf"Q_# = e^g\,({own}{shared})"


Head = ScaleAndBias | SharedScale
