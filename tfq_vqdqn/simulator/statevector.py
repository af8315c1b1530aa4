"""Runs a gate program on a block of samples, and differentiates it by the adjoint method.

An amplitude is two vectors, real then imaginary. A fused gate is a unit quaternion, w - i(xX + yY + zZ).
"""

from typing import Any

from tfq_vqdqn.simulator.angles import Angles, add_gradient, evaluate_angles, full_turn
from tfq_vqdqn.simulator.lanes import VECTOR_DTYPE, Pointer, Vector, advance, parity, splat, vectors
from tfq_vqdqn.simulator.limits import check_size
from tfq_vqdqn.simulator.native import Struct, fill, inline_kernel, kernel
from tfq_vqdqn.simulator.program import TILE_BITS, Program

MAX_FUSED_QUBITS = 22
_CHUNK = 2**TILE_BITS


@inline_kernel
def _sign(bits: int) -> Any:
    return 1 - 2 * parity(bits)


@kernel
def _compose(model: "StateVector") -> None:
    """Multiplies each gate's rotations into one quaternion."""
    for number in range(model.gate_count):
        gate = model.gates[number]
        w, x, y, z = splat(1), splat(0), splat(0), splat(0)
        for k in range(gate.rotations_from, gate.rotations_to):
            c, s, axis = model.angles.cosine[k], model.angles.sine[k], model.axes[k]
            if axis == 0:
                w, x, y, z = c * w - s * x, c * x + s * w, c * y - s * z, c * z + s * y
            elif axis == 1:
                w, x, y, z = c * w - s * y, c * x + s * z, c * y + s * w, c * z - s * x
            else:
                w, x, y, z = c * w - s * z, c * x - s * y, c * y + s * x, c * z + s * w
        quaternion = advance(model.quaternions, 4 * number)
        quaternion[0], quaternion[1], quaternion[2], quaternion[3] = w, x, y, z


@inline_kernel
def _turn(tile: Pointer, i: int, j: int, w: Vector, x: Vector, y: Vector, z: Vector) -> None:
    re0, im0, re1, im1 = tile[i], tile[i + 1], tile[j], tile[j + 1]
    tile[i] = w * re0 + z * im0 - y * re1 + x * im1
    tile[i + 1] = w * im0 - z * re0 - y * im1 - x * re1
    tile[j] = y * re0 + x * im0 + w * re1 - z * im1
    tile[j + 1] = y * im0 - x * re0 + w * im1 + z * re1


@inline_kernel
def _apply(model: "StateVector", number: int, base: int, tile: Pointer) -> None:
    gate, quaternion = model.gates[number], advance(model.quaternions, 4 * number)
    w, x, y, z = quaternion[0], quaternion[1], quaternion[2], quaternion[3]
    if base:
        x_sign, z_sign = splat(_sign(base & gate.x_signs)), splat(_sign(base & gate.z_signs))
        x, y, z = x * x_sign, y * x_sign * z_sign, z * z_sign
    flip = gate.flip
    for k in range(gate.pairs_from, gate.negative_from):
        _turn(tile, model.pairs[k], model.pairs[k] ^ flip, w, x, y, z)
    for k in range(gate.negative_from, gate.pairs_to):
        _turn(tile, model.pairs[k], model.pairs[k] ^ flip, w, x * -1, y * -1, z)


@inline_kernel
def _undo(model: "StateVector", number: int, base: int, state: Pointer, adjoint: Pointer) -> None:
    """Adds Im <adjoint|P|state> for P = X, Y, Z to the gate's torque, then takes both back past the gate."""
    gate, quaternion = model.gates[number], advance(model.quaternions, 4 * number)
    torque, flip = advance(model.torques, 3 * number), gate.flip
    x_sign, z_sign = splat(_sign(base & gate.x_signs)), splat(_sign(base & gate.z_signs))
    start, stop = gate.pairs_from, gate.negative_from
    for _ in range(2):
        if start < stop:
            y_sign = x_sign * z_sign
            along_x = along_y = along_z = splat(0)
            for k in range(start, stop):
                i = model.pairs[k]
                j = i ^ flip
                re0, im0, re1, im1 = state[i], state[i + 1], state[j], state[j + 1]
                a0, b0, a1, b1 = adjoint[i], adjoint[i + 1], adjoint[j], adjoint[j + 1]
                along_x += a0 * im1 - b0 * re1 + a1 * im0 - b1 * re0
                along_y += a1 * re0 + b1 * im0 - a0 * re1 - b0 * im1
                along_z += a0 * im0 - b0 * re0 - a1 * im1 + b1 * re1
            torque[0] += along_x * x_sign
            torque[1] += along_y * y_sign
            torque[2] += along_z * z_sign
            # Negating w inverts the gate but for a sign, which the state and the adjoint share.
            w, x, y, z = quaternion[0], quaternion[1] * x_sign, quaternion[2] * y_sign, quaternion[3] * z_sign
            for k in range(start, stop):
                i = model.pairs[k]
                _turn(state, i, i ^ flip, w * -1, x, y, z)
                _turn(adjoint, i, i ^ flip, w * -1, x, y, z)
        start, stop, x_sign = stop, gate.pairs_to, x_sign * -1


@kernel
def _gather(model: "StateVector", sweep: Any, base: int, source: Pointer, tile: Pointer) -> None:
    for k in range(sweep.bases_from - sweep.offsets_from):
        i = 2 * (base ^ model.indices[sweep.offsets_from + k])
        tile[2 * k], tile[2 * k + 1] = source[i], source[i + 1]


@kernel
def _scatter(model: "StateVector", sweep: Any, base: int, tile: Pointer, target: Pointer) -> None:
    for k in range(sweep.bases_from - sweep.offsets_from):
        i = 2 * (base ^ model.indices[sweep.offsets_from + k])
        target[i], target[i + 1] = tile[2 * k], tile[2 * k + 1]


@kernel
def _measure(model: "StateVector", values: Pointer) -> None:
    fill(values, model.outputs, 0)
    state = model.state
    for start in range(0, model.size, _CHUNK):
        for number in range(model.term_count):
            term = model.terms[number]
            flip, signs, total = term.flip, term.signs, splat(0)
            for i in range(start, min(start + _CHUNK, model.size)):
                re, im, j = state[2 * i], state[2 * i + 1], 2 * (i ^ flip)
                if term.imaginary:
                    re, im = im * -1, re
                total += (state[j] * re + state[j + 1] * im) * model.signs[parity(i & signs)]
            values[term.output] += total * term.coefficient


@kernel
def _seed_adjoint(model: "StateVector", slopes: Pointer) -> None:
    """adjoint = (the observables, weighted by their slopes) applied to the state."""
    state, adjoint = model.state, model.adjoint
    for start in range(0, model.size, _CHUNK):
        stop = min(start + _CHUNK, model.size)
        fill(advance(adjoint, 2 * start), 2 * (stop - start), 0)
        for number in range(model.term_count):
            term = model.terms[number]
            flip, signs, weight = term.flip, term.signs, slopes[term.output] * term.coefficient
            for j in range(start, stop):
                i = j ^ flip
                re, im, signed = state[2 * i], state[2 * i + 1], weight * model.signs[parity(i & signs)]
                if term.imaginary:
                    re, im = im * -1, re
                adjoint[2 * j] += signed * re
                adjoint[2 * j + 1] += signed * im


@kernel
def _resolve_torques(model: "StateVector", features: Pointer, gradients: Pointer) -> None:
    """A rotation's gradient is the torque along its axis, carried back through the gate's later rotations."""
    for number in range(model.first_trainable, model.gate_count):
        gate, torque = model.gates[number], advance(model.torques, 3 * number)
        x, y, z = torque[0], torque[1], torque[2]
        fill(torque, 3, 0)
        for k in range(gate.rotations_to - 1, gate.rotations_from - 1, -1):
            c, s = full_turn(model.angles, k)
            if model.axes[k] == 0:
                slope, y, z = x, c * y + s * z, c * z - s * y
            elif model.axes[k] == 1:
                slope, z, x = y, c * z + s * x, c * x - s * z
            else:
                slope, x, y = z, c * x + s * y, c * y - s * x
            add_gradient(model.angles, k, slope, features, gradients)


@kernel
def _forward(model: "StateVector", weights: Pointer, features: Pointer, values: Pointer) -> None:
    evaluate_angles(model.angles, weights, features)
    _compose(model)
    fill(model.state, 2 * model.size, 0)
    model.state[0] = splat(1)
    for index in range(model.sweep_count):
        sweep = model.sweeps[index]
        tile = model.state_tile if index else model.state  # the first sweep's only tile is in place
        for k in range(sweep.bases_from, sweep.bases_to):
            base = model.indices[k]
            if index:
                _gather(model, sweep, base, model.state, tile)
            for number in range(sweep.gates_from, sweep.gates_to):
                _apply(model, number, base, tile)
            if index:
                _scatter(model, sweep, base, tile, model.state)
    _measure(model, values)


@kernel
def _backward(model: "StateVector", weights: Pointer, features: Pointer, slopes: Pointer, gradients: Pointer) -> None:
    _seed_adjoint(model, slopes)
    for index in range(model.sweep_count - 1, -1, -1):
        sweep = model.sweeps[index]
        if sweep.gates_to <= model.first_trainable:
            break
        state, adjoint = (model.state_tile, model.adjoint_tile) if index else (model.state, model.adjoint)
        for k in range(sweep.bases_from, sweep.bases_to):
            base = model.indices[k]
            if index:
                _gather(model, sweep, base, model.state, state)
                _gather(model, sweep, base, model.adjoint, adjoint)
            for number in range(sweep.gates_to - 1, max(sweep.gates_from, model.first_trainable) - 1, -1):
                _undo(model, number, base, state, adjoint)
            if index:
                _scatter(model, sweep, base, state, model.state)
                _scatter(model, sweep, base, adjoint, model.adjoint)
    _resolve_torques(model, features, gradients)


class StateVector(Struct):
    """A program with room to run one block. `backward` differentiates the latest `forward`."""

    forward = _forward
    backward = _backward

    def __init__(self, program: Program) -> None:
        size = 2**program.bits
        signs = vectors(2)
        signs["lanes"] = [[1], [-1]]
        super().__init__(
            size=size,
            outputs=program.outputs,
            angles=Angles(program.angles),
            axes=program.axes,
            gates=program.gates,
            gate_count=len(program.gates),
            first_trainable=program.first_trainable,
            pairs=program.pairs,
            sweeps=program.sweeps,
            sweep_count=len(program.sweeps),
            indices=program.indices,
            terms=program.terms,
            term_count=len(program.terms),
            signs=signs,
            quaternions=vectors(4 * len(program.gates)),
            torques=vectors(3 * len(program.gates)),
            state=vectors(2 * size),
            adjoint=vectors(2 * size),
            state_tile=vectors(2 * _CHUNK),
            adjoint_tile=vectors(2 * _CHUNK),
        )

    @classmethod
    def check_fits(cls, qubits: int) -> None:
        check_size(qubits, MAX_FUSED_QUBITS, cls.bytes_needed(qubits), "a state vector")

    @staticmethod
    def bytes_needed(bits: int) -> int:
        return 4 * 2**bits * VECTOR_DTYPE.itemsize
