"""Runs a circuit's formulas on a network's table of values. A function keeps its derivative for the backward pass."""

from collections.abc import Sequence
from typing import Any

from tfq_vqdqn.quantum.circuits.formulas import UNARY, Formulas
from tfq_vqdqn.quantum.simulator.functions import (
    arctangent,
    cosine_and_sine,
    doubled,
    exponential,
    is_nonzero,
    logarithm,
)
from tfq_vqdqn.quantum.simulator.lanes import Pointer, Vector, splat, square_root, with_sign
from tfq_vqdqn.quantum.simulator.native import inline_kernel, kernel, record

_CODES = ("multiply", "add", "weight", "copy", *UNARY)
_MULTIPLY, _ADD, _WEIGHT, _COPY, _RECIPROCAL, _SQRT, _SIGN, _SIN, _COS, _ATAN, _EXP, _LOG, _TANH = range(len(_CODES))
OPERATION = record("code", "target", "first", "second", "needs_gradient")


class Table:
    """Gives out places among a network's values, and collects the operations and constants that fill some."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.operations: list[tuple[int, ...]] = []
        self.constants = {0: 1.0}

    def take(self, count: int) -> int:
        self.size += count
        return self.size - count

    def add_formulas(
        self, formulas: Formulas, weights: Sequence[int], features: Sequence[int], differentiated: Sequence[bool]
    ) -> tuple[list[int], list[bool]]:
        """The place of each result, and whether it needs a gradient. `differentiated` says that of each feature."""
        needs = formulas.depends_on(lambda source: source.name == "weight" or bool(differentiated[source.first]))
        places: list[int] = []
        for (name, first, second), needs_gradient in zip(formulas.operations, needs, strict=True):
            places.append(features[first] if name == "feature" else self.take(1))
            if name == "constant":
                self.constants[places[-1]] = first
            elif name != "feature":
                operands = (weights[first], 0) if name == "weight" else (places[first], places[second])
                self.operations.append((_CODES.index(name), places[-1], *operands, needs_gradient))
        return [places[result] for result in formulas.results], [needs[result] for result in formulas.results]

    def gather(self, places: Sequence[int]) -> int:
        """Copies these values side by side, and returns where they start."""
        start = self.take(len(places))
        self.operations += [(_COPY, start + k, place, 0, True) for k, place in enumerate(places)]
        return start


@inline_kernel
def _function(code: int, x: Vector) -> tuple[Vector, Vector]:
    """Its value and its derivative."""
    if code == _ATAN:
        return arctangent(x), 1 / (1 + x * x)
    if code == _COPY:
        return x, splat(1)
    if code == _RECIPROCAL:
        return 1 / x, -1 / (x * x)
    if code == _SQRT:
        return square_root(x), 0.5 / square_root(x)
    if code == _SIGN:
        return with_sign(is_nonzero(x), x), splat(0)
    if code == _LOG:
        return logarithm(x) - (1 / is_nonzero(x) - 1), 1 / x  # the second term makes it -∞ at 0
    if code == _SIN or code == _COS:  # noqa: SIM109
        half_cosine, half_sine = cosine_and_sine(x * 0.5)
        cosine, sine = doubled(half_cosine, half_sine)
        return (sine, cosine) if code == _SIN else (cosine, sine * -1)
    if code == _EXP:
        root = exponential(x * 0.5)  # `exponential` stays finite, and the square overflows where it should
        return root * root, root * root
    value = 1 - 2 / (1 + exponential(x + x))
    return value, 1 - value * value


@kernel
def formulas_forward(network: Any, start: int, stop: int, weights: Pointer) -> None:
    values = network.values
    for k in range(start, stop):
        step = network.operations[k]
        if step.code == _MULTIPLY:
            values[step.target] = values[step.first] * values[step.second]
        elif step.code == _ADD:
            values[step.target] = values[step.first] + values[step.second]
        elif step.code == _WEIGHT:
            values[step.target] = splat(weights[step.first])
        else:
            values[step.target], network.derivatives[k] = _function(step.code, values[step.first])


@kernel
def formulas_backward(network: Any, start: int, stop: int, cotangents: Pointer) -> None:
    values = network.values
    for k in range(stop - 1, start - 1, -1):
        step = network.operations[k]
        if not step.needs_gradient:
            continue
        cotangent = cotangents[step.target]
        if step.code == _MULTIPLY:
            cotangents[step.first] += cotangent * values[step.second]
            cotangents[step.second] += cotangent * values[step.first]
        elif step.code == _ADD:
            cotangents[step.first] += cotangent
            cotangents[step.second] += cotangent
        elif step.code == _WEIGHT:
            network.gradients[step.first] += cotangent
        else:
            cotangents[step.first] += cotangent * network.derivatives[k]
