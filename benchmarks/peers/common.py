"""Workloads, a float64 NumPy reference and the timing harness shared by all peers.

Usage of every peer script: `script WORKLOAD [VARIANT]`; prints one JSON line.
A workload is W1 to W5 or QUBITSxLAYERSxBATCH, with a final letter to read Z on every qubit:

    z  only that
    n  depolarizing noise on each qubit after every gate
    h  a hybrid: Dense with tanh, the circuit, Dense
    e  the hybrid with ELU
    o  the hybrid with ELU and another loss, the absolute error
    l  the hybrid with layer normalisation after the circuit
    s  the hybrid with two circuits side by side on the same inputs
    r  the hybrid with two circuits in a row
    t  the hybrid, written so that this package must leave it to TensorFlow
"""

import json
import os
import resource
import statistics
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np

GAMMA, LR, DECAY, EPS = 0.99, 1e-3, 0.99, 1e-8
NOISE = 0.01  # the probability that a qubit is fully mixed
NORM_EPS = 1e-3  # added to the variance in layer normalisation
POOL = 16  # distinct minibatches, cycled
COMPILE_LIMIT_S = 90
SHAPES = {"W1": (4, 2, 5), "W2": (4, 5, 16), "W3": (8, 5, 32), "W4": (12, 5, 32), "W5": (16, 5, 16)}


def workload(default_variant=""):
    """The workload named on the command line: float32 weights and (s, a, r, s2, done) batches."""
    name = sys.argv[1]
    shape, kind = (name[:-1], name[-1]) if name[-1] in "znheolsrt" else (name, "")
    every_z, hybrid = bool(kind), kind not in ("", "z", "n")
    n, layers, B = SHAPES.get(shape) or map(int, shape.split("x"))
    paper = name == "W1"
    actions = n if paper or every_z else 2
    rng = np.random.default_rng(0)

    def weights():
        if paper:
            p = {"theta": rng.uniform(0, np.pi, (layers, n, 3)), "out": rng.normal(0, 0.1, n)}
        else:
            p = {
                "theta": rng.uniform(0, np.pi, (layers, n, 2)),
                "lam": rng.uniform(0.5, 1.5, (layers, n)),
                "out": rng.uniform(0.5, 1.5, actions),
            }
        if hybrid:
            p |= {name: rng.normal(0, n**-0.5, (n, n)) for name in ("kernel_in", "kernel_out")}
            p |= {name: rng.normal(0, 0.1, n) for name in ("bias_in", "bias_out")}
            del p["out"]
        if kind == "l":
            p |= {"gamma": rng.uniform(0.5, 1.5, n), "beta": rng.normal(0, 0.1, n)}
        if kind in ("s", "r"):
            p |= {"theta_2": rng.uniform(0, np.pi, (layers, n, 2)), "lam_2": rng.uniform(0.5, 1.5, (layers, n))}
        if kind == "s":
            p["kernel_out"] = rng.normal(0, (2 * n) ** -0.5, (2 * n, n))
        return {k: v.astype("f4") for k, v in p.items()}

    def states():
        return (rng.integers(0, 2, (B, n)) if paper else rng.uniform(-1, 1, (B, n))).astype("f4")

    batches = [
        (
            states(),
            rng.integers(0, actions, B),
            rng.random(B).astype("f4"),
            states(),
            (rng.random(B) < 0.1).astype("f4"),
        )
        for _ in range(POOL)
    ]
    return SimpleNamespace(
        name=name,
        n=n,
        layers=layers,
        B=B,
        paper=paper,
        kind=kind,
        hybrid=hybrid,
        actions=actions,
        online=weights(),
        target=weights(),
        batches=batches,
        variant=sys.argv[2] if len(sys.argv) > 2 else default_variant,
    )


def observable_signs(w):
    """(actions, 2**n) diagonals of the observables; qubit 0 is the most significant bit."""
    z = 1.0 - 2 * (np.arange(2**w.n) >> np.arange(w.n - 1, -1, -1)[:, None] & 1)
    return z if w.actions == w.n else np.stack([z[0] * z[1], z[2] * z[3]])


def reference_q(w, p, x):
    n, B = w.n, len(x)
    x = x.astype("f8")
    idx = np.arange(2**n)

    def bit(q):
        return idx >> (n - 1 - q) & 1

    def flip(q):
        return idx ^ 1 << (n - 1 - q)

    def rot(psi, axis, q, angle):
        half = np.asarray(angle, "f8").reshape(-1, 1) / 2
        z = 1 - 2 * bit(q)
        moved = psi * z if axis == "z" else psi[:, flip(q)] * (1 if axis == "x" else -1j * z)
        return np.cos(half) * psi - 1j * np.sin(half) * moved

    psi = np.zeros((B, 2**n), complex)
    psi[:, 0] = 1
    if w.paper:
        for q in range(n):
            psi = rot(rot(psi, "x", q, np.pi * x[:, q]), "z", q, np.pi * x[:, q])
    for depth in range(w.layers):
        if w.paper:
            for q in range(n - 1):
                psi = psi[:, np.where(bit(q), flip(q + 1), idx)]
        for q in range(n):
            if not w.paper:
                psi = rot(psi, "x", q, p["lam"][depth, q] * x[:, q])
            for axis, angle in zip("zyz" if w.paper else "yz", p["theta"][depth, q], strict=False):
                psi = rot(psi, axis, q, angle)
        if not w.paper:
            for q in range(n):
                psi = psi * (1 - 2 * (bit(q) & bit((q + 1) % n)))
    e = abs(psi) ** 2 @ observable_signs(w).T
    return e + p["out"] if w.paper else e * p["out"]


def reference_losses(w, steps):
    """Losses of the first updates, with finite-difference gradients."""
    p = {k: v.astype("f8") for k, v in w.online.items()}
    ms = {k: np.zeros_like(v) for k, v in p.items()}
    losses = []
    for s, a, r, s2, d in w.batches[:steps]:
        y = r + GAMMA * (1 - d) * reference_q(w, w.target, s2).max(1)

        def loss(s=s, a=a, y=y):
            return np.mean((reference_q(w, p, s)[np.arange(w.B), a] - y) ** 2)

        losses.append(loss())
        if len(losses) == steps:
            return losses
        grad = {k: np.zeros_like(v) for k, v in p.items()}
        for k, v in p.items():
            for i in np.ndindex(v.shape):
                v[i] += 1e-7
                grad[k][i] = (loss() - losses[-1]) / 1e-7
                v[i] -= 1e-7
        for k in p:
            ms[k] = DECAY * ms[k] + (1 - DECAY) * grad[k] ** 2
            p[k] -= LR * grad[k] / (np.sqrt(ms[k]) + EPS)


def timed(step, sync=lambda out: out, budget_s=2.5):
    """Seconds per step(i): best wall, median wall and best CPU over 3 to 9 blocks."""

    def block(k):
        t, c = time.perf_counter(), time.process_time()
        for i in range(k):
            out = step(i % POOL)
        sync(out)
        return (time.perf_counter() - t) / k, (time.process_time() - c) / k

    k, first = 1, block(1)
    while first[0] * k < 0.12:
        k *= 2
        first = block(k)
    repeats = max(2, min(8, int(budget_s / (first[0] * k))))
    wall, cpu = zip(first, *(block(k) for _ in range(repeats)), strict=False)
    return min(wall), statistics.median(wall), min(cpu)


def measure(peer, w, update, q_target, updates_per_call=1, **extra):
    """update(i) trains on batch i and returns the loss; q_target() gives target Q on batch 0's s2."""
    row = {"peer": peer, "variant": w.variant, "workload": w.name, **extra}

    def give_up():
        print(json.dumps({**row, "dropped": f"first call over {COMPILE_LIMIT_S} s"}), flush=True)
        os._exit(0)

    watchdog = threading.Timer(COMPILE_LIMIT_S, give_up)
    watchdog.daemon = True
    watchdog.start()
    t, c = time.perf_counter(), time.process_time()
    losses = [float(update(0))]
    row.update(first_call_s=round(time.perf_counter() - t, 2), first_call_cpu_s=round(time.process_time() - c, 2))
    watchdog.cancel()
    if w.name in ("W1", "W2") and updates_per_call == 1:
        losses += [float(update(i)) for i in (1, 2)]  # checks gradient and optimiser too
        row["q_err"] = float(abs(np.asarray(q_target()) - reference_q(w, w.target, w.batches[0][3])).max())
        row["loss_err"] = float(abs(np.array(losses) - reference_losses(w, 3)).max())
        assert row["q_err"] < 1e-4 and row["loss_err"] < 1e-4, row
    row["loss0"] = round(losses[0], 6)  # compare between peers on W3-W5
    best, median, cpu = (round(1e6 * v / updates_per_call, 1) for v in timed(update, float))
    row.update(
        wall_us=best,
        median_us=median,
        cpu_us=cpu,
        peak_rss_mb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    )
    print(json.dumps(row), flush=True)
