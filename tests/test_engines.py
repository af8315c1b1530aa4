"""The fused engine against Keras and the TFQ engine."""

import gymnasium as gym
import numba
import numpy as np
import pytest
from conftest import Scripted, engines, flat, make_agent, needs_tfq
from references import engine_gradient, transitions_of

import tfq_vqdqn as vq
from tfq_vqdqn.algorithms import dqn_kernels
from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.training.flat_optimizer import FlatOptimizer, apply_gradient
from tfq_vqdqn.quantum.simulator.native import Struct
from tfq_vqdqn.rl.buffers.replay import ReplayBuffer

optimizers = keras.optimizers


@numba.njit
def _apply(optimizer, holder):
    apply_gradient(optimizer, holder.weights, holder.gradient)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (optimizers.SGD, {}),
        (optimizers.SGD, {"momentum": 0.9, "nesterov": True, "clipvalue": 0.3}),
        (optimizers.SGD, {"momentum": 0.5, "weight_decay": 0.1}),
        (optimizers.RMSprop, {}),
        (optimizers.RMSprop, {"rho": 0.8, "momentum": 0.7, "centered": True, "epsilon": 1e-3, "clipnorm": 0.5}),
        (optimizers.Adam, {"global_clipnorm": 0.5}),
        (optimizers.Adam, {"beta_1": 0.7, "beta_2": 0.6, "amsgrad": True, "adaptive_epsilon": True, "epsilon": 0.01}),
        (vq.RMSprop, {"weight_decay": 0.2}),
    ],
)
def test_update_rules_match_keras_on_equal_gradients(kind, options):
    rng = np.random.default_rng(0)
    variables = [tf.Variable(rng.normal(size=shape), dtype=tf.float32) for shape in [(2, 3), (4,)]]
    optimizer = kind(0.05, **options)
    optimizer.exclude_from_weight_decay(variables[1:])
    optimizer.build(variables)
    mirror = FlatOptimizer(optimizer, variables, [1.0, 1.0])
    mirror.read_settings()
    mirror.update(rate=0.05)
    holder = Struct(weights=flat(variables), gradient=np.zeros(10, np.float32))
    for _ in range(12):
        holder.gradient[:] = rng.normal(size=10) * 10.0 ** rng.integers(-5, 1, 10)
        optimizer.apply_gradients(zip(mirror.split(holder.gradient.copy()), variables, strict=True))
        _apply(mirror, holder)
    np.testing.assert_allclose(holder.weights, flat(variables), atol=1e-5)
    for slot, values in mirror.mirrors():
        np.testing.assert_allclose(values, slot, atol=1e-6)


def test_the_papers_rmsprop_by_hand():
    variable = tf.Variable([1.0, 1.0])
    vq.RMSprop().apply_gradients([(tf.constant([0.5, 1e-7]), variable)])
    # The root of the mean square is g / 10, and epsilon is added outside it.
    np.testing.assert_allclose(variable, [1 - 0.01 * 10, 1 - 0.01 * 1e-7 / (1e-8 + 1e-8)], rtol=1e-5)
    with pytest.raises(ValueError, match="learning_rate"):
        vq.RMSprop(lr=0.1)


@pytest.mark.parametrize(
    ("name", "options", "compiled", "optimizer"),
    [
        ("vqdqn/FrozenLake-v0", {"target_update": 7}, {}, None),
        ("vqdqn/FrozenLake-v0", {"model": {"encoding": "amplitude", "layers": 1}, "tau": 0.1}, {"loss": "huber"}, None),
        (
            "CartPole-v1",
            {"double": True, "n_step": 3, "batch_size": 11},
            {"loss": keras.losses.Huber(0.3, "sum"), "learning_rates": {"output_scale": 0.1, "angles": 0.002}},
            lambda: optimizers.RMSprop(optimizers.schedules.PiecewiseConstantDecay([10], [0.02, 0.001])),
        ),
    ],
)
def test_engines_agree_after_30_updates(name, options, compiled, optimizer, reference):
    env, results = gym.make(name), []
    env.observation_space.seed(0)
    observations = [env.observation_space.sample() for _ in range(16)]
    for engine in engines(reference, "fused"):
        exploration = vq.ConstantEpsilon(epsilon=0.5)
        agent = make_agent(
            env, engine, optimizer=optimizer and optimizer(), compiled=compiled, exploration=exploration, **options
        )
        start = agent.predict(observations)
        history = agent.fit(env, steps=agent.options.batch_size + 33, verbose=0).history
        results.append(
            (
                agent.predict(observations),
                history["length"],
                agent.optimizer.iterations.numpy(),
                agent.optimizer.lr.numpy(),
            )
        )
    np.testing.assert_allclose(results[0][0], results[1][0], atol=5e-3)
    assert results[0][1:] == results[1][1:] and results[0][2] >= 30
    assert np.abs(results[0][0] - start).max() > 0.1


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid", "linear"])
@pytest.mark.parametrize("bias", [True, False])
def test_dense_gradients_match_keras(activation, bias, reference):
    rng = np.random.default_rng(0)
    model = vq.MLP.for_env(gym.make("Acrobot-v1"), hidden=[7, 5], activation=activation, bias=bias, seed=0)
    states, after = rng.normal(size=(2, 13, 6)).astype(np.float32)
    memory = transitions_of(states, rng.integers(0, 3, 13), rng.normal(size=13), rng.random(13), after)
    fused, expected = (engine_gradient(model, memory, engine) for engine in engines("fused", reference))
    np.testing.assert_allclose(np.r_[fused], np.r_[expected], atol=1e-5)


def test_a_plain_sequential_model_runs_on_both_engines(lake, tmp_path, reference):
    values = []
    for engine in engines(reference, "fused"):
        keras.utils.set_random_seed(0)
        agent = vq.DQN(keras.Sequential([keras.layers.Dense(8, "tanh"), keras.layers.Dense(4)]), batch_size=4, seed=0)
        agent.compile(engine=engine)
        agent.fit(lake, steps=40, verbose=0)
        agent.save(tmp_path / "plain.keras")
        values.append(vq.load(tmp_path / "plain.keras").predict(range(16)))
    np.testing.assert_allclose(*values, atol=1e-4)


def test_a_group_rate_scales_only_its_group(lake, engine):
    model = vq.QNetwork.for_env(lake, init_spread=1.0, seed=0)
    memory = transitions_of(model.encoding([3]), [1], [2.0])
    plain, scaled = (engine_gradient(model, memory, engine, learning_rates=rates)[1] for rates in ({}, {"bias": 0.25}))
    np.testing.assert_allclose(scaled, plain * ([1] * 24 + [0.25] * 4), atol=1e-6)
    with pytest.raises(ValueError, match="did you mean 'angles'"):
        make_agent(lake, engine, compiled={"learning_rates": {"angle": 0.1}})


def test_callbacks_see_current_state_and_their_changes_take_effect(lake, reference):
    def run(engine):
        agent, seen = make_agent(lake, engine), []
        model, optimizer = agent.network, agent.optimizer

        def meddle(step, logs):
            seen.append(flat([*model.get_weights(), *optimizer.variables]))
            if agent.steps == 10:
                model.set_weights([weight / 2 for weight in model.get_weights()])
                optimizer.variables[1].assign(tf.ones(24))
            if agent.steps == 15:
                optimizer.learning_rate = 0.0

        agent.fit(lake, steps=20, callbacks=[keras.callbacks.LambdaCallback(on_batch_end=meddle)], verbose=0)
        return np.array(seen)

    fused, expected = map(run, engines("fused", reference))
    np.testing.assert_allclose(fused, expected, atol=5e-3)
    assert (fused[15, :28] == fused[19, :28]).all() and (fused[13, :28] != fused[14, :28]).any()


def test_a_run_can_switch_engines(lake, reference):
    straight, switched = make_agent(lake), make_agent(lake)
    straight.fit(lake, episodes=6, verbose=0)
    for engine in engines("fused", reference, "fused"):
        switched.compile(switched.optimizer, engine=engine)
        switched.fit(lake, episodes=2, verbose=0)
    np.testing.assert_allclose(switched.predict(range(16)), straight.predict(range(16)), atol=5e-3)


@needs_tfq
@pytest.mark.parametrize(
    "compiled",
    [
        lambda: {"optimizer": optimizers.Nadam(0.1, epsilon=0.01)},
        lambda: {"optimizer": optimizers.legacy.SGD(0.1)},
        lambda: {"optimizer": optimizers.SGD(0.1, use_ema=True)},
        lambda: {"optimizer": optimizers.SGD(0.1), "loss": "mae"},
    ],
)
def test_other_optimizers_and_losses_train_alike_on_both_engines(lake, compiled):
    values = []
    for engine in ("tfq", "fused"):
        agent = vq.DQN(vq.QNetwork.for_env(lake, init_spread=1.0, rotations="y", seed=0), batch_size=2, seed=0)
        agent.compile(engine=engine, **compiled())
        agent.fit(lake, steps=8, verbose=0)
        values.append(agent.predict(range(16)))
    assert agent.path == ("kernels" if "loss" in compiled() else "operation")
    np.testing.assert_allclose(*values, atol=5e-3)


@pytest.mark.parametrize(
    ("options", "path"),
    [
        ({"trainable": False}, "kernels"),
        ({"kernel_regularizer": "l2"}, "operation"),
        ({"activity_regularizer": "l1"}, "operation"),
        ({"kernel_constraint": "non_neg"}, "operation"),
        ({"activation": "elu"}, "kernels"),
        ({"activation": "softmax"}, "operation"),
    ],
)
def test_layer_settings_are_obeyed(lake, options, path, reference):
    results = []
    for engine in engines(reference, "fused"):
        keras.utils.set_random_seed(0)
        agent = vq.DQN(
            keras.Sequential([keras.layers.Dense(3, **options), keras.layers.Dense(4)]), batch_size=2, seed=0
        )
        agent.compile(optimizers.SGD(0.1), engine=engine)
        agent.fit(lake, steps=10, verbose=0)
        results.append(flat(agent.get_weights()))
    assert agent.path == path
    np.testing.assert_allclose(*results, atol=1e-5)


def test_a_layer_frozen_between_fits_stays_and_the_agent_still_saves(lake, engine, tmp_path):
    agent = make_agent(lake, engine, optimizer=optimizers.Adam(0.1))
    agent.fit(lake, steps=10, verbose=0)
    agent.network.quantum.trainable = False
    before = agent.network.symbol_values(), agent.network.head.bias.numpy()
    agent.fit(lake, steps=10, verbose=0)
    assert agent.network.symbol_values() == before[0] and (agent.network.head.bias.numpy() != before[1]).any()
    agent.save(tmp_path / "frozen.keras")
    for twin in (agent, loaded := vq.load(tmp_path / "frozen.keras")):
        twin.fit(lake, steps=10, verbose=0)
    assert (loaded.predict(range(16)) == agent.predict(range(16))).all()


def test_too_many_qubits_are_refused_with_the_estimate():
    with pytest.raises(ValueError, match=r"24 qubits needs about 2\.00 GiB"):
        make_agent(Scripted(), model={"qubits": 24, "layers": 1})


def test_a_new_circuit_shape_compiles_nothing(lake):
    make_agent(lake).fit(lake, steps=10, verbose=0)
    compiled = len(dqn_kernels.update.signatures)
    env = gym.make("Acrobot-v1")
    make_agent(env, model={"qubits": 5, "layers": 3}, optimizer=optimizers.Adam()).fit(env, steps=10, verbose=0)
    assert len(dqn_kernels.update.signatures) == compiled


def test_replay_draws_uniformly_without_replacement_from_the_latest():
    memory, state = ReplayBuffer(6, 1, 1, 4, seed=1), np.zeros(1, np.float32)
    for reward in range(9):
        memory.add(state, 0, float(reward), 1.0, state)
    counts = np.zeros(9)
    for _ in range(3000):
        memory.draw()
        assert len(set(memory.batch)) == 4
        counts[memory.rewards[memory.batch].astype(int)] += 1
    np.testing.assert_allclose(counts / 3000, [0] * 3 + [4 / 6] * 6, atol=0.03)
