"""vq.analyze beside PennyLane under JAX, on one core: make peers && python benchmarks/analysis_speed.py"""

from pathlib import Path

import gymnasium as gym
from timing import run_peer, seconds, use_one_core

import tfq_vqdqn as vq

use_one_core()
PYTHON, SAMPLES = Path(__file__).parents[1] / ".peers-venv/bin/python", 5000
env = gym.make("CartPole-v1")
vq.analyze(vq.QNetwork.for_env(env), 10)  # loads the kernels

for qubits, layers in [(4, 2), (8, 5)]:
    env.action_space = gym.spaces.Discrete(qubits)  # so that every qubit is read
    model = vq.QNetwork.for_env(env, qubits=qubits, layers=layers)
    ours, found = seconds(lambda model=model: vq.analyze(model, SAMPLES), 1), vq.analyze(model, SAMPLES)
    peer = run_peer("pennylane_analysis", f"{qubits}x{layers}x{SAMPLES}", python=PYTHON)
    for name, theirs in zip(("gradient_variance", "entanglement", "expressibility"), peer["values"], strict=True):
        assert abs(getattr(found, name) - theirs) < 6 * getattr(found, f"{name}_error"), (name, found, theirs)
    print(
        f"{qubits} qubits, {layers} layers: {ours:.3f} s; PennyLane {peer['again']:.2f} s "
        f"({peer['again'] / ours:.1f}×), or {peer['first']:.1f} s with its compilation"
    )
