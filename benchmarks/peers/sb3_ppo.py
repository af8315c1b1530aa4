"""Stable-Baselines3's PPO. `sb3_ppo.py N` times a step on N environments; `sb3_ppo.py PATH` saves one batch's loss."""

import json
import sys
import time

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

torch.set_num_threads(1)


def step_time(environments):
    env = make_vec_env("CartPole-v1", environments)
    agent = PPO("MlpPolicy", env, n_steps=1024 // environments, batch_size=256, n_epochs=4, seed=0).learn(1024)
    start = time.perf_counter()
    agent.learn(20_480, reset_num_timesteps=False)
    return {"wall_us": (time.perf_counter() - start) / 20_480 * 1e6}


def one_batch(name):
    """The weights, a rollout that they have moved away from, and the loss and gradients of its own `train` on it."""
    agent = PPO("MlpPolicy", name, n_steps=64, batch_size=64, n_epochs=1, ent_coef=0.01, max_grad_norm=1e9, seed=0)
    agent.learn(64, callback=None)
    agent.lr_schedule, policy, buffer = lambda _: 0.0, agent.policy, agent.rollout_buffer
    features = torch.tensor(buffer.observations.reshape(64, -1))

    def outputs():
        return policy.action_net(policy.mlp_extractor.forward_actor(features)).detach().numpy()

    old = {"old_outputs": outputs(), "old_log_std": getattr(policy, "log_std", torch.zeros(2)).detach().numpy().copy()}
    actions = torch.tensor(buffer.actions)
    with torch.no_grad():
        buffer.log_probs[:, 0] = policy.evaluate_actions(features, actions if "Pend" in name else actions[:, 0])[1]
        for weight in policy.parameters():
            weight += 0.1 * torch.randn_like(weight)
    agent.set_logger(Logger(None, []))
    agent.train()
    named = dict(policy.named_parameters())
    arrays = {f"weight {key}": weight.detach().numpy().T for key, weight in named.items()}
    arrays |= {f"gradient {key}": weight.grad.numpy().T for key, weight in named.items()}
    seen = {
        "features": features.numpy(),
        "actions": buffer.actions,
        "advantages": buffer.advantages,
        "returns": buffer.returns,
    }
    return {**arrays, **old, **seen, "loss": agent.logger.name_to_value["train/loss"]}


if sys.argv[1].isdigit():
    print(json.dumps(step_time(int(sys.argv[1]))))
else:
    np.savez(sys.argv[1], **one_batch(sys.argv[2]))
    print("{}")
