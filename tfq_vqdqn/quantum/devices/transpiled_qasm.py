"""A circuit as OpenQASM on a device's own qubits and gates."""

import numpy as np
from qiskit import QuantumCircuit, qasm2, qasm3

from tfq_vqdqn.quantum.devices.device_circuit import DeviceCircuit


def transpiled_qasm(placed: DeviceCircuit, angles: np.ndarray, version: int) -> str:
    bound = placed.bound(angles)
    return str(qasm3.dumps(bound)) if version == 3 else _strict_qasm2(bound)


def _strict_qasm2(circuit: QuantumCircuit) -> str:
    """Qiskit assumes a larger qelib1.inc than the standard's, so the native gates it lacks are defined here."""
    text = str(qasm2.dumps(circuit))
    definitions = {
        "sx": "gate sx a { sdg a; h a; sdg a; }",
        "p": "gate p(t) a { u1(t) a; }",
        "u": "gate u(t,f,l) a { u3(t,f,l) a; }",
        "rzz": "gate rzz(t) a,b { cx a,b; u1(t) b; cx a,b; }",
    }
    used = [
        line
        for name, line in definitions.items()
        if f"\n{name} " in text or f"\n{name}(" in text or f" {name} " in text
    ]
    include = 'include "qelib1.inc";'
    return text.replace(include, "\n".join([include, *used]), 1) + "\n"
