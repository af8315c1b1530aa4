"""The kernels against Cirq to try them on another processor: python benchmarks/kernels_alone.py"""

import platform

import cirq
import numpy as np
import sympy

from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.quantum.simulator.simulation import Simulation
from tfq_vqdqn.quantum.simulator.stages import Circuit

rng, x = np.random.default_rng(0), sympy.Symbol("x")
for size, batch in ((3, 11), (9, 1), (9, 8)):
    qubits, symbols = cirq.LineQubit.range(size), sympy.symbols(f"w0:{2 * size}")
    body = cirq.Circuit(
        (
            cirq.ry(sympy.atan(w * x) + sympy.tanh(w))(qubits[k % size]),
            cirq.CNOT(qubits[k % size], qubits[(k + 1) % size]),
        )
        for k, w in enumerate(symbols)
    )
    circuit = VariationalCircuit(body, ["Z0 X1 + 0.5 Z2"], [x])
    weights, features = np.float32([1, *rng.normal(size=2 * size)]), np.float32(rng.normal(size=(batch, 1)))
    simulation = Simulation([Circuit(circuit, np.arange(len(weights)))], 1, weights, input_gradients=True, batch=batch)

    def by_cirq(feature, circuit=circuit, weights=weights, qubits=qubits):
        values = dict(zip([*circuit.symbols, "x"], [*weights[1:].tolist(), feature], strict=True))
        state = cirq.resolve_parameters(circuit.body, values).final_state_vector(dtype=np.complex128)
        return circuit.observables[0].expectation_from_state_vector(state, {q: q.x for q in qubits}).real

    at = float(features[0, 0])
    value_error = abs(simulation.outputs(features)[0, 0] - by_cirq(at))
    gradient = simulation.gradients(features, np.ones((batch, 1)))[1][0, 0]
    gradient_error = abs(gradient - (by_cirq(at + 1e-5) - by_cirq(at - 1e-5)) / 2e-5)
    print(f"{platform.machine()}, {size} qubits, batch {batch}: errors {value_error:.0e}, {gradient_error:.0e}")
    assert max(value_error, gradient_error) < 1e-4
