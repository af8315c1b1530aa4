"""Qiskit's circuits, observables and parameters, and OpenQASM text, as Cirq's and sympy's. Qubit i is LineQubit(i)."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import cirq
import numpy as np
import sympy
from qiskit import QuantumCircuit, qasm2, qasm3
from qiskit.circuit import AnnotatedOperation, ControlFlowOp, ParameterExpression
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator, Pauli, SparseObservable, SparsePauliOp, Statevector
from qiskit.transpiler.passes import HighLevelSynthesis

from tfq_vqdqn.quantum.circuits.gate_checks import MOST_CHECKED_QUBITS, equal_up_to_phase, random_points

_STANDARD = get_standard_gate_name_mapping()


def _half_turns(angle: Any) -> Any:
    return angle / (sympy.pi if isinstance(angle, sympy.Basic) else np.pi)


# From a standard gate's angles to Cirq's gates on the same qubits, up to a global phase. Any other gate has a
# definition in terms of these.
_GATES: dict[str, Callable[..., list[cirq.Gate]]] = {
    "id": lambda: [],
    "x": lambda: [cirq.X],
    "y": lambda: [cirq.Y],
    "z": lambda: [cirq.Z],
    "h": lambda: [cirq.H],
    "s": lambda: [cirq.S],
    "t": lambda: [cirq.T],
    "sx": lambda: [cirq.X**0.5],
    "cx": lambda: [cirq.CNOT],
    "cz": lambda: [cirq.CZ],
    "swap": lambda: [cirq.SWAP],
    "rx": lambda angle: [cirq.rx(angle)],
    "ry": lambda angle: [cirq.ry(angle)],
    "rz": lambda angle: [cirq.rz(angle)],
    "p": lambda angle: [cirq.rz(angle)],
    "u": lambda theta, phi, lam: [cirq.rz(lam), cirq.ry(theta), cirq.rz(phi)],
    "cp": lambda angle: [cirq.CZ ** _half_turns(angle)],
    "rxx": lambda angle: [cirq.XX ** _half_turns(angle)],
    "ryy": lambda angle: [cirq.YY ** _half_turns(angle)],
    "rzz": lambda angle: [cirq.ZZ ** _half_turns(angle)],
}


def parse_qasm(text: str) -> QuantumCircuit:
    """Reads no file that the text includes, other than the standard gates."""
    code = re.sub(r"//[^\n]*|/\*.*?\*/", "", text, flags=re.DOTALL)
    if ";" not in code:
        raise ValueError(f"a circuit given as text must be OpenQASM 2 or 3 itself, not a file's name: got {text!r:.80}")
    try:
        if not re.match(r"\s*OPENQASM\s+2", code):
            return qasm3.loads(text)
        # Qiskit writes gates such as sx and swap without defining them. A text's own definitions come first.
        defined = set(re.findall(r"\bgate\s+(\w+)", code))
        assumed = [gate for gate in qasm2.LEGACY_CUSTOM_INSTRUCTIONS if gate.name not in defined]
        return qasm2.loads(text, include_path=(), custom_instructions=assumed)
    except Exception as error:  # the two parsers raise errors of many kinds
        raise ValueError(f"cannot read this OpenQASM: {str(error) or 'it has a syntax error'}") from error


def cirq_circuit(circuit: QuantumCircuit) -> cirq.Circuit:
    """Measurements and resets are kept, for the same rules to judge as in a circuit written in Cirq."""
    return cirq.Circuit(_operations(circuit, cirq.LineQubit.range(circuit.num_qubits)))


def _operations(circuit: QuantumCircuit, qubits: Sequence[cirq.Qid]) -> Iterator[cirq.Operation]:
    for instruction in circuit.data:
        gate, name = instruction.operation, instruction.name
        own = [qubits[circuit.find_bit(qubit).index] for qubit in instruction.qubits]
        standard = name in _STANDARD and getattr(gate, "base_class", None) is _STANDARD[name].base_class
        if isinstance(gate, ControlFlowOp) or name == "store":
            raise ValueError(f"the instruction {name} is not supported: a circuit may have no classical control")
        if instruction.is_directive() or (standard and name in ("delay", "global_phase")):
            continue
        if standard and name == "measure":
            yield cirq.measure(*own)
        elif standard and name == "reset":
            yield cirq.reset(*own)
        elif standard and name in _GATES:
            _check_standard_gate(name)
            yield from (part.on(*own) for part in _GATES[name](*map(as_sympy, gate.params)))
        else:
            yield from _defined_operations(gate, own)


def _defined_operations(gate: Any, qubits: Sequence[cirq.Qid]) -> Iterator[cirq.Operation]:
    alone = QuantumCircuit(gate.num_qubits, gate.num_clbits)
    alone.append(gate, alone.qubits, alone.clbits)
    if isinstance(gate, AnnotatedOperation) or gate.name == "clifford":
        definition = HighLevelSynthesis(qubits_initially_zero=False)(alone)
    else:
        definition = getattr(gate, "definition", None)
    if gate.name in ("kraus", "superop", "quantum_channel"):
        raise ValueError(f"the channel {gate.name} is noise: leave it out, and run the model on a vq.Device")
    has_matrix = hasattr(gate, "__array__") or gate.name == "PauliEvolution"
    if definition is not None and (not has_matrix or _defines(definition, alone)):
        yield from _operations(definition, qubits)
    elif has_matrix and not alone.parameters and len(qubits) <= MOST_CHECKED_QUBITS:
        yield cirq.MatrixGate(Operator(alone).data).on(*reversed(qubits))
    elif definition is not None:
        raise ValueError(
            f"the gate {gate.name} is not supported: Qiskit's decomposition only approximates it. "
            "To accept that, pass circuit.decompose()"
        )
    else:
        raise ValueError(f"the gate {gate.name} is not supported: it has no definition")


def _defines(definition: QuantumCircuit, alone: QuantumCircuit) -> bool:
    """Whether a gate's definition equals its matrix. That of an evolution is a product formula, which may not."""
    gate = alone.data[0].operation
    if alone.num_qubits > MOST_CHECKED_QUBITS:
        return gate.name != "PauliEvolution" or _terms_commute(gate.operator)
    for point in random_points([parameter.name for parameter in alone.parameters]):
        try:
            matrices = [Operator(one.assign_parameters(point, strict=False)).data for one in (definition, alone)]
        except (QiskitError, TypeError):  # an angle is not real at this point
            continue
        if not equal_up_to_phase(*matrices):
            return False
    return True


def _terms_commute(operator: Any) -> bool:
    parts = operator if isinstance(operator, list) else [operator]
    paulis = SparsePauliOp.sum([_sparse_pauli_op(part) for part in parts]).paulis
    return all(paulis.commutes(pauli).all() for pauli in paulis)


@cache
def _check_standard_gate(name: str) -> None:
    gate = _STANDARD[name]
    qubits = cirq.LineQubit.range(gate.num_qubits)
    for point in random_points([parameter.name for parameter in gate.params]):
        translated = cirq.Circuit(part.on(*qubits) for part in _GATES[name](*point.values()))
        original = Operator(gate.base_class(*point.values())).data
        if not equal_up_to_phase(translated.unitary(qubits[::-1], qubits), original):
            raise ValueError(f"the gate {name} is not supported: this Qiskit defines it in an unexpected way")


def as_sympy(value: Any) -> Any:
    """A parameter or an expression of parameters as sympy's, under the same names; a number as it is."""
    if not isinstance(value, ParameterExpression):
        return value
    if not value.parameters:
        return value.numeric()
    if value.is_symbol():
        return sympy.Symbol(str(value))
    expression = value.sympify()
    for point in random_points(sorted(parameter.name for parameter in value.parameters)):
        original = complex(value.bind_all({parameter: point[parameter.name] for parameter in value.parameters}))
        translated = complex(expression.xreplace({sympy.Symbol(name): sympy.Float(x) for name, x in point.items()}))
        if np.isfinite(original) and not original.imag and not np.isclose(translated, original):
            raise ValueError(f"the expression {value} is not supported: Qiskit turns it into {expression}")
    return expression


def weighted_paulis(observable: Any, qubits: Sequence[cirq.Qid]) -> list[tuple[Any, cirq.PauliString]]:
    """An observable as (coefficient, Pauli string) pairs. Qubit 0 is the rightmost letter of its labels."""
    operator = _sparse_pauli_op(observable)
    if operator.num_qubits != len(qubits):
        raise ValueError(f"an observable has {operator.num_qubits} qubits, the circuit {len(qubits)}: pad it with I")
    return [
        (as_sympy(coefficient), cirq.PauliString(dict(zip(qubits, reversed(label), strict=True))))
        for label, coefficient in zip(operator.paulis.to_labels(), operator.coeffs, strict=True)
    ]


def _sparse_pauli_op(observable: Any) -> SparsePauliOp:
    if isinstance(observable, Pauli | SparsePauliOp):
        return SparsePauliOp(observable)
    if isinstance(observable, SparseObservable):
        return SparsePauliOp.from_sparse_observable(observable)
    if isinstance(observable, Statevector):  # the projector on that state
        observable = observable.to_operator()
    if not isinstance(observable, Operator):
        raise ValueError(
            "an observable from Qiskit is a SparsePauliOp, Pauli, SparseObservable, Operator or Statevector, "
            f"got {type(observable).__name__}"
        )
    if not np.allclose(observable.data, observable.data.conj().T):
        raise ValueError("an Operator that is an observable must be Hermitian")
    operator = SparsePauliOp.from_operator(observable, atol=1e-12, rtol=1e-12)
    return SparsePauliOp(operator.paulis, operator.coeffs.real)
