"""A fully connected layer on a block of samples, forwards and backwards."""

from typing import Any

from tfq_vqdqn.quantum.simulator.lanes import Pointer, Vector, advance, splat
from tfq_vqdqn.quantum.simulator.native import inline_kernel, kernel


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


@kernel
def dense_backward(layer: Any, weights: Pointer, values: Pointer, cotangents: Pointer, gradients: Pointer) -> None:
    given = advance(cotangents, layer.target)
    if layer.bias_at:
        for unit in range(layer.units):
            gradients[layer.bias_at + unit] += given[unit]
    for k in range(layer.inputs):
        row, value = layer.kernel_at + k * layer.units, values[layer.source + k]
        for unit in range(layer.units):
            gradients[row + unit] += value * given[unit]
        if layer.passes_back:
            cotangents[layer.source + k] += _dot(given, advance(weights, row), layer.units, 1)
