"""Decomposes whatever Cirq can into the gates that `elementary` takes, and checks each step against the gate."""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import cirq
import sympy
from cirq.circuits.qasm_output import QasmUGate

from tfq_vqdqn.quantum.circuits.elementary import UnsupportedGate, elementary_steps
from tfq_vqdqn.quantum.circuits.gate_checks import (
    MOST_CHECKED_QUBITS,
    has_matrix_of,
    matrix_of_circuit,
    matrix_of_steps,
)

# The kinds of gate whose elementary steps have been found right.
_checked_kinds: set[tuple[Any, ...]] = set()


def runnable(circuit: cirq.AbstractCircuit) -> cirq.FrozenCircuit:
    """An equal circuit, up to a global phase, without its opening resets and final measurements.

    One that needs no change keeps its moments.
    """
    if any(qubit.dimension != 2 for qubit in circuit.all_qubits()):
        raise ValueError("qudits are not supported: a circuit needs qubits")
    moments = [[operation.untagged for operation in moment] for moment in circuit]
    operations = [operation for moment in moments for operation in moment]
    if all(map(_is_elementary, operations)):
        return cirq.FrozenCircuit.from_moments(*moments)
    operations = _without_leading(cirq.ResetChannel, operations)
    operations = _without_leading(cirq.MeasurementGate, operations[::-1])[::-1]
    return cirq.FrozenCircuit(part for operation in operations for part in _parts(operation))


def _without_leading(kind: type, operations: list[cirq.Operation]) -> list[cirq.Operation]:
    """Drops the gates of this kind that no other gate precedes on their qubits."""
    kept: list[cirq.Operation] = []
    used: set[cirq.Qid] = set()
    for operation in operations:
        if not (isinstance(operation.gate, kind) and used.isdisjoint(operation.qubits)):
            kept.append(operation)
            used.update(operation.qubits)
    return kept


def _is_elementary(operation: cirq.Operation) -> bool:
    try:
        steps = elementary_steps([operation], operation.qubits)
    except UnsupportedGate:
        return False
    size, kind = len(operation.qubits), _kind(operation)
    if 0 < size <= MOST_CHECKED_QUBITS and kind not in _checked_kinds:
        if not has_matrix_of(operation, partial(matrix_of_steps, steps, size)):
            return False
        if kind is not None:
            _checked_kinds.add(kind)
    return size > 0


def _kind(operation: cirq.Operation) -> tuple[Any, ...] | None:
    """Equal for Cirq's own gates that differ only in their angles. None for a user's own, which is always checked."""
    gate: Any = operation.gate
    controls: tuple[Any, ...] = ()
    if isinstance(gate, cirq.ControlledGate):
        gate, controls = gate.sub_gate, tuple(gate.control_values.expand())
    if not type(gate).__module__.startswith("cirq."):
        return None
    return type(gate), getattr(gate, "global_shift", 0), controls, cirq.is_parameterized(gate)


def _parts(operation: cirq.Operation) -> Iterator[cirq.Operation]:
    if not operation.qubits:  # a global phase
        return
    if _is_elementary(operation):
        yield operation
        return
    name = f"{type(operation.gate or operation).__name__} in {operation!s:.80}"
    if cirq.is_measurement(operation) or cirq.control_keys(operation):
        raise ValueError(f"the gate {name} is not supported: the observables say what is measured, at the end")
    if isinstance(operation.gate, cirq.ResetChannel):
        raise ValueError(f"the gate {name} is not supported: a qubit can be reset only before its first gate")
    # Cirq's decompositions can trip over qubits that are out of order, so they are made on a line.
    line = cirq.LineQubit.range(len(operation.qubits))
    on_line = operation.transform_qubits(dict(zip(operation.qubits, line, strict=True)))
    parts = _remembered_decomposition(on_line) if _is_safe_key(on_line) else _decomposition(on_line)
    if parts is None and cirq.has_kraus(operation) and not cirq.has_unitary(operation):
        raise ValueError(f"the channel {name} is noise: leave it out, and run the model on a vq.Device")
    if parts is None:
        raise ValueError(f"the gate {name} is not supported: Cirq cannot decompose it into gates that equal it")
    for part in parts.transform_qubits(dict(zip(line, operation.qubits, strict=True))).all_operations():
        yield from _parts(part.untagged)


def _is_safe_key(operation: cirq.Operation) -> bool:
    """A user's own gate may be mutable, or equal to one that acts differently."""
    return _kind(operation) is not None and isinstance(operation.gate, cirq.EigenGate | cirq.CSwapGate)


def _decomposition(operation: cirq.Operation) -> cirq.Circuit | None:
    """Of an operation on a line of qubits. Cirq's own may drop a phase that a control makes matter."""
    line = cirq.LineQubit.range(len(operation.qubits))
    if isinstance(operation.gate, QasmUGate):
        return _u_gate(operation.gate, line[0])
    parts = cirq.decompose_once(operation, None)
    candidate = None if parts is None else cirq.Circuit(parts)
    if len(line) > MOST_CHECKED_QUBITS or _equals(candidate, operation):
        return candidate
    if cirq.has_unitary(operation):
        candidate = cirq.Circuit(cirq.quantum_shannon_decomposition(line, cirq.unitary(operation)))
    return candidate if _equals(candidate, operation) else None


_remembered_decomposition = lru_cache(maxsize=256)(_decomposition)


def _equals(candidate: cirq.Circuit | None, operation: cirq.Operation) -> bool:
    if candidate is None or not candidate.all_qubits() <= set(operation.qubits):
        return False
    return has_matrix_of(operation, partial(matrix_of_circuit, candidate, operation.qubits))


def _radians(half_turns: Any) -> Any:
    """A U gate keeps its half turns modulo 2, which changes only a global phase."""
    if isinstance(half_turns, sympy.Expr):
        return sympy.pi * half_turns.replace(sympy.Mod, lambda value, _: value)
    return math.pi * half_turns


def _u_gate(gate: QasmUGate, qubit: cirq.Qid) -> cirq.Circuit:
    lam, theta, phi = map(_radians, (gate.lmda, gate.theta, gate.phi))
    return cirq.Circuit(cirq.rz(lam)(qubit), cirq.ry(theta)(qubit), cirq.rz(phi)(qubit))
