"""A whole SAC step on Pendulum around a batched q(params, states), whose first output is the actor's mean.

One jitted call makes the update and picks the next action. The environment and the replay buffer are in NumPy. The
critics are ReLU networks, or with "circuit-critics" in the variant, the same circuit between Dense layers.
"""

import json
import time
from itertools import pairwise

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import optax
from common import GAMMA, LR

HIDDEN, TAU, TARGET_ENTROPY = (64, 64), 0.01, -1.0
BLOCKS, BLOCK_STEPS = 4, 400


def run(peer, w, q):
    rng, with_circuits = np.random.default_rng(0), "circuit-critics" in w.variant

    def dense(inputs, units):
        return rng.normal(0, inputs**-0.5, (inputs, units)).astype("f4"), np.zeros(units, "f4")

    def new_critic():
        if with_circuits:
            return [dense(w.n + 1, w.n), {key: w.online[key] for key in ("theta", "lam")}, dense(w.n, 1)]
        return [dense(*sizes) for sizes in pairwise([w.n + 1, *HIDDEN, 1])]

    def value(layers, x):
        if with_circuits:
            x = q({**layers[1], "out": 1.0}, jnp.tanh(x @ layers[0][0] + layers[0][1]))
        else:
            for kernel, bias in layers[:-1]:
                x = jax.nn.relu(x @ kernel + bias)
        return x @ layers[-1][0] + layers[-1][1]

    def values(critics, states, actions):
        return jnp.hstack([value(critic, jnp.hstack([states, actions])) for critic in critics])

    def policy(p, states, noise):
        drawn = q(p["actor"], states)[:, :1] + p["bias"] + jnp.exp(p["log_std"]) * noise
        squeeze = 2 * (drawn + jax.nn.softplus(-2 * drawn) - np.log(2))
        return jnp.tanh(drawn), (jax.scipy.stats.norm.logpdf(noise) - p["log_std"] + squeeze)[:, 0]

    def loss(p, target, batch, noise):
        states, actions, rewards, after = jnp.split(batch, [w.n, w.n + 1, w.n + 2], 1)
        fixed = jax.lax.stop_gradient(p)
        temperature = jnp.exp(fixed["log_temperature"])
        next_actions, next_log_probs = policy(fixed, after, noise[: w.B])
        targets = rewards[:, 0] + GAMMA * (values(target, after, next_actions).min(1) - temperature * next_log_probs)
        drawn, log_probs = policy(p, states, noise[w.B : 2 * w.B])
        critic_loss = jnp.square(values(p["critics"], states, actions) - targets[:, None]).sum(1) / 2
        policy_loss = temperature * log_probs - values(fixed["critics"], states, drawn).min(1)
        temperature_loss = -p["log_temperature"] * (jax.lax.stop_gradient(log_probs) + TARGET_ENTROPY)
        return jnp.mean(critic_loss + policy_loss + temperature_loss)

    def update_and_act(carry, batch, noise, observation):
        p, target, state = carry
        delta, state = optimizer.update(jax.grad(loss)(p, target, batch, noise), state)
        p = optax.apply_updates(p, delta)
        target = optax.incremental_update(p["critics"], target, TAU)
        return (p, target, state), policy(p, observation[None], noise[-1:])[0]

    optimizer, compiled = optax.adam(LR), jax.jit(update_and_act, donate_argnums=0)
    p = {"actor": w.online, "critics": [new_critic(), new_critic()]}
    p |= {name: np.zeros(1, "f4") for name in ("bias", "log_std", "log_temperature")}
    carry = jax.tree.map(jnp.array, (p, p["critics"], optimizer.init(p)))

    env = gym.make("Pendulum-v1")
    observation, memory, times = env.reset(seed=0)[0], np.zeros((BLOCKS * BLOCK_STEPS, 2 * w.n + 2), "f4"), []
    for step in range(len(memory)):
        if step % BLOCK_STEPS == 0:
            times.append(time.perf_counter())
        batch, noise = memory[rng.integers(max(1, step), size=w.B)], rng.standard_normal((2 * w.B + 1, 1), "f4")
        carry, action = compiled(carry, batch, noise, observation)
        action = np.asarray(action)[0]
        after, reward, _, truncated, _ = env.step(2 * action)
        memory[step] = np.concatenate([observation, action, [reward], after])
        observation = env.reset()[0] if truncated else after
    assert np.isfinite(memory).all()

    wall_us = np.diff([*times, time.perf_counter()]).min() / BLOCK_STEPS * 1e6
    states = w.batches[0][0]
    check = {"states": states, "means": np.asarray(jax.jit(q)(w.online, states))[:, 0], **w.online}
    row = {"peer": peer, "variant": w.variant, "wall_us": wall_us}
    print(json.dumps(row | {name: array.tolist() for name, array in check.items()}))
