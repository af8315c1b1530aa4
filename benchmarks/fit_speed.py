"""Whole `fit` steps, start-up, memory and threads: python benchmarks/fit_speed.py

Where TensorFlow Quantum is installed, it instead compares the two engines.
"""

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
from tfq_vqdqn.models.engines import has_tfq

LAKE = "vqdqn/FrozenLake-v0"
PAPER = {"gamma": 0.999, "batch_size": 5, "memory": 80, "exploration": vq.PaperLakeEpsilon()}
W2 = {"layers": 5, "bias": False}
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


def compare_engines():
    use_one_core()
    tfq, fused = fit_step(LAKE, "tfq", 1000, {}, **PAPER), fit_step(LAKE, "fused", 30_000, {}, **PAPER)
    plain = tfq_acting_call() + run_peer("tfq_stock", "W1")["wall_us"]
    print(f"lake: plain TFQ loop {plain:,.0f} µs; TFQ engine {tfq:,.0f} µs; fused {fused:.1f} µs; {tfq / fused:.0f}×")
    tfq, fused = fit_step("CartPole-v1", "tfq", 50, W2), fit_step("CartPole-v1", "fused", 10_000, W2)
    print(f"CartPole: TFQ engine {tfq:,.0f} µs; fused {fused:.1f} µs; {tfq / fused:.0f}×")


def time_fused_engine():
    fresh_process(16, 5)  # warms Numba's cache, for threads too
    print("compile and first update in a new process: {:.2f} s, adding {:.0f} MB".format(*fresh_process(5, 3)))
    for layers in (100, 5):
        _, megabytes, on_all_cores = fresh_process(16, layers, loaded=True)
        print(f"16 qubits, {layers} layers, batch 16: adds {megabytes:.0f} MB more")
    cores = len(os.sched_getaffinity(0))
    use_one_core()
    print(f"16 qubits: {fresh_process(16, 5)[2] / on_all_cores:.2f}× faster on {cores} cores than on one")

    print(f"A bare env.step: {bare_step(LAKE):.1f} µs on the lake, {bare_step('CartPole-v1'):.1f} µs on CartPole")
    for label, callbacks in {"none": list, "EarlyStopping": stock_callbacks, "one's own": own_callback}.items():
        print(f"lake, callback {label}: {fit_step(LAKE, 'fused', 30_000, {}, callbacks, **PAPER):.1f} µs")
    print(f"CartPole: {fit_step('CartPole-v1', 'fused', 20_000, W2):.1f} µs")
    plain, hybrid = supervised_batch(False), supervised_batch(True)
    print(f"Keras's fit on 32 samples: {hybrid:.0f} µs with the circuit, {plain:.0f} µs without; {hybrid / plain:.2f}×")


if has_tfq():
    compare_engines()
else:
    time_fused_engine()
