"""This package's `vq.jax.function` on the workloads that read Z on every qubit."""

import cirq
import jax.numpy as jnp
import jax_dqn
import numpy as np
import sympy
from common import workload

import tfq_vqdqn as vq

w = workload()
qubits, inputs = cirq.LineQubit.range(w.n), sympy.symbols(f"x:{w.n}")
scales = np.reshape(sympy.symbols(f"lam:{w.layers * w.n}"), (w.layers, w.n))
angles = np.reshape(sympy.symbols(f"theta:{w.layers * w.n * 2}"), (w.layers, w.n, 2))
circuit = cirq.Circuit()
for depth in range(w.layers):
    for k, qubit in enumerate(qubits):
        y, z = angles[depth, k]
        circuit.append([cirq.rx(scales[depth, k] * inputs[k])(qubit), cirq.ry(y)(qubit), cirq.rz(z)(qubit)])
    circuit.append(cirq.CZ(qubits[k], qubits[(k + 1) % w.n]) for k in range(w.n))
function = vq.jax.function(circuit, [cirq.Z(qubit) for qubit in qubits], inputs)


def q(p, x):
    return function(jnp.concatenate([p["lam"].ravel(), p["theta"].ravel()]), x) * p["out"]


jax_dqn.run("jax_function", w, q)
