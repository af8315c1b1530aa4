"""A whole SAC step on Pendulum beside its peers, on one core: make peers && python benchmarks/sac_speed.py

A step is acting, the environment, replay and one update, with two 64×64 critics. The actor is a circuit of 3 qubits and
5 layers, here and in the libraries under `jax.jit`; in Stable-Baselines3 it is a 64×64 network.
"""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
from timing import run_peer, seconds, use_one_core

import tfq_vqdqn as vq

LAYERS, STEPS = 5, 2000
LIBRARIES = [("pl_jax", "broadcast"), ("tc_jax", "unrolled"), ("jaqsi_jax", "batched")]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--peers-python", default=Path(__file__).parents[1] / ".peers-venv/bin/python")
parser.add_argument("--batch", type=int, default=64)
parser.add_argument("--critic", choices=["network", "circuit"], default="network", help="Circuits take JAX minutes.")
arguments = parser.parse_args()
use_one_core()
env = gym.make("Pendulum-v1")


def new_actor():
    return vq.QNetwork.for_env(env, layers=LAYERS, readouts=["Z0"], rescale="none", seed=0, engine="fused")


def step_time():
    agent = vq.SAC(new_actor(), critic=arguments.critic, batch_size=arguments.batch, warmup=100, seed=0)
    agent.compile(vq.keras.optimizers.Adam(0.001))
    agent.fit(env, steps=400, verbose=0)
    return seconds(lambda: agent.fit(env, steps=STEPS, verbose=0)) / STEPS * 1e6


def check_same_circuit(row):
    actor = new_actor()
    actor.set_weights([np.ravel(row["theta"]), np.ravel(row["lam"]), np.array(row["out"][:1]), np.zeros(1)])
    np.testing.assert_allclose(actor(np.array(row["states"]))[:, 0], row["means"], atol=1e-4)


ours = step_time()
print(f"Fused: {ours:,.0f} µs a step", flush=True)
sb3 = run_peer("sb3_sac", str(arguments.batch), python=arguments.peers_python)["wall_us"]
ending, rows = "+sac+circuit-critics" if arguments.critic == "circuit" else "+sac", []
for peer, variant in LIBRARIES:
    rows.append(run_peer(peer, f"3x{LAYERS}x{arguments.batch}z", variant + ending, arguments.peers_python))
    check_same_circuit(rows[-1])
    print(f"{peer}: {rows[-1]['wall_us']:,.0f} µs", flush=True)
best = min(rows, key=lambda row: row["wall_us"])
print(
    f"{sb3 / ours:.1f}× faster than classical Stable-Baselines3 ({sb3:,.0f} µs); "
    f"{best['wall_us'] / ours:.1f}× faster than the fastest library under jax.jit ({best['peer']})"
)
