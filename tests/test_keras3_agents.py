"""Keras 3 models, optimizers, schedules, losses and callbacks under agents."""

import json
import random

import cirq
import gymnasium as gym
import keras
import numpy as np
import pytest
import sympy
from conftest import flat
from test_safe_config import PLANTED, config_of, imports, mutated  # noqa: F401

import tfq_vqdqn as vq
from tfq_vqdqn.experiments.runs.parameters import count_parameters
from tfq_vqdqn.models.backend import tf
from tfq_vqdqn.models.either_keras import as_keras2_loss, as_keras2_model, as_keras2_optimizer
from tfq_vqdqn.models.safe_config import rebuild

a, b = cirq.LineQubit.range(2)
X, W = sympy.symbols("x0:2"), sympy.symbols("w0:2")
CIRCUIT = cirq.Circuit(cirq.ry(X[0])(a), cirq.rx(X[1])(b), cirq.CNOT(a, b), cirq.ry(W[0])(a), cirq.rx(W[1])(b))
OBSERVATIONS = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
layers = keras.layers


def circuit(library=vq.keras3):
    return library.CircuitLayer(CIRCUIT, ["Z0", "Z1"], X, seed=0)


def chain(**options):
    return keras.Sequential([keras.Input((4,)), layers.Dense(2, "tanh", **options), circuit(), layers.Dense(2)])


def unbuilt():
    return keras.Sequential([layers.Dense(2), circuit(), layers.Dense(2)])


def residual():
    inputs = keras.Input((4,))
    hidden = layers.ReLU()(layers.Dense(2, bias_initializer="ones")(inputs))
    return keras.Model(inputs, layers.Dense(2)(layers.concatenate([layers.add([circuit()(hidden), hidden]), inputs])))


def repeating():
    inputs, dense, quantum = keras.Input((4,)), layers.Dense(2, "tanh"), circuit()
    return keras.Model(inputs, quantum(dense(quantum(dense(layers.Dense(2)(inputs))))))


def sine(x):
    return keras.ops.sin(x)


def own_activation():
    return keras.Sequential([keras.Input((4,)), layers.Dense(2, sine)])


def time_distributed():
    steps = [layers.Reshape((2, 2)), layers.TimeDistributed(circuit()), layers.Flatten()]
    return keras.Sequential([keras.Input((4,)), *steps, layers.Dense(2)])


def branched():
    inputs = keras.Input((4,))
    hidden = layers.Dropout(0.3)(layers.LayerNormalization()(layers.Dense(3)(inputs)))
    return keras.Model(inputs, layers.Dense(2)(layers.concatenate([circuit()(hidden[:, :2] * 2.0), hidden])))


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.first, self.circuit = layers.Dense(2), circuit()

    def call(self, x):
        return 3 * self.circuit(self.first(x))


def dqn(model, optimizer="adam", loss="mse", **options):
    agent = vq.DQN(model, batch_size=4, seed=0)
    agent.compile(optimizer, loss=loss, engine="fused", **options)
    return agent


def fit(agent, steps=12, callbacks=()):
    agent.fit(gym.make("CartPole-v1"), steps=steps, callbacks=callbacks, verbose=0)
    return agent


@pytest.mark.both_pythons
@pytest.mark.parametrize(
    ("make", "path"),
    [
        *((make, "kernels") for make in (chain, unbuilt, residual, repeating)),
        *((make, "operation") for make in (branched, own_activation, time_distributed, Subclassed)),
    ],
)
def test_the_users_own_model_is_trained_and_loads(make, path, tmp_path):
    model = make()
    agent = fit(dqn(model, keras.optimizers.Adam(0.01)), steps=1)
    before = model.get_weights()
    fit(agent)
    assert agent.path == path and agent.network is model
    assert all((old != new).any() for old, new in zip(before, model.get_weights(), strict=True))
    np.testing.assert_allclose(agent.predict(OBSERVATIONS), model(OBSERVATIONS), atol=1e-5)

    agent.save(tmp_path / "agent.keras")
    loaded = vq.load(tmp_path / "agent.keras", custom_objects={"Subclassed": Subclassed, "sine": sine})
    assert type(loaded.network) is type(model)
    np.testing.assert_array_equal(flat(fit(loaded).get_weights()), flat(fit(agent).get_weights()))


@pytest.mark.parametrize(
    ("algorithm", "task", "options"),
    [("PPO", "Pendulum-v1", {"rollout": 8, "batch_size": 4, "epochs": 1}), ("REINFORCE", "CartPole-v1", {})],
)
def test_an_actor_and_a_critic_train_and_resume(algorithm, task, options, tmp_path):
    env = gym.make(task, max_episode_steps=4)
    actor, critic = (
        keras.Sequential([keras.Input(env.observation_space.shape), layers.Dense(2), circuit(), layers.Dense(outputs)])
        for outputs in (getattr(env.action_space, "n", 1), 1)
    )
    before = flat(actor.get_weights() + critic.get_weights())
    agent = getattr(vq, algorithm)(actor, critic=critic, seed=0, **options)
    agent.compile(keras.optimizers.Adam(0.01), engine="fused", learning_rates={"angles": 0.1, "critic": 0.02})
    agent.fit(env, steps=48, verbose=0)
    assert agent.path == "kernels" and agent.critic is critic
    assert (before != flat(actor.get_weights() + critic.get_weights())).all()

    agent.save(tmp_path / "agent.keras")
    loaded = vq.load(tmp_path / "agent.keras")
    for one in (agent, loaded):
        one.fit(env, steps=48, verbose=0)
    np.testing.assert_array_equal(flat(loaded.get_weights()), flat(agent.get_weights()))


@pytest.mark.parametrize("make", [chain, branched])
def test_an_evolution_strategy_trains_and_resumes(make, tmp_path):
    model = make()
    before, agent = flat(model.get_weights()), vq.EvolutionStrategy(model, population=4, sigma=1.0, seed=0)
    agent.compile(keras.optimizers.Adam(0.1), engine="fused")
    fit(agent, 150).save(tmp_path / "agent.keras")
    assert (before != flat(model.get_weights())).all()
    loaded = vq.load(tmp_path / "agent.keras")
    np.testing.assert_array_equal(flat(fit(loaded, 80).get_weights()), flat(fit(agent, 80).get_weights()))


@pytest.mark.parametrize("make", [chain, time_distributed, Subclassed])
def test_a_circuit_is_counted_and_analysed_wherever_it_is(make):
    agent = vq.DQN(model := make())
    agent.bind(gym.make("CartPole-v1"))
    assert count_parameters(agent).circuit_parameters == len(W)
    assert vq.analyze(model, samples=20).entanglement == vq.analyze(circuit(vq), samples=20).entanglement


def test_a_model_trains_as_its_keras2_equivalent_does():
    def build(library, quantum):
        dense = library.layers.Dense
        first = dense(2, kernel_regularizer="l2", activity_regularizer="l1", bias_constraint="non_neg")
        return library.Sequential([library.Input((4,)), first, circuit(quantum), dense(2, kernel_regularizer="l1")])

    old, new = build(vq.keras, vq), build(keras, vq.keras3)
    new.set_weights(old.get_weights())
    fit(dqn(old, vq.keras.optimizers.SGD(0.1))), fit(dqn(new, keras.optimizers.SGD(0.1)))
    np.testing.assert_allclose(flat(new.get_weights()), flat(old.get_weights()), atol=1e-5)


def test_a_frozen_layer_stays_as_it_is():
    model = chain()
    model.layers[1].trainable = False
    before = model.get_weights()
    fit(dqn(model))
    assert [(old == new).all() for old, new in zip(before, model.get_weights(), strict=True)] == [0, 0, 1, 0, 0]


@pytest.mark.parametrize("make", [chain, time_distributed, Subclassed])
def test_a_device_applies_to_the_circuit(make):
    model = make()
    agent = fit(dqn(model), steps=1)
    exact = agent.predict(OBSERVATIONS, vq.Device.uniform(shots=None, simulator="fused"))
    blind = agent.predict(OBSERVATIONS, vq.Device.uniform(readout=0.4, shots=None, simulator="fused"))
    np.testing.assert_allclose(exact, model(OBSERVATIONS), atol=1e-5)
    assert np.abs(blind - exact).max() > 0.01


def test_a_chain_is_exported_with_its_trained_weights(tmp_path):
    model = chain()
    readout = json.loads(vq.export(fit(dqn(model)), tmp_path, 3, OBSERVATIONS[:1]).read_text())
    np.testing.assert_allclose(readout["before"][0]["kernel"], model.layers[0].kernel.numpy())
    program = (tmp_path / readout["programs"][0]).read_text()
    assert f"{float(model.layers[1].angles[0]):.8f}"[:6] in program


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.5, "nesterov": True}),
        ("RMSprop", {"momentum": 0.5, "centered": True}),
        ("Adam", {"amsgrad": True, "clipnorm": 0.5}),
        ("AdamW", {"weight_decay": 0.5}),
        *((name, {}) for name in ("RMSprop", "Adamax", "Nadam", "Adagrad", "Adadelta", "Lion", "Ftrl")),
        *((name, {}) for name in ("Lamb", "Muon", "Adafactor")),
        ("SGD", {"gradient_accumulation_steps": 2}),
    ],
)
def test_an_optimizer_takes_the_steps_that_keras3_would(name, options):
    def new():
        return getattr(keras.optimizers, name)(keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5), **options)

    results = []
    for optimizer, kind in ((new(), keras.Variable), (as_keras2_optimizer(new()), tf.Variable)):
        variable = kind(np.float32([1, -2, 3]))
        for gradient in OBSERVATIONS[:3, :3]:
            optimizer.apply_gradients([(tf.constant(gradient), variable)])
        results.append(variable.numpy())
    np.testing.assert_allclose(*results, atol=1e-5)


class SignDescent(keras.Optimizer):
    def update_step(self, gradient, variable, learning_rate):
        self.assign_sub(variable, learning_rate * keras.ops.sign(gradient))


def sparing_biases():
    optimizer = keras.optimizers.AdamW(0.01, weight_decay=5.0)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


@pytest.mark.parametrize(
    "make",
    [
        lambda: keras.optimizers.Muon(keras.optimizers.schedules.CosineDecay(0.1, 30)),
        lambda: keras.optimizers.Adam(gradient_accumulation_steps=5),
        lambda: SignDescent(0.01),
        sparing_biases,
    ],
    ids=["muon", "accumulating", "own", "exclusions"],
)
def test_an_optimizer_that_keras2_lacks_trains_a_built_in_model_and_resumes(make, tmp_path):
    model = vq.MLP.for_env(gym.make("CartPole-v1"), hidden=[], seed=0)
    before = flat(model.trainable_weights)
    agent = fit(dqn(model, make()))
    assert (before != flat(model.trainable_weights)).any()
    agent.save(tmp_path / "agent.keras")
    loaded = vq.load(tmp_path / "agent.keras", custom_objects={"SignDescent": SignDescent})
    np.testing.assert_array_equal(flat(fit(loaded).get_weights()), flat(fit(agent).get_weights()))


def test_an_optimizer_goes_on_from_its_steps_in_keras3():
    model, optimizer = keras.Sequential([keras.Input((4,)), layers.Dense(2)]), keras.optimizers.Adam()
    optimizer.apply([tf.ones(weight.shape) for weight in model.weights], model.weights)
    agent, fresh = fit(dqn(model, optimizer)), keras.optimizers.Adam()
    fit(dqn(keras.models.clone_model(model), fresh))
    assert int(agent.optimizer.iterations) == int(optimizer.iterations) == int(fresh.iterations) + 1 > 2


@pytest.mark.parametrize("name", ["SGD", "Lamb"])
def test_the_users_optimizer_still_sets_the_learning_rate(name):
    model, optimizer = chain(), getattr(keras.optimizers, name)(0.1)
    agent = fit(dqn(model, optimizer))
    before, optimizer.learning_rate = flat(model.get_weights()), 0.0
    np.testing.assert_array_equal(flat(fit(agent).get_weights()), before)


@pytest.mark.parametrize(
    "loss",
    [keras.losses.Huber(0.5), keras.losses.LogCosh(), keras.losses.mean_absolute_error],
    ids=["twin", "wrapped", "function"],
)
def test_a_schedule_and_a_loss_are_saved(loss, tmp_path):
    schedule = keras.optimizers.schedules.CosineDecay(0.1, 30)
    agent = fit(dqn(chain(), keras.optimizers.Adam(schedule), loss))
    agent.save(tmp_path / "agent.keras")
    loaded = vq.load(tmp_path / "agent.keras")
    assert loaded.path == "kernels"
    np.testing.assert_array_equal(flat(fit(loaded).get_weights()), flat(fit(agent).get_weights()))
    assert float(loaded.optimizer.learning_rate) == pytest.approx(float(schedule(loaded.optimizer.iterations - 1)))


def test_stock_callbacks_maximise_the_return_and_keep_their_results(tmp_path):
    stopping = keras.callbacks.EarlyStopping("return", patience=2)
    best = keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", "return", save_best_only=True)
    agent = fit(dqn(chain()), 2000, [stopping, best, keras.callbacks.CSVLogger(tmp_path / "log.csv", separator=";")])
    lines = (tmp_path / "log.csv").read_text().splitlines()
    returns = [float(line.split(";")[lines[0].split(";").index("return")]) for line in lines[1:]]
    assert agent.steps < 2000 and stopping.stopped_epoch == len(returns) - 1
    assert stopping.best == best.best == max(returns)
    assert vq.load(tmp_path / "best.keras").episodes == 1 + np.argmax(returns)


def test_a_stock_callback_minimises_the_return_if_told_to():
    stopping = keras.callbacks.EarlyStopping("return", mode="min", patience=9)
    history = vq.QLearning(seed=0).fit(gym.make("vqdqn/FrozenLake-v0"), 5, callbacks=[stopping], verbose=0).history
    assert stopping.best == min(history["return"]) < max(history["return"])


@pytest.mark.parametrize("name", ["SGD", "Lamb"])
def test_a_stock_callback_sets_the_rate_of_the_users_optimizer(name):
    optimizer = getattr(keras.optimizers, name)(0.1)
    agent = fit(dqn(chain(), optimizer), 50, [keras.callbacks.LearningRateScheduler(lambda episode, rate: rate / 2)])
    assert float(optimizer.learning_rate) == pytest.approx(0.1 / 2**agent.episodes)


def test_a_checkpoint_of_weights_alone_loads(tmp_path):
    path = tmp_path / "last.weights.h5"
    agent = fit(dqn(chain()), 30, [keras.callbacks.ModelCheckpoint(path, save_weights_only=True)])
    (other := dqn(chain())).load_weights(path)
    np.testing.assert_array_equal(flat(other.get_weights()), flat(agent.get_weights()))


def test_a_users_callback_sees_the_current_weights_in_their_own_model():
    model, seen = chain(), []

    class Watcher(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            seen.append((flat(model.get_weights()), flat(self.model.get_weights())))

    fit(dqn(model), callbacks=[Watcher()])
    assert len(seen) == 12 and (seen[-1][0] != seen[-2][0]).any()
    np.testing.assert_array_equal(*zip(*seen, strict=True))


@pytest.mark.parametrize(
    "make",
    [
        lambda: as_keras2_model(keras.Model(inputs := keras.Input((4,)), layers.Dense(2, "relu")(inputs) * 2.0)),
        lambda: as_keras2_optimizer(keras.optimizers.Lamb(keras.optimizers.schedules.CosineDecay(0.1, 10))),
        lambda: as_keras2_loss(keras.losses.LogCosh()),
    ],
    ids=["model", "optimizer", "loss"],
)
def test_no_mutation_of_a_keras3_config_imports_anything(make, imports):  # noqa: F811
    config = config_of(make())
    inner, generator, refusals = json.loads(config["config"]["keras3_config"]), random.Random(0), 0
    for _ in range(60):
        text = json.dumps(mutated(inner, generator)).replace(f'"{PLANTED}"', f'"keras.{PLANTED}"')
        try:
            rebuild({**config, "config": {"keras3_config": text}})
        except ValueError:
            refusals += 1
    assert imports == []
    assert refusals > 20


@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
def test_a_lambda_layer_trains_and_is_refused_on_saving(tmp_path):
    agent = fit(dqn(keras.Sequential([keras.Input((4,)), layers.Dense(2), layers.Lambda(lambda x: 2 * x)])))
    with pytest.raises(ValueError, match="is code"):
        agent.save(tmp_path / "agent.keras")


@pytest.mark.parametrize(
    ("optimizer", "cause"),
    [
        (keras.optimizers.Lamb(use_ema=True), "leave out use_ema"),
        (keras.optimizers.SGD(loss_scale_factor=2.0), "without loss_scale_factor"),
        (keras.optimizers.SGD(vq.keras.optimizers.schedules.CosineDecay(0.1, 9)), "a schedule from keras.optimizers"),
    ],
    ids=["averages", "loss scale", "schedule of Keras 2"],
)
def test_an_optimizer_that_cannot_work_gets_one_sentence(optimizer, cause):
    with pytest.raises(ValueError, match=cause):
        dqn(chain(), optimizer)


def test_another_backend_gets_one_sentence(monkeypatch):
    model = chain()
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.raises(ValueError, match=r'on its jax backend: write os\.environ\["KERAS_BACKEND"\]'):
        dqn(model)


def test_a_sequential_that_repeats_a_layer_gets_one_sentence():
    twice = layers.Dense(4)
    with pytest.raises(ValueError, match=r"uses a layer twice.*keras\.Model\(inputs, outputs\)"):
        dqn(keras.Sequential([keras.Input((4,)), twice, twice, layers.Dense(2)]))


def test_a_built_in_model_takes_keras3_objects_in_supervised_training():
    model, stopping = vq.MLP.for_env(gym.make("CartPole-v1"), hidden=[], seed=0), keras.callbacks.EarlyStopping("loss")
    model.compile(keras.optimizers.SGD(0.1), keras.losses.LogCosh())
    losses = model.fit(OBSERVATIONS, OBSERVATIONS[:, :2], epochs=3, callbacks=[stopping], verbose=0).history["loss"]
    assert stopping.best == losses[-1] < losses[0]
