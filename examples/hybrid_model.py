"""Puts a circuit between two Dense layers, and trains all three."""

import cirq
import gymnasium as gym
import sympy

import tfq_vqdqn as vq

keras = vq.keras
keras.utils.set_random_seed(0)

a, b = cirq.GridQubit.rect(1, 2)
inputs, angles = sympy.symbols("x0:2"), sympy.symbols("w0:2")
circuit = cirq.Circuit(
    cirq.ry(inputs[0])(a), cirq.ry(inputs[1])(b), cirq.CZ(a, b), cirq.ry(angles[0])(a), cirq.ry(angles[1])(b)
)
model = keras.Sequential(
    [keras.layers.Dense(2), vq.CircuitLayer(circuit, ["Z0", "Z1"], inputs, seed=0), keras.layers.Dense(3)]
)

env = gym.make("vqdqn/CognitiveRadio-v0", channels=3)
agent = vq.DQN(model, gamma=0.5, batch_size=8, exploration=vq.ExponentialEpsilon(decay=0.8), seed=0)
agent.compile(keras.optimizers.Adam(0.03))
agent.fit(env, steps=500, callbacks=[vq.GreedyEvaluation()])
print("greedy return:", agent.evaluate(env).mean_return)
