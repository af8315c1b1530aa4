"""Compares a gate's translation with the gate, so that a wrong one is never silent."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import cirq
import numpy as np
import sympy

from tfq_vqdqn.quantum.circuits.elementary import Step

MOST_CHECKED_QUBITS = 6

Point = dict[str, float]
_ROTATIONS = {"rx": cirq.X, "ry": cirq.Y, "rz": cirq.Z}
_ENTANGLERS = {"cx": cirq.CNOT, "cz": cirq.CZ}


def random_points(names: Iterable[str]) -> list[Point]:
    """A few values for these symbols. The first lie where roots, logarithms and inverse sines are defined."""
    names, generator = list(names), np.random.default_rng(0)
    ranges = [(0.1, 0.9), (1, 3), (-3, 3)] if names else [(0, 0)]
    return [dict(zip(names, generator.uniform(low, high, len(names)).tolist(), strict=True)) for low, high in ranges]


def equal_up_to_phase(first: np.ndarray, second: np.ndarray) -> bool:
    overlap = np.vdot(first, second)
    return bool(overlap != 0 and np.abs(first * overlap / abs(overlap) - second).max() < 1e-6)


def has_matrix_of(operation: cirq.Operation, translation: Callable[[Point], np.ndarray]) -> bool:
    """Whether the translation's matrix is the operation's, at each random point where that has one."""
    for point in random_points(sorted(cirq.parameter_names(operation))):
        try:
            original = cirq.unitary(cirq.resolve_parameters(operation, point), None)
        except (ValueError, TypeError):  # an angle is not real at this point
            continue
        if original is None or not cirq.is_unitary(original, atol=1e-6):
            continue
        if not equal_up_to_phase(original, translation(point)):
            return False
    return True


def matrix_of_circuit(circuit: cirq.Circuit, qubits: Sequence[cirq.Qid], point: Point) -> np.ndarray:
    gates = cirq.Circuit(operation for operation in circuit.all_operations() if operation.qubits)
    return cirq.resolve_parameters(gates, point).unitary(qubits, qubits)


def matrix_of_steps(steps: Sequence[Step], qubit_count: int, point: Point) -> np.ndarray:
    matrix = cirq.eye_tensor((2,) * qubit_count, dtype=complex)
    for name, qubits, (factor, symbol) in steps:
        gate = _ENTANGLERS.get(name) or _ROTATIONS[name] ** (factor * _value(symbol, point) / np.pi)
        matrix = cirq.targeted_left_multiply(cirq.unitary(gate).reshape((2, 2) * len(qubits)), matrix, qubits)
    return matrix.reshape(2**qubit_count, -1)


def _value(symbol: Any, point: Mapping[str, float]) -> float:
    if symbol is None:
        return 1.0
    if isinstance(symbol, str):
        return point[symbol]
    return complex(symbol.xreplace({one: sympy.Float(point[one.name]) for one in symbol.free_symbols})).real
