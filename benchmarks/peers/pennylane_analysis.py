"""The three descriptors in PennyLane under jax.jit: python pennylane_analysis.py QUBITSxLAYERSxSAMPLES"""

import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml

qubits, layers, samples = map(int, sys.argv[1].split("x"))
CHUNK, BINS = 250, 75


@qml.qnode(qml.device("default.qubit", wires=qubits), interface="jax")
def state(angles):
    for layer in angles:
        for qubit in range(qubits):
            qml.RY(layer[qubit, 0], qubit)
            qml.RZ(layer[qubit, 1], qubit)
        for qubit in range(qubits):
            qml.CZ([qubit, (qubit + 1) % qubits])
    return qml.state()


def halves(amplitudes):
    """For each qubit, the amplitudes where it is 0 and where it is 1."""
    return jnp.stack([jnp.moveaxis(amplitudes.reshape([2] * qubits), k, 0).reshape(2, -1) for k in range(qubits)])


@jax.jit
@jax.vmap
def sample(angles, others):
    gradients = jax.jacrev(lambda angles: (abs(halves(state(angles))) ** 2).sum(2) @ jnp.array([1.0, -1.0]))(angles)
    own = halves(amplitudes := state(angles))
    purity = (abs(own @ own.conj().transpose(0, 2, 1)) ** 2).sum((1, 2)).mean()
    return gradients, 2 * (1 - purity), abs(jnp.vdot(amplitudes, state(others))) ** 2


def analyze():
    draws = np.random.default_rng(0).uniform(0, 2 * np.pi, (samples // CHUNK, 2, CHUNK, layers, qubits, 2))
    gradients, entanglement, fidelities = map(np.concatenate, zip(*(sample(*pair) for pair in draws), strict=True))
    counts, edges = np.histogram(fidelities, BINS, (0, 1))
    haar, shares = -np.diff((1 - edges) ** (2**qubits - 1))[counts > 0], counts[counts > 0] / samples
    return [float(value) for value in (gradients.var(0).mean(), entanglement.mean(), shares @ np.log(shares / haar))]


times = []
for _ in range(2):
    start = time.perf_counter()
    values = analyze()
    times.append(time.perf_counter() - start)
print(json.dumps({"values": values, "first": times[0], "again": times[1]}))
