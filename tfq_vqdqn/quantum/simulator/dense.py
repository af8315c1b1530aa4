"""A fully connected layer on a block of samples, forwards and backwards.

Its three matrix products each keep eight sums in registers, so that one load feeds eight multiply-adds.

Other stages keep a weight's gradient lane by lane until the batch ends. For a large matrix that would not fit in the
cache, so its gradient is summed over the block at once, in tiles of eight inputs by one vector of units. Only the edges
that fill no tile, and so all of a small matrix, go lane by lane.
"""

from typing import Any

import numpy as np

from tfq_vqdqn.quantum.simulator.lanes import Pointer, Vector, add_to_floats, advance, floats, lanes_of, splat
from tfq_vqdqn.quantum.simulator.native import inline_kernel, kernel

_ROWS = 8


def untiled_entries(inputs: int, units: int, lanes: int) -> np.ndarray:
    """The places in the flat matrix whose gradients `dense_backward` keeps lane by lane."""
    untiled = np.ones((inputs, units), bool)
    untiled[: inputs - inputs % _ROWS, : units - units % lanes] = False
    return np.flatnonzero(untiled)


@inline_kernel
def _dot(values: Pointer, weights: Pointer, count: int, step: int) -> Vector:
    """The sum of values[k] * weights[k * step]. It has four running sums, so that no addition waits for the last."""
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


@inline_kernel
def _eight_dots(values: Pointer, matrix: Pointer, count: int, step: int, row_step: int) -> tuple[Vector, ...]:
    """`_dot` of the same values with eight rows of the matrix, which start `row_step` apart."""
    a = b = c = d = e = f = g = h = splat(0)
    for k in range(count):
        value, column = values[k], advance(matrix, k * step)
        a += value * column[0]
        b += value * column[row_step]
        c += value * column[2 * row_step]
        d += value * column[3 * row_step]
        e += value * column[4 * row_step]
        f += value * column[5 * row_step]
        g += value * column[6 * row_step]
        h += value * column[7 * row_step]
    return a, b, c, d, e, f, g, h


@inline_kernel
def _add_product(
    target: Pointer, rows: int, values: Pointer, matrix: Pointer, count: int, step: int, row_step: int
) -> None:
    """Adds the matrix times the values to the target. Entry (row, k) of the matrix is at row * row_step + k * step."""
    tiled_rows = rows - rows % _ROWS
    for first in range(0, tiled_rows, _ROWS):
        sums = _eight_dots(values, advance(matrix, first * row_step), count, step, row_step)
        for row in range(_ROWS):
            target[first + row] += sums[row]
    for row in range(tiled_rows, rows):
        target[row] += _dot(values, advance(matrix, row * row_step), count, step)


@kernel
def dense_forward(layer: Any, weights: Pointer, values: Pointer) -> None:
    source, target = advance(values, layer.source), advance(values, layer.target)
    for unit in range(layer.units):
        target[unit] = splat(weights[layer.bias_at + unit]) if layer.bias_at else splat(0)
    _add_product(target, layer.units, source, advance(weights, layer.kernel_at), layer.inputs, layer.units, 1)


@kernel
def _add_tiled_gradient(network: Any, layer: Any, given: Pointer, tiled_inputs: int, tiled_units: int) -> None:
    """Adds inputs × cotangents, summed over the block, to the network's flat `gradient`."""
    lanes, transposed = lanes_of(given), network.transposed
    for first_unit in range(0, tiled_units, lanes):  # afterwards a vector holds one sample's cotangents
        by_unit, by_sample = floats(advance(given, first_unit)), floats(advance(transposed, first_unit))
        for sample in range(lanes):
            for unit in range(lanes):
                by_sample[sample * lanes + unit] = by_unit[unit * lanes + sample]
    for first_input in range(0, tiled_inputs, _ROWS):
        inputs = floats(advance(network.values, layer.source + first_input))
        gradient = advance(network.gradient, layer.kernel_at + first_input * layer.units)
        for first_unit in range(0, tiled_units, lanes):
            sums = _eight_dots(advance(transposed, first_unit), inputs, lanes, 1, lanes)
            for row in range(_ROWS):
                add_to_floats(advance(gradient, row * layer.units + first_unit), sums[row])


@kernel
def dense_backward(network: Any, layer: Any, cotangents: Pointer) -> None:
    given, gradients = advance(cotangents, layer.target), network.gradients
    if layer.bias_at:
        for unit in range(layer.units):
            gradients[layer.bias_at + unit] += given[unit]
    tiled_inputs, tiled_units = layer.inputs - layer.inputs % _ROWS, layer.units - layer.units % lanes_of(given)
    if tiled_inputs and tiled_units:
        _add_tiled_gradient(network, layer, given, tiled_inputs, tiled_units)
    for k in range(layer.inputs):
        row, value = layer.kernel_at + k * layer.units, network.values[layer.source + k]
        for unit in range(tiled_units if k < tiled_inputs else 0, layer.units):
            gradients[row + unit] += value * given[unit]
    if layer.passes_back:
        matrix = advance(network.weights, layer.kernel_at)
        _add_product(advance(cotangents, layer.source), layer.inputs, given, matrix, layer.units, 1, layer.units)
