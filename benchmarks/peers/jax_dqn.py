"""The DQN update as one jitted function around a batched q(params, states).

A variant containing "loop1000" runs 1000 updates per call inside lax.scan. One containing "action" also times the
Q-values of a single state. With "+sac" or "+lstm", jax_sac.py or jax_lstm.py takes over.
"""

import jax
import jax.numpy as jnp
import jax_lstm
from common import DECAY, EPS, GAMMA, LR, NORM_EPS, POOL, measure, timed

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
    if "+sac" in w.variant:
        import jax_sac  # which needs Optax, and only the peers have that

        return jax_sac.run(peer, w, q)
    if "+lstm" in w.variant:
        return jax_lstm.run(peer, w, q)
    q = between_dense_layers(q, w.kind) if w.hybrid else q
    penalty = jnp.abs if w.kind == "o" else jnp.square
    p, target, batches = jax.tree.map(jnp.asarray, (w.online, w.target, w.batches))
    carry = (p, jax.tree.map(jnp.zeros_like, p))

    def step(carry, target, batch):
        (p, squares), (s, a, r, s2, d) = carry, batch
        y = r + GAMMA * (1 - d) * q(target, s2).max(1)
        loss, g = jax.value_and_grad(lambda p: jnp.mean(penalty(q(p, s)[jnp.arange(w.B), a] - y)))(p)
        squares = jax.tree.map(lambda square, g: DECAY * square + (1 - DECAY) * g**2, squares, g)
        p = jax.tree.map(lambda p, g, square: p - LR * g / (jnp.sqrt(square) + EPS), p, g, squares)
        return (p, squares), loss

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

    extra = {}
    if "action" in w.variant:
        act, state = jax.jit(q), batches[0][0][:1]
        extra["values"] = act(target, state)[0].tolist()
        extra["action_us"] = 1e6 * timed(lambda i: act(target, state).block_until_ready(), budget_s=0.5)[0]
    measure(peer, w, update, lambda: jax.jit(q)(target, batches[0][3]), count, **extra)
