import copy
import json
from pathlib import Path

import cirq
import gymnasium as gym
import numpy as np
import pytest
import sympy
from conftest import Scripted, engines, flat, make_agent, needs_tfq
from hypothesis import given, settings
from hypothesis import strategies as st
from references import central_differences, engine_gradient, paper_q, transitions_of

import tfq_vqdqn as vq
from tfq_vqdqn.models.backend import keras, tfq
from tfq_vqdqn.quantum.circuits.ansatz import amplitude_preparation
from tfq_vqdqn.rl.spaces.encoding import preparation_angles

AUTHORS = Path(__file__).parents[2] / "shared/reference/authors-weights.json"
spaces = gym.spaces
GRID = cirq.GridQubit.rect(1, 4)
t = sympy.Symbol("t")


@pytest.mark.skipif(not AUTHORS.exists(), reason="the authors' weights are not beside the checkout")
@pytest.mark.parametrize(("name", "channels"), [("frozen_lake", None), ("radio_4", 4), ("radio_2_noisy", 2)])
def test_the_authors_weights_give_their_q_tables(name, channels, lake, engine):
    published = json.loads(AUTHORS.read_text())["models"][name]
    agent = make_agent(gym.make("vqdqn/CognitiveRadio-v0", channels=channels) if channels else lake, engine)
    agent.network.set_weights([np.ravel(published["angles"]), np.array(published["bias"])])
    np.testing.assert_allclose(agent.predict(range(len(published["q_values"]))), published["q_values"], atol=1e-5)


@pytest.mark.parametrize("double", [False, True])
def test_loss_and_gradient_match_double_precision(lake, engine, double):
    model = vq.QNetwork.for_env(lake, layers=4, init_spread=1.0, seed=3)
    target = [weight + 0.4 for weight in model.get_weights()]
    weights = flat(model.get_weights()).astype(float)
    states, actions, after = [0, 12, 12, 7, 9], [1, 0, 3, 2, 2], [4, 13, 13, 3, 10]
    rewards, discounts = [0.1, -0.2, 0.0, 1.0, 0.3], [0.9, 0.9, 0, 0, 0.5]
    choices = [paper_q(weights if double else flat(target), state).argmax() for state in after]
    goals = [r + d * paper_q(flat(target), s)[a] for r, d, s, a in zip(rewards, discounts, after, choices, strict=True)]

    def loss(point):
        return np.mean([(paper_q(point, s)[a] - y) ** 2 for s, a, y in zip(states, actions, goals, strict=True)])

    memory = transitions_of(model.encoding(states), actions, rewards, discounts, model.encoding(after))
    value, gradient = engine_gradient(model, memory, engine, target=target, double=double)
    assert value == pytest.approx(loss(weights), abs=1e-5)
    np.testing.assert_allclose(gradient, central_differences(loss, weights), atol=1e-4)


@needs_tfq
def test_it_is_a_keras_model_on_a_pqc(lake, tmp_path):
    model = vq.QNetwork.for_env(lake, layers=2, seed=0)
    assert [weight.shape for weight in model.get_weights()] == [(24,), (4,)]
    assert any(isinstance(layer, tfq.layers.PQC) for layer in model.submodules)
    lines = []
    model.summary(print_fn=lines.append)
    assert any("Total params: 28" in line for line in lines)
    assert "Ry(θ22)" in str(model.circuit)
    model.draw(tmp_path / "circuit.png")
    assert (tmp_path / "circuit.png").stat().st_size > 5000

    states = np.arange(16)
    teacher = vq.QNetwork.for_env(lake, layers=2, seed=1, init_spread=1.0)
    model.compile(keras.optimizers.Adam(0.1), "mse")
    losses = model.fit(states, teacher(states), epochs=25, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 4

    model.save(tmp_path / "model.keras")
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    for twin in (clone, keras.models.load_model(tmp_path / "model.keras"), copy.deepcopy(model)):
        np.testing.assert_array_equal(twin(states), model(states))


def test_seeds_decide_the_starting_weights(lake):
    first, again, other = (vq.QNetwork.for_env(lake, seed=seed).get_weights()[0] for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).all()
    assert 0.005 < first.std() < 0.02


@settings(max_examples=40)
@given(st.lists(st.sampled_from([0.0, -0.0, 1.0, -2.5, 0.3, -1e-3]), min_size=1, max_size=17))
def test_amplitude_preparation(vector):
    angles = preparation_angles(np.array([vector]))[0]
    qubits = cirq.LineQubit.range(len(angles).bit_length())
    state = cirq.Circuit(amplitude_preparation(qubits, angles)).final_state_vector(qubit_order=qubits)
    expected = np.pad(vector if any(vector) else [1.0], (0, len(state)))[: len(state)]
    assert len(qubits) == max(1, int(np.ceil(np.log2(len(vector)))))
    np.testing.assert_allclose(state, expected / np.linalg.norm(expected), atol=1e-7)


def test_amplitude_angles_grow_with_the_logarithm():
    envs = (gym.make("vqdqn/CognitiveRadio-v0", channels=channels) for channels in (4, 8, 16))
    assert [vq.QNetwork.for_env(env, encoding="amplitude").get_weights()[0].size for env in envs] == [24, 36, 48]


@pytest.mark.parametrize(
    ("entanglement", "entangler", "count"), [("chain", "cnot", 3), ("ring", "cz", 4), ("full", "cnot", 6)]
)
def test_entanglement(lake, entanglement, entangler, count):
    circuit = vq.QNetwork.for_env(lake, layers=1, entanglement=entanglement, entangler=entangler).circuit
    assert [op.gate for op in circuit.all_operations() if len(op.qubits) == 2] == [
        getattr(cirq, entangler.upper())
    ] * count


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(5, start=-2),
        spaces.MultiDiscrete([[2, 3]], start=[[1, -1]]),
        spaces.MultiBinary(3),
        spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)]),
        spaces.Dict({"speed": spaces.Box(-np.inf, np.inf, (2,)), "gear": spaces.Discrete(3)}),
        spaces.Box(0, np.inf, (10,)),
        spaces.Box(-3, 5, ()),
    ],
    ids=str,
)
def test_any_supported_space_trains_alike_on_both_engines(space, tmp_path, reference):
    space.seed(0)
    observations = [space.sample() for _ in range(6)]
    values = []
    for engine in engines(reference, "fused"):
        env = Scripted(space, observations, actions=spaces.Discrete(3, start=5))
        agent = make_agent(env, engine, model={"layers": 1})
        agent.fit(env, steps=12, verbose=0)
        values.append(agent.predict(observations))
    agent.save(tmp_path / "agent.keras")
    np.testing.assert_allclose(*values, atol=1e-2)
    np.testing.assert_array_equal(vq.load(tmp_path / "agent.keras").predict(observations), values[1])


@pytest.mark.parametrize(
    "name", ["Taxi-v4", "CliffWalking-v1", "Blackjack-v1", "FrozenLake8x8-v1", "Acrobot-v1", "MountainCar-v0"]
)
def test_gymnasium_tasks_get_a_model_that_tells_states_apart(name):
    env = gym.make(name)
    agent = make_agent(env, model={"layers": None})
    assert sum(agent.fit(env, steps=30, verbose=0).history["length"]) == 30
    env.observation_space.seed(0)
    assert agent.predict([env.observation_space.sample() for _ in range(20)]).std(0).min() > 1e-3


@pytest.mark.parametrize("name", ["Taxi-v4", "FrozenLake8x8-v1"])
def test_by_default_every_action_sees_every_bit(name):
    agent = make_agent(gym.make(name), model={"layers": None})
    q = agent.predict([0, *(1 << bit for bit in range(agent.encoding.width))])
    assert np.abs(q[1:] - q[0]).min() > 1e-5


def test_text_readouts(lake):
    read = vq.QNetwork.for_env(lake, readouts=["-Z0", "z1*X2 + .5 Y3", "Z0 - 2 Z1", "Z3"]).observables
    assert read[:3] == [
        cirq.PauliSum.wrap(-cirq.Z(GRID[0])),
        cirq.Z(GRID[1]) * cirq.X(GRID[2]) + 0.5 * cirq.Y(GRID[3]),
        cirq.Z(GRID[0]) - 2 * cirq.Z(GRID[1]),
    ]


def test_actions_may_outnumber_qubits():
    env = Scripted(spaces.Discrete(4), actions=spaces.Discrete(9))
    model = vq.QNetwork.for_env(env, qubits=2)
    assert len(set(map(str, model.observables))) == 9


@pytest.mark.parametrize(
    ("env", "options", "cause"),
    [
        (Scripted(actions=spaces.Text(2)), {}, "not supported"),
        (Scripted(spaces.Box(0, 255, (84, 84, 3), np.uint8)), {}, "image"),
        (Scripted(spaces.Text(4)), {}, "not supported"),
        (gym.make("CartPole-v1"), {"encoding": "basis"}, "Box"),
        (Scripted(), {"layer": 2}, "did you mean 'layers'"),
        (Scripted(), {"layers": 0}, "layers"),
        (Scripted(), {"qubits": 40}, "GiB"),
        (Scripted(), {"readouts": ["Z0"]}, "2 actions"),
        (Scripted(), {"readouts": ["Z0", "Z7"]}, "distinct qubits"),
    ],
)
def test_unusable_tasks_and_options_are_named(env, options, cause):
    with pytest.raises(ValueError, match=cause):
        vq.QNetwork.for_env(env, **options)


@pytest.mark.parametrize("observations", [[9], [-1], [0.5], [np.nan], [8], [[1, 2]], 3])
def test_observations_outside_the_encoding_are_refused(observations):
    agent = make_agent(gym.make("vqdqn/CognitiveRadio-v0", channels=3), model={"qubits": 3})
    with pytest.raises(ValueError, match="observation"):
        agent.predict(observations)


def test_own_circuit_binds_by_name_and_survives_saving(lake, tmp_path, engine):
    qubits = cirq.LineQubit.range(4)
    angles = sympy.symbols("t0:12")
    circuit = cirq.Circuit(
        (cirq.ry(angle)(qubits[k % 3]) for k, angle in enumerate(angles)), cirq.ISWAP(*qubits[:2]) ** angles[2]
    )
    model = vq.QNetwork.from_circuit(lake, circuit, [cirq.Z(qubit) for qubit in qubits], seed=0)
    assert list(model.symbol_values()) == [f"t{k}" for k in range(12)]
    agent = vq.DQN(model)
    agent.compile(engine=engine)
    agent.save(tmp_path / "own.keras")
    q = vq.load(tmp_path / "own.keras").predict([0, 1])
    assert q[0, 2] == pytest.approx(np.cos(model.get_weights()[0][2::3].sum()), abs=1e-5)
    np.testing.assert_allclose(q[:, 3], [1, -1], atol=1e-5)  # a qubit with no gate still carries its bit


@pytest.mark.parametrize(
    ("operation", "name"),
    [
        ([cirq.measure(GRID[0]), cirq.X(GRID[0])], "(?i)measure"),
        (cirq.depolarize(0.1)(GRID[0]), r"DepolarizingChannel.*vq\.Device"),
        (cirq.rx(sympy.floor(t))(GRID[0]), "floor"),
        (cirq.rx(sympy.I * t)(GRID[0]), "real"),
        (cirq.X(cirq.LineQubit(0)), "GridQubit and LineQubit"),
    ],
)
def test_what_is_no_unitary_circuit_is_refused(lake, operation, name):
    with pytest.raises(ValueError, match=name):
        vq.QNetwork.from_circuit(lake, cirq.Circuit(cirq.ry(t)(GRID[1]), operation), [cirq.Z(qubit) for qubit in GRID])


def test_a_hybrid_model_trains_saves_and_runs_on_a_device(tmp_path):
    env, x = gym.make("CartPole-v1"), sympy.symbols("x0:2")
    circuit = cirq.Circuit(cirq.rx(x[0])(GRID[0]), cirq.rx(x[1])(GRID[1]), cirq.CNOT(*GRID[:2]), cirq.ry(t)(GRID[1]))
    layers = [keras.Input(4), keras.layers.Dense(2), vq.CircuitLayer(circuit, ["Z0", "Z1"], x), keras.layers.Dense(2)]
    agent = vq.DQN(keras.Sequential(layers), batch_size=4, seed=0)
    agent.compile("adam")
    before = agent.get_weights()
    agent.fit(env, steps=20, verbose=0)
    assert all((old != new).any() for old, new in zip(before, agent.get_weights(), strict=True))
    agent.save(tmp_path / "hybrid.keras")
    loaded, observations = vq.load(tmp_path / "hybrid.keras"), [[0.1, -1, 0.2, 2]]
    np.testing.assert_allclose(
        loaded.predict(observations, vq.Device.ideal(None)), agent.predict(observations), atol=1e-5
    )
    memory = transitions_of(np.float32(observations), [1], [0.5])
    with pytest.warns(UserWarning, match="parameter shift"):
        shifted = engine_gradient(agent.network, memory, "tfq", env, device=vq.Device.ideal(None))[1]
    np.testing.assert_allclose(shifted, engine_gradient(agent.network, memory, None, env)[1], atol=1e-3)


def test_neural_network_sizes(lake):
    for channels in (2, 5):
        radio = gym.make("vqdqn/CognitiveRadio-v0", channels=channels)
        assert vq.MLP.for_env(radio, hidden=[2], bias=False).count_params() == 2 * channels**2 + 2 * channels
    assert vq.MLP.for_env(lake, parameters=40, encoding="basis").count_params() == 40
