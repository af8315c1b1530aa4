"""The evolution strategy, and what the learner gives it."""

import itertools
import json
import os
import signal
import warnings

import gymnasium as gym
import numpy as np
import pytest
from backends import Vendor
from conftest import Scripted, engines, flat
from scipy import stats
from tasks import Side
from test_masks import Guarded
from test_policies import Aim, Sides

import tfq_vqdqn as vq
from tfq_vqdqn.algorithms.evolution import centred_ranks
from tfq_vqdqn.models.backend import keras, tf


def es_agent(env, model=None, optimizer=None, compiled=None, **options):
    model = model or vq.QNetwork.for_env(env, seed=0, layers=1)
    agent = vq.EvolutionStrategy(model, seed=0, **{"population": 4, "sigma": 0.3, **options})
    agent.compile(optimizer or keras.optimizers.Adam(0.1), **{"engine": "fused", **(compiled or {})})
    return agent


class Dial(gym.Env):
    """Always shows (1, 0), and pays the action itself."""

    observation_space, action_space = gym.spaces.Box(0, 1, (2,)), gym.spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, length=1):
        self.length, self.taken = length, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([1, 0]), {}

    def step(self, action):
        self.time += 1
        self.taken.append(float(action[0]))
        return np.float32([1, 0]), self.taken[-1], self.time == self.length, False, {}


def linear(**options):
    """On a `Dial`, its action is its first weight."""
    weights = keras.initializers.Constant([[1.0], [2.0]])
    return keras.Sequential([keras.layers.Dense(1, None, False, weights, input_shape=(2,), **options)])


def test_ranks_are_centred_and_ties_share_one():
    assert centred_ranks(np.array([3.0, 100, -7, 3, 5])).tolist() == [-0.125, 0.5, -0.5, -0.125, 0.25]
    assert not centred_ranks(np.full(4, 9.0)).any()


def test_an_update_by_hand(engine):
    class GivenNoise(vq.EvolutionStrategy):
        def noise(self, generation):
            return 0 * super().noise(generation) + [[1, 2], [-1, -2], [-3, 1], [3, -1]]

    agent = GivenNoise(linear(), population=4, sigma=0.5, seed=0)
    agent.compile(keras.optimizers.SGD(0.3), engine=engine)
    history = agent.fit(Dial(), episodes=4, verbose=0).history
    assert history["return"] == [1.5, 0.5, -0.5, 2.5]
    np.testing.assert_equal(history["loss"], [np.nan, np.nan, np.nan, -1])
    # The ranks are 1/6, -1/6, -1/2 and 1/2. They weigh the noise to (10/3, -1/3), which is divided by 4 * 0.5.
    np.testing.assert_allclose(flat(agent.get_weights()), [1 + 0.3 * 5 / 3, 2 - 0.3 / 6], rtol=1e-6)


def test_members_are_mirrored_pairs_with_normal_noise():
    agent = es_agent(env := Dial(), linear(), population=600, sigma=0.25)
    agent.fit(env, episodes=600, verbose=0)
    offsets = np.array(env.taken) - 1
    np.testing.assert_allclose(offsets[::2], -offsets[1::2], atol=1e-6)
    assert stats.kstest(offsets[::2], stats.norm(0, 0.25).cdf).pvalue > 0.01


def test_gamma_discounts_the_return_that_members_are_ranked_by():
    agent = es_agent(env := Scripted(rewards=(1.0, 2.0, 4.0), length=3), gamma=0.5)
    assert agent.fit(env, episodes=4, verbose=0).history["loss"][-1] == -3


@pytest.mark.parametrize(("task", "least"), [(Side, 18), (Sides, 16.5), (Aim, -30)])
def test_each_kind_of_action_is_learned(task, least):
    agent = es_agent(task(), vq.MLP.for_env(task(), seed=0, hidden=[]), population=16, environments=3)
    agent.fit(task, steps=10_000, verbose=0)
    assert agent.evaluate(task).mean_return >= least
    assert task.action_space.contains(agent.choose([0.5, 0.5]))


def test_a_model_without_gradients_is_learned():
    model = keras.Sequential([keras.layers.Dense(2, tf.sign, False, keras.initializers.Zeros())])
    agent = es_agent(Side(), model, population=8)
    agent.fit(Side(length=10), steps=1200, verbose=0)
    assert agent.evaluate(Side).mean_return >= 16


def test_the_engines_and_paths_agree(reference):
    results = []
    for engine in engines(reference, "fused"):
        agent = es_agent(env := Side(length=5), compiled={"engine": engine, "learning_rates": {"bias": 0.01}})
        agent.fit(env, episodes=12, verbose=0)
        results.append((agent.path == "kernels", agent.log["return"], agent.learner.flat_weights()))
    assert [result[0] for result in results] == [False, True] and results[0][1] == results[1][1]
    np.testing.assert_allclose(results[0][2], results[1][2], atol=1e-4)


def test_callbacks_and_evaluation_see_the_centre(engine):
    agent, seen = es_agent(env := Dial(length=3), linear(), compiled={"engine": engine}), []
    watcher = keras.callbacks.LambdaCallback(
        on_batch_end=lambda step, logs: seen.append(flat(agent.network.get_weights()))
    )
    evaluation = vq.GreedyEvaluation(lambda: Dial(length=3), per="step")
    agent.fit(env, steps=11, callbacks=[watcher, evaluation], verbose=0)
    assert np.array(seen).tolist() == [[1, 2]] * 11 and 1 not in env.taken
    assert [score for *_, score in evaluation.records] == [3] * 11


def test_a_member_that_the_budget_cuts_off_plays_again():
    whole, parted = (es_agent(Dial(), linear()) for _ in range(2))
    whole.fit(Dial(length=3), episodes=8, verbose=0)
    parted.fit(Dial(length=3), steps=5, verbose=0)
    parted.fit(Dial(length=3), episodes=7, verbose=0)
    assert flat(parted.get_weights()).tolist() == flat(whole.get_weights()).tolist() != [1, 2]


@pytest.mark.parametrize("budget", [{"episodes": 3}, {"steps": 7}], ids=str)
def test_no_member_is_lost_among_environments_of_unequal_pace(budget):
    agent = es_agent(Dial(), linear())
    for _ in range(5):
        agent.fit([Dial(length) for length in (1, 1, 2, 3, 9)], **budget, verbose=0)
    agent.fit(Dial(), episodes=len(agent.waiting), verbose=0)
    assert agent.optimizer.iterations.numpy() == agent.generations > 3 and not agent.returns


@pytest.mark.parametrize("form", ["info", "method", "observation"])
def test_masks_hold_in_a_vector_environment(form):
    envs = gym.vector.SyncVectorEnv([lambda: Guarded(form)] * 2)
    agent = es_agent(envs, vq.MLP.for_env(envs, seed=0), sigma=3.0)
    assert agent.fit(envs, steps=30, verbose=0).history["return"] == [-3] * 10
    assert [env.breaches for env in envs.envs] == [0, 0] and agent.optimizer.iterations.numpy() == 2


def test_a_frozen_layer_is_neither_perturbed_nor_trained(engine):
    model = keras.Sequential([linear(), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    agent = es_agent(env := Dial(), model, compiled={"engine": engine})
    agent.bind(env)
    agent.fit(env, episodes=2, verbose=0)
    model.layers[1].trainable = False  # in the middle of a generation
    agent.fit(env, episodes=6, verbose=0)
    assert all(env.taken[:2]) and not any(env.taken[2:])
    assert agent.get_weights()[1] == 0 and flat(agent.get_weights()[:1]).tolist() != [1, 2]


def test_learning_rates_scale_the_steps_of_their_groups():
    steps = []
    for rates in ({}, {"dense": 0.01}):
        agent = es_agent(Dial(), linear(name="dense"), compiled={"learning_rates": rates})
        agent.fit(Dial(), episodes=4, verbose=0)
        steps.append(flat(agent.get_weights()) - [1, 2])
    np.testing.assert_allclose(np.abs(steps), [[0.1, 0.1], [0.01, 0.01]], rtol=1e-3)  # Adam's first step is its rate


def test_a_given_gradient_meets_regularizers_and_constraints():
    model = linear(kernel_regularizer=keras.regularizers.L2(0.5), kernel_constraint=keras.constraints.NonNeg())
    agent = es_agent(Dial(), model, keras.optimizers.SGD(0.25))
    agent.bind(Dial())
    agent.learner.apply_gradient([8, 2])
    assert flat(agent.get_weights()).tolist() == [0, 2 - 0.25 * (2 + 2)]


def test_a_model_with_an_activity_regularizer_trains():
    agent = es_agent(Dial(), linear(activity_regularizer="l2"))
    agent.fit(Dial(), episodes=4, verbose=0)
    assert agent.get_weights()[0][0] == pytest.approx(1.1, abs=1e-3)


@pytest.mark.parametrize(("gradient", "message"), [([1.0], "each of the 2 trainable"), ([1, np.nan], "NaN")])
def test_a_bad_gradient_changes_nothing(gradient, message, engine):
    agent = es_agent(Dial(), linear(), compiled={"engine": engine})
    agent.bind(Dial())
    with pytest.raises(ValueError, match=message):
        agent.learner.apply_gradient(gradient)
    assert flat(agent.get_weights()).tolist() == [1, 2]


def test_a_new_population_starts_with_the_next_generation():
    agent = es_agent(Dial(), linear())
    agent.fit(Dial(), episodes=1, verbose=0)
    agent.population = 2
    agent.fit(Dial(), episodes=7, verbose=0)
    assert np.flatnonzero(np.isfinite(agent.log["loss"])).tolist() == [3, 5, 7]


def test_an_odd_population_is_refused():
    with pytest.raises(ValueError, match="must be even"):
        vq.EvolutionStrategy(linear(), population=5)


def test_it_has_no_distribution_to_sample():
    with pytest.raises(ValueError, match="deterministic"):
        es_agent(Side()).evaluate(Side(), sample=True)


@pytest.mark.parametrize(
    "changes",
    [
        {"agent.environments": 3, "env.wrappers": ["NormalizeObservation"]},
        {"env.id": "Pendulum-v1", "classical_twin": True},
        {"device": {"name": "valencia", "shots": 32}, "model.layers": 1},
    ],
    ids=str,
)
def test_a_run_resumes_exactly_in_the_middle_of_a_generation(changes, tmp_path):
    def train(name, *callbacks):
        agent = {"kind": "es", "population": 6, "max_episode_steps": 15}
        source = {"env.id": "CartPole-v1", "agent": agent, "engine": "fused", "train.steps": 300, "test.episodes": 1}
        options = {"out": tmp_path / name, "resume": True, "callbacks": callbacks, "verbose": 0}
        return vq.train(source, overrides=changes, **options)

    steps = itertools.count()

    def interrupt(step, logs):
        if next(steps) == 130:
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(SystemExit):
        train("broken", keras.callbacks.LambdaCallback(on_batch_end=interrupt))
    assert 0 < np.isnan(flat(vq.load(tmp_path / "broken/checkpoint.keras").returns.values())).mean() < 1
    resumed, unbroken = train("broken"), train("unbroken")
    np.testing.assert_equal(resumed.history.history, unbroken.history.history)
    np.testing.assert_equal(resumed.agent.get_weights(), unbroken.agent.get_weights())


def on_backend(vendor, **options):
    with warnings.catch_warnings(action="error", category=UserWarning):  # there is no parameter shift to warn of
        return es_agent(Side(), compiled={"engine": None, "device": vq.Device(vendor, 10, **options)}, population=2)


def test_a_backend_runs_one_circuit_a_step_and_none_for_an_update(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    agent = on_backend(vendor := Vendor())
    agent.fit(Side(length=2), steps=6, verbose=0)
    assert vendor.sizes == [1] * 6 and agent.optimizer.iterations.numpy() == 1
    assert agent.cost_of_training(6)[:2] == (6, 6) and agent.hardware_cost(evaluation_steps=5) == 11


def test_training_past_a_hardware_budget_sends_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="budget"):
        on_backend(vendor := Vendor(), budget=50).fit(Side(), steps=6, verbose=0)
    assert not vendor.sizes


def test_a_failed_reading_leaves_the_centre_in_place_and_the_member_its_turn(engine, monkeypatch):
    whole, broken = (es_agent(Dial(), linear(), compiled={"engine": engine}) for _ in range(2))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(broken.learner, "outputs", lambda features: 1 / 0)
        broken.fit(Dial(), episodes=4, verbose=0)
    assert flat(broken.get_weights()).tolist() == [1, 2]
    for agent in (whole, broken):
        agent.fit(Dial(), episodes=4, verbose=0)
    assert flat(broken.get_weights()).tolist() == flat(whole.get_weights()).tolist() != [1, 2]


def test_an_export_is_that_of_the_centre(tmp_path):
    agent = es_agent(env := Aim(length=2))
    agent.fit(env, episodes=6, verbose=0)
    own, plain = (
        vq.export(source, tmp_path / name, 3, [[0.5, 0]]) for name, source in {"a": agent, "b": agent.network}.items()
    )
    assert own.with_name("program.qasm").read_text() == plain.with_name("program.qasm").read_text()
    assert list(json.loads(own.read_text())["policy"]) == ["actions"]


def test_a_search_covers_its_options(tmp_path, here):
    changes = {"agent.kind": "es", "train.steps": 30, "evaluation": False, "test.episodes": 1}
    trials = vq.tune({"preset": "default", "env": Scripted}, tmp_path, 3, 1, 1, overrides=changes, verbose=0).trials
    assert set(trials["status"]) == {"finalist"} and "agent.gamma" not in trials
    assert trials["agent.sigma"].count() == trials["agent.population"].count() == 2


def test_it_stands_in_a_study_with_its_controls(tmp_path, here):
    variants = {"es": {}, "frozen": {"model.frozen": True}, "twin": {"classical_twin": True, "test.devices": []}}
    test = {"episodes": 1, "devices": [{"name": "lima", "simulator": "fused"}]}
    study = vq.study({"preset": "cartpole-es", "train.steps": 200, "test": test, "variants": variants}, tmp_path, 1, 1)
    runs = study.results.set_index("variant")
    assert (study.finished, study.failed) == (3, 0) and runs.loc["twin", "circuit_evaluations"] == 0
    assert runs.loc["es", "circuit_evaluations"] == 200 + runs.loc["es", "evaluation_steps"]
