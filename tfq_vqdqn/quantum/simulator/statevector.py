"""Runs a gate program on a block of samples, and differentiates it by the adjoint method."""

from typing import Any

from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.quantum.simulator import task_board
from tfq_vqdqn.quantum.simulator.angles import Wiring, evaluate_angles
from tfq_vqdqn.quantum.simulator.gates import Quaternion, apply_gate, compose, resolve_torques, undo_gate
from tfq_vqdqn.quantum.simulator.lanes import (
    LANES,
    VECTOR_DTYPES,
    WIDE_LANES,
    Pointer,
    Vector,
    advance,
    floats,
    splat,
    vectors,
)
from tfq_vqdqn.quantum.simulator.limits import check_size
from tfq_vqdqn.quantum.simulator.native import Struct, early_inline_kernel, fill, inline_kernel, kernel
from tfq_vqdqn.quantum.simulator.observables import add_terms, count_chunks, seed_adjoint, sum_terms
from tfq_vqdqn.quantum.simulator.program import TILE_BITS, Program, lower
from tfq_vqdqn.quantum.simulator.tiles import (
    ALL,
    add,
    bases,
    entries,
    gather,
    packed,
    part,
    prefetch_next,
    read,
    scatter,
    sign,
    sign_table,
    within,
)

MAX_FUSED_QUBITS = 22
# The spread layout's measured speed for each lane, relative to side by side. It copies tiles a number at a time.
_SPREAD_SPEED = 0.65
_FEWEST_SPREAD_BITS = 6
_MEASURE = -1
# How many chunks' sums are kept before they are added up.
_CHUNKS_A_JOB = 64
# A state and adjoint of this size no longer stay in a level-2 cache.
_PREFETCH_FROM_BYTES = 2**21


@inline_kernel
def _signs(model: "StateVector", gate: Any, base: int, sample: int) -> tuple[Vector, Vector]:
    """The signs that the gate's X and Z take from the bits outside the tile."""
    x_lanes, z_lanes = (0, 0) if sample == ALL else (gate.x_lanes, gate.z_lanes)
    return sign(model, x_lanes, base & gate.x_signs), sign(model, z_lanes, base & gate.z_signs)


@inline_kernel
def _quaternion(model: "StateVector", number: int, sample: int, x_sign: Vector, z_sign: Vector) -> Quaternion:
    table, k = model.quaternions, 4 * number
    x, y, z = read(table, k + 1, sample), read(table, k + 2, sample), read(table, k + 3, sample)
    return read(table, k, sample), x * x_sign, y * x_sign * z_sign, z * z_sign


@inline_kernel
def _how_to_copy(index: int, sample: int, gates: int) -> tuple[bool, bool]:
    """Whether a tile of sweep `index` is copied out and back by its first and last gates, or in passes of its own.

    A gate that copies keeps computing while it waits for memory. The first sweep's only tile needs no copy at all.
    """
    if sample != ALL:
        return False, True
    return index > 0 and gates > 1, index > 0 and gates == 1


@early_inline_kernel
def _sweep_tile(model: "StateVector", index: int, base_at: int, sample: int, room: Pointer) -> None:
    """Applies the gates of sweep `index` to one tile, which it copies to `room` meanwhile."""
    sweep, state = model.sweeps[index], part(model, sample, model.state)
    first, last = sweep.gates_from, sweep.gates_to - 1
    by_gates, in_passes = _how_to_copy(index, sample, last + 1 - first)
    tile, home = packed(room if by_gates or in_passes else state), within(model, sweep, base_at, state)
    if in_passes:
        gather(model, sweep, base_at, sample, state, room)
    for number in range(first, last + 1):
        prefetch_next(model, sweep, base_at, sample, number, state)
        gate = model.gates[number]
        x_sign, z_sign = _signs(model, gate, model.indices[base_at], sample)
        quaternion = _quaternion(model, number, sample, x_sign, z_sign)
        if by_gates and number == first:
            apply_gate(model.pairs, gate, quaternion, home, tile)
        elif by_gates and number == last:
            apply_gate(model.pairs, gate, quaternion, tile, home)
        else:
            apply_gate(model.pairs, gate, quaternion, tile, tile)
    if in_passes:
        scatter(model, sweep, base_at, sample, room, state)


@kernel
def _do_task(model: "StateVector", job: int, task: int, sample: int, room: Pointer) -> None:
    """A job is a sweep, whose tasks are its tiles, or `_MEASURE`, whose tasks are chunks."""
    if job == _MEASURE:
        sum_terms(model, sample, task, advance(model.term_sums, task % _CHUNKS_A_JOB * model.term_count))
    else:
        _sweep_tile(model, job, task, sample, room)


@kernel
def take_tasks(model: "StateVector", room: Pointer) -> int:
    """Does posted tasks until none is left to claim, and returns how many. Each thread brings `room` for a tile."""
    board, done = model.board, 0
    task = task_board.claim(board)
    while task != task_board.NO_TASK:
        _do_task(model, board[task_board.JOB], task, board[task_board.SAMPLE], room)
        task_board.finish(board)
        done += 1
        task = task_board.claim(board)
    return done


@early_inline_kernel
def _do_job(model: "StateVector", job: int, sample: int, tasks: range) -> None:
    """Does the tasks, together with any threads that are watching the board."""
    if len(tasks) == 1:
        _do_task(model, job, tasks.start, sample, model.state_tile)
    else:
        task_board.post(model.board, job, sample, tasks)
        take_tasks(model, model.state_tile)
        task_board.wait_for(model.board, tasks)


@early_inline_kernel
def _run(model: "StateVector", sample: int, values: Pointer) -> None:
    state = part(model, sample, model.state)
    fill(state, 2 * entries(model, sample), 0)
    if sample == ALL:
        state[0] = splat(1)
    else:
        floats(state)[0] = 1
    for index in range(model.sweep_count):
        _do_job(model, index, sample, bases(model, index, sample))
    chunks = count_chunks(model, sample)
    for first in range(0, chunks, _CHUNKS_A_JOB):
        count = min(_CHUNKS_A_JOB, chunks - first)
        _do_job(model, _MEASURE, sample, range(first, first + count))
        for k in range(count):  # in a fixed order, so that rounding does not depend on which thread did what
            add_terms(model, sample, advance(model.term_sums, k * model.term_count), values)


@early_inline_kernel
def _rewind_tile(model: "StateVector", index: int, base_at: int, sample: int) -> None:
    """Undoes `_sweep_tile` on the state and the adjoint, and adds to the gates' torques, which `gates.py` defines."""
    sweep, state, adjoint = model.sweeps[index], part(model, sample, model.state), part(model, sample, model.adjoint)
    first, last = max(sweep.gates_from, model.first_trainable), sweep.gates_to - 1
    by_gates, in_passes = _how_to_copy(index, sample, last + 1 - first)
    tiles_in_place = within(model, sweep, base_at, state), within(model, sweep, base_at, adjoint)
    copied = by_gates or in_passes
    tiles = packed(model.state_tile if copied else state), packed(model.adjoint_tile if copied else adjoint)
    if in_passes:
        gather(model, sweep, base_at, sample, state, model.state_tile)
        gather(model, sweep, base_at, sample, adjoint, model.adjoint_tile)
    for number in range(last, first - 1, -1):
        prefetch_next(model, sweep, base_at, sample, number, state)
        prefetch_next(model, sweep, base_at, sample, number, adjoint)
        gate = model.gates[number]
        x_sign, z_sign = _signs(model, gate, model.indices[base_at], sample)
        quaternion = _quaternion(model, number, sample, x_sign, z_sign)
        if by_gates and number == last:
            along_x, along_y, along_z = undo_gate(model.pairs, gate, quaternion, tiles_in_place, tiles)
        elif by_gates and number == first:
            along_x, along_y, along_z = undo_gate(model.pairs, gate, quaternion, tiles, tiles_in_place)
        else:
            along_x, along_y, along_z = undo_gate(model.pairs, gate, quaternion, tiles, tiles)
        add(model.torques, 3 * number, sample, along_x * x_sign)
        add(model.torques, 3 * number + 1, sample, along_y * x_sign * z_sign)
        add(model.torques, 3 * number + 2, sample, along_z * z_sign)
    if in_passes and index > 0:  # nothing is left to undo after the first sweep
        scatter(model, sweep, base_at, sample, model.state_tile, state)
        scatter(model, sweep, base_at, sample, model.adjoint_tile, adjoint)


@early_inline_kernel
def _rewind(model: "StateVector", sample: int, cotangents: Pointer) -> None:
    """Undoes the gates back to the first trainable one."""
    seed_adjoint(model, sample, cotangents, part(model, sample, model.state), part(model, sample, model.adjoint))
    for index in range(model.sweep_count - 1, -1, -1):
        if model.sweeps[index].gates_to <= model.first_trainable:
            break
        for base_at in bases(model, index, sample):
            _rewind_tile(model, index, base_at, sample)


@inline_kernel
def _passes(model: "StateVector", samples: int) -> range:
    """Each sample's number if they run spread, or just ALL if they run side by side."""
    return range(samples) if samples <= model.spread_up_to else range(ALL, ALL + 1)


@kernel
def _forward(model: "StateVector", weights: Pointer, features: Pointer, samples: int, values: Pointer) -> None:
    evaluate_angles(model.angles, weights, features)
    compose(model)
    fill(values, model.outputs, 0)
    for sample in _passes(model, samples):
        _run(model, sample, values)


@kernel
def _backward(
    model: "StateVector", weights: Pointer, features: Pointer, samples: int, cotangents: Pointer, gradients: Pointer
) -> None:
    for sample in _passes(model, samples):
        _rewind(model, sample, cotangents)
    resolve_torques(model, weights, features, gradients)


def _spread_up_to(program: Program, lanes: int = LANES) -> int:
    """The largest batch that is faster spread, one sample after another, than side by side."""
    if 2**program.bits < lanes:
        return 0
    tiles = int((program.sweeps["bases_to"] - program.sweeps["bases_from"]).max())
    return int(min(tiles, lanes) * _SPREAD_SPEED)


def program_for(circuit: VariationalCircuit, batch: int, lanes: int) -> Program:
    """A small batch of a medium-sized state gets smaller tiles, so that there are enough to spread over the lanes."""
    if lanes == WIDE_LANES:
        return lower(circuit, TILE_BITS - 1)  # a tile of as many bytes
    program, lane_bits = lower(circuit), lanes.bit_length() - 1
    if _FEWEST_SPREAD_BITS <= program.bits < TILE_BITS + lane_bits and batch <= lanes // 2:
        return lower(circuit, program.bits - lane_bits)
    return program


class StateVector(Struct):
    """A program with room to run one block. `backward` differentiates the latest `forward`."""

    forward = _forward
    backward = _backward

    def __init__(self, program: Program, wiring: Wiring, lanes: int) -> None:
        size = 2**program.bits
        needed = wiring.needs_gradient(program.angles.weight, program.angles.feature)
        trainable = (
            k for k, gate in enumerate(program.gates) if needed[gate["rotations_from"] : gate["rotations_to"]].any()
        )
        sum_count = _CHUNKS_A_JOB * len(program.terms)
        super().__init__(
            size=size,
            prefetches=int(self.bytes_needed(size, lanes) >= _PREFETCH_FROM_BYTES),
            spread_up_to=_spread_up_to(program, lanes),
            outputs=program.outputs,
            angles=wiring.angles(program.angles, lanes),
            axes=program.axes,
            board=task_board.new_board(),
            gates=program.gates,
            gate_count=len(program.gates),
            first_trainable=next(trainable, len(program.gates)),
            pairs=program.pairs,
            sweeps=program.sweeps,
            sweep_count=len(program.sweeps),
            indices=program.indices,
            terms=program.terms,
            term_count=len(program.terms),
            signs=sign_table(lanes),
            quaternions=vectors(4 * len(program.gates), lanes),
            term_sums=vectors(sum_count, lanes),
            torques=vectors(3 * len(program.gates), lanes),
            state=vectors(2 * size, lanes),
            adjoint=vectors(2 * size, lanes),
            state_tile=vectors(2 * 2**TILE_BITS, lanes),
            adjoint_tile=vectors(2 * 2**TILE_BITS, lanes),
        )

    @classmethod
    def check_fits(cls, qubits: int) -> None:
        check_size(qubits, MAX_FUSED_QUBITS, cls.bytes_needed(2**qubits), "a state vector")

    @staticmethod
    def bytes_needed(amplitudes: int, lanes: int = LANES) -> int:
        return 4 * amplitudes * VECTOR_DTYPES[lanes].itemsize
