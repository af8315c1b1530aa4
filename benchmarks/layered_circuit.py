"""The re-uploading circuit of the speed benchmarks, as a stage for the kernels."""

from functools import cache

import cirq
import numpy as np
import sympy

from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.quantum.simulator.stages import Circuit


@cache
def layered_circuit(size, layers):
    """The stage and its flat weights. Each layer has RX(input), RY and RZ on every qubit, then a ring of CZ."""
    qubits, inputs = cirq.LineQubit.range(size), sympy.symbols(f"x:{size}")
    angles = np.reshape(sympy.symbols(f"w:{2 * layers * size}"), (layers, size, 2))
    body = cirq.Circuit()
    for layer in angles:
        for qubit, x, (first, second) in zip(qubits, inputs, layer, strict=True):
            body.append([cirq.rx(x)(qubit), cirq.ry(first)(qubit), cirq.rz(second)(qubit)])
        body.append(map(cirq.CZ, qubits, [*qubits[1:], qubits[0]]))
    circuit = VariationalCircuit(body, [f"Z{k}" for k in range(size)], inputs)
    weights = np.float32([1, *np.random.default_rng(0).uniform(0, np.pi, angles.size)])
    return Circuit(circuit, np.arange(len(weights))), weights
