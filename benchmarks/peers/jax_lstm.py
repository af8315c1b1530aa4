"""A DQN update on a quantum LSTM, whose four gates are each a batched q(params, states).

Each gate uploads the sum of the observation and the hidden state. The variant gives the steps, as in "+lstm8".
"""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
from common import DECAY, EPS, GAMMA, LR, timed

GATES, ACTIONS = 4, 2


def run(peer, w, q):
    rng, steps = np.random.default_rng(0), int(re.search(r"lstm(\d+)", w.variant)[1])
    weights = {
        "theta": rng.uniform(0, np.pi, (GATES, w.layers, w.n, 2)).astype("f4"),
        "lam": rng.uniform(0.5, 1.5, (GATES, w.layers, w.n)).astype("f4"),
        "kernel": rng.normal(0, 0.5, (w.n, ACTIONS)).astype("f4"),
    }
    gates = jax.vmap(lambda theta, lam, x: q({"theta": theta, "lam": lam, "out": 1.0}, x), (0, 0, None))

    def q_values(p, windows):
        def cell(state, observations):
            hidden, carry = state
            write, keep, candidate, show = gates(p["theta"], p["lam"], observations + hidden).astype("f4")
            carry = ((1 + keep) * carry + (1 + write) * candidate) / 2
            return ((1 + show) / 2 * jnp.tanh(carry), carry), None

        (hidden, _), _ = jax.lax.scan(cell, (jnp.zeros((w.B, w.n)),) * 2, windows.swapaxes(0, 1))
        return hidden @ p["kernel"]

    @jax.jit
    def update(p, squares, target, windows, actions, rewards, next_windows):
        targets = rewards + GAMMA * q_values(target, next_windows).max(1)
        gradient = jax.grad(lambda p: jnp.mean((q_values(p, windows)[jnp.arange(w.B), actions] - targets) ** 2))(p)
        squares = jax.tree.map(lambda square, g: DECAY * square + (1 - DECAY) * g**2, squares, gradient)
        return jax.tree.map(lambda p, g, square: p - LR * g / (jnp.sqrt(square) + EPS), p, gradient, squares), squares

    windows, next_windows = rng.uniform(-1, 1, (2, w.B, steps, w.n)).astype("f4")
    batch = windows, rng.integers(ACTIONS, size=w.B), rng.random(w.B, "f4"), next_windows
    arguments = jax.tree.map(jnp.asarray, (weights, jax.tree.map(np.zeros_like, weights), weights, *batch))
    jax.block_until_ready(update(*arguments))
    row = {"peer": peer, "wall_us": 1e6 * timed(lambda _: update(*arguments), jax.block_until_ready)[0]}
    check = {"windows": windows, "q_values": np.asarray(jax.jit(q_values)(weights, windows)), **weights}
    print(json.dumps(row | {name: array.tolist() for name, array in check.items()}))
