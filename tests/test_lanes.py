"""Sixteen lanes against eight. Any processor can run both, since LLVM splits a vector that is too wide for it."""

from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
from conftest import make_agent
from layered import layered_model

from tfq_vqdqn.quantum.simulator import network, simulation
from tfq_vqdqn.quantum.simulator.elementwise import FUNCTIONS
from tfq_vqdqn.quantum.simulator.simulation import Simulation
from tfq_vqdqn.quantum.simulator.stages import Dense, Elementwise, Multiply, Normalize, Select


def results_of(model, batch):
    rng = np.random.default_rng(0)
    features = rng.uniform(-1, 1, (batch, model.network.width))
    outputs = model.outputs(features)
    gradients = model.gradients(features, rng.normal(size=outputs.shape))
    return np.concatenate([np.ravel(array) for array in (outputs, *gradients)])


@pytest.mark.parametrize("qubits", [3, 5, 9, 12])
@pytest.mark.parametrize("batch", [1, 3, 16, 35])
def test_both_widths_give_a_circuit_the_same_outputs_and_gradients(qubits, batch):
    stage, weights, _ = layered_model(qubits)
    narrow, wide = (Simulation([stage], qubits, weights, True, lanes=lanes) for lanes in (8, 16))
    np.testing.assert_allclose(results_of(wide, batch), results_of(narrow, batch), atol=2e-5)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_both_widths_give_classical_stages_the_same_outputs_and_gradients(function):
    stages = [Dense(3, 1, 10), Normalize(0.1), Elementwise(function, 0.3), Select([9, 10, 11, 2, 1, 0]), Multiply()]
    weights = np.float32([1, *np.random.default_rng(0).normal(size=12)])
    narrow, wide = (Simulation(stages, 3, weights, True, lanes=lanes) for lanes in (8, 16))
    np.testing.assert_allclose(results_of(wide, 21), results_of(narrow, 21), rtol=1e-4, atol=2e-5)


def test_dqn_learns_the_same_on_both_widths(monkeypatch):
    env, observations, values = gym.make("CartPole-v1"), np.eye(4), []
    for lanes in (8, 16):
        with monkeypatch.context() as patch:
            patch.setattr(network, "lanes_for", chooser := mock.Mock(return_value=lanes))
            agent = make_agent(env, batch_size=21, double=True, gap=0.3)
            agent.fit(env, steps=40, verbose=0)
        assert chooser.called
        values.append(agent.predict(observations))
    np.testing.assert_allclose(*values, atol=1e-3)
    assert np.abs(values[0] - make_agent(env).predict(observations)).max() > 0.05


def test_wide_results_do_not_depend_on_the_number_of_cores(monkeypatch):
    stage, weights, _ = layered_model(12)
    results = []
    for cores in (1, 3):
        monkeypatch.setattr(simulation, "cpu_count", lambda cores=cores: cores)
        model = Simulation([stage], 12, weights, True, lanes=16)
        assert model.threads == cores
        results.append(results_of(model, 50))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("has_wide_vectors", "qubits", "batch", "lanes"),
    [
        (True, 12, 32, 16),
        (False, 12, 32, 8),
        (True, 6, 32, 16),
        (True, 5, 32, 8),
        (True, 12, 1, 16),
        (True, 9, 8, 8),
        (True, 9, 24, 8),
    ],
)
def test_the_width_suits_the_processor_the_state_and_the_batch(has_wide_vectors, qubits, batch, lanes, monkeypatch):
    monkeypatch.setattr(network, "has_wide_vectors", lambda: has_wide_vectors)
    stage, weights, _ = layered_model(qubits)
    assert Simulation([stage], qubits, weights, batch=batch).network.lanes == lanes


@pytest.mark.parametrize(("units", "lanes"), [(8, 8), (64, 16)])
def test_large_dense_layers_get_wide_vectors(units, lanes, monkeypatch):
    monkeypatch.setattr(network, "has_wide_vectors", lambda: True)
    weights = np.ones(1 + units * units, np.float32)
    assert Simulation([Dense(units, 1, 0)], units, weights, batch=64).network.lanes == lanes
