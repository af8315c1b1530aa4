"""Pauli sums on a state: their means, and the adjoint from which differentiation starts."""

from typing import TYPE_CHECKING, Any

from tfq_vqdqn.quantum.simulator.lanes import LANES, Pointer, Vector, advance, lanes_of, splat, swap_lanes
from tfq_vqdqn.quantum.simulator.native import fill, inline_kernel, kernel
from tfq_vqdqn.quantum.simulator.program import TILE_BITS
from tfq_vqdqn.quantum.simulator.tiles import add, entries, lane_bits, part, read, sign

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.simulator.statevector import StateVector


@inline_kernel
def _chunk_size(model: "StateVector") -> int:
    """All terms visit one chunk before the next, while it is in the cache. So it has as many bytes on any width."""
    return 2**TILE_BITS * LANES // lanes_of(model.state)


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


@inline_kernel
def count_chunks(model: "StateVector", sample: int) -> int:
    return (entries(model, sample) - 1) // _chunk_size(model) + 1


@kernel
def sum_terms(model: "StateVector", sample: int, chunk: int, sums: Pointer) -> None:
    """Writes each term's sum over one chunk of the state to `sums`."""
    state, start = part(model, sample, model.state), chunk * _chunk_size(model)
    for number in range(model.term_count):
        term, total = model.terms[number], splat(0)
        flip, lane_flip, signs, _ = _masks(term, lane_bits(model, sample))
        for j in range(start, min(start + _chunk_size(model), entries(model, sample))):
            re, im = _flipped(term, state, j ^ flip, lane_flip)
            total += (state[2 * j] * re + state[2 * j + 1] * im) * sign(model, 0, (j ^ flip) & signs)
        sums[number] = total


@inline_kernel
def add_terms(model: "StateVector", sample: int, sums: Pointer, values: Pointer) -> None:
    """Adds the results of `sum_terms` to the observables' means."""
    for number in range(model.term_count):
        term = model.terms[number]
        _, lane_flip, _, lane_signs = _masks(term, lane_bits(model, sample))
        signed = sums[number] * sign(model, lane_signs, lane_signs & lane_flip)
        add(values, term.output, sample, signed * term.coefficient)


@kernel
def seed_adjoint(model: "StateVector", sample: int, cotangents: Pointer, state: Pointer, adjoint: Pointer) -> None:
    """adjoint = (the observables, weighted by their cotangents) applied to the state."""
    size = entries(model, sample)
    for start in range(0, size, _chunk_size(model)):
        stop = min(start + _chunk_size(model), size)
        fill(advance(adjoint, 2 * start), 2 * (stop - start), 0)
        for number in range(model.term_count):
            term = model.terms[number]
            flip, lane_flip, signs, lane_signs = _masks(term, lane_bits(model, sample))
            weight = read(cotangents, term.output, sample) * sign(model, lane_signs, lane_signs & lane_flip)
            weight *= term.coefficient
            for j in range(start, stop):
                re, im = _flipped(term, state, j ^ flip, lane_flip)
                signed = weight * sign(model, 0, (j ^ flip) & signs)
                adjoint[2 * j] += signed * re
                adjoint[2 * j + 1] += signed * im
