"""Activations, sums and products on a block of samples, forwards and backwards."""

import math
from typing import Any

from tfq_vqdqn.quantum.simulator.functions import arctangent, exponential, logarithm
from tfq_vqdqn.quantum.simulator.lanes import (
    Pointer,
    Vector,
    absolute,
    advance,
    if_positive,
    larger,
    splat,
)
from tfq_vqdqn.quantum.simulator.native import inline_kernel, kernel

FUNCTIONS = (
    *("relu", "tanh", "sigmoid", "leaky_relu", "elu", "selu", "gelu", "swish", "softplus", "softsign"),
    *("exponential", "atan", "times", "plus"),
)
_RELU, _TANH, _SIGMOID, _LEAKY_RELU, _ELU, _SELU, _GELU, _SWISH, _SOFTPLUS, _SOFTSIGN = range(10)
_EXPONENTIAL, _ATAN, _TIMES, _PLUS = range(10, len(FUNCTIONS))

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
# Abramowitz and Stegun's formula 26.2.17 for the tail of the normal distribution, which is off by less than 1e-7.
_TAIL_SCALE, _TAIL = 0.2316419, (0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429)
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)


@inline_kernel
def _gelu(x: Vector) -> tuple[Vector, Vector]:
    density = _NORMAL_PEAK * exponential(-0.5 * x * x)
    t = 1 / (1 + _TAIL_SCALE * absolute(x))
    tail = density * t * (_TAIL[0] + t * (_TAIL[1] + t * (_TAIL[2] + t * (_TAIL[3] + t * _TAIL[4]))))
    cumulative = if_positive(x, 1 - tail, tail)
    return x * cumulative, cumulative + x * density


@kernel
def _value_and_derivative(function: int, x: Vector, constant: float) -> tuple[Vector, Vector]:
    """For every function but ReLU, tanh and sigmoid, whose derivatives follow from their values."""
    if function == _TIMES:
        return x * constant, splat(constant)
    if function == _PLUS:
        return x + constant, splat(1)
    if function == _LEAKY_RELU:
        return if_positive(x, x, x * constant), if_positive(x, 1, constant)
    if function == _SOFTSIGN:
        denominator = 1 + absolute(x)
        return x / denominator, 1 / (denominator * denominator)
    if function == _ATAN:
        return arctangent(x), 1 / (1 + x * x)
    if function == _GELU:
        return _gelu(x)
    if function == _EXPONENTIAL:
        value = exponential(x)
        return value, value
    decay = exponential(absolute(x) * -1)  # unlike e^x, it cannot overflow
    if function == _ELU:
        return if_positive(x, x, constant * (decay - 1)), if_positive(x, 1, constant * decay)
    if function == _SELU:  # at 0, TensorFlow takes the derivative from the right
        value = if_positive(x, x, _SELU_ALPHA * (decay - 1))
        return _SELU_SCALE * value, _SELU_SCALE * if_positive(x * -1, _SELU_ALPHA * decay, 1)
    sigmoid = if_positive(x, 1, decay) / (1 + decay)
    if function == _SWISH:
        return x * sigmoid, sigmoid * (1 + x * (1 - sigmoid))
    # Softplus is often a std, so its tiny values must not round to 0, as 1 + decay would make them.
    return larger(x, 0) + if_positive(decay - 1e-2, logarithm(1 + decay), decay * (1 - decay / 2)), sigmoid


@kernel
def elementwise_forward(stage: Any, values: Pointer) -> None:
    source, target = advance(values, stage.source), advance(values, stage.target)
    if stage.variant == _RELU:
        for k in range(stage.units):
            target[k] = larger(source[k], 0)
    elif stage.variant == _TANH:
        for k in range(stage.units):
            target[k] = 1 - 2 / (1 + exponential(source[k] + source[k]))
    elif stage.variant == _SIGMOID:
        for k in range(stage.units):
            target[k] = 1 / (1 + exponential(source[k] * -1))
    else:
        for k in range(stage.units):
            target[k] = _value_and_derivative(stage.variant, source[k], stage.constant)[0]


@kernel
def elementwise_backward(stage: Any, values: Pointer, cotangents: Pointer) -> None:
    for k in range(stage.units):
        result = values[stage.target + k]
        if stage.variant == _RELU:
            derivative = if_positive(result, 1, 0)
        elif stage.variant == _TANH:
            derivative = 1 - result * result
        elif stage.variant == _SIGMOID:
            derivative = result * (1 - result)
        else:
            derivative = _value_and_derivative(stage.variant, values[stage.source + k], stage.constant)[1]
        cotangents[stage.source + k] += cotangents[stage.target + k] * derivative


@inline_kernel
def merge_forward(stage: Any, multiply: bool, values: Pointer) -> None:
    """Adds or multiplies the two halves of the stage's inputs."""
    for k in range(stage.units):
        first, second = values[stage.source + k], values[stage.source + stage.units + k]
        values[stage.target + k] = first * second if multiply else first + second


@inline_kernel
def merge_backward(stage: Any, multiply: bool, values: Pointer, cotangents: Pointer) -> None:
    for k in range(stage.units):
        first, second, cotangent = stage.source + k, stage.source + stage.units + k, cotangents[stage.target + k]
        cotangents[first] += cotangent * values[second] if multiply else cotangent
        cotangents[second] += cotangent * values[first] if multiply else cotangent
