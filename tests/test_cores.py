"""A small batch of a large state, shared among threads."""

import numpy as np
import pytest
from layered import layered_model

from tfq_vqdqn.quantum.simulator import simulation

QUBITS = 14


def simulation_on(cores, monkeypatch, circuits=1, lanes=None):
    monkeypatch.setattr(simulation, "cpu_count", lambda: cores)
    stage, weights, _ = layered_model(QUBITS)
    return simulation.Simulation([stage] * circuits, QUBITS, weights, lanes=lanes)


@pytest.mark.both_pythons
@pytest.mark.parametrize("lanes", [8, 16])
@pytest.mark.parametrize(("batch", "circuits"), [(1, 1), (3, 2), (8, 1), (16, 1)])
def test_outputs_do_not_depend_on_the_number_of_cores(batch, circuits, lanes, monkeypatch):
    features = np.random.default_rng(0).uniform(-1, 1, (10, batch, QUBITS))
    alone = simulation_on(1, monkeypatch, circuits, lanes)
    expected = [alone.outputs(rows) for rows in features]
    together = simulation_on(4, monkeypatch, circuits, lanes)
    np.testing.assert_array_equal([together.outputs(rows) for rows in features], expected)


@pytest.mark.parametrize("batch", [1, 8])
def test_shared_outputs_match_cirq(batch, monkeypatch):
    features = np.random.default_rng(0).uniform(-1, 1, (batch, QUBITS))
    by_cirq = layered_model(QUBITS)[2]
    np.testing.assert_allclose(simulation_on(3, monkeypatch).outputs(features)[-1], by_cirq(features[-1]), atol=1e-5)


def test_other_threads_take_part_in_acting_and_then_stop(monkeypatch):
    model, state = simulation_on(2, monkeypatch), np.linspace(-1, 1, QUBITS, dtype=np.float32)
    best = layered_model(QUBITS)[2](state).argmax()
    for _ in range(500):  # on a busy machine, a thread may arrive too late for many calls
        assert [model.best_output(model.network, state) for _ in range(5)] == [best] * 5
        if model.team.shifts[0].result(timeout=60):
            return
    pytest.fail("no other thread took a task")
