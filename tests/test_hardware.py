"""Real backends, as far as they can be had offline."""

import json
import os
import shutil
import signal
import threading
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import cirq
import gymnasium as gym
import numpy as np
import pytest
import sympy
from backends import Cloud, Vendor
from conftest import Scripted, flat, make_agent
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import Batch, Session
from qiskit_ibm_runtime.exceptions import RuntimeJobNotFound
from qiskit_ibm_runtime.fake_provider import FakeValenciaV2

import tfq_vqdqn as vq
from tfq_vqdqn.quantum.devices import submission
from tfq_vqdqn.quantum.devices.options import Estimate

pytestmark = pytest.mark.filterwarnings("ignore:training on .* by parameter shift")
QUBIT, X = cirq.LineQubit(0), sympy.Symbol("x")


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


def cheap(device, circuit=None):
    """One qubit, for tests that are about jobs rather than agents."""
    return vq.QuantumFunction(circuit or cirq.Circuit(cirq.ry(X)(QUBIT)), ["Z0"], [X], device)


def test_a_rejected_job_costs_nothing():
    cloud = Cloud()
    cloud.service._run.side_effect = PermissionError("no such plan")
    with pytest.raises(PermissionError, match="no such plan"):
        cheap(device := vq.Device(cloud.backend))([], [0])
    assert device.hardware.spent == 0


@pytest.mark.parametrize("status", ["FAILED", "CANCELLED"])
def test_a_failed_job_gives_its_reason_and_counts_against_the_budget(status):
    cloud = Cloud()
    cloud.state = {"status": status, "reason": "Ran too long", "reason_code": 1305}
    f = cheap(vq.Device(cloud.backend, 1000, budget=1000))
    with pytest.raises(ValueError, match=r"job-0 failed.*(?i:ran too long)"):
        f([], [0])
    with pytest.raises(ValueError, match="past the budget"):
        f([], [0])
    assert len(cloud.programs) == 1


@pytest.mark.parametrize(("kind", "jobs"), [(Session, 1), (Batch, 2)])
def test_a_sessions_idle_time_counts_against_the_budget_and_a_batchs_does_not(kind, jobs):
    cloud = Cloud()
    cloud.client.session_details.return_value = {"elapsed_time": 0}
    f = cheap(vq.Device(cloud.backend, 100))
    with kind(cloud.backend):
        f([], [0])
        cloud.client.session_details.return_value = {"elapsed_time": 600}
        with pytest.raises(ValueError, match="idle time") if kind is Session else nullcontext():
            f([], [0])
    assert len(cloud.programs) == jobs


def test_ibms_published_limit_on_shots_splits_no_job():
    cloud = Cloud()
    cheap(vq.Device(cloud.backend, cloud.backend.configuration().max_shots + 1))([], [0])
    assert len(cloud.programs) == 1


def test_an_angle_that_is_not_finite_is_never_sent():
    with pytest.raises(ValueError, match="not finite"):
        cheap(vq.Device(vendor := Vendor()), cirq.Circuit(cirq.ry(sympy.log(X))(QUBIT)))([], [0])
    assert not vendor.jobs


def test_readout_error_is_measured_on_ibm_where_it_is_not_published():
    cloud = Cloud()
    properties = cloud.client.backend_properties.side_effect()
    properties["qubits"][4] = [one for one in properties["qubits"][4] if not one["name"].startswith("prob_meas")]
    cloud.client.backend_properties.side_effect = lambda *_, **__: json.loads(json.dumps(properties))
    device = vq.Device(cloud.backend, 1024, mitigate=True)
    assert cheap(device)([], [1]) == pytest.approx([np.cos(1)], abs=0.08)
    assert device.hardware.spent == 9 * 1024


@pytest.mark.parametrize("fate", ["forgotten", "failed"])
def test_a_job_that_is_gone_is_sent_again_by_the_repeat(fate):
    cloud = Cloud()
    f = cheap(vq.Device(cloud.backend, 10))
    with mock.patch.object(cloud.client, "job_results", side_effect=ConnectionError), pytest.raises(ConnectionError):
        f([], [0])
    failed = mock.Mock(**{"status.return_value": "ERROR"})
    cloud.service.job.side_effect = RuntimeJobNotFound("job-0") if fate == "forgotten" else [failed]
    assert f([], [0]) == [1] and len(cloud.programs) == 2


def test_a_job_with_an_empty_result_is_sent_again_by_the_repeat():
    cloud = Cloud()
    f = cheap(vq.Device(cloud.backend, 10))
    with mock.patch.object(cloud.client, "job_results", return_value=""), pytest.raises(ValueError, match="job-0"):
        f([], [0])
    assert f([], [0]) == [1] and len(cloud.programs) == 2


def test_a_backends_error_reaches_an_agents_caller_with_its_advice(agent):
    cloud, lost = Cloud(), ConnectionError("no route")
    with mock.patch.object(cloud.client, "job_results", side_effect=lost), pytest.raises(ConnectionError) as raised:
        agent.predict([0], vq.Device(cloud.backend, 10))
    assert raised.value is lost and "repeat the call to collect it" in lost.__notes__[0]


def read_in_turn(device, count, breaks_off=False):
    """One call of `count` jobs, as an evaluation makes them."""
    f = cheap(device)
    ending = pytest.raises(ConnectionError) if breaks_off else nullcontext()
    with ending, device.one_call(lambda: Estimate(count, count, "about ")):
        for step in range(count):
            f([], [step])
        if breaks_off:
            raise ConnectionError


@pytest.mark.parametrize("same_device", [False, True])
def test_a_repeat_with_measured_mitigation_pays_for_nothing_twice(same_device):
    device = vq.Device(vendor := Vendor(0.1), 500, mitigate=True)
    read_in_turn(device, 3, breaks_off=True)
    read_in_turn(device if same_device else vq.Device(vendor, 500, mitigate=True), 4)
    assert vendor.sizes == [19, 1, 1, 1]


def test_a_new_device_calibrates_beside_the_jobs_that_it_collects():
    device = vq.Device(vendor := Vendor(0.3), 4096, mitigate=True)
    f = cheap(device)
    f([], [0])
    with pytest.raises(ConnectionError), device.one_call(lambda: Estimate(1, 1)):
        f([], [np.pi])
        raise ConnectionError
    assert cheap(vq.Device(vendor, 4096, mitigate=True, seed=0))([], [np.pi]) == pytest.approx([-1], abs=0.15)
    assert vendor.sizes == [3, 1, 2]


@pytest.mark.parametrize(("between", "jobs"), [("prediction", 5), ("shorter call", 6)])
def test_another_call_before_the_repeat_wastes_no_job(between, jobs):
    device = vq.Device(vendor := Vendor(), 10)
    read_in_turn(device, 3, breaks_off=True)
    if between == "prediction":
        cheap(device)([], [0])
    else:
        read_in_turn(device, 2)
    read_in_turn(device, 4)
    assert len(vendor.jobs) == jobs and not list(Path("vqdqn-jobs").glob("*unfinished*"))


def test_a_journal_from_when_ibms_jobs_were_split_is_collected():
    """Its call sent 30,000 shots as four jobs, and broke off once the first had given 8,192 zeros."""
    shutil.copytree(Path(__file__).parent / "stored/split-journal", "vqdqn-jobs")
    cloud = Cloud()

    def job_of_ones(shots):
        bits = mock.Mock(shape=(), **{"get_counts.return_value": {"1": shots}})
        return mock.Mock(**{"result.return_value": [mock.Mock(join_data=lambda: bits)]})

    cloud.service.job.side_effect = map(job_of_ones, [8192, 8192, 5424])
    assert cheap(vq.Device(cloud.backend, 30_000))([], [0]) == pytest.approx([2 * 8192 / 30_000 - 1])
    assert cloud.service.job.call_args_list == [mock.call(f"job-{number}") for number in (1, 2, 3)]
    assert not cloud.programs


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
