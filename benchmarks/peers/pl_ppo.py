"""PPO on CartPole with PennyLane circuits under jax.jit: `pl_ppo.py N` times a step on N environments."""

import json
import sys
import time

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pennylane as qml

jax.config.update("jax_cpu_enable_async_dispatch", False)
count, rng, optimizer = int(sys.argv[1]), np.random.default_rng(0), optax.adam(0.01)


@qml.qnode(qml.device("default.qubit", wires=4), interface="jax", diff_method="backprop")
def circuit(p, x):
    for depth in range(5):
        for q in range(4):
            qml.RX(p["lam"][depth, q] * x[:, q], q)
            qml.RY(p["theta"][depth, q, 0], q)
            qml.RZ(p["theta"][depth, q, 1], q)
        for q in range(4):
            qml.CZ([q, (q + 1) % 4])
    return [qml.expval(qml.Z(0) @ qml.Z(1)), qml.expval(qml.Z(2) @ qml.Z(3))]


def outputs(p, x):
    return jnp.stack(circuit(p, jnp.arctan(x)), 1) * p["out"]


def loss(p, x, actions, old, advantages, returns):
    ratios = jnp.exp(jax.nn.log_softmax(outputs(p[0], x))[jnp.arange(len(x)), actions] - old)
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    surrogate = jnp.minimum(ratios * advantages, ratios.clip(0.8, 1.2) * advantages)
    return 0.5 * jnp.mean((outputs(p[1], x)[:, 0] - returns) ** 2) - surrogate.mean()


@jax.jit
def update(p, state, batch):
    change, state = optimizer.update(jax.grad(loss)(p, *batch), state)
    return optax.apply_updates(p, change), state


log_chances, values = jax.jit(lambda p, x: jax.nn.log_softmax(outputs(p, x))), jax.jit(lambda p, x: outputs(p, x)[:, 0])
weights = [{"theta": jnp.array(rng.normal(size=(5, 4, 2))), "lam": jnp.ones((5, 4)), "out": jnp.ones(2)} for _ in "ac"]
state, envs = optimizer.init(weights), gym.make_vec("CartPole-v1", count, "sync")
x = envs.reset(seed=0)[0]
starts = []
for _ in range(11):
    starts.append(time.perf_counter())
    rows = []
    for _ in range(1024 // count):
        logs = np.asarray(log_chances(weights[0], x))
        actions = (logs + rng.gumbel(size=logs.shape)).argmax(1)
        after, rewards, terminated, _, _ = envs.step(actions)
        rows.append((x, actions, logs[np.arange(count), actions], rewards, terminated))
        x = after
    seen, actions, old, rewards, terminated = map(np.array, zip(*rows, strict=True))
    v = np.asarray(values(weights[1], np.concatenate([*seen, x]))).reshape(-1, count)
    advantages = rewards + 0.99 * v[1:] * ~terminated - v[:-1]
    for t in reversed(range(len(advantages) - 1)):
        advantages[t] += 0.99 * 0.95 * ~terminated[t] * advantages[t + 1]
    columns = seen.reshape(-1, 4), actions.ravel(), old.ravel(), advantages.ravel(), (advantages + v[:-1]).ravel()
    for chosen in np.concatenate([rng.permutation(1024) for _ in range(4)]).reshape(-1, 256):
        weights, state = update(weights, state, [column[chosen] for column in columns])
print(json.dumps({"wall_us": (time.perf_counter() - starts[1]) / 10_240 * 1e6}))
