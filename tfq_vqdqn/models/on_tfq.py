"""A circuit in TensorFlow Quantum's layers."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import cirq
import numpy as np
import sympy

from tfq_vqdqn.circuits.elementary import Step
from tfq_vqdqn.circuits.qasm import input_names
from tfq_vqdqn.circuits.variational import VariationalCircuit, basis_gates
from tfq_vqdqn.forks import uses_threads_of
from tfq_vqdqn.models.backend import keras, tf, tfq

if TYPE_CHECKING:
    from tfq_vqdqn.models.circuit_layer import CircuitLayer

_ENTANGLERS = {"cx": cirq.CNOT, "cz": cirq.CZ}
_POWERS = {"rx": cirq.XPowGate, "ry": cirq.YPowGate, "rz": cirq.ZPowGate}


class PQC(keras.layers.Layer):
    """Where TensorFlow Quantum is missing, this holds the angles in its PQC's place, so that files are the same."""

    def __init__(self, angles: int) -> None:
        super().__init__()
        self.parameters = self.add_weight("parameters", [angles], initializer="zeros")


def basis_pqc(circuit: VariationalCircuit) -> keras.layers.Layer:
    """For a circuit that takes bits. It owns the angles."""
    if tfq is None:
        return PQC(len(circuit.symbols))
    return tfq.layers.PQC(_for_tfq(circuit, circuit.body_steps), list(circuit.observables), initializer="zeros")


def controlled_pqc(circuit: VariationalCircuit) -> keras.layers.Layer | None:
    """For the whole circuit, with the value of every symbol given to it."""
    return tfq and tfq.layers.ControlledPQC(_for_tfq(circuit, circuit.steps), list(circuit.observables))


def tfq_values(layer: "CircuitLayer", features: tf.Tensor, whole_bits: bool) -> tf.Tensor:
    uses_threads_of("TensorFlow")
    circuit = layer.variational
    empty = tf.fill(tf.shape(features)[:1], _serialised([cirq.Circuit()])[0])
    if circuit.bits and whole_bits:
        # Joined protocol buffers merge, so each qubit's gates are serialised once and never again.
        ones = _serialised([cirq.Circuit(basis_gates(qubit, 1)) for qubit in circuit.qubits])
        return layer.pqc(empty + tf.strings.reduce_join(tf.where(features > 0.5, ones, ""), 1))
    weight, feature = zip(*(circuit.sources[name] for name in _symbols(circuit)), strict=True)
    pqc: Any = layer.controlled_pqc
    return pqc([empty, layer.products(features, weight, feature)])


def _serialised(circuits: list[cirq.Circuit]) -> list[bytes]:
    return [_serialise(circuit.freeze()) for circuit in circuits]


@cache
def _serialise(circuit: cirq.FrozenCircuit) -> bytes:
    with tf.init_scope():
        return bytes(tfq.convert_to_tensor([circuit.unfreeze()]).numpy()[0])


def _symbols(circuit: VariationalCircuit) -> list[str]:
    return [*circuit.symbols, *circuit.inputs, *circuit.bits]


def _for_tfq(circuit: VariationalCircuit, steps: Sequence[Step]) -> cirq.Circuit:
    """A circuit of elementary gates, since TFQ loses or trips over the symbols of several others.

    TFQ also orders weights by sorting their names as strings, and cannot read a qubit that has no gate.
    """
    names = _symbols(circuit)
    padded = dict(zip(names, map(sympy.Symbol, input_names("tfq_", len(names))), strict=True))
    operations = []
    for name, positions, (factor, symbol) in steps:
        exponent = factor / np.pi * padded[symbol] if symbol else factor / np.pi
        gate = _ENTANGLERS.get(name) or _POWERS[name](exponent=exponent, global_shift=-0.5)
        operations.append(gate(*(circuit.qubits[position] for position in positions)))
    used = {qubit for operation in operations for qubit in operation.qubits}
    return cirq.Circuit(*operations, *(cirq.I(qubit) for qubit in circuit.qubits if qubit not in used))
