"""Trains your own Cirq circuit and observables."""

from itertools import pairwise

import cirq
import gymnasium as gym
import sympy

import tfq_vqdqn as vq

qubits = cirq.LineQubit.range(4)
circuit = cirq.Circuit()
for layer in range(2):
    circuit.append(cirq.ry(sympy.Symbol(f"turn_{layer}_{qubit.x}"))(qubit) for qubit in qubits)
    circuit.append(cirq.ISWAP(a, b) ** sympy.Symbol(f"swap_{layer}_{a.x}") for a, b in pairwise(qubits))
observables = [cirq.Z(qubit) + 0.5 * cirq.X(qubit) for qubit in qubits]

env = gym.make("vqdqn/CognitiveRadio-v0", channels=4)
model = vq.QNetwork.from_circuit(env, circuit, observables, seed=0)
model.draw("custom-circuit.png")

agent = vq.DQN(model, gamma=0.5, exploration=vq.ExponentialEpsilon(decay=0.8), seed=0)
agent.compile(vq.keras.optimizers.RMSprop(0.02), engine="fused")
agent.fit(env, episodes=50, callbacks=[vq.GreedyEvaluation()])
agent.save("custom.keras")
print("greedy return:", vq.load("custom.keras").evaluate(env).mean_return)
