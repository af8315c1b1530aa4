"""The two ways in which a block's states lie in memory, and how tiles move in and out of each.

Side by side, lane l of every amplitude belongs to sample l. Spread over n lanes, each sample has 1/n of the room
and fills all its lanes: amplitude i is lane i % n of entry i // n, and a tile's lanes are n successive tiles.
`sample` is the spread sample's number, or ALL for a block side by side.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.quantum.simulator.lanes import (
    WIDE_LANES,
    Pointer,
    Vector,
    advance,
    floats,
    lane_bits_of,
    lane_sum,
    lanes_of,
    parity,
    prefetch,
    splat,
    vectors,
)
from tfq_vqdqn.quantum.simulator.native import fill, inline_kernel, kernel

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.simulator.statevector import StateVector

ALL = -1
# From `packed` or `within`. Each kind has a type of its own, so a gate is compiled for the kinds that it meets.
Tile = tuple[Pointer, Pointer, int]


def sign_table(width: int) -> np.ndarray:
    """Entry 2m + p has, in lane l, -1 to the power of p plus the number of bits that l and m share."""
    signs, lanes = vectors(2 * WIDE_LANES, width), np.arange(width)
    signs["lanes"] = [(-1.0) ** (odd + np.bitwise_count(mask & lanes)) for mask in range(WIDE_LANES) for odd in (0, 1)]
    return signs


@inline_kernel
def sign(model: "StateVector", lane_mask: int, bits: int) -> Vector:
    return model.signs[2 * lane_mask + parity(bits)]


@inline_kernel
def lane_bits(model: "StateVector", sample: int) -> int:
    """How many bits of an amplitude's index choose its lane."""
    return 0 if sample == ALL else lane_bits_of(model.state)


@inline_kernel
def entries(model: "StateVector", sample: int) -> int:
    """How many pairs of vectors, real and imaginary, the state takes."""
    return model.size >> lane_bits(model, sample)


@inline_kernel
def bases(model: "StateVector", index: int, sample: int) -> range:
    """The place in `indices` of each tile's base in sweep `index`. A spread sample takes a tile for each lane."""
    sweep = model.sweeps[index]
    return range(sweep.bases_from, sweep.bases_to, 1 << lane_bits(model, sample))


@inline_kernel
def part(model: "StateVector", sample: int, states: Pointer) -> Pointer:
    """Where the sample's state starts."""
    return advance(states, max(sample, 0) * 2 * model.size // lanes_of(states))


@inline_kernel
def read(source: Pointer, k: int, sample: int) -> Vector:
    """Entry k of a table whose lanes are samples, for each lane of the state."""
    return source[k] if sample == ALL else splat(floats(source)[k * lanes_of(source) + sample])


@inline_kernel
def add(target: Pointer, k: int, sample: int, value: Vector) -> None:
    """Adds to entry k of a table whose lanes are samples. A spread sample's lanes are summed first."""
    if sample == ALL:
        target[k] += value
    else:
        floats(target)[k * lanes_of(target) + sample] += lane_sum(value)


@inline_kernel
def packed(amplitudes: Pointer) -> Tile:
    """A tile whose amplitudes follow one another."""
    return amplitudes, None, 0


@inline_kernel
def within(model: "StateVector", sweep: Any, first: int, state: Pointer) -> Tile:
    """A tile where it lies in a state that is side by side. `first` is the place in `indices` of its base."""
    return state, advance(model.indices, sweep.offsets_from), model.indices[first]


@inline_kernel
def _amplitude(amplitudes: Pointer, offsets: Pointer, base: int, i: int) -> Pointer:
    if offsets is None:
        return advance(amplitudes, i)
    return advance(amplitudes, 2 * (base ^ offsets[i >> 1]))


@inline_kernel
def load(tile: Tile, i: int) -> tuple[Vector, Vector]:
    """An amplitude's real and imaginary parts. `i` is the position of the real part if the tile is packed."""
    amplitude = _amplitude(tile[0], tile[1], tile[2], i)
    return amplitude[0], amplitude[1]


@inline_kernel
def store(tile: Tile, i: int, real: Vector, imaginary: Vector) -> None:
    amplitude = _amplitude(tile[0], tile[1], tile[2], i)
    amplitude[0], amplitude[1] = real, imaginary


@inline_kernel
def _spread_position(index: int, lanes: int) -> int:
    """Where a real part lies, in floats. The position of a ^ b is the XOR of theirs."""
    return 2 * index - (index & lanes - 1)


@kernel
def gather(model: "StateVector", sweep: Any, first: int, sample: int, source: Pointer, tile: Pointer) -> None:
    """Copies a tile out of the state. `first` is the place in `indices` of the tile's base."""
    offsets, size = advance(model.indices, sweep.offsets_from), sweep.bases_from - sweep.offsets_from
    if sample == ALL:
        for k in range(size):
            i = 2 * (model.indices[first] ^ offsets[k])
            tile[2 * k], tile[2 * k + 1] = source[i], source[i + 1]
        return
    lanes = lanes_of(tile)
    if first + lanes > sweep.bases_to:
        fill(tile, 2 * size, 0)
    for lane in range(min(lanes, sweep.bases_to - first)):
        base = _spread_position(model.indices[first + lane], lanes)
        for k in range(size):
            i, j = base ^ _spread_position(offsets[k], lanes), 2 * lanes * k + lane
            floats(tile)[j], floats(tile)[j + lanes] = floats(source)[i], floats(source)[i + lanes]


@inline_kernel
def prefetch_next(model: "StateVector", sweep: Any, first: int, sample: int, gate: int, source: Pointer) -> None:
    """Asks for a share of the next tile before each gate, so that memory works while the gates do."""
    if model.prefetches and sample == ALL and first + 1 < sweep.bases_to:
        offsets, size = advance(model.indices, sweep.offsets_from), sweep.bases_from - sweep.offsets_from
        for k in range(gate - sweep.gates_from, size, sweep.gates_to - sweep.gates_from):
            i = 2 * (model.indices[first + 1] ^ offsets[k])
            prefetch(advance(source, i))
            prefetch(advance(source, i + 1))


@kernel
def scatter(model: "StateVector", sweep: Any, first: int, sample: int, tile: Pointer, target: Pointer) -> None:
    """Copies a tile back to where `gather` took it from."""
    offsets, size = advance(model.indices, sweep.offsets_from), sweep.bases_from - sweep.offsets_from
    if sample == ALL:
        for k in range(size):
            i = 2 * (model.indices[first] ^ offsets[k])
            target[i], target[i + 1] = tile[2 * k], tile[2 * k + 1]
        return
    lanes = lanes_of(tile)
    for lane in range(min(lanes, sweep.bases_to - first)):
        base = _spread_position(model.indices[first + lane], lanes)
        for k in range(size):
            i, j = base ^ _spread_position(offsets[k], lanes), 2 * lanes * k + lane
            floats(target)[i], floats(target)[i + lanes] = floats(tile)[j], floats(tile)[j + lanes]
