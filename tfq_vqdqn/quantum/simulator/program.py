"""Lowers a circuit to the tables that the state-vector kernels run.

Amplitudes are indexed by the flips that the gates make, in order of first use. The state therefore starts
as one amplitude and doubles only when a gate needs it to, and qubits outside the light cone take no room.
Gates are grouped into sweeps that mix only a cache-sized tile of amplitudes at a time.
"""

from array import array
from collections import deque
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tfq_vqdqn.quantum.circuits.variational import AngleTable, VariationalCircuit
from tfq_vqdqn.quantum.simulator.frame import FusedGate, Pauli, Span, fuse
from tfq_vqdqn.quantum.simulator.lanes import WIDE_LANES
from tfq_vqdqn.quantum.simulator.native import record

# 2**8 amplitudes of 64 bytes, for the state and its adjoint, fill a level-1 cache.
TILE_BITS = 8
_MOST_LANE_BITS = WIDE_LANES.bit_length() - 1
# How many gates a sweep passes over, for each qubit, before it stops looking for more that fit.
_LOOKAHEAD = 6


# `pairs` lists a tile's amplitudes with Z = +1; X is positive on them up to `negative_from`.
# The `signs` mark the bits of a tile's base that negate X or Z, and the `lanes` do so for successive tiles.
GATE = record(
    *("rotations_from", "rotations_to", "pairs_from", "negative_from", "pairs_to", "flip"),
    *("x_signs", "z_signs", "x_lanes", "z_lanes"),
)
# A tile holds the amplitudes at base ^ offset; both lists lie in `indices`.
SWEEP = record("gates_from", "gates_to", "offsets_from", "bases_from", "bases_to")
TERM = np.dtype([*record("output", "flip", "signs", "imaginary").descr, ("coefficient", np.float32)], align=True)


@dataclass(frozen=True)
class Program:
    bits: int
    outputs: int
    angles: AngleTable
    axes: np.ndarray
    gates: np.ndarray
    pairs: np.ndarray
    sweeps: np.ndarray
    indices: np.ndarray
    terms: np.ndarray


_NOTHING = np.zeros(0, np.int64)
NO_PROGRAM = Program(
    0,
    0,
    AngleTable(*[_NOTHING] * 4),
    _NOTHING,
    *(np.zeros(0, dtype) for dtype in (GATE, np.uint16, SWEEP, np.int32, TERM)),
)


@lru_cache(maxsize=32)
def lower(circuit: VariationalCircuit, tile_bits: int = TILE_BITS) -> Program:
    fused, readouts = fuse(circuit.steps, circuit.terms, len(circuit.qubits))
    space = Span()
    rotations: list[tuple[str, int]] = []
    gates: list[tuple[int, ...]] = []
    sweeps: list[tuple[int, ...]] = []
    pairs, indices = array("H"), array("i")
    groups = _schedule(fused, tile_bits, _LOOKAHEAD * len(circuit.qubits))
    whole = Span(gate.x.x for group in groups for gate in group)
    for group in groups:
        first = not sweeps
        for gate in group:
            space.add(gate.x.x)
        units = [1 << bit for bit in range(len(space))]
        tile_size = min(tile_bits, len(space))
        ordered = Span([*(whole.express(gate.x).x for gate in group), *units]).basis
        tile, across = Span(ordered[:tile_size]), ordered[tile_size:]
        start, lanes = len(indices), Span(across[:_MOST_LANE_BITS])
        indices.extend([*_combinations(tile.basis), *_combinations(across)])
        sweeps.append((len(gates), len(gates) + len(group), start, start + 2**tile_size, len(indices)))

        reached = 0 if first else tile_size
        for gate in group:
            x, z = whole.express(gate.x), whole.express(gate.z)
            local_x, local_z = tile.express(x), tile.express(z)
            reached = max(reached, local_x.x.bit_length())
            positive, negative = _pairs(local_x, local_z, reached)
            middle = len(pairs) + len(positive)
            rotation_range = len(rotations), len(rotations) + len(gate.rotations)
            masks = x.z, z.z, lanes.express(x).z, lanes.express(z).z
            gates.append((*rotation_range, len(pairs), middle, middle + len(negative), 2 * local_x.x, *masks))
            pairs.extend(positive + negative)
            rotations += gate.rotations

    terms = []
    for term, pauli in zip(circuit.terms, readouts, strict=True):
        if pauli.x in whole:  # otherwise it leads out of every reachable state, and its mean is zero
            flip, signs, phase = whole.express(pauli)
            terms.append((term.output, flip, signs, phase % 2, term.coefficient * (-1) ** (phase // 2)))
    angles = circuit.angles.select([number for _, number in rotations])
    return Program(
        bits=len(whole),
        outputs=len(circuit.measured),
        angles=angles,
        axes=np.array(["xyz".index(axis) for axis, _ in rotations], np.int64),
        gates=np.array(gates, GATE),
        pairs=np.array(pairs, np.uint16),
        sweeps=np.array(sweeps, SWEEP),
        indices=np.array(indices, np.int32),
        terms=np.array(terms, TERM),
    )


def _schedule(gates: list[FusedGate], tile_bits: int, lookahead: int) -> list[list[FusedGate]]:
    """Greedy sweeps: a gate joins if its flip fits the tile and it commutes with those left waiting."""
    waiting, sweeps = deque(gates), []
    while waiting:
        tile, taken = Span(), []
        passed: list[FusedGate] = []
        while waiting and len(passed) < lookahead:
            gate = waiting.popleft()
            if (len(tile) < tile_bits or gate.x.x in tile) and all(map(gate.commutes, reversed(passed))):
                tile.add(gate.x.x)
                taken.append(gate)
            else:
                passed.append(gate)
        waiting.extendleft(reversed(passed))
        sweeps.append(taken)
    return sweeps


def _combinations(masks: list[int]) -> list[int]:
    combined = [0]
    for mask in masks:
        combined += [value ^ mask for value in combined]
    return combined


@lru_cache(maxsize=1024)
def _pairs(x: Pauli, z: Pauli, bits: int) -> tuple[list[int], list[int]]:
    """Positions of real parts, since an amplitude is two vectors, split by the sign of X."""
    by_sign: tuple[list[int], list[int]] = [], []
    for index in range(2**bits):
        if (index & z.z).bit_count() % 2 == 0:
            by_sign[((index & x.z).bit_count() + x.phase // 2) % 2].append(2 * index)
    return by_sign
