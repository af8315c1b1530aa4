"""The preset tsp-10 against the exact optimum, on instances that training never saw.

python benchmarks/tsp.py [--seeds 10] [--first-seed 100] [KEY=VALUE ...]
"""

import argparse

import gymnasium as gym
import numpy as np

import tfq_vqdqn as vq
from tfq_vqdqn.experiments.configs.sources import load_config, parse_assignment
from tfq_vqdqn.tsp import equivariant_model

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("changes", nargs="*")
parser.add_argument("--seeds", type=int, default=10)
parser.add_argument("--first-seed", type=int, default=100)
parser.add_argument("--instances", type=int, default=1000)
arguments = parser.parse_args()
overrides = {key: value for text in arguments.changes for key, value in parse_assignment(text).items()}
config = load_config("tsp-10", overrides)
env = gym.make(config.env.id, **config.env.options)
instances = range(1000 * arguments.first_seed, 1000 * arguments.first_seed + arguments.instances)
best = [env.reset(seed=instance) and env.unwrapped.shortest_tour() for instance in instances]


def ratio(choose):
    """The mean over the instances of tour ÷ optimum."""
    lengths = []
    for instance in instances:
        (observation, info), length, ended = env.reset(seed=instance), 0.0, False
        while not ended:
            observation, reward, ended, _, info = env.step(choose(observation, info["action_mask"]))
            length -= reward
        lengths.append(length)
    return np.mean(np.divide(lengths, best))


def nearest(observation, mask):
    return int(np.where(mask, env.unwrapped.distances[env.unwrapped.tour[-1]], np.inf).argmin())


print(f"nearest neighbour: {ratio(nearest):.4f}")
for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
    untrained = vq.DQN(equivariant_model(env, seed, **config.model.options))
    untrained.compile(engine="fused")
    run = vq.train("tsp-10", seed, "fused", overrides=overrides, verbose=0)
    weights = " ".join(f"{value:.2f}" for value in run.agent.network.symbol_values().values())
    print(
        f"seed {seed}: {ratio(run.agent.choose):.4f} after {run.result['fit_seconds']:.1f} s, "
        f"untrained {ratio(untrained.choose):.4f}; weights {weights}",
        flush=True,
    )
