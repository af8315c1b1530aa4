"""Real backends, as far as they can be had offline."""

import json
import os
import signal
import threading
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
from backends import Cloud, Vendor
from conftest import Scripted, flat, make_agent
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import Batch, Session
from qiskit_ibm_runtime.fake_provider import FakeValenciaV2

import tfq_vqdqn as vq
from tfq_vqdqn.quantum.devices import submission

pytestmark = pytest.mark.filterwarnings("ignore:training on .* by parameter shift")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def solver():
    return vq.train("frozen-lake", 1, "fused", verbose=0).agent


@pytest.fixture
def agent(lake):
    return make_agent(lake, model={"readouts": ["X0", "Y1 Z2", "Z0 Z3", "Z1"]})


def make_lake():
    return gym.make("vqdqn/FrozenLake-v0")


def journal():
    (path,) = Path("vqdqn-jobs").iterdir()
    return path.name, [json.loads(line) for line in path.read_text().split("\n") if line]


def test_values_come_from_the_backend_that_was_given(agent, capsys):
    vendor, cloud = Vendor(readout=1.0), Cloud()
    np.testing.assert_allclose(agent.predict([3, 8], vq.Device(vendor)), 1)  # it reads every qubit as 0
    assert vendor.sizes == [4] and next(iter(vendor.jobs)) in capsys.readouterr().err
    device = vq.Device(cloud.backend, 4000)
    np.testing.assert_allclose(agent.predict([3, 8], device), agent.predict([3, 8]), atol=0.06)
    assert len(cloud.programs) == 1 and device.hardware.spent == 16_000
    assert "1 job(s), 16,000 shots and an estimated 8 s" in capsys.readouterr().err
    agent.predict([3, 8], device)
    assert len(cloud.programs) == 2  # a call that ended is not answered from its old counts
    with pytest.raises(ValueError, match='engine="tfq"'):
        agent.compile(engine="fused", device=device)


@pytest.mark.parametrize("kind", [Session, Batch])
@pytest.mark.parametrize("passed", [False, True])
def test_a_session_is_joined(kind, passed):
    cloud, env = Cloud(), Scripted(length=2)
    agent = make_agent(env, model={"layers": 1, "rotations": "y"}, batch_size=1)
    before, session = flat(agent.get_weights()), kind(cloud.backend)
    with mock.MagicMock() if passed else session:
        agent.compile("sgd", device=(device := vq.Device(session if passed else cloud.backend, 50)))
        counts = []
        for call in (
            lambda: agent.predict([0], device),
            lambda: agent.evaluate(env, 1, device),
            lambda: agent.fit(env, steps=2, verbose=0),
        ):
            call()
            counts.append(len(cloud.sessions))
    assert 0 < counts[0] < counts[1] < counts[2] and set(cloud.sessions) == {"the-session"}
    assert (flat(agent.get_weights()) != before).any()


def test_episodes_share_jobs_and_the_report_costs_none(solver):
    vendor = Vendor()
    result = solver.evaluate(make_lake, 20, vq.Device(vendor, 2000, budget=10**6, seed=0))
    assert len(result.to_dict()["states"]) >= 6
    assert (len(vendor.sizes), sum(vendor.sizes)) == (max(result.lengths), sum(result.lengths))
    result = solver.evaluate(make_lake(), 20, vq.Device(vendor := Vendor(), 50_000, budget=10**6, seed=0), table=True)
    assert len(result.noise.states) == 16 and vendor.sizes == [16] and result.mean_return == pytest.approx(0.95)


def test_what_cannot_fit_the_budget_sends_nothing(solver, agent, lake):
    device = vq.Device(vendor := Vendor(), 1000)
    agent.compile(device=device)
    with pytest.raises(ValueError, match=r"about 6 job\(s\), 120,000 shots and an estimated 54 s.*table=True"):
        solver.evaluate(make_lake, 20, device)
    for call in (lambda: agent.predict([0] * 51, device), lambda: agent.fit(lake, steps=9)):
        with pytest.raises(ValueError, match="nothing was sent"):
            call()
    assert not vendor.jobs and not agent.steps and not Path("vqdqn-jobs").exists()


def test_a_budget_that_runs_out_midway_keeps_what_was_measured(solver):
    def without_holes():
        return gym.make("vqdqn/FrozenLake-v0", desc=["SFFF", "FFFF", "FFFF", "FFFG"])

    vendor = Vendor(readout=1.0)  # so that the agent never finds the goal
    with pytest.raises(ValueError, match="What was measured is kept"):
        solver.evaluate(without_holes, 2, vq.Device(vendor, 10, budget=150), max_steps=10)
    assert len(vendor.jobs) == 7
    result = solver.evaluate(without_holes, 2, vq.Device(vendor, 10, budget=60), max_steps=10)
    assert result.lengths == [10, 10] and len(vendor.jobs) == 10 and "unfinished" not in journal()[0]


def test_a_job_that_is_rejected_or_fails_costs_nothing_and_gives_its_reason(agent):
    cloud = Cloud()
    device, cloud.state = vq.Device(cloud.backend), {"status": "FAILED", "reason": "the fridge is warm"}
    with pytest.raises(ValueError, match=r"job-0 failed.*the fridge is warm"):
        agent.predict([0], device)
    cloud.service._run.side_effect = PermissionError("no such plan")
    with pytest.raises(PermissionError, match="no such plan"):
        agent.predict([0], device)
    assert device.hardware.spent == 0 and cloud.service._run.call_count == 2


def test_jobs_are_split_at_the_backends_limits(agent, monkeypatch):
    exact, vendor, cloud = agent.predict([3, 8, 9]), Vendor(most_circuits=4), Cloud()
    np.testing.assert_allclose(agent.predict([3, 8, 9], vq.Device(vendor, 9000, seed=0)), exact, atol=0.05)
    assert vendor.sizes == [4, 2]
    monkeypatch.setattr(submission, "MAX_IBM_SHOTS", 5000)
    np.testing.assert_allclose(agent.predict([3, 8, 9], vq.Device(cloud.backend, 6000)), exact, atol=0.06)
    assert [program["quantum_program"]["shots"] for program in cloud.programs] == [5000] * 6 + [1000] * 2


def test_after_a_crash_the_call_collects_its_jobs(solver):
    cloud = Cloud()

    def answer(job_id):
        assert journal_ids()[-1] == job_id  # recorded before any waiting
        if job_id == "job-3":
            raise ConnectionError("the line is down")
        return {"state": cloud.state}

    def journal_ids():
        lines = next(Path("vqdqn-jobs").glob("*.jsonl")).read_text().split("\n")
        return [json.loads(line)["job"] for line in lines if '"job"' in line]

    with mock.patch.object(cloud.client, "job_get", answer), pytest.raises(ConnectionError):
        solver.evaluate(make_lake, 1, vq.Device(cloud.backend, 8000))
    result = solver.evaluate(make_lake, 1, device := vq.Device(cloud.backend, 8000))
    cloud.service.job.assert_called_once_with("job-3")
    assert result.lengths == [6] and len(cloud.programs) == 6 and device.hardware.spent == 16_000


def test_ctrl_c_cancels_the_job(request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    cloud, env = Cloud(), Scripted()
    agent = make_agent(env, model={"layers": 1}, batch_size=1)
    agent.compile(device=vq.Device(cloud.backend, 10))

    def queued(job_id):
        if cloud.client.job_get.call_count == 1:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        return {"state": {"status": "QUEUED" if cloud.client.job_get.call_count < 5 else "CANCELLED"}}

    cloud.client.job_get.side_effect = queued
    with pytest.raises(KeyboardInterrupt):
        agent.fit(env, steps=3, verbose=0)
    cloud.client.job_cancel.assert_called_once_with("job-0")
    assert cloud.client.job_get.call_count <= 2 and journal()[1][-1]["failure"] == "cancelled"


@pytest.mark.parametrize(
    "make", [lambda: Vendor(0.2), lambda: AerSimulator(noise_model=Vendor(0.2).noise), FakeValenciaV2]
)
def test_mitigation_undoes_the_readout_error_that_the_backend_has(make, lake):
    agent, backend = make_agent(lake, model={"init_spread": 0.3}), make()
    gates_only = vq.Device("valencia", None, mitigate=True) if make is FakeValenciaV2 else None
    plain, mended = (agent.predict([13], vq.Device(backend, 30_000, seed=0, mitigate=on)) for on in (False, True))
    expected = agent.predict([13], gates_only)
    assert np.abs(mended - expected).max() < 0.025 < 0.05 < np.abs(plain - expected).max()
