"""The DQN update as one jitted function around a batched q(params, states).

A variant containing "loop1000" runs 1000 updates per call inside lax.scan.
"""

import jax
import jax.numpy as jnp
import optax
from common import DECAY, EPS, GAMMA, LR, NORM_EPS, POOL, measure

jax.config.update("jax_cpu_enable_async_dispatch", False)


def between_dense_layers(circuit, kind):
    def q(p, x):
        def first(angles):
            return circuit({**p, "out": 1.0}, angles)

        def second(angles):
            return circuit({"theta": p["theta_2"], "lam": p["lam_2"], "out": 1.0}, angles)

        x = (jax.nn.elu if kind in ("e", "o") else jnp.tanh)(x @ p["kernel_in"] + p["bias_in"])
        values = first(x)
        if kind == "l":
            values = jax.nn.standardize(values, epsilon=NORM_EPS) * p["gamma"] + p["beta"]
        elif kind == "s":
            values = jnp.concatenate([values, second(x)], -1)
        elif kind == "r":
            values = second(values)
        return values @ p["kernel_out"] + p["bias_out"]

    return q


def run(peer, w, q):
    q = between_dense_layers(q, w.kind) if w.hybrid else q
    penalty = jnp.abs if w.kind == "o" else jnp.square
    opt = optax.rmsprop(LR, DECAY, EPS, eps_in_sqrt=False)
    p, target, batches = jax.tree.map(jnp.asarray, (w.online, w.target, w.batches))
    carry = (p, opt.init(p))

    def step(carry, target, batch):
        (p, state), (s, a, r, s2, d) = carry, batch
        y = r + GAMMA * (1 - d) * q(target, s2).max(1)
        loss, g = jax.value_and_grad(lambda p: jnp.mean(penalty(q(p, s)[jnp.arange(w.B), a] - y)))(p)
        delta, state = opt.update(g, state)
        return (optax.apply_updates(p, delta), state), loss

    def many(carry, target, stacked):
        carry, losses = jax.lax.scan(lambda c, b: step(c, target, b), carry, stacked)
        return carry, losses[0]

    count = 1000 if "loop1000" in w.variant else 1
    inputs = batches
    if count > 1:
        inputs = [tuple(jnp.stack(v)[jnp.arange(count) % POOL] for v in zip(*batches, strict=False))] * POOL
    compiled = jax.jit(many if count > 1 else step, donate_argnums=0)

    def update(i):
        nonlocal carry
        carry, loss = compiled(carry, target, inputs[i])
        return loss

    measure(peer, w, update, lambda: jax.jit(q)(target, batches[0][3]), count)
