"""Fully connected layers behind the same `forward` and `backward` as the circuit simulators."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfq_vqdqn.simulator.lanes import LANES, Pointer, Vector, advance, floats, splat, vectors
from tfq_vqdqn.simulator.native import Struct, inline_kernel, kernel, record

ACTIVATIONS = ("linear", "relu", "tanh", "sigmoid")


class DenseLayer(NamedTuple):
    """`kernel_at` and `bias_at` are positions in the weights; a `bias_at` of 0 means no bias."""

    inputs: int
    units: int
    activation: int
    kernel_at: int
    bias_at: int


_LAYER = record(*DenseLayer._fields)


@inline_kernel
def _dot(values: Pointer, weights: Pointer, count: int, step: int) -> Vector:
    """Four running sums, so that no addition waits for the one before."""
    a = b = c = d = splat(0)
    whole = count & ~3
    for k in range(0, whole, 4):
        a += values[k] * weights[k * step]
        b += values[k + 1] * weights[(k + 1) * step]
        c += values[k + 2] * weights[(k + 2) * step]
        d += values[k + 3] * weights[(k + 3) * step]
    for k in range(whole, count):
        a += values[k] * weights[k * step]
    return (a + b) + (c + d)


@kernel
def _forward(model: "DenseNetwork", weights: Pointer, features: Pointer, samples: int, values: Pointer) -> None:
    source, target = advance(features, 1), model.activations
    for number in range(model.layer_count):
        layer = model.layers[number]
        for unit in range(layer.units):
            bias = weights[layer.bias_at + unit] if layer.bias_at else 0
            target[unit] = _dot(source, advance(weights, layer.kernel_at + unit), layer.inputs, layer.units) + bias
        numbers = floats(target)
        if layer.activation == 1:
            for k in range(layer.units * LANES):
                numbers[k] = max(numbers[k], np.float32(0))
        elif layer.activation:
            for k in range(layer.units * LANES):
                if layer.activation == 2:
                    numbers[k] = 1 - 2 / (1 + np.exp(numbers[k] + numbers[k]))
                else:
                    numbers[k] = 1 / (1 + np.exp(-numbers[k]))
        source, target = target, advance(target, layer.units)
    for output in range(model.outputs):
        values[output] = source[output]


@kernel
def _backward(
    model: "DenseNetwork", weights: Pointer, features: Pointer, samples: int, slopes: Pointer, gradients: Pointer
) -> None:
    at = model.unit_count - model.outputs
    for output in range(model.outputs):
        model.slopes[at + output] = slopes[output]
    for number in range(model.layer_count - 1, -1, -1):
        layer = model.layers[number]
        result, slope = advance(model.activations, at), advance(model.slopes, at)
        if layer.activation == 1:
            for k in range(layer.units * LANES):
                floats(slope)[k] = floats(slope)[k] if floats(result)[k] > 0 else np.float32(0)
        for unit in range(layer.units):
            if layer.activation == 2:
                slope[unit] *= 1 - result[unit] * result[unit]
            elif layer.activation == 3:
                slope[unit] *= result[unit] * (1 - result[unit])
            if layer.bias_at:
                gradients[layer.bias_at + unit] += slope[unit]
        at -= layer.inputs
        source = advance(model.activations, at) if number else advance(features, 1)
        for k in range(layer.inputs):
            row, value = layer.kernel_at + k * layer.units, source[k]
            for unit in range(layer.units):
                gradients[row + unit] += value * slope[unit]
            if number:
                model.slopes[at + k] = _dot(slope, advance(weights, row), layer.units, 1)


class DenseNetwork(Struct):
    forward = _forward
    backward = _backward

    def __init__(self, layers: Sequence[DenseLayer]) -> None:
        units = sum(layer.units for layer in layers)
        super().__init__(
            layers=np.array(list(layers), _LAYER),
            layer_count=len(layers),
            outputs=layers[-1].units,
            unit_count=units,
            activations=vectors(units),
            slopes=vectors(units),
        )
