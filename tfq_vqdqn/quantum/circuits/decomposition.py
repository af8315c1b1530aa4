"""Decomposes whatever Cirq can into the gates that `elementary` takes."""

from collections.abc import Iterator

import cirq

from tfq_vqdqn.quantum.circuits.elementary import UnsupportedGate, elementary_steps

_MOST_CHECKED_QUBITS = 6


def runnable(circuit: cirq.AbstractCircuit) -> cirq.FrozenCircuit:
    """An equal circuit, up to a global phase. One that needs no change keeps its moments."""
    moments = [[operation.untagged for operation in moment] for moment in circuit]
    if all(_is_elementary(operation) for moment in moments for operation in moment):
        return cirq.FrozenCircuit.from_moments(*moments)
    return cirq.FrozenCircuit(part for moment in moments for operation in moment for part in _parts(operation))


def _is_elementary(operation: cirq.Operation) -> bool:
    try:
        elementary_steps([operation], operation.qubits)
    except UnsupportedGate:
        return False
    return bool(operation.qubits)


def _parts(operation: cirq.Operation) -> Iterator[cirq.Operation]:
    if not operation.qubits:  # a global phase
        return
    if _is_elementary(operation):
        yield operation
        return
    name = f"{type(operation.gate or operation).__name__} in {operation!s:.80}"
    if cirq.is_measurement(operation) or cirq.control_keys(operation):
        raise ValueError(f"the gate {name} is not supported: the observables say what is measured, at the end")
    small = cirq.has_unitary(operation) and len(operation.qubits) <= _MOST_CHECKED_QUBITS
    parts = _checked_parts(operation) if small else cirq.decompose_once(operation, None)
    if parts is None and cirq.has_kraus(operation) and not cirq.has_unitary(operation):
        raise ValueError(f"the channel {name} is noise: leave it out, and run the model on a vq.Device")
    if parts is None:
        raise ValueError(f"the gate {name} is not supported: Cirq cannot decompose it")
    for part in parts:
        yield from _parts(part.untagged)


def _checked_parts(operation: cirq.Operation) -> list[cirq.Operation] | None:
    """Cirq's decompositions can trip over qubits that are out of order, or drop a phase that a control makes matter."""
    line, unitary = cirq.LineQubit.range(len(operation.qubits)), cirq.unitary(operation)
    in_order = operation.transform_qubits(dict(zip(operation.qubits, line, strict=True)))
    for decompose in (
        lambda: cirq.decompose_once(in_order, ()),
        lambda: cirq.quantum_shannon_decomposition(line, unitary),
    ):
        circuit = cirq.Circuit(decompose())
        whole = circuit.all_qubits() <= set(line)
        if whole and cirq.allclose_up_to_global_phase(circuit.unitary(line, line), unitary, atol=1e-6):
            return list(circuit.transform_qubits(dict(zip(line, operation.qubits, strict=True))).all_operations())
    return None
