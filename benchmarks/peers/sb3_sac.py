"""Stable-Baselines3's SAC on Pendulum, with classical 64×64 networks. `sb3_sac.py BATCH` times a whole step."""

import json
import sys
import time

import torch
from stable_baselines3 import SAC

BLOCKS, BLOCK_STEPS = 3, 400

torch.set_num_threads(1)
agent = SAC("MlpPolicy", "Pendulum-v1", batch_size=int(sys.argv[1]), policy_kwargs={"net_arch": [64, 64]}, seed=0)
agent.learn(200)
times = []
for _ in range(BLOCKS):
    start = time.perf_counter()
    agent.learn(BLOCK_STEPS, reset_num_timesteps=False)
    times.append(time.perf_counter() - start)
print(json.dumps({"wall_us": min(times) / BLOCK_STEPS * 1e6}))
