"""Whole `fit` steps, start-up, memory and threads: python benchmarks/fit_speed.py"""

import os
import random
import subprocess
import sys
from time import perf_counter

import cirq
import gymnasium as gym
import numpy as np
from timing import run_peer, seconds, use_one_core

import tfq_vqdqn as vq

FRESH_PROCESS = """
import resource, time, gymnasium as gym, tfq_vqdqn as vq
vq.DQN, vq.QNetwork
qubits, layers = {qubits}, {layers}
env = gym.wrappers.TransformAction(gym.make("CartPole-v1"), lambda action: action % 2, gym.spaces.Discrete(qubits))
model = vq.QNetwork.for_env(env, qubits=qubits, layers=layers, readouts=[f"Z{{k}}" for k in range(qubits)], seed=0)
agent = vq.DQN(model, batch_size=16, exploration=vq.ConstantEpsilon(epsilon=1), seed=0)
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() / 1e6
if {loaded}:
    small = vq.DQN(vq.QNetwork.for_env(env, qubits=4, layers=1), batch_size=2)
    small.compile(engine="fused")
    small.fit(env, steps=3, verbose=0)
before, start = resident(), time.perf_counter()
agent.compile(engine="fused")
agent.fit(env, steps=17, verbose=0)
first, start = time.perf_counter() - start, time.perf_counter()
agent.fit(env, steps=3, verbose=0)
print(first, resident() - before, (time.perf_counter() - start) / 3)
"""


def fresh_process(qubits, layers, loaded=False):
    """Seconds to the first update, megabytes added, and seconds for a later update. `loaded` starts Numba first."""
    code = FRESH_PROCESS.format(qubits=qubits, layers=layers, loaded=loaded)
    return list(map(float, subprocess.check_output([sys.executable, "-c", code]).split()))


def bare_step(name, steps=30_000):
    """Microseconds, with random actions. Resets are not timed."""
    env, total = gym.make(name), 0.0
    env.reset(seed=0)
    for action in random.choices(range(env.action_space.n), k=steps):
        start = perf_counter()
        outcome = env.step(action)
        total += perf_counter() - start
        if outcome[2] or outcome[3]:
            env.reset()
    return total / steps * 1e6


def fit_step(name, engine, steps, model, callbacks=list, **options):
    """Microseconds, as the mean over three seeds, from the 100th step on, with the progress bar."""
    times = []
    for seed in range(3):
        env = gym.make(name)
        agent = vq.DQN(vq.QNetwork.for_env(env, seed=seed, **model), seed=seed, **options)
        agent.compile(vq.RMSprop(), engine=engine)
        agent.fit(env, steps=100, verbose=0)
        start = perf_counter()
        agent.fit(env, steps=steps, callbacks=callbacks())
        times.append((perf_counter() - start) / steps * 1e6)
    return sum(times) / len(times)


def tfq_acting_call():
    """Microseconds for one state through a stock PQC in a graph, with the state encoded beforehand."""
    from tfq_vqdqn.models.backend import tf, tfq

    layer = vq.QNetwork.for_env(gym.make("vqdqn/FrozenLake-v0")).quantum
    act, state = tf.function(layer.pqc), tfq.convert_to_tensor([cirq.Circuit(cirq.X(layer.variational.qubits[0]))])
    return seconds(lambda: [act(state).numpy().argmax() for _ in range(300)]) / 300 * 1e6


def supervised_batch(with_circuit):
    """Microseconds of Keras's own `fit` for a batch of 32, on Dense layers around 4 qubits and 5 layers."""
    circuit = vq.Hybrid.for_env(gym.make("CartPole-v1"), layers=5, engine="fused").quantum
    dense = vq.keras.layers.Dense
    model = vq.keras.Sequential([vq.keras.Input(4), dense(4, "tanh"), *[circuit] * with_circuit, dense(4)])
    model.compile("adam", "mse")
    x = np.random.default_rng(0).normal(size=(32_000, 4)).astype(np.float32)
    return seconds(lambda: model.fit(x, x, verbose=0), 4) * 1e3


def stock_callbacks():
    stock = vq.keras.callbacks
    return [stock.EarlyStopping("return", mode="max", patience=10**9)]


def own_callback():
    return [vq.keras.callbacks.LambdaCallback(on_epoch_end=lambda episode, logs: None)]


fresh_process(16, 5)  # warms Numba's cache, for threads too
print("compile and first update in a new process: {:.2f} s, adding {:.0f} MB".format(*fresh_process(5, 3)))
for layers in (100, 5):
    _, megabytes, on_all_cores = fresh_process(16, layers, loaded=True)
    print(f"16 qubits, {layers} layers, batch 16: adds {megabytes:.0f} MB more")
cores = len(os.sched_getaffinity(0))
use_one_core()
print(f"16 qubits: {fresh_process(16, 5)[2] / on_all_cores:.2f}× faster on {cores} cores than on one")

lake = "vqdqn/FrozenLake-v0"
paper = {"gamma": 0.999, "batch_size": 5, "memory": 80, "exploration": vq.PaperLakeEpsilon()}
bare, tfq = bare_step(lake), fit_step(lake, "tfq", 3000, {}, **paper)
plain = tfq_acting_call() + run_peer("tfq_stock", "W1")["wall_us"]
print(
    f"lake: env.step {bare:.1f} µs; plain TFQ loop {plain:,.0f} µs; TFQ engine {tfq:,.0f} µs ({tfq / plain:.2f} of it)"
)
for label, callbacks in {"no callback": list, "EarlyStopping": stock_callbacks, "own callback": own_callback}.items():
    fused = fit_step(lake, "fused", 30_000, {}, callbacks, **paper)
    print(f"lake, fused, {label}: {fused:.1f} µs = {fused / bare:.1f}× env.step, {tfq / fused:.0f}× faster than TFQ")
w2 = {"layers": 5, "bias": False}
bare, fused, tfq = (
    bare_step("CartPole-v1"),
    fit_step("CartPole-v1", "fused", 20_000, w2),
    fit_step("CartPole-v1", "tfq", 100, w2),
)
print(
    f"CartPole: env.step {bare:.1f} µs; fused {fused:.1f} µs = {fused / bare:.1f}× env.step, "
    f"{tfq / fused:.0f}× faster than TFQ"
)
plain, hybrid = supervised_batch(False), supervised_batch(True)
print(f"Keras's fit, a batch of 32: {hybrid:.0f} µs with the circuit, {plain:.0f} µs without; {hybrid / plain:.2f}×")
