"""Takes a circuit to a device: through OpenQASM, into Qiskit, and through the transpiler once."""

from dataclasses import dataclass
from functools import lru_cache

from qiskit import QuantumCircuit, qasm2, transpile
from qiskit.circuit import Parameter
from qiskit.transpiler.exceptions import TranspilerError

from tfq_vqdqn.quantum.circuits.qasm import input_names, write_qasm
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.quantum.devices.machines import Machine

ANGLE_PREFIX = "a"


@dataclass(frozen=True)
class Placement:
    """Where a circuit runs. `layout[i]` is the physical qubit on which qubit i starts.

    With several measurement settings, the depth and gate count are those of the largest circuit.
    """

    layout: list[int]
    depth: int
    two_qubit_gates: int

    def __str__(self) -> str:
        return f"qubits {self.layout}, depth {self.depth}, {self.two_qubit_gates} two-qubit gates"


@lru_cache(maxsize=32)
def place(circuit: VariationalCircuit, machine: Machine, name: str) -> tuple[list[QuantumCircuit], Placement]:
    """One transpiled circuit for each measurement setting. Parameter k is the angle of symbolic step k."""
    size = len(circuit.qubits)
    if machine.qubits is not None and size > machine.qubits:
        raise ValueError(f"the device {name} is too small: it has {machine.qubits} qubit(s), the circuit needs {size}")
    parameters = [Parameter(name) for name in input_names(ANGLE_PREFIX, len(circuit.symbolic_steps))]
    circuits: list[QuantumCircuit] = []
    layout = None
    for setting in range(len(circuit.settings)):
        # Qiskit reads OpenQASM 2 far faster than 3, but it has no symbols; instruction k is still step k.
        parsed = qasm2.loads(write_qasm(circuit, ["0.0"] * len(parameters), setting, 2), strict=True)
        for index, parameter in zip(circuit.symbolic_steps, parameters, strict=True):
            step = parsed.data[index]
            parsed.data[index] = step.replace(operation=step.operation.base_class(parameter))
        try:
            placed = transpile(parsed, initial_layout=layout, seed_transpiler=0, **machine.transpile_options())
        except TranspilerError as cause:
            raise ValueError(
                f"the device {name} has no {size} qubits joined by working gates: "
                f"its other couplings are dead or missing ({str(cause).strip(chr(39)):.80})"
            ) from None
        if placed.layout:
            layout = placed.layout.initial_index_layout(filter_ancillas=True)
        circuits.append(placed)
    depth = max(placed.depth() for placed in circuits)
    pairs = max(placed.num_nonlocal_gates() for placed in circuits)
    return circuits, Placement(layout or list(range(size)), depth, pairs)


def angle_number(parameter_name: str) -> int:
    return int(parameter_name.removeprefix(ANGLE_PREFIX))
