import inspect

import gymnasium as gym
import numpy as np
import pytest
from conftest import Scripted, flat, make_agent
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, amplitude_damping_error, depolarizing_error
from qiskit_ibm_runtime import fake_provider
from references import engine_gradient, transitions_of
from scipy import stats

import tfq_vqdqn as vq
from tfq_vqdqn.quantum.devices import device_circuit, machines
from tfq_vqdqn.quantum.devices.options import DeviceKeywords, DeviceOptions
from tfq_vqdqn.quantum.devices.snapshots import snapshot
from tfq_vqdqn.rl.evaluation.noise_report import shots_needed

pytestmark = pytest.mark.filterwarnings("ignore:training on .* by parameter shift")
MIXED_READOUTS = ["X0", "Y1 Z2", "Z0 Z3", "Z1"]


@pytest.fixture
def agent(lake):
    return make_agent(lake)


def transpiled(agent, device, observation):
    runner = device.runner(agent.network.quantum.variational)
    angles = agent.network.quantum.step_angles(agent.encoding([observation])).numpy()[0]
    circuit = runner.circuits[0].physical
    return circuit.assign_parameters({p: float(angles[int(p.name[1:])]) for p in circuit.parameters})


def own_noise_model():
    model = NoiseModel()
    model.add_all_qubit_quantum_error(amplitude_damping_error(0.03), ["u"])
    model.add_all_qubit_quantum_error(amplitude_damping_error(0.1), ["measure"])
    for pair in [(0, 1), (2, 1), (2, 3)]:
        model.add_quantum_error(amplitude_damping_error(0.1).tensor(depolarizing_error(0.02, 1)), "cz", pair)
    model.add_readout_error(ReadoutError([[0.98, 0.02], [0.15, 0.85]]), [1])
    return model


@pytest.mark.parametrize("options", [{"readouts": MIXED_READOUTS}, {"encoding": "amplitude"}, {"encoding": "angle"}])
def test_an_ideal_device_and_a_noise_scale_of_zero_give_the_models_values(lake, options):
    agent = make_agent(lake, model=options)
    for device in (vq.Device.ideal(None), vq.Device("valencia", None, scale=0)):
        np.testing.assert_allclose(agent.predict([0, 6, 13], device), agent.predict([0, 6, 13]), atol=1e-5)


@pytest.mark.parametrize("source", ["valencia", "own"])
def test_exact_values_are_the_mean_of_qiskits_own_noisy_shots(lake, source):
    agent = make_agent(lake, model={"entanglement": "ring", "init_spread": 0.3})
    backend = fake_provider.FakeValenciaV2() if source == "valencia" else AerSimulator(noise_model=own_noise_model())
    device = vq.Device("valencia" if source == "valencia" else own_noise_model(), None)
    counts = backend.run(transpiled(agent, device, 13), shots=200_000, seed_simulator=1).result().get_counts()
    means = sum(count * (1 - 2 * np.array(list(bits[::-1]), int)) for bits, count in counts.items()) / 200_000
    np.testing.assert_allclose(agent.predict([13], device)[0], means, atol=0.008)
    assert np.abs(agent.predict([13])[0] - means).max() > 0.1


def test_uniform_noise_scaling_and_mitigation_by_hand():
    agent = make_agent(Scripted(actions=gym.spaces.Discrete(1)), model={"layers": 1})  # five gates on one qubit

    def shrinkage(**options):
        return (agent.predict([1], vq.Device.uniform(0.1, 0.05, None, **options)) / agent.predict([1])).item()

    assert shrinkage() == pytest.approx(0.9**5 * 0.9, abs=1e-5)
    assert shrinkage(mitigate=True) == pytest.approx(0.9**5, abs=1e-5)
    assert shrinkage(scale=2.5) == pytest.approx((0.81 * 0.95) ** 6, abs=1e-5)


def test_shots_repeat_by_seed_are_fresh_on_each_call_and_binomial(agent):
    def draws(seed):
        device = vq.Device("Valencia", 200, seed=seed)
        return np.array([agent.predict([5] * 1000, device) for _ in range(2)])[..., 0]

    first, exact = draws(0), agent.predict([5], vq.Device("VALENCIA", None))[0, 0]
    assert (first == draws(0)).all()
    assert np.abs(np.corrcoef([*first, *draws(1)]) - np.eye(4)).max() < 0.12
    assert first.mean() == pytest.approx(exact, abs=0.006)
    assert first.var() == pytest.approx((1 - exact**2) / 200, rel=0.12)


def test_every_visit_gets_fresh_shots():
    agent = make_agent(env := Scripted(observations=[0], length=2000), model={"layers": 1, "rotations": "y"})
    agent.set_weights([np.float32([np.pi / 2, 0]), np.ones(2), np.float32([0, -1])])  # Q is (a fair ±1, 0)
    agent.evaluate(env, 1, vq.Device.ideal(1, seed=0))
    assert np.mean(env.taken) == pytest.approx(0.5, abs=0.04)
    assert np.mean(np.diff(env.taken) != 0) == pytest.approx(0.5, abs=0.04)


def test_circuits_too_large_for_a_density_matrix_are_sampled_shot_by_shot(agent, monkeypatch):
    exact = agent.predict([5], vq.Device(own_noise_model(), None))
    monkeypatch.setattr(device_circuit, "_DENSITY_QUBITS_WITH_SHOTS", 2)
    sampled = agent.predict([5, 5], vq.Device(own_noise_model(), 10_000, seed=0))
    np.testing.assert_allclose(sampled, [exact[0]] * 2, atol=0.04)
    assert (sampled[0] != sampled[1]).any()


@pytest.mark.parametrize(
    ("name", "cause"), [("armonk", "too small"), ("kyoto", "working gates"), ("valensia", "did you mean 'valencia'")]
)
def test_unusable_devices_are_refused(agent, name, cause):
    with pytest.raises(ValueError, match=cause):
        agent.predict([0], vq.Device(name))


@pytest.mark.parametrize("name", ["manhattan", "rochester"])
def test_dead_gates_are_avoided(lake, name):
    agent = make_agent(lake, model={"entanglement": "full", "qubits": 6})
    circuit = transpiled(agent, vq.Device(name), 0)
    pairs = {
        tuple(circuit.find_bit(qubit).index for qubit in step.qubits) for step in circuit.data if step.name == "cx"
    }
    assert max(snapshot(name).target["cx"][pair].error for pair in pairs) < 0.5


def test_a_device_with_two_kinds_of_coupling_works(agent):
    assert 0.001 < np.abs(agent.predict([5], vq.Device("cairo", None)) - agent.predict([5])).max() < 0.5


def test_a_noise_model_that_would_add_no_noise_is_refused(agent):
    model = NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(0.1, 3), "ccx")
    with pytest.raises(ValueError, match="none is on a gate"):
        agent.predict([0], vq.Device(model))


@pytest.mark.parametrize("missing", [["T1"], ["T2"], ["T1", "T2"]])
def test_a_qubit_with_no_t1_or_t2_has_less_noise(agent, missing):
    whole, machine = agent.predict([5], vq.Device("lima", None)), machines.BackendMachine(snapshot("lima"))
    qubits = machine._properties["qubits"]
    qubits[:] = [[figure for figure in qubit if figure["name"] not in missing] for qubit in qubits]
    (device := vq.Device("lima", None)).machine = machine
    assert 1e-6 < np.abs(agent.predict([5], device) - whole).max() < 0.1


def test_the_fused_simulator_plays_side_by_side_and_reports_as_aer_does():
    def make():
        return gym.make("CartPole-v1")

    agent, results = make_agent(make()), []
    for env, simulator in ((make(), "aer"), (make, "aer"), (make, "fused")):
        results.append(agent.evaluate(env, 3, vq.Device("valencia", None, simulator=simulator), max_steps=15))
    assert results[0].lengths == results[1].lengths == results[2].lengths
    aer, fused = (result.to_dict() for result in results[1:])
    assert (aer["simulator"], fused["simulator"]) == ("aer", "fused")
    np.testing.assert_allclose(*([state["gap"] for state in one["states"]] for one in (aer, fused)), atol=1e-4)


def test_a_report_describes_the_weights_that_were_evaluated(agent, lake):
    early, late = (agent.evaluate(lake, 1, vq.Device("lima", None), max_steps=2).noise for _ in range(2))
    states = early.states
    agent.fit(lake, steps=30, verbose=0)
    assert late.states == states


def test_the_noise_report_predicts_what_shots_do(lake):
    agent = make_agent(lake, model={"output_scale": True})
    agent.set_weights([agent.get_weights()[0], np.float32([1, 2, 0.5, -1]), np.zeros(4)])
    report = agent.evaluate(lake, 2, vq.Device("valencia", 400, seed=0), max_steps=5).noise
    ideal, noisy = agent.predict(range(16)).argmax(1), agent.predict(range(16), vq.Device("valencia", None))
    assert report.changed_share == np.mean(ideal != noisy.argmax(1))
    assert report.placement.two_qubit_gates == 6 and report.states[0].visited
    number, state = next((n, s) for n, s in enumerate(report.states) if (s.shots_needed or 0) > 100)
    rival = np.argsort(noisy[number])[-2]
    sampled = agent.predict([number] * 4000, vq.Device("valencia", 400, seed=1))
    assert np.std(sampled[:, ideal[number]] - sampled[:, rival]) == pytest.approx(state.shot_noise, rel=0.05)
    enough = agent.predict([number] * 4000, vq.Device("valencia", state.shots_needed, seed=1))
    assert np.mean(enough.argmax(1) == ideal[number]) == pytest.approx(0.95, abs=0.02)
    assert shots_needed(np.array([0.1])) == np.ceil((stats.norm.ppf(0.95) / 0.1) ** 2)


@pytest.mark.parametrize(
    ("device", "options"),
    [
        (lambda: vq.Device("valencia", None), {"entanglement": "full"}),  # needs swaps
        (lambda: vq.Device("sherbrooke", None, mitigate=True), {"readouts": MIXED_READOUTS, "entangler": "cz"}),
        (lambda: vq.Device("fez", None, scale=3.5), {"encoding": "angle"}),
        (lambda: vq.Device.uniform(0.02, 0.03, None), {"encoding": "amplitude"}),
        (lambda: vq.Device(own_noise_model(), None), {}),
    ],
)
def test_fused_noisy_training_matches_aer_and_parameter_shift(lake, device, options):
    agent, device = make_agent(lake, model=options), device()
    agent.compile(engine="fused", device=device)
    features = agent.encoding([2, 13])
    on_kernels = agent.predict([2, 13], device.replace(simulator="fused"))
    np.testing.assert_allclose(on_kernels, agent.predict([2, 13], device), atol=1e-5)
    memory = transitions_of(features, [0, 1], [0.5, -1], [0.9, 0], features[::-1])
    fused, shifted = (engine_gradient(agent.network, memory, engine, device=device) for engine in ("fused", "tfq"))
    np.testing.assert_allclose(np.r_[fused], np.r_[shifted], atol=1e-4)


def test_fused_shots_have_the_devices_mean_and_covariance(agent):
    devices = (vq.Device("valencia", 100, seed=0, simulator=simulator) for simulator in ("fused", "aer"))
    fused, sampled = (agent.predict([6] * 8000, device) for device in devices)
    np.testing.assert_allclose(fused.mean(0), sampled.mean(0), atol=0.006)
    np.testing.assert_allclose(np.cov(fused.T), np.cov(sampled.T), atol=8e-4)


def test_noisy_training_continues_exactly_after_saving_and_evaluating(engine, tmp_path):
    env = Scripted(length=3)
    agent = make_agent(
        env, engine, model={"layers": 1}, batch_size=2, compiled={"device": (device := vq.Device("lima", 64))}
    )
    agent.fit(env, episodes=2, verbose=0)
    agent.save(tmp_path / "noisy.keras")
    loaded = vq.load(tmp_path / "noisy.keras")
    agent.evaluate(env, 1, device)
    for twin in (agent, loaded):
        twin.fit(env, episodes=1, verbose=0)
    assert (flat(agent.get_weights()) == flat(loaded.get_weights())).all()


def test_a_device_that_cannot_be_saved_is_not_silently_dropped(agent, lake, tmp_path):
    agent.compile(engine="fused", device=vq.Device(own_noise_model()))
    agent.save(tmp_path / "noisy.keras")
    with pytest.raises(ValueError, match="compile with it again"):
        vq.load(tmp_path / "noisy.keras").fit(lake, episodes=1)


def test_limits_and_costs_are_stated_at_compile(lake):
    with pytest.raises(ValueError, match=r"9 qubits.*limits are 8"):
        make_agent(lake, model={"qubits": 9}, compiled={"device": vq.Device.uniform(0.01)})
    with pytest.warns(UserWarning, match=r'48 more circuits.*engine="fused"'):
        make_agent(lake, "tfq", compiled={"device": vq.Device("valencia")})


def test_help_and_editors_show_every_option_of_a_device():
    shown = inspect.signature(vq.Device).parameters
    assert set(shown) == {*DeviceOptions.model_fields, "budget", "journal"}
    assert set(DeviceKeywords.__optional_keys__) == set(DeviceOptions.model_fields) - {"name", "shots"}
    assert shown["simulator"].default == "aer"
