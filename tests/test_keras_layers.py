"""The layers and models among Keras's other parts and settings."""

import inspect

import cirq
import gymnasium as gym
import numpy as np
import pytest
import sympy
from conftest import flat
from references import cirq_values

import tfq_vqdqn as vq
from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.options import CircuitOptions, HybridOptions, MLPOptions

a, b = QUBITS = cirq.LineQubit.range(2)
X, W = sympy.symbols("x0:2"), sympy.Symbol("w")
CIRCUIT = cirq.Circuit(cirq.ry(X[0])(a), cirq.rx(X[1])(b), cirq.CNOT(a, b), cirq.ry(W)(a))
READOUTS = [cirq.PauliSum.wrap(cirq.Z(qubit)) for qubit in QUBITS]
OBSERVATIONS = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


def circuit_layer(**options):
    return vq.CircuitLayer(CIRCUIT, READOUTS, X, seed=0, **options)


def trained(model, engine=None, **compiled):
    agent = vq.DQN(model, batch_size=4, seed=0)
    agent.compile("adam", engine=engine, **compiled)
    agent.fit(gym.make("CartPole-v1"), steps=12, verbose=0)
    return agent


@pytest.fixture
def float64():
    keras.backend.set_floatx("float64")
    yield
    keras.backend.set_floatx("float32")


@pytest.mark.both_pythons
def test_a_circuit_takes_any_leading_axes():
    layer, features = circuit_layer(), np.random.default_rng(0).normal(size=(2, 3, 4, 2))
    values = tf.function(layer, input_signature=[tf.TensorSpec([None, None, 4, 2])])(features)
    symbols = {W: float(layer.angles[0]), **dict(zip(X, features[1, 2, 0], strict=True))}
    assert values.shape == (2, 3, 4, 2)
    np.testing.assert_allclose(values[1, 2, 0], cirq_values(CIRCUIT, READOUTS, symbols, QUBITS), atol=1e-5)


@pytest.mark.parametrize("loader", ["keras", "agent"])
def test_a_time_distributed_circuit_loads(loader, tmp_path):
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input(4),
            layers.Reshape((2, 2)),
            layers.TimeDistributed(circuit_layer()),
            layers.Flatten(),
            layers.Dense(2),
        ]
    )
    if loader == "keras":
        model.save(tmp_path / "model.keras")
        loaded = keras.models.load_model(tmp_path / "model.keras")
    else:
        trained(model).save(tmp_path / "agent.keras")
        loaded = vq.load(tmp_path / "agent.keras").network
    np.testing.assert_array_equal(loaded(OBSERVATIONS), model(OBSERVATIONS))


@pytest.mark.both_pythons
@pytest.mark.parametrize("form", ["declared", "deferred", "nested"])
def test_a_layer_that_a_sequential_uses_twice_is_used_twice_by_its_target_and_after_loading(form, tmp_path):
    twice = keras.layers.Dense(4, "tanh")
    layers = [twice, keras.layers.LayerNormalization(), twice, keras.layers.Dense(2)]
    if form == "nested":
        layers = [keras.Sequential(layers)]
    model = keras.Sequential(layers if form == "deferred" else [keras.Input(4), *layers])
    agent = trained(model)
    agent.learner.update_target()
    agent.save(tmp_path / "agent.keras")
    assert agent.network is model
    np.testing.assert_allclose(agent.learner.outputs(OBSERVATIONS, target=True), model(OBSERVATIONS), atol=1e-5)
    np.testing.assert_allclose(vq.load(tmp_path / "agent.keras").predict(OBSERVATIONS), model(OBSERVATIONS), atol=1e-5)


@pytest.mark.both_pythons
def test_a_layer_with_an_if_on_a_tensor_takes_both_branches_under_an_agent():
    class HalvesLargeInputs(keras.layers.Layer):
        def call(self, x):
            if tf.reduce_max(tf.abs(x)) > 1:
                x = x / 2
            return x

    dense = keras.layers.Dense(2)
    agent = trained(keras.Sequential([keras.Input(4), HalvesLargeInputs(), dense, circuit_layer()]))
    halved, kept = agent.predict(np.full((1, 4), 1.6)), agent.predict(np.full((1, 4), 0.8))
    np.testing.assert_allclose(halved, kept, atol=1e-6)
    np.testing.assert_allclose(kept, agent.network.layers[-1](dense(np.full((1, 4), 0.8))), atol=1e-5)


@pytest.mark.both_pythons
@pytest.mark.parametrize("kind", ["QNetwork", "Hybrid"])
def test_a_built_in_model_trains_alike_whatever_the_default_float(kind, request):
    def weights():
        model = getattr(vq, kind).for_env(gym.make("CartPole-v1"), layers=1, seed=0)
        return flat(trained(model).get_weights())

    expected = weights()
    request.getfixturevalue("float64")
    np.testing.assert_allclose(weights(), expected, atol=1e-4)


@pytest.mark.both_pythons
def test_a_users_float64_model_trains_and_loads(float64, tmp_path):
    model = keras.Sequential([keras.Input(4), keras.layers.Dense(2), circuit_layer(), keras.layers.Dense(2)])
    before = model.get_weights()
    trained(model).save(tmp_path / "agent.keras")
    assert model(OBSERVATIONS).dtype == tf.float64
    assert all((old != new).any() for old, new in zip(before, model.get_weights(), strict=True))
    np.testing.assert_allclose(vq.load(tmp_path / "agent.keras").predict(OBSERVATIONS), model(OBSERVATIONS), atol=1e-6)


def test_the_fused_operation_adds_only_its_two_calls_to_a_training_step():
    layer = circuit_layer(engine="fused", input_scale=True)

    def step(features, cotangent):
        with tf.GradientTape() as tape:
            tape.watch(features)
            values = layer(features)
        return values, tape.gradient(values, [features, *layer.weights], cotangent)

    graph = tf.function(step).get_concrete_function(*[tf.TensorSpec([None, 2])] * 2).graph
    needed, waiting = set(), list(graph.outputs)
    while waiting:
        operation = waiting.pop().op
        needed.add(operation)
        waiting += operation.inputs
    free = "Placeholder", "ReadVariableOp", "Identity", "IdentityN"
    assert [operation.type for operation in needed if operation.type not in free] == ["PyFuncStateless"] * 2


@pytest.mark.parametrize(
    ("model", "options"), [("QNetwork", CircuitOptions), ("Hybrid", HybridOptions), ("MLP", MLPOptions)]
)
def test_help_shows_each_option_of_for_env_with_its_default(model, options):
    for_env = getattr(vq, model).for_env
    parameters, documented = inspect.signature(for_env).parameters, inspect.getdoc(for_env).partition("Args:")[2]
    defaults = options().model_dump(exclude={"kind"}) | {"seed": None}
    assert {name: parameters[name].default for name in defaults} == defaults
    assert [name for name in parameters if f"{name}:" not in documented and f"{name}," not in documented] == []
