"""The layers for PyTorch and JAX beside the peers, on one core: make peers && python benchmarks/frameworks.py

The model is a linear layer, a five-layer circuit and a linear layer. A step trains on a batch of 32, and an action is
the output for one observation. Every contender must give the same values. With --dqn, this instead times whole runs of
examples/pennylane_dqn.py in its fast and slow forms, which needs no peers.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
from timing import run_peer, seconds, use_one_core

ROOT = Path(__file__).parents[1]
PENNYLANE = ["default.qubit", "lightning.qubit"]
OTHER_LAYERS = ["qiskit-ml", "torchquantum", "tensorcircuit"]
# The libraries and variants that are fastest at each size in update_speed.py.
JAX_PEERS = {
    4: [("pl_jax", "broadcast"), ("tc_jax", "layerscan+plain"), ("jaqsi_jax", "batched")],
    8: [("tc_jax", "layerscan"), ("tc_jax", "layerscan+plain"), ("jaqsi_jax", "batched")],
    12: [("tc_jax", "layerscan+plain")],
}
TASKS = {"step": "step_us", "action": "action_us"}


def print_table(title, columns, rows):
    print(f"\n{title}\n")
    for cells in [columns, ["---"] * len(columns), *rows]:
        print("|", " | ".join(f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in cells), "|")
    sys.stdout.flush()


def assert_close(peer, ours, key):
    np.testing.assert_allclose(peer[key], ours[key], rtol=1e-3, atol=1e-4, err_msg=f"{peer['name']} differs in {key}")


def compare_torch(sizes, peers_python):
    qubits = ",".join(map(str, sizes))
    rows = run_peer("torch_layers", qubits, "none,layer,accelerated")
    rows += run_peer("torch_layers", qubits, ",".join(PENNYLANE + OTHER_LAYERS), peers_python)
    found = {(row["name"], row["qubits"]): row for row in rows}
    for row in rows:
        ours = found["layer", row["qubits"]]
        if row["name"] != "none":
            assert_close(row, ours, "values")
            if row["batch"] == ours["batch"]:
                assert_close(row, ours, "gradient")

    names, times, ratios = ["none", "layer", "accelerated", *PENNYLANE, *OTHER_LAYERS], [], []
    for n in sizes:
        for task, key in TASKS.items():
            us = {name: found[name, n][key] for name in names}
            times.append([n, task, *us.values()])
            device, other = min(PENNYLANE, key=us.get), min(OTHER_LAYERS, key=us.get)
            speedups = [f"{us[device] / us[name]:.0f}×" for name in ("layer", "accelerated")]
            added = (us["layer"] - us["none"]) / (us[other] - us["none"])
            ratios.append([n, task, device, *speedups, other, f"{added:.3f}"])
    title = 'PyTorch, in µs. "none" has no circuit. The step of qiskit-ml is on one sample, not 32.'
    print_table(title, ["Qubits", "Task", *names], times)
    columns = ["Best PennyLane", "Layer", "Accelerated", "Best other layer", "Our added time over theirs"]
    print_table("PyTorch, as ratios", ["Qubits", "Task", *columns], ratios)


def compare_jax(sizes, peers_python):
    def run(script, variant, n, python):
        row = run_peer(script, f"{n}x5x32h", f"{variant}+action", python)
        return {**row, "name": f"{script} {variant}", "step_us": row["wall_us"]}

    table = []
    for n in sizes:
        ours = run("jax_function", "", n, sys.executable)
        peers = [run(script, variant, n, peers_python) for script, variant in JAX_PEERS[n]]
        for peer in peers:
            assert_close(peer, ours, "values")
            assert_close(peer, ours, "loss0")
        for task, key in TASKS.items():
            best = min(peers, key=lambda peer, key=key: peer[key])
            table.append([n, task, ours[key], best["name"], best[key], f"{best[key] / ours[key]:.1f}×"])
    title = "JAX under jit, in µs. A step is a DQN update, with the target network's forward pass."
    print_table(title, ["Qubits", "Task", "vq.jax.function", "Fastest library", "Its time", "Ratio"], table)


def compare_dqn(steps):
    """Each run is a process of its own, so its time includes imports and recording."""

    def run(form, steps):
        code = f"import pennylane_dqn as dqn; dqn.train(dqn.{form}, {steps})"
        return seconds(lambda: subprocess.run([sys.executable, "-c", code], cwd=ROOT / "examples", check=True), 1)

    run("circuit", 40)  # Numba compiles its kernels once on each machine
    start_up, fast, slow = run("qnode", 1), run("circuit", steps), run("qnode", steps)
    print(f"{steps:,} steps: {slow:.1f} s on PennyLane and {fast:.1f} s accelerated ({slow / fast:.1f}×).")
    print(f"Both include {start_up:.1f} s to start Python, PyTorch and PennyLane.")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="only 4 qubits, or 50 steps of the DQN")
parser.add_argument("--only", choices=["torch", "jax"])
parser.add_argument("--dqn", type=int, nargs="?", const=2000, metavar="STEPS")
parser.add_argument("--peers-python", default=ROOT / ".peers-venv/bin/python")
arguments = parser.parse_args()

use_one_core()
if arguments.dqn:
    compare_dqn(50 if arguments.quick else arguments.dqn)
else:
    for framework, compare in {"torch": compare_torch, "jax": compare_jax}.items():
        if arguments.only in (None, framework):
            compare([4] if arguments.quick else [4, 8, 12], arguments.peers_python)
