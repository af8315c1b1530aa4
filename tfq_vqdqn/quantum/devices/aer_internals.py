"""The one place that uses private names of Aer and of IBM's runtime. A test fails plainly when one moves."""

from typing import Any

from qiskit.providers import BackendV2
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime.utils.default_session import get_cm_session


def gate_error(model: NoiseModel, gate: str, qubits: tuple[int, ...]) -> Any:
    """The error that follows this gate on these qubits, or None."""
    return model._local_quantum_errors.get(gate, {}).get(qubits, model._default_quantum_errors.get(gate))


def readout_error(model: NoiseModel, qubit: int) -> Any:
    return model._local_readout_errors.get((qubit,), model._default_readout_error)


def has_gate_errors(model: NoiseModel) -> bool:
    return bool(model._local_quantum_errors or model._default_quantum_errors)


def has_joint_readout_errors(model: NoiseModel) -> bool:
    return any(len(qubits) > 1 for qubits in model._local_readout_errors)


def noisy_pairs(model: NoiseModel, gates: set[str]) -> list[tuple[int, int]]:
    """The qubit pairs on which these gates have errors; none if one has the same error on all."""
    if gates & model._default_quantum_errors.keys():
        return []
    return sorted({pair for name in gates for pair in model._local_quantum_errors[name]})


def open_session() -> Any:
    """The Session or Batch whose `with` block this thread is in, or None."""
    return get_cm_session()


def backend_of(session: Any) -> BackendV2:
    """`Session.backend()` gives only its name."""
    return session._backend
