"""Writes OpenQASM 2 and 3, with only the gates that every strict parser knows."""

from collections.abc import Sequence

from tfq_vqdqn.quantum.circuits.elementary import turn_to_z
from tfq_vqdqn.quantum.circuits.formula_text import number
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit


def input_names(prefix: str, count: int) -> list[str]:
    """Zero-padded, because Qiskit orders parameters as strings."""
    return [f"{prefix}{index:0{len(str(count - 1))}d}" for index in range(count)]


def write_qasm(
    circuit: VariationalCircuit, angles: Sequence[str], setting: int, version: int, inputs: Sequence[str] = ()
) -> str:
    """The circuit in one measurement setting; qubit i is measured into bit i.

    `angles` holds the text for each of the circuit's `symbolic_steps`, and may use the names in `inputs`.
    """
    if version not in (2, 3):
        raise ValueError(f"the OpenQASM version must be 2 or 3, got {version!r}")
    size = len(circuit.qubits)
    if version == 2:
        lines = ["OPENQASM 2.0;", 'include "qelib1.inc";', f"qreg q[{size}];", f"creg c[{size}];"]
    else:
        lines = ["OPENQASM 3.0;", 'include "stdgates.inc";', *(f"input float[64] {name};" for name in inputs)]
        lines += [f"qubit[{size}] q;", f"bit[{size}] c;"]
    texts = dict(zip(circuit.symbolic_steps, angles, strict=True))
    for index, step in enumerate([*circuit.steps, *turn_to_z(circuit.settings[setting].axes)]):
        angle = f"({texts.get(index) or number(step.angle.factor)})" if len(step.qubits) == 1 else ""
        lines.append(f"{step.name}{angle} {', '.join(f'q[{qubit}]' for qubit in step.qubits)};")
    lines.append("measure q -> c;" if version == 2 else "c = measure q;")
    return "\n".join(lines) + "\n"
