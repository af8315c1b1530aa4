"""Pauli sums on a state: their means, and the adjoint from which differentiation starts."""

from typing import TYPE_CHECKING, Any

from tfq_vqdqn.quantum.simulator.lanes import Pointer, Vector, advance, splat, swap_lanes
from tfq_vqdqn.quantum.simulator.native import fill, inline_kernel, kernel
from tfq_vqdqn.quantum.simulator.program import TILE_BITS
from tfq_vqdqn.quantum.simulator.tiles import add, lane_bits, read, sign

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.simulator.statevector import StateVector

# All terms visit one chunk before the next, while it is in the cache.
_CHUNK = 2**TILE_BITS


@inline_kernel
def _masks(term: Any, bits: int) -> tuple[int, int, int, int]:
    """The term's flip and signs, each for entries and for lanes."""
    lanes = (1 << bits) - 1
    return term.flip >> bits, term.flip & lanes, term.signs >> bits, term.signs & lanes


@inline_kernel
def _flipped(term: Any, state: Pointer, i: int, lane_flip: int) -> tuple[Vector, Vector]:
    re, im = state[2 * i], state[2 * i + 1]
    if lane_flip:
        re, im = swap_lanes(re, lane_flip), swap_lanes(im, lane_flip)
    return (im * -1, re) if term.imaginary else (re, im)


@kernel
def measure(model: "StateVector", sample: int, state: Pointer, values: Pointer) -> None:
    """Adds each observable's mean to `values`."""
    size = model.size >> lane_bits(sample)
    for start in range(0, size, _CHUNK):
        for number in range(model.term_count):
            term, total = model.terms[number], splat(0)
            flip, lane_flip, signs, lane_signs = _masks(term, lane_bits(sample))
            for j in range(start, min(start + _CHUNK, size)):
                re, im = _flipped(term, state, j ^ flip, lane_flip)
                total += (state[2 * j] * re + state[2 * j + 1] * im) * sign(model, 0, (j ^ flip) & signs)
            add(values, term.output, sample, total * sign(model, lane_signs, lane_signs & lane_flip) * term.coefficient)


@kernel
def seed_adjoint(model: "StateVector", sample: int, cotangents: Pointer, state: Pointer, adjoint: Pointer) -> None:
    """adjoint = (the observables, weighted by their cotangents) applied to the state."""
    size = model.size >> lane_bits(sample)
    for start in range(0, size, _CHUNK):
        stop = min(start + _CHUNK, size)
        fill(advance(adjoint, 2 * start), 2 * (stop - start), 0)
        for number in range(model.term_count):
            term = model.terms[number]
            flip, lane_flip, signs, lane_signs = _masks(term, lane_bits(sample))
            weight = read(cotangents, term.output, sample) * sign(model, lane_signs, lane_signs & lane_flip)
            weight *= term.coefficient
            for j in range(start, stop):
                re, im = _flipped(term, state, j ^ flip, lane_flip)
                signed = weight * sign(model, 0, (j ^ flip) & signs)
                adjoint[2 * j] += signed * re
                adjoint[2 * j + 1] += signed * im
