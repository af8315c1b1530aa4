import json
import runpy
from pathlib import Path
from unittest import mock

import cirq
import gymnasium as gym
import numpy as np
import pytest
import sympy
from conftest import Scripted, make_agent
from qiskit import qasm2

import tfq_vqdqn as vq
from tfq_vqdqn.models.backend import tf

recover = runpy.run_path(str(Path(__file__).parents[1] / "examples/q_values_from_qasm.py"))["recover"]
layers = vq.keras.layers


@pytest.mark.parametrize(("version", "device"), [(2, None), (3, None), (2, "valencia"), (2, "sherbrooke"), (3, "fez")])
@pytest.mark.parametrize("encoding", ["basis", "angle", "amplitude"])
def test_qiskit_alone_recovers_the_q_values(encoding, version, device, tmp_path):
    if encoding == "basis":
        env, observations = gym.make("vqdqn/FrozenLake-v0"), [1, 12]
        options = {"readouts": ["X0", "Y1 Z2", "Z0 Z3", "Z1"], "entanglement": "ring"}
    else:
        env, observations, options = gym.make("CartPole-v1"), [[0.5, -2, 0.1, 1e-7], [0, 0, 0, 0]], {}
    agent = make_agent(env, model={"encoding": encoding, **options})
    agent.set_weights([np.random.default_rng(0).normal(size=weight.shape) for weight in agent.get_weights()])
    vq.export(agent, tmp_path, version, observations, device and vq.Device(device))
    rows = list(recover(tmp_path))
    for key in ["q", "q_from_program"] if version == 3 and not device else ["q"]:
        np.testing.assert_allclose([row[key] for row in rows], agent.predict(observations), atol=1e-5)


def test_idle_qubits_and_tiny_angles_stay_strict_qasm(lake):
    model = vq.QNetwork.for_env(lake, init_spread=1e-9, qubits=5)
    circuit = qasm2.loads(model.to_qasm(12), strict=True)
    assert (circuit.num_qubits, circuit.count_ops()["measure"], circuit.count_ops()["cx"]) == (5, 5, 8)


def test_an_export_replaces_an_earlier_one_and_nothing_else(lake, tmp_path):
    agent = make_agent(lake)
    vq.export(agent, tmp_path / "qasm")
    assert len(list(recover(tmp_path / "qasm"))) == 16
    (tmp_path / "qasm/mine.qasm").write_text("mine")
    vq.export(agent, tmp_path / "qasm", observations=[3])
    assert sorted(path.name for path in (tmp_path / "qasm").iterdir()) == [
        "mine.qasm",
        "observation-0.qasm",
        "readout.json",
    ]
    with pytest.raises(ValueError, match="other files"):
        vq.export(agent, tmp_path)


def test_what_cannot_be_exported_is_named(lake, tmp_path):
    with pytest.raises(ValueError, match="measurement setting"):
        vq.QNetwork.for_env(lake, readouts=["X0", "Z0", "Z1", "Z2"]).to_qasm(0)
    with pytest.raises(ValueError, match="MLP"):
        vq.export(vq.DQN(vq.MLP.for_env(lake)), tmp_path)
    with pytest.raises(ValueError, match="name some"):
        vq.export(make_agent(gym.make("CartPole-v1")), tmp_path)


def small_circuit(seed):
    (a, b), (x, y, w) = cirq.LineQubit.range(2), sympy.symbols("x y w")
    circuit = cirq.Circuit(cirq.rx(x)(a), cirq.ry(y + w)(b), cirq.CNOT(a, b))
    return vq.CircuitLayer(circuit, ["Z0", "Z1"], [x, y], seed=seed)


OBSERVATIONS = [[0.3, -0.6], [-0.9, 0.1]]


def exported(model, folder, device=None):
    agent = vq.DQN(model)
    agent.bind(Scripted(gym.spaces.Box(-1, 1, (2,))))
    return agent, json.loads(vq.export(agent, folder, 3, OBSERVATIONS, device).read_text())


def in_a_row(x):
    return layers.Dense(2)(small_circuit(1)(layers.Dense(2, "tanh")(small_circuit(0)(x))))


def side_by_side(x):
    joined = layers.Concatenate()([small_circuit(0)(x), small_circuit(1)(2 * x), x])
    return layers.Dense(2)(layers.LayerNormalization()(joined))


def one_layer_called_twice(x):
    circuit = small_circuit(0)
    return circuit(circuit(x)) * x


def one_circuit_with_a_skip(x):
    return small_circuit(0)(x) + x


def two_layers_of_one_circuit(x):
    first = small_circuit(0)
    return first(x) - vq.CircuitLayer(first.variational, seed=1)(x)


def every_activation(x):
    values = small_circuit(0)(x)
    names = ["relu", "sigmoid", "elu", "selu", "gelu", "swish", "softplus", "softsign", "exponential", tf.atan]
    branches = [layers.Activation(name)(values) for name in names]
    return layers.Add()([*branches, layers.LeakyReLU(0.1)(values), values + 1])


@pytest.mark.parametrize(
    ("build", "calls"),
    [
        (in_a_row, 2),
        (side_by_side, 2),
        (one_layer_called_twice, 2),
        (two_layers_of_one_circuit, 2),
        (one_circuit_with_a_skip, 1),
        (every_activation, 1),
    ],
)
def test_a_graph_of_circuits_and_layers_gives_the_models_outputs(build, calls, tmp_path):
    inputs = vq.keras.Input(2)
    model = vq.keras.Model(inputs, build(inputs))
    _, readout = exported(model, tmp_path)
    assert len(readout["parts"]) == calls
    np.testing.assert_allclose([row["q"] for row in recover(tmp_path)], model(np.float32(OBSERVATIONS)), atol=1e-4)


def test_several_circuits_are_transpiled_for_a_device(tmp_path):
    inputs = vq.keras.Input(2)
    agent, readout = exported(vq.keras.Model(inputs, in_a_row(inputs)), tmp_path, vq.Device("valencia"))
    assert [part["device"]["name"] for part in readout["parts"]] == ["valencia"] * 2
    np.testing.assert_allclose([row["q"] for row in recover(tmp_path)], agent.predict(OBSERVATIONS), atol=1e-4)


def test_a_graph_gives_q_values_in_the_units_of_the_rewards(tmp_path):
    inputs = vq.keras.Input(2)
    model = vq.keras.Model(inputs, in_a_row(inputs))
    with mock.patch.object(vq.DQN, "reward_unit", 5.0):
        exported(model, tmp_path)
    np.testing.assert_allclose([row["q"] for row in recover(tmp_path)], 5 * model(np.float32(OBSERVATIONS)), atol=1e-4)


def test_a_circuit_over_a_sequence_is_written_for_each_step_with_a_warning(tmp_path):
    circuit = small_circuit(0)
    steps = [layers.RepeatVector(2), layers.Permute((2, 1)), circuit]
    with pytest.warns(UserWarning, match="only its circuits"):
        _, readout = exported(vq.keras.Sequential([vq.keras.Input(2), *steps, layers.GlobalMaxPool1D()]), tmp_path)
    expected = [circuit(np.float32([[x, x], [y, y]])) for x, y in OBSERVATIONS]
    assert readout["graph"] is None
    np.testing.assert_allclose([row["circuit_values"] for row in recover(tmp_path)], expected, atol=1e-5)


def test_an_export_replaces_one_of_several_circuits(lake, tmp_path):
    exported(vq.keras.Sequential([vq.keras.Input(2), small_circuit(0), small_circuit(1)]), tmp_path)
    vq.export(make_agent(lake), tmp_path, observations=[3])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["observation-0.qasm", "readout.json"]


def exported_policy(actions, folder):
    """A PPO agent whose critic is a circuit too, its exported policy, and the outputs that Qiskit recovers."""
    env = Scripted(gym.spaces.Box(-1, 1, (2,)), actions=actions)
    agent = vq.PPO(vq.QNetwork.for_env(env, qubits=3, layers=1, seed=0), critic="circuit", seed=0)
    agent.bind(env)
    generator = np.random.default_rng(0)
    agent.set_weights([generator.normal(size=weights.shape) for weights in agent.get_weights()])
    policy = json.loads(vq.export(agent, folder, 2, OBSERVATIONS).read_text())["policy"]
    return agent, policy, np.array([row["q"] for row in recover(folder)])


def test_an_exported_policy_gives_the_agents_actions_where_bounds_are_missing(tmp_path):
    space = gym.spaces.Box(np.float32([5, -np.inf, -np.inf, 1]), np.float32([np.inf, -3, np.inf, 4]))
    agent, policy, means = exported_policy(space, tmp_path)
    low, high, origin = (np.array(policy["actions"][key], float) for key in ("low", "high", "origin"))
    actions = np.where(np.isnan(high - low), origin + means, low + (means + 1) * (high - low) / 2)
    np.testing.assert_allclose(np.fmin(np.fmax(actions, low), high), list(map(agent.choose, OBSERVATIONS)), atol=1e-4)


def test_an_exported_policy_gives_the_agents_actions_in_several_parts(tmp_path):
    agent, policy, logits = exported_policy(gym.spaces.MultiDiscrete([2, 3], start=[1, -4]), tmp_path)
    parts = np.split(logits, np.cumsum(policy["actions"]["sizes"])[:-1], axis=1)
    actions = np.column_stack([part.argmax(1) for part in parts]) + policy["actions"]["start"]
    np.testing.assert_array_equal(actions, list(map(agent.choose, OBSERVATIONS)))


def test_q_values_have_no_policy(lake, tmp_path):
    assert json.loads(vq.export(make_agent(lake), tmp_path, observations=[0]).read_text())["policy"] is None
