"""A circuit in TensorFlow Quantum's layers."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import cirq
import numpy as np
import sympy

from tfq_vqdqn.common.forks import uses_threads_of
from tfq_vqdqn.models.backend import keras, tf, tfq
from tfq_vqdqn.quantum.circuits.elementary import Step
from tfq_vqdqn.quantum.circuits.qasm import input_names
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit, basis_gates

if TYPE_CHECKING:
    from tfq_vqdqn.models.circuit_layer import CircuitLayer

_ENTANGLERS = {"cx": cirq.CNOT, "cz": cirq.CZ}
_POWERS = {"rx": cirq.XPowGate, "ry": cirq.YPowGate, "rz": cirq.ZPowGate}


class PQC(keras.layers.Layer):
    """Holds the angles where TensorFlow Quantum's PQC is missing or cannot run the circuit, so that files are alike."""

    def __init__(self, angles: int) -> None:
        super().__init__()
        self.parameters = self.add_weight("parameters", [angles], "float32", "zeros")


def basis_pqc(circuit: VariationalCircuit) -> keras.layers.Layer:
    """For a circuit that takes bits. It owns the angles."""
    if tfq is None or not circuit.symbols or set(_symbols(circuit.body_steps)) != set(circuit.symbols):
        return PQC(len(circuit.symbols))
    return tfq.layers.PQC(*_for_tfq(circuit, circuit.body_steps, circuit.symbols), initializer="zeros", dtype="float32")


def controlled_pqc(circuit: VariationalCircuit) -> keras.layers.Layer | None:
    """For the whole circuit, with the value of every symbol and formula given to it."""
    return tfq and tfq.layers.ControlledPQC(*_for_tfq(circuit, circuit.steps, _controls(circuit)), dtype="float32")


def tfq_values(layer: "CircuitLayer", features: tf.Tensor, whole_bits: bool) -> tf.Tensor:
    uses_threads_of("TensorFlow")
    circuit = layer.variational
    empty = tf.fill(tf.shape(features)[:1], _serialised([cirq.Circuit()])[0])
    if circuit.bits and whole_bits and not isinstance(layer.pqc, PQC):
        # Joined protocol buffers merge, so each qubit's gates are serialised once and never again.
        ones = _serialised([cirq.Circuit(basis_gates(qubit, 1)) for qubit in _qubits(circuit)])
        return layer.pqc(empty + tf.strings.reduce_join(tf.where(features > 0.5, ones, ""), 1))
    weight, feature = zip(*(circuit.sources[name] for name in _controls(circuit)), strict=True)
    pqc: Any = layer.controlled_pqc
    return pqc([empty, layer.products(features, weight, feature)])


def _serialised(circuits: list[cirq.Circuit]) -> list[bytes]:
    return [_serialise(circuit.freeze()) for circuit in circuits]


@cache
def _serialise(circuit: cirq.FrozenCircuit) -> bytes:
    with tf.init_scope():
        return bytes(tfq.convert_to_tensor([circuit.unfreeze()]).numpy()[0])


def _symbols(steps: Sequence[Step]) -> list[Any]:
    return [step.angle.symbol for step in steps if step.angle.symbol]


def _controls(circuit: VariationalCircuit) -> list[Any]:
    """The symbols and formulas that gates use. TFQ needs at least one, which is then the constant None."""
    used = set(_symbols(circuit.steps))
    return [name for name in circuit.sources if name in used] or [None]


def _qubits(circuit: VariationalCircuit) -> list[cirq.Qid]:
    named = any(isinstance(qubit, cirq.NamedQubit) for qubit in circuit.qubits)
    return cirq.LineQubit.range(len(circuit.qubits)) if named else circuit.qubits


def _for_tfq(
    circuit: VariationalCircuit, steps: Sequence[Step], names: Sequence[Any]
) -> tuple[cirq.Circuit, list[cirq.PauliSum]]:
    """A circuit of elementary gates, since TFQ loses or trips over the symbols of several others, and its observables.

    TFQ also orders weights by sorting their names as strings, and cannot read a qubit that has no gate.
    """
    padded = dict(zip(names, map(sympy.Symbol, input_names("tfq_", len(names))), strict=True))
    qubits = _qubits(circuit)
    operations = [cirq.Z(qubits[0]) ** padded[None]] if None in padded else []  # on |0⟩ it does nothing
    for name, positions, (factor, symbol) in steps:
        exponent = factor / np.pi * padded[symbol] if symbol else factor / np.pi
        gate = _ENTANGLERS.get(name) or _POWERS[name](exponent=exponent, global_shift=-0.5)
        operations.append(gate(*(qubits[position] for position in positions)))
    used, renamed = (
        {q for operation in operations for q in operation.qubits},
        dict(zip(circuit.qubits, qubits, strict=True)),
    )
    observables = [one.with_qubits(*(renamed[qubit] for qubit in one.qubits)) for one in circuit.measured]
    return cirq.Circuit(*operations, *(cirq.I(qubit) for qubit in qubits if qubit not in used)), observables
