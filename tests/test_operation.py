"""The simulator as a TensorFlow operation, and hybrid models."""

import json
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cirq
import gymnasium as gym
import numpy as np
import pytest
import sympy
from conftest import flat, needs_tfq
from references import central_differences, cirq_values, engine_gradient, transitions_of
from tasks import Side, trained

import tfq_vqdqn as vq
from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.options import CircuitOptions, HybridOptions, MLPOptions
from tfq_vqdqn.models.plans import plan_model
from tfq_vqdqn.models.training.compile_settings import weight_groups

a, b = QUBITS = cirq.LineQubit.range(2)
X, W = sympy.symbols("x0:2"), sympy.symbols("w0:3")
CIRCUIT = cirq.Circuit(
    cirq.rx(X[0])(a), cirq.ry(W[0])(a), cirq.ry(X[1])(b), cirq.CNOT(a, b), cirq.rx(W[1])(b), cirq.XX(a, b) ** W[2]
)
READOUTS = [cirq.PauliSum.wrap(cirq.Z(b)), cirq.X(a) * cirq.Y(b) + 0.5 * cirq.Z(a)]
FEATURES = np.random.default_rng(0).normal(size=(11, 2)).astype(np.float32)


def layer(engine="fused", seed=0, **options):
    return vq.CircuitLayer(CIRCUIT, READOUTS, X, seed=seed, engine=engine, **options)


def by_cirq(point):
    return cirq_values(CIRCUIT, READOUTS, dict(zip([*W, *X], point, strict=True)), QUBITS)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_values_and_jacobians_match_cirq(wrap):
    circuit, features = layer(), tf.constant(FEATURES)

    def run():
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(features)
            values = circuit(features)
        return values, tape.jacobian(values, circuit.angles), tape.batch_jacobian(values, features)

    values, for_weights, for_inputs = wrap(run)()
    point = np.r_[circuit.angles.numpy(), FEATURES[9]].astype(float)
    np.testing.assert_allclose(values[9], by_cirq(point), atol=1e-5)
    np.testing.assert_allclose(np.c_[for_weights[9], for_inputs[9]], central_differences(by_cirq, point).T, atol=1e-5)


def test_a_second_derivative_is_refused_and_not_taken_for_zero():
    circuit, features = layer(), tf.constant(FEATURES)
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            inner.watch(features)
            values = circuit(features)
        penalty = tf.reduce_sum(inner.gradient(values, features) ** 2)
    with pytest.raises(ValueError, match="second derivatives"):
        outer.gradient(penalty, circuit.angles)


@needs_tfq
def test_two_circuits_in_one_model_fit_as_on_tfq_and_save(tmp_path):
    predictions = []
    for engine in ("tfq", "fused"):
        keras.utils.set_random_seed(0)
        inputs = keras.Input(2)
        first = layer(engine, input_scale=True)(keras.layers.Dense(2)(inputs))
        model = keras.Model(inputs, first + layer(engine, seed=1)(first))
        model.compile(keras.optimizers.SGD(0.1), "mse")
        model.fit(FEATURES, np.tanh(FEATURES), batch_size=4, epochs=3, shuffle=False, verbose=0)
        model.save(tmp_path / "model.keras")
        predictions.append((loaded := keras.models.load_model(tmp_path / "model.keras")).predict(FEATURES, verbose=0))
    assert loaded.layers[2].engine == "fused"
    np.testing.assert_allclose(*predictions, atol=1e-3)


def test_threads_and_layers_that_share_a_circuit_get_their_own_values():
    first = layer()
    layers = [first, vq.CircuitLayer(first.variational, seed=1, engine="fused")]
    functions = [layers[0], tf.function(layers[1])] * 100
    features = np.tile(FEATURES, (30, 1))
    expected = [function(features) for function in functions[:2]]
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(lambda function: function(features), functions)), expected * 100)


def test_a_devices_noise_works_in_the_operation_as_by_parameter_shift():
    results = []
    for engine in ("fused", "tfq"):
        circuit, features = layer(engine, device=vq.Device("lima", None)), tf.constant(FEATURES[:3])
        with tf.GradientTape() as tape:
            tape.watch(features)
            values = tf.function(circuit)(features)
        results.append(flat([values, *tape.gradient(values, [circuit.angles, features])]))
    np.testing.assert_allclose(*results, atol=1e-4)
    assert np.abs(results[0][:6] - flat(layer()(FEATURES[:3]))).max() > 0.02
    sampled = tf.function(layer(device=vq.Device.ideal(100, seed=0)))
    assert (sampled(FEATURES) != sampled(FEATURES)).numpy().any()


@pytest.mark.parametrize("encoding", ["angle", "amplitude"])
def test_a_q_network_has_gradients_for_its_observations(encoding):
    model, point = vq.QNetwork.for_env(Side(), encoding=encoding, engine="fused", seed=0), np.array([0.3, -0.4])
    observations = tf.constant(point[None])
    with tf.GradientTape() as tape:
        tape.watch(observations)
        q = tf.function(model)(observations)[0, 0]
    expected = central_differences(lambda x: float(model(x[None])[0, 0]), point, 3e-3)
    np.testing.assert_allclose(tape.gradient(q, observations)[0], expected, atol=2e-3)


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"before": [3], "after": [5], "activation": "sigmoid"}])
@pytest.mark.parametrize("device", [None, "lima"])
def test_a_hybrids_kernel_update_is_that_of_the_tensorflow_loss(options, device):
    rng, model = np.random.default_rng(0), vq.Hybrid.for_env(Side(), qubits=3, seed=0, **options)
    memory = transitions_of(
        FEATURES, rng.integers(0, 2, 11), rng.normal(size=11), rng.random(11), FEATURES[::-1].copy()
    )
    settings = {"double": True, "device": device and vq.Device(device, None)}
    on_kernels = engine_gradient(model, memory, "fused", **settings)
    in_a_graph = engine_gradient(model, memory, "fused", loss=lambda y, q: (y - q) ** 2, **settings)
    np.testing.assert_allclose(np.r_[on_kernels], np.r_[in_a_graph], atol=1e-5)
    assert (on_kernels[1] == 0).sum() >= 18 * ("frozen" in options)


def test_a_functional_chain_takes_the_kernels_and_dropout_the_operation():
    def path(build):
        agent = vq.DQN(keras.Model(inputs := keras.Input(2), build(inputs)), batch_size=2)
        agent.compile()
        agent.fit(Side(), steps=5, verbose=0)
        return agent.engine, agent.path

    assert path(lambda x: keras.layers.Dense(2)(layer()(keras.layers.Dense(2)(x)))) == ("fused", "kernels")
    assert path(lambda x: keras.layers.Dropout(0.1)(layer()(x))) == ("fused", "operation")


def test_a_hybrid_learns_saves_plays_under_noise_and_exports(tmp_path):
    agent = trained(env := Side(centre=300, spread=50), 2000, network=vq.Hybrid)
    agent.save(tmp_path / "hybrid.keras")
    loaded, observations = vq.load(tmp_path / "hybrid.keras"), [[280, 310.0], [333, 300]]
    for simulator in ("aer", "fused"):
        result = loaded.evaluate(lambda: Side(centre=300, spread=50), 4, vq.Device("lima", simulator=simulator, seed=0))
        assert result.mean_return >= 16 and result.noise.states
    assert loaded.evaluate(env).mean_return >= 19

    readout = json.loads(vq.export(loaded, tmp_path / "qasm", 3, observations).read_text())
    script = runpy.run_path(str(Path(__file__).parents[1] / "examples/q_values_from_qasm.py"))
    rows = list(script["recover"](tmp_path / "qasm"))
    np.testing.assert_allclose([row["q_from_program"] for row in rows], agent.predict(observations), atol=1e-5)
    features = np.arctan((np.array(observations[0]) - readout["encoding"]["centre"]) / readout["encoding"]["spread"])
    inputs = list(readout["circuits"][0]["inputs"].values())
    np.testing.assert_allclose(script["through"](readout["before"], features), inputs, atol=1e-5)


def test_a_hybrid_in_a_config_has_a_twin_and_a_frozen_control():
    def run(**changes):
        overrides = {"model.kind": "hybrid", "test.episodes": 1, "evaluation": False, **changes}
        return vq.train("CartPole-v1", engine="fused", steps=100, overrides=overrides, verbose=0)

    hybrid, twin, control = run(), run(classical_twin=True), run(**{"model.frozen": True})
    assert (hybrid.result["path"], hybrid.result["parameters"], twin.result["parameters"]) == ("kernels", 54, 51)
    start = vq.Hybrid.for_env(gym.make("CartPole-v1"), seed=0).quantum.angles.numpy()
    assert (control.agent.network.quantum.angles.numpy() == start).all()
    assert (hybrid.agent.network.quantum.angles.numpy() != start).any()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("QNetwork", CircuitOptions()),
        ("QNetwork", CircuitOptions(bias=False, input_scale=False)),
        ("Hybrid", HybridOptions(before=[2])),
        ("MLP", MLPOptions(bias=False)),
    ],
)
def test_a_plan_knows_the_weight_groups_of_its_model(kind, options):
    model = getattr(vq, kind).for_env(Side(), **dict(options))
    groups = {group for variable in model.trainable_variables for group in weight_groups(model, variable)}
    assert set(plan_model(options, Side()).weight_groups) == groups - {"outputs"}
