"""A `QuantumFunction` as a TensorFlow operation. It needs neither Keras."""

from typing import Any

import tensorflow as tf

from tfq_vqdqn.quantum.function import QuantumFunction


def evaluate(function: QuantumFunction, weights: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`function(weights, x)` on float32 tensors, with first derivatives. XLA cannot compile it."""

    @tf.custom_gradient
    def operation(weights: tf.Tensor, x: tf.Tensor) -> Any:
        def backward(cotangent: tf.Tensor) -> list[tf.Tensor]:
            gradients = tf.numpy_function(function.vjp, [weights, x, cotangent], [tf.float32, tf.float32])
            return [tf.ensure_shape(gradients[0], weights.shape), tf.ensure_shape(gradients[1], x.shape)]

        values = tf.numpy_function(function, [weights, x], tf.float32)
        return tf.ensure_shape(values, [*x.shape[:-1], function.output_count]), backward

    return operation(weights, x)
