"""Runs noisy circuits as density matrices, with exact gradients.

The matrix is held as its 4**n real Pauli components; qubit q is digit q in base 4, in the order I, X, Y, Z.
Channels cannot be run backwards, so each trainable rotation records what its gradient will need.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import hadamard

from tfq_vqdqn.quantum.circuits.variational import AngleTable
from tfq_vqdqn.quantum.simulator.angles import Wiring, add_gradient, evaluate_angles, full_turn
from tfq_vqdqn.quantum.simulator.lanes import LANES, VECTOR_DTYPE, Pointer, advance, floats, splat, vectors
from tfq_vqdqn.quantum.simulator.limits import check_size
from tfq_vqdqn.quantum.simulator.native import Struct, fill, inline_kernel, kernel, record
from tfq_vqdqn.quantum.simulator.randomness import binomial

MAX_NOISY_QUBITS = 8


class Channel(NamedTuple):
    """A Pauli transfer matrix. The first qubit is the least significant digit of its index."""

    qubits: tuple[int, ...]
    matrix: np.ndarray


class Rotation(NamedTuple):
    """A noiseless rotation; its angle is one row of an `AngleTable`."""

    qubit: int
    axis: str
    angle: tuple[float, float, int, int]


class NoisyCircuit(NamedTuple):
    """One measurement setting. `measured[k]` is the qubit that gives bit k of an outcome.

    `confusion[seen, true]` is the readout error, and `values[output, seen]` is what an outcome is worth.
    """

    qubits: int
    operations: list[Channel | Rotation]
    measured: list[int]
    confusion: np.ndarray
    values: np.ndarray


# An operation mixes the components at base + offsets, for every base with no bit of `mask`.
# A channel's matrix and its transpose are mostly zeros, so only their other entries are kept, by rows.
_OPERATION = record("mask", "width", "offsets_at", "rows_at", "angle", "tape_at")
_ROUNDING = 1e-12
_SETTING = record("first", "last", "outcomes", "offsets_at", "matrix_at", "values_at")


@inline_kernel
def _next_base(base: int, mask: int) -> int:
    """The next larger index that has no bit of `mask`."""
    return ((base | mask) + 1) & ~mask


@kernel
def _mix(model: "DensityMatrix", operation: Any, rows_at: int) -> None:
    state, offsets, base = model.state, advance(model.offsets, operation.offsets_at), 0
    starts = advance(model.row_starts, rows_at)
    while base < model.size:
        for column in range(operation.width):
            model.scratch[column] = state[base + offsets[column]]
        for row in range(operation.width):
            total = splat(0)
            for k in range(starts[row], starts[row + 1]):
                total += model.scratch[model.columns[k]] * model.entries[k]
            state[base + offsets[row]] = total
        base = _next_base(base, operation.mask)


@kernel
def _rotate(model: "DensityMatrix", operation: Any) -> None:
    c, s = full_turn(model.angles, operation.angle)
    state, offsets, base, at = model.state, advance(model.offsets, operation.offsets_at), 0, operation.tape_at
    while base < model.size:
        i, j = base + offsets[0], base + offsets[1]
        state[i], state[j] = c * state[i] - s * state[j], s * state[i] + c * state[j]
        if operation.tape_at >= 0:
            model.tape[at], model.tape[at + 1] = state[i], state[j]
        base, at = _next_base(base, operation.mask), at + 2


@kernel
def _unrotate(model: "DensityMatrix", operation: Any, weights: Pointer, features: Pointer, gradients: Pointer) -> None:
    c, s = full_turn(model.angles, operation.angle)
    state, offsets, base, at = model.state, advance(model.offsets, operation.offsets_at), 0, operation.tape_at
    gradient = splat(0)
    while base < model.size:
        i, j = base + offsets[0], base + offsets[1]
        if operation.tape_at >= 0:
            gradient += state[j] * model.tape[at] - state[i] * model.tape[at + 1]
        state[i], state[j] = c * state[i] + s * state[j], c * state[j] - s * state[i]
        base, at = _next_base(base, operation.mask), at + 2
    add_gradient(model.angles, operation.angle, gradient, weights, features, gradients)


@kernel
def _sample(model: "DensityMatrix", outcomes: int) -> None:
    """Replaces each lane's probabilities by the frequencies of a multinomial draw."""
    probabilities = floats(model.scratch)
    for lane in range(LANES):
        shots, mass = model.shots, 1.0
        for outcome in range(outcomes):
            probability = probabilities[outcome * LANES + lane]
            count = shots if outcome == outcomes - 1 else binomial(model.random, shots, probability / max(mass, 1e-30))
            probabilities[outcome * LANES + lane] = count / model.shots
            shots, mass = shots - count, mass - probability


@kernel
def _forward(model: "DensityMatrix", weights: Pointer, features: Pointer, samples: int, values: Pointer) -> None:
    evaluate_angles(model.angles, weights, features)
    fill(values, model.outputs, 0)
    for number in range(model.setting_count):
        setting = model.settings[number]
        for index in range(model.size):  # |0><0| has only I and Z components
            model.state[index] = splat((index ^ index >> 1) & 0x5555555555 == 0)
        for index in range(setting.first, setting.last):
            operation = model.operations[index]
            if operation.angle < 0:
                _mix(model, operation, operation.rows_at)
            else:
                _rotate(model, operation)
        count, diagonal = setting.outcomes, advance(model.offsets, setting.offsets_at)
        fill(model.scratch, count, 0)
        for outcome in range(count):
            for k in range(count):
                entry = model.matrices[setting.matrix_at + outcome * count + k]
                model.scratch[outcome] += model.state[diagonal[k]] * entry
        if model.shots:
            _sample(model, count)
        for output in range(model.outputs):
            for outcome in range(count):
                values[output] += model.scratch[outcome] * model.matrices[setting.values_at + output * count + outcome]


@kernel
def _backward(
    model: "DensityMatrix", weights: Pointer, features: Pointer, samples: int, cotangents: Pointer, gradients: Pointer
) -> None:
    for number in range(model.setting_count):
        setting = model.settings[number]
        count, diagonal = setting.outcomes, advance(model.offsets, setting.offsets_at)
        fill(model.state, model.size, 0)
        for outcome in range(count):
            cotangent = splat(0)
            for output in range(model.outputs):
                cotangent += cotangents[output] * model.matrices[setting.values_at + output * count + outcome]
            for k in range(count):
                model.state[diagonal[k]] += cotangent * model.matrices[setting.matrix_at + outcome * count + k]
        for index in range(setting.last - 1, setting.first - 1, -1):
            operation = model.operations[index]
            if operation.angle < 0:
                _mix(model, operation, operation.rows_at + operation.width)
            else:
                _unrotate(model, operation, weights, features, gradients)


class DensityMatrix(Struct):
    """One circuit's measurement settings, whose values add up.

    With `shots`, values are sampled and gradients stay exact. `random` is the state of the generator that draws them.
    """

    forward = _forward
    backward = _backward

    def __init__(self, circuits: Sequence[NoisyCircuit], shots: int | None, random: np.ndarray, wiring: Wiring) -> None:
        qubits = max(circuit.qubits for circuit in circuits)
        size = 4**qubits
        offsets: list[int] = []
        matrices: list[float] = []
        operations: list[tuple[int, ...]] = []
        angles: list[tuple[float, ...]] = []
        settings, tape = [], 0
        row_starts, columns, entries = [0], list[int](), list[float]()

        def store(table: list[Any], numbers: Any) -> int:
            table.extend(np.ravel(numbers))
            return len(table) - np.size(numbers)

        for circuit in circuits:
            first = len(operations)
            for step in _merged(circuit.operations):
                if isinstance(step, Channel):
                    mask, digits = sum(3 * 4**qubit for qubit in step.qubits), _offsets(step.qubits, range(4))
                    operations.append((mask, len(digits), store(offsets, digits), len(row_starts) - 1, -1, -1))
                    both = np.vstack([step.matrix, step.matrix.T])
                    kept = np.abs(both) > _ROUNDING
                    row_starts.extend(len(columns) + np.cumsum(kept.sum(1)))
                    columns.extend(np.nonzero(kept)[1])
                    entries.extend(both[kept])
                else:
                    plane = np.multiply({"x": (2, 3), "y": (3, 1), "z": (1, 2)}[step.axis], 4**step.qubit)
                    trainable = bool(wiring.needs_gradient(*step.angle[2:]))
                    at = tape if trainable else -1
                    operations.append((3 * 4**step.qubit, 2, store(offsets, plane), 0, len(angles), at))
                    angles.append(step.angle)
                    tape += size // 2 if trainable else 0
            count = len(circuit.confusion)
            to_outcomes = circuit.confusion @ hadamard(count) / count
            places = store(offsets, _offsets(circuit.measured, (0, 3))), store(matrices, to_outcomes)
            settings.append((first, len(operations), count, *places, store(matrices, circuit.values)))
        check_size(qubits, MAX_NOISY_QUBITS, (size + tape) * VECTOR_DTYPE.itemsize, "a noisy circuit")
        super().__init__(
            size=size,
            outputs=len(circuits[0].values),
            shots=shots or 0,
            random=random,
            angles=wiring.angles(AngleTable(*np.reshape(angles, (-1, 4)).T)),
            operations=np.array(operations, _OPERATION),
            settings=np.array(settings, _SETTING),
            setting_count=len(settings),
            offsets=np.array(offsets, np.int64),
            matrices=np.array(matrices, np.float32),
            row_starts=np.array(row_starts, np.int64),
            columns=np.array(columns, np.int64),
            entries=np.array(entries, np.float32),
            state=vectors(size),
            scratch=vectors(size),
            tape=vectors(tape),
        )


def _offsets(qubits: Sequence[int], digits: Sequence[int]) -> list[int]:
    offsets = [0]
    for qubit in qubits:
        offsets = [digit * 4**qubit + offset for digit in digits for offset in offsets]
    return offsets


def _merged(operations: list[Channel | Rotation]) -> list[Channel | Rotation]:
    """Multiplies each channel into the one before it, where that acts on the same qubits."""
    merged: list[Channel | Rotation] = []
    latest: dict[int, int] = {}
    for step in operations:
        qubits = step.qubits if isinstance(step, Channel) else (step.qubit,)
        places = {latest.get(qubit, -1) for qubit in qubits}
        before = merged[min(places)] if len(places) == 1 and -1 not in places else None
        if isinstance(step, Channel) and isinstance(before, Channel) and before.qubits == qubits:
            merged[min(places)] = Channel(qubits, step.matrix @ before.matrix)
        else:
            latest.update(dict.fromkeys(qubits, len(merged)))
            merged.append(step)
    return merged
