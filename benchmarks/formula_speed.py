"""A DQN update with formulas for angles, against plain symbols on the same gates: python benchmarks/formula_speed.py"""

import itertools

import cirq
import gymnasium as gym
import numpy as np
import sympy
from timing import seconds, use_one_core

import tfq_vqdqn as vq

FORMS = {
    "w * x + b": lambda x, y, w, b: w * x + b,
    "atan(w * x)": lambda x, y, w, b: sympy.atan(w * x),
    "gamma * atan(x)": lambda x, y, w, b: sympy.Symbol("gamma") * sympy.atan(x),
    "(pi - x) * (pi - y)": lambda x, y, w, b: (sympy.pi - x) * (sympy.pi - y),
    "tanh(w * x + b)": lambda x, y, w, b: sympy.tanh(w * x + b),
}


def update_time(size, form):
    """Microseconds, at batch 32, for five layers of an upload, RY, RZ and a CZ ring."""
    qubits, x, names = cirq.LineQubit.range(size), sympy.symbols(f"x0:{size}"), itertools.count()
    circuit, weight = cirq.Circuit(), lambda: sympy.Symbol(f"w{next(names)}")
    for _ in range(5):
        for k, qubit in enumerate(qubits):
            upload = form(x[k], x[k - 1], weight(), weight())
            circuit.append([cirq.rx(upload)(qubit), cirq.ry(weight())(qubit), cirq.rz(weight())(qubit)])
        circuit.append(cirq.CZ(qubits[k - 1], qubits[k]) for k in range(size))
    env = gym.Env()
    env.observation_space, env.action_space = gym.spaces.Box(-1, 1, (size,)), gym.spaces.Discrete(size)
    model = vq.QNetwork.from_circuit(env, circuit, [cirq.Z(qubit) for qubit in qubits], inputs=x, rescale="none")
    agent = vq.DQN(model, batch_size=32)
    agent.compile(engine="fused")
    states = np.random.default_rng(0).uniform(-1, 1, (100, size)).astype(np.float32)

    def updates():
        for state in states:
            agent.learn(vq.Transition(state, 0, 1.0, state))

    agent.steps = 2
    return seconds(updates, 20) / len(states) * 1e6


use_one_core()
for size in (2, 4, 8):
    plain = update_time(size, lambda x, y, w, b: x)
    ratios = ", ".join(f"{name} {update_time(size, form) / plain:.2f}×" for name, form in FORMS.items())
    print(f"{size} qubits: plain {plain:.1f} µs; {ratios}")
