"""Layer normalisation on a block of samples, forwards and backwards.

The entry after the stage's results keeps 1 / std for the backward pass.
"""

from typing import Any

from tfq_vqdqn.quantum.simulator.lanes import Pointer, advance, splat, square_root
from tfq_vqdqn.quantum.simulator.native import kernel


@kernel
def normalize_forward(stage: Any, values: Pointer) -> None:
    source, target, count = advance(values, stage.source), advance(values, stage.target), stage.units
    total = squares = splat(0)
    for k in range(count):
        total += source[k]
    for k in range(count):
        target[k] = source[k] - total / count
        squares += target[k] * target[k]
    inverse_std = target[count] = 1 / square_root(squares / count + stage.constant)
    for k in range(count):
        target[k] *= inverse_std


@kernel
def normalize_backward(stage: Any, values: Pointer, cotangents: Pointer) -> None:
    results, given, count = advance(values, stage.target), advance(cotangents, stage.target), stage.units
    total = along_results = splat(0)
    for k in range(count):
        total += given[k]
        along_results += given[k] * results[k]
    for k in range(count):
        cotangents[stage.source + k] += (given[k] - (total + results[k] * along_results) / count) * results[count]
