"""Recognises what comes from Qiskit or as OpenQASM, and loads Qiskit only then."""

from typing import Any, NamedTuple

import cirq


class Body(NamedTuple):
    """A circuit in Cirq's form, with all its qubits and symbols, also those that no gate uses."""

    circuit: cirq.AbstractCircuit
    qubits: set[cirq.Qid]
    symbols: set[str]


def is_from_qiskit(value: Any) -> bool:
    return any(kind.__module__.partition(".")[0] == "qiskit" for kind in type(value).__mro__)


def as_cirq(circuit: Any) -> Body:
    if isinstance(circuit, cirq.AbstractCircuit):
        return Body(circuit, set(circuit.all_qubits()), set(cirq.parameter_names(circuit)))
    if isinstance(circuit, str) or is_from_qiskit(circuit):
        from qiskit import QuantumCircuit

        from tfq_vqdqn.quantum.circuits.from_qiskit import cirq_circuit, parse_qasm

        circuit = parse_qasm(circuit) if isinstance(circuit, str) else circuit
        if isinstance(circuit, QuantumCircuit):
            names = {parameter.name for parameter in circuit.parameters}
            return Body(cirq_circuit(circuit), set(cirq.LineQubit.range(circuit.num_qubits)), names)
    raise ValueError(f"expected a cirq.Circuit, a Qiskit QuantumCircuit or OpenQASM text, got {circuit!r:.80}")
