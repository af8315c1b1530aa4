"""A fully connected layer on a block of samples, forwards and backwards."""

from typing import Any

import numpy as np

from tfq_vqdqn.quantum.simulator.lanes import LANES, Pointer, Vector, advance, floats, splat
from tfq_vqdqn.quantum.simulator.native import inline_kernel, kernel

ACTIVATIONS = ("linear", "relu", "tanh", "sigmoid")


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
def dense_forward(layer: Any, weights: Pointer, values: Pointer) -> None:
    source, target = advance(values, layer.source), advance(values, layer.target)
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


@kernel
def dense_backward(layer: Any, weights: Pointer, values: Pointer, slopes: Pointer, gradients: Pointer) -> None:
    result, slope = advance(values, layer.target), advance(slopes, layer.target)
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
    for k in range(layer.inputs):
        row, value = layer.kernel_at + k * layer.units, values[layer.source + k]
        for unit in range(layer.units):
            gradients[row + unit] += value * slope[unit]
        if layer.passes_back:
            slopes[layer.source + k] = _dot(slope, advance(weights, row), layer.units, 1)
