"""DQN on a quantum LSTM beside its peers, on one core: make peers && python benchmarks/memory_speed.py

The gates have 4 qubits and 2 layers, and a batch has 32 windows of 8 steps. Here a whole step of `fit` is timed, with
acting and the environment. The peers do only the update, under `jax.jit`.
"""

import argparse
from pathlib import Path

import cirq
import gymnasium as gym
import numpy as np
import sympy
from timing import run_peer, seconds, use_one_core

import tfq_vqdqn as vq
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit

QUBITS, LAYERS, BATCH, WINDOW, STEPS = 4, 2, 32, 8, 1000
LIBRARIES = [("pl_jax", "broadcast"), ("tc_jax", "unrolled"), ("jaqsi_jax", "batched")]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--peers-python", default=Path(__file__).parents[1] / ".peers-venv/bin/python")
arguments = parser.parse_args()
use_one_core()
env = gym.make("CartPole-v1")


def new_model():
    """With the peers' circuit as its gate."""
    qubits, inputs, circuit = cirq.LineQubit.range(QUBITS), sympy.symbols(f"x:{2 * QUBITS}"), cirq.Circuit()
    for layer in range(LAYERS):
        for k, qubit in enumerate(qubits):
            y, z, scale = sympy.symbols(f"angle{layer}_{k}_0 angle{layer}_{k}_1 scale{layer}_{k}")
            upload = scale * (inputs[k] + inputs[QUBITS + k])
            circuit.append([cirq.rx(upload)(qubit), cirq.ry(y)(qubit), cirq.rz(z)(qubit)])
        circuit.append(cirq.CZ(qubits[k], qubits[(k + 1) % QUBITS]) for k in range(QUBITS))
    gate = VariationalCircuit(circuit, [cirq.Z(qubit) for qubit in qubits], inputs)
    encoding = vq.QuantumLSTM.for_env(env, rescale="none").encoding
    return vq.QuantumLSTM(encoding, gate, outputs=2, seed=0, engine="fused")


def check_same_model(row):
    model = new_model()
    for gate, theta, lam in zip(model.gates, row["theta"], row["lam"], strict=True):
        gate.set_weights([np.concatenate([np.ravel(theta), np.ravel(lam)])])
    model.dense.set_weights([np.array(row["kernel"])])
    np.testing.assert_allclose(model(np.array(row["windows"]))[:, -1], row["q_values"], atol=1e-4)


agent = vq.DQN(new_model(), batch_size=BATCH, window=WINDOW, seed=0)
agent.compile(vq.RMSprop(0.001))
agent.fit(env, steps=100, verbose=0)
ours = seconds(lambda: agent.fit(env, steps=STEPS, verbose=0)) / STEPS * 1e6
print(f"Fused: {ours:,.0f} µs a step", flush=True)
for peer, variant in LIBRARIES:
    row = run_peer(peer, f"{QUBITS}x{LAYERS}x{BATCH}z", f"{variant}+lstm{WINDOW}", arguments.peers_python)
    check_same_model(row)
    print(f"{peer}: {row['wall_us']:,.0f} µs an update, {row['wall_us'] / ours:.1f}× as long", flush=True)
