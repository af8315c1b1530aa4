"""PPO beside its peers, on one core: make peers && python benchmarks/ppo.py

First its loss and gradients against Stable-Baselines3's on one batch, then the time of a whole step.
"""

import argparse
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from timing import run_peer, seconds, use_one_core

import tfq_vqdqn as vq

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--peers-python", default=Path(__file__).parents[1] / ".peers-venv/bin/python")
parser.add_argument("--sb3-python", help="If Stable-Baselines3 is in another environment.")
arguments = parser.parse_args()
sb3_python = arguments.sb3_python or arguments.peers_python
use_one_core()


def differences(name):
    """The largest in the loss and in any gradient. A step of plain gradient descent shows the gradient."""
    with tempfile.TemporaryDirectory() as scratch:
        run_peer("sb3_ppo", f"{scratch}/batch.npz", name, sb3_python)
        theirs = dict(np.load(f"{scratch}/batch.npz"))
    env = gym.make(name)
    agent = vq.PPO(vq.MLP.for_env(env, activation="tanh", rescale="none"), entropy=0.01)
    agent.compile(vq.keras.optimizers.SGD(1.0), engine="fused")
    agent.bind(env)
    layers = [
        f"mlp_extractor.{net}_net.{k}" if k < 4 else f"{head}_net"
        for net, head in (("policy", "action"), ("value", "value"))
        for k in (0, 2, 4)
    ]
    names = [f"{layer}.{part}" for layer in layers for part in ("weight", "bias")] + ["log_std"] * ("Pend" in name)
    before, old = [theirs[f"weight {key}"] for key in names], theirs["old_outputs"]
    agent.set_weights(before)
    continuous = "Pend" in name
    loss = agent.update(
        theirs["features"],
        theirs["advantages"][:, 0],
        actions=theirs["actions"] if continuous else theirs["actions"][:, 0].astype(int),
        masks=np.ones(old.shape, bool),
        returns=theirs["returns"][:, 0],
        old_outputs=old,
        old_log_std=theirs["old_log_std"] + 0 * old,
    )
    gradients = (start - end for start, end in zip(before, agent.get_weights(), strict=True))
    expected = [theirs[f"gradient {key}"] for key in names]
    worst = max(np.abs(ours - one).max() for ours, one in zip(gradients, expected, strict=True))
    return abs(loss / theirs["loss"] - 1), worst / max(np.abs(one).max() for one in expected)


def step_time(environments):
    def make():
        return gym.make("CartPole-v1")

    agent = vq.PPO(vq.QNetwork.for_env(make(), layers=5, seed=0), critic="circuit", environments=environments, seed=0)
    agent.compile(vq.keras.optimizers.Adam(0.01), engine="fused")
    agent.fit(make, steps=1024, verbose=0)
    return seconds(lambda: agent.fit(make, steps=20_480, verbose=0), 1) / 20_480 * 1e6


for name in ("CartPole-v1", "Pendulum-v1"):
    found = differences(name)
    print(
        "{}: relative to Stable-Baselines3, the loss differs by {:.1e} and the gradients by {:.1e}".format(name, *found)
    )
    assert max(found) < 1e-5
for environments in (1, 8):
    ours = step_time(environments)
    sb3 = run_peer("sb3_ppo", str(environments), python=sb3_python)["wall_us"]
    pennylane = run_peer("pl_ppo", str(environments), python=arguments.peers_python)["wall_us"]
    print(
        f"{environments} environment(s): {ours:.1f} µs a step; classical Stable-Baselines3 {sb3:.1f} µs "
        f"({ours / sb3:.2f} of it); PennyLane {pennylane:.1f} µs ({ours / pennylane:.2f} of it)"
    )
