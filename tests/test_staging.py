"""Keras models as stages for the kernels, against TensorFlow's own values and gradients."""

import cirq
import gymnasium as gym
import numpy as np
import pytest
import sympy
from conftest import flat
from hypothesis import given, settings
from hypothesis import strategies as st

import tfq_vqdqn as vq
from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.staging import chain_of, staged
from tfq_vqdqn.quantum.simulator.simulation import Simulation

layers = keras.layers
ACTIVATIONS = [
    *("relu", "tanh", "sigmoid", "elu", "selu", "gelu", "swish", "silu"),
    *("softplus", "leaky_relu", "softsign", "exponential"),
]


def circuit_layer(width=2, **options):
    qubits, inputs, weights = cirq.LineQubit.range(width), sympy.symbols(f"x:{width}"), sympy.symbols(f"w:{width}")
    circuit = cirq.Circuit(
        [cirq.rx(x)(qubit) for x, qubit in zip(inputs, qubits, strict=True)],
        map(cirq.CNOT, qubits, qubits[1:]),
        [cirq.ry(w)(qubit) for w, qubit in zip(weights, qubits, strict=True)],
    )
    return vq.CircuitLayer(circuit, [f"Z{k}" for k in range(width)], inputs, engine="fused", seed=0, **options)


def functional(body, width=4):
    inputs = keras.Input(width)
    return keras.Model(inputs, body(inputs))


def simulation_of(model, lanes=None):
    stages = staged(model, None, model)
    assert stages
    weights = np.float32([1, *(number for variable in stages.variables for number in variable.numpy().ravel())])
    return Simulation(
        stages.stages, sum(one.shape[1] for one in model.inputs), weights, input_gradients=True, lanes=lanes
    )


def assert_matches_keras(model, features=None, lanes=None, weight_size=1):
    """In its outputs, and in its gradients for the weights and the inputs."""
    rng = np.random.default_rng(0)
    model.set_weights([rng.uniform(-weight_size, weight_size, weight.shape) for weight in model.weights])
    features = np.float32(rng.normal(size=(11, model.inputs[0].shape[1])) if features is None else features)
    cotangents = np.float32(rng.normal(size=(len(features), model.outputs[0].shape[1])))
    with tf.GradientTape() as tape:
        tape.watch(inputs := tf.constant(features))
        outputs = model(inputs)
    expected = tape.gradient(outputs, [*model.trainable_variables, inputs], tf.constant(cotangents), "zero")
    simulation = simulation_of(model, lanes)
    for_weights, for_inputs = simulation.gradients(features, cotangents)
    np.testing.assert_allclose(simulation.outputs(features), outputs, rtol=1e-4, atol=2e-5)
    np.testing.assert_allclose(flat([for_weights[1:], for_inputs]), flat(expected), rtol=1e-3, atol=1e-4)


@pytest.mark.both_pythons
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_matches_keras_at_zero_and_far_from_it(name):
    points = [[-80, -20, -5, -1, -1e-3, 0, 1e-3, 0.5, 3, 20, 80]]
    assert_matches_keras(functional(layers.Activation(name), 11), points)
    assert_matches_keras(functional(layers.Dense(3, name)))


def test_softplus_keeps_its_tiny_values():
    points = np.float32([[-60, -17, -9, -4.7, -4.5]])
    found = simulation_of(functional(layers.Activation("softplus"), 5)).outputs(points)
    np.testing.assert_allclose(found, np.log1p(np.exp(points.astype(float))), rtol=1e-4)


@pytest.mark.parametrize("lanes", [8, 16])
@pytest.mark.parametrize("units", [(8, 16), (19, 37), (64, 64)])
def test_large_dense_layers_match_keras_whether_or_not_they_fill_their_tiles(units, lanes):
    first, second = layers.Dense(units[0], "tanh"), layers.Dense(units[1], "tanh", use_bias=False)
    model = functional(lambda x: layers.Dense(2)(second(first(x)) + second(first(x * 0.5))), 9)
    assert_matches_keras(model, np.random.default_rng(1).normal(size=(35, 9)), lanes, weight_size=0.4)


def test_a_second_batch_starts_from_a_zero_gradient():
    simulation = simulation_of(functional(layers.Dense(19), 9))
    first, second = (simulation.gradients(np.ones((3, 9)), np.ones((3, 19)))[0][1:] for _ in range(2))
    assert first.tolist() == second.tolist() == [3] * (9 * 19 + 19)


def shared_dense(x):
    dense = layers.Dense(4, "tanh")
    return layers.Add()([dense(dense(x)), dense(x), x])


def shared_circuit(x):
    circuit = circuit_layer()
    return layers.Concatenate()([circuit(circuit(x[:, :2])), circuit(x[:, 2:])])


def nested_model_with_two_inputs_and_outputs(x):
    a, b = keras.Input(2), keras.Input(2)
    inner = keras.Model([a, b], [layers.Dense(2)(a * b), b])
    return layers.Subtract()(inner(inner([x[:, :2], x[:, 2:]])))


def quantum_lstm_cell(x, **options):
    features, hidden, cell = x[:, :3], x[:, 3:5], x[:, 5:]
    angles = layers.Dense(2, "tanh")(layers.Concatenate()([features, hidden]))
    forget, write, candidate, show = (
        layers.Activation(name)(circuit_layer(**options)(angles)) for name in ("sigmoid", "sigmoid", "tanh", "sigmoid")
    )
    cell = layers.Add()([layers.Multiply()([forget, cell]), layers.Multiply()([write, candidate])])
    hidden = circuit_layer(**options)(layers.Multiply()([show, layers.Activation("tanh")(cell)]))
    return layers.Concatenate()([layers.Dense(3)(hidden), hidden, cell])


GRAPHS = {
    "activation layers": lambda x: layers.ELU(0.7)(layers.LeakyReLU(0.1)(layers.ReLU(negative_slope=0.4)(x))),
    "a layer as activation": lambda x: layers.ReLU()(layers.Dense(3, layers.LeakyReLU(0.1))(x) + 0.3),
    "layer normalisation": lambda x: layers.LayerNormalization()(layers.Dense(5)(x)),
    "bare layer normalisation": lambda x: layers.LayerNormalization(epsilon=0.1, center=False, scale=False)(x),
    "slices": lambda x: layers.Concatenate()([x[:, ::-2], layers.Dense(3)(x[..., 1:])[:, -2:], x[:, :1]]),
    "operators": lambda x: (1 - tf.sigmoid(x)) * tf.atan(x) * np.pi + layers.Dense(1)(x) - x - 2,
    "functions": lambda x: tf.exp(tf.nn.silu(tf.nn.gelu(tf.nn.softplus(tf.nn.elu(tf.nn.softsign(x)))))),
    "split": lambda x: tf.concat([*tf.split(x, [1, -1, 2], 1)[::-1], tf.tanh(tf.split(x, 2, axis=-1)[1])], -1),
    "a square": lambda x: layers.Multiply()([x, x, layers.Dense(4)(x)]),
    "circuits in a row": lambda x: circuit_layer(3)(layers.Dense(3)(circuit_layer(4)(x))),
    "circuits side by side": lambda x: layers.Concatenate()([circuit_layer(1)(x[:, :1]), circuit_layer(3)(x[:, 1:])]),
    "a shared Dense layer": shared_dense,
    "a shared circuit": shared_circuit,
    "a nested model": nested_model_with_two_inputs_and_outputs,
}


@pytest.mark.both_pythons
@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_matches_keras(name):
    assert_matches_keras(functional(GRAPHS[name]))


@pytest.mark.parametrize("name", ["slices", "operators", "split", "a nested model"])
def test_a_graph_rebuilt_from_its_config_matches_keras(name):
    assert_matches_keras(keras.models.model_from_json(functional(GRAPHS[name]).to_json()))


@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_random_graphs_match_keras(seed):
    rng = np.random.default_rng(seed)
    single = [layers.Dense(4, "gelu"), layers.Dense(4), layers.LayerNormalization(epsilon=0.1), circuit_layer(4)]
    double = [layers.Add(), layers.Multiply(), lambda pair: layers.Concatenate()(pair)[:, 1::2]]
    tensors = [keras.Input(4)]
    for _ in range(8):
        other = tensors[rng.integers(len(tensors))]
        tensors.append(double[rng.integers(3)]([single[rng.integers(4)](tensors[-1]), tf.tanh(other)]))
    assert_matches_keras(keras.Model(tensors[0], tensors[-1]))


@pytest.mark.both_pythons
def test_a_quantum_lstm_cell_matches_keras():
    assert_matches_keras(functional(quantum_lstm_cell, 7))


def test_a_quantum_lstm_unrolled_over_eight_steps_matches_keras():
    cell = functional(quantum_lstm_cell, 7)

    def unrolled(x):
        state, outputs = x[:, 24:], []
        for step in range(8):
            result = cell(layers.Concatenate()([x[:, 3 * step : 3 * step + 3], state]))
            outputs.append(result[:, :3])
            state = result[:, 3:]
        return layers.Concatenate()(outputs)

    assert_matches_keras(functional(unrolled, 28))


@pytest.mark.both_pythons
@pytest.mark.parametrize("pack", [list, lambda pair: dict(zip("ab", pair, strict=True))])
def test_several_inputs_and_outputs_lie_side_by_side(pack):
    state, action = keras.Input(3), keras.Input(1)
    value = layers.Dense(2)(layers.Concatenate()([action, state]))
    model = keras.Model(pack([state, action]), [value, value * action])
    features = np.float32(np.random.default_rng(0).normal(size=(5, 4)))
    expected = np.hstack(model(pack([features[:, :3], features[:, 3:]])))
    np.testing.assert_allclose(simulation_of(model).outputs(features), expected, atol=1e-5)


def test_a_quantum_lstm_cell_under_noise_matches_keras():
    device = vq.Device("lima", shots=None)
    assert_matches_keras(functional(lambda x: quantum_lstm_cell(x, device=device), 7))


def test_two_circuits_draw_different_shots_from_one_seed():
    circuit = circuit_layer(device=vq.Device("lima", shots=100, seed=0))
    simulation = simulation_of(functional(lambda x: layers.Concatenate()([circuit(x), circuit(x)]), 2))
    features, draws = np.ones((8, 2)), []
    for _ in range(2):
        simulation.shot_seed = 5
        draws.append(simulation.outputs(features))
    assert (draws[0] == draws[1]).all()
    assert (draws[0][:, :2] != draws[0][:, 2:]).any()


def test_staging_leaves_a_devices_stream_of_shots_alone():
    device = vq.Device("lima", shots=100, seed=0)
    model = functional(circuit_layer(device=device), 2)
    before = device.generator.bit_generator.state
    assert staged(model, None, model).device is device
    assert device.generator.bit_generator.state == before


@pytest.mark.both_pythons
@pytest.mark.parametrize("declared", [True, False])
def test_a_layer_repeated_in_a_sequential_is_applied_as_often_as_keras_does(declared):
    circuit = circuit_layer()
    start = [keras.Input(4)] if declared else []
    model = keras.Sequential([*start, layers.Dense(2), circuit, circuit, layers.Dense(2)])
    agent, observations = vq.DQN(model, seed=0), np.float32([[0.5, -1, 0.2, 1]])
    agent.bind(gym.make("CartPole-v1"))
    agent.compile("sgd", engine="fused")
    assert agent.path == "kernels"
    np.testing.assert_allclose(agent.predict(observations), model(observations), atol=1e-5)


def test_a_chain_lists_a_repeated_layer_for_each_call():
    dense, circuit = layers.Dense(2, "tanh"), circuit_layer()
    assert chain_of(keras.Sequential([keras.Input(2), dense, dense, circuit])) == [dense, dense, circuit]


@pytest.mark.parametrize(
    "body",
    [
        layers.Dense(2, "softmax"),
        layers.ReLU(6.0),
        layers.Dropout(0.5),
        layers.Dense(2, dtype="float64"),
        lambda x: x[::-1, :],
        lambda x: x[:, 0][:, None],
        lambda x: x * np.float32([1, 2, 3, 4]),
        lambda x: tf.nn.leaky_relu(x, 0.5),
        lambda x: tf.concat([x, x], 0),
        lambda x: circuit_layer(4)(circuit_layer(4, device=vq.Device("lima"))(x)),
    ],
)
def test_what_has_no_stage_is_left_to_tensorflow(body):
    model = functional(body)
    assert chain_of(model) is None
    assert staged(model, None, model) is None


def test_a_translation_that_differs_from_the_model_is_not_used():
    dense = layers.Dense(2)
    model = functional(dense)
    dense.call = lambda x: 2 * layers.Dense.call(dense, x)
    agent, observations = vq.DQN(model, seed=0), np.ones((1, 4), np.float32)
    agent.bind(gym.make("CartPole-v1"))
    with pytest.warns(UserWarning, match="left to TensorFlow"):
        agent.compile("sgd", engine="fused")
        np.testing.assert_allclose(agent.predict(observations), model(observations), atol=1e-6)
    assert agent.path != "kernels"
