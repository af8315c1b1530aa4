"""Threads, forks, changed options and memory."""

import gc
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import cirq
import numpy as np
import pytest
import sympy
from conftest import Scripted, flat, make_agent, python
from tasks import Side, side_agent, trained

import tfq_vqdqn as vq
from tfq_vqdqn.models.backend import tf


def test_threads_predict_what_one_thread_does():
    agent, batches = trained(Side(), 100), np.random.default_rng(0).uniform(-1, 1, (200, 300, 2))
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(agent.predict, batches)), list(map(agent.predict, batches)))


def test_another_thread_may_read_an_agent_that_is_training(tmp_path):
    agent, done, reads = side_agent(Side()), threading.Event(), []

    def read():
        while not done.is_set():
            reads.append((agent.predict(np.ones((50, 2))), agent.evaluate(Side(), 1), agent.network))

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read)
        try:
            agent.fit(Side(), steps=3000, verbose=0)
        finally:
            done.set()
        reader.result()
    assert len(reads) > 1 and (flat(agent.get_weights()) == flat(trained(Side()).get_weights())).all()


@pytest.mark.parametrize("changes", [{"batch_size": 60}, {"batch_size": 2, "memory": 7}, {"double": True, "tau": 0.5}])
def test_new_options_take_effect(changes, engine, tmp_path):
    agent = make_agent(env := Scripted(rewards=range(50)), engine, model={"layers": 1})
    agent.fit(env, steps=20, verbose=0)
    agent.options = agent.options.model_copy(update=changes)
    assert agent.buffer.get_state()["rewards"].tolist() == list(range(20))[-agent.options.memory :]
    agent.save(tmp_path / "agent.keras")
    for twin in (agent, loaded := vq.load(tmp_path / "agent.keras")):
        twin.fit(Scripted(), steps=60, verbose=0)
    assert (flat(agent.get_weights()) == flat(loaded.get_weights())).all()
    with pytest.raises(ValueError, match="batch_size"):
        agent.options = agent.options.model_copy(update={"batch_size": -1})


def test_kernels_check_what_they_would_index_by(lake):
    agent, state = make_agent(lake), np.zeros(4, np.float32)
    for misuse in (
        lambda: agent.best_action(state[:1], None),
        lambda: agent.learn(vq.Transition(state, 99, 0.0, state)),
    ):
        with pytest.raises(ValueError, match="does not fit"):
            misuse()


@pytest.mark.both_pythons
def test_after_a_fork_it_works_or_says_why_not():
    code = """
import multiprocessing, gymnasium as gym, tfq_vqdqn as vq
env = gym.make("CartPole-v1")
def run(job):
    loss, device = job
    qubits = 11 if job == ("mse", None) else 2  # enough for the engine's own threads
    agent = vq.DQN(vq.QNetwork.for_env(env, qubits=qubits, entangler="cnot"))
    try:
        agent.compile(loss=loss, engine="fused" if loss == "mse" else None, device=device and vq.Device(device))
        agent.fit(env, steps=20, verbose=0)
        return "worked"
    except RuntimeError as error:
        return "spawn" in str(error)
jobs = [("mse", None), ("mae", None), ("mse", "lima")]
print(*map(run, jobs))
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map(run, jobs))
"""
    result = python(code, timeout=150)
    assert result.stdout.split() == ["worked"] * 4 + ["True"] * 2, result.stderr


@pytest.mark.both_pythons
def test_a_dropped_agent_takes_its_graphs_with_it(lake):
    def graphs():
        agent = make_agent(lake, None, optimizer=vq.keras.optimizers.Nadam())
        agent.fit(lake, steps=8, verbose=0)
        *_, training = agent.learner.backend._graphs.values()
        return weakref.ref(training.traced.graph), weakref.ref(agent.network)

    dropped = graphs()
    graphs()
    gc.collect()
    assert [reference() for reference in dropped] == [None, None]


def test_saving_does_not_copy_the_replay_memory(tmp_path):
    agent = side_agent(Side(), memory=4_000_000)
    agent.buffer.added = 4_000_000
    tracemalloc.start()
    agent.save(tmp_path / "agent.keras")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "agent.keras").stat().st_size / 3


def test_a_layer_that_takes_bits_turns_by_fractions_and_passes_gradients_back():
    layer = vq.CircuitLayer(cirq.Circuit(cirq.ry(sympy.Symbol("w"))(cirq.LineQubit(0))), ["Z0"], init_spread=0)
    bits = tf.constant([[0.0], [0.3], [1.0]])
    with tf.GradientTape() as tape:
        tape.watch(bits)
        values = tf.function(layer)(bits)
    np.testing.assert_allclose(values, np.cos(np.pi * bits), atol=1e-5)
    np.testing.assert_allclose(tape.gradient(values, bits), -np.pi * np.sin(np.pi * bits), atol=1e-3)
