"""A circuit whose state is as large as its qubits allow, for tests of the kernels without Keras."""

from functools import cache

import cirq
import numpy as np
import sympy

from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.quantum.simulator.stages import Circuit


@cache
def layered_model(size):
    """Its stage, its flat weights, and a function that gives one sample's outputs from Cirq's simulator."""
    qubits, inputs, angles = cirq.LineQubit.range(size), sympy.symbols(f"x:{size}"), sympy.symbols(f"w:{2 * size}")
    body = cirq.Circuit()
    for entangler, layer in ((cirq.CNOT, angles[:size]), (cirq.CZ, angles[size:])):
        for qubit, x, angle in zip(qubits, inputs, layer, strict=True):
            body.append([cirq.rx(sympy.atan(x))(qubit), cirq.ry(angle)(qubit)])
        body.append(map(entangler, qubits, qubits[1:]))
    observables = [[cirq.Z, cirq.X, cirq.Y][k % 3](qubits[k]) * cirq.Z(qubits[k - 1]) for k in range(size)]
    weights = np.float32([1, *np.random.default_rng(0).uniform(-0.6, 0.6, len(angles))])

    def by_cirq(features):
        values = dict(zip([*inputs, *angles], map(float, [*features, *weights[1:]]), strict=True))
        state = cirq.Simulator(dtype=np.complex128).simulate(body, values, qubit_order=qubits).final_state_vector
        order = {qubit: qubit.x for qubit in qubits}
        return np.array([observable.expectation_from_state_vector(state, order).real for observable in observables])

    return Circuit(VariationalCircuit(body, observables, inputs), np.arange(len(weights))), weights, by_cirq
