"""REINFORCE and PPO."""

import json
import os
import signal

import gymnasium as gym
import numpy as np
import pytest
from backends import Vendor
from conftest import Scripted, engines, flat
from gymnasium.vector import AutoresetMode
from scipy import stats
from tasks import Side
from test_masks import Guarded

import tfq_vqdqn as vq
from tfq_vqdqn.algorithms.policy_gradient import generalised_advantages
from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.rl.spaces.actions import SeveralActions

SETTINGS = {"PPO": {"rollout": 64, "batch_size": 32}, "REINFORCE": {"batch_episodes": 4}}


class Aim(Side):
    """The best action is 12 where the first reading is positive, and else 7. The best return is 0."""

    action_space = gym.spaces.Box(5, 13, (1,))

    def step(self, action):
        assert self.action_space.contains(action)
        miss = abs(action[0] - (12 if self.reading[0] > 0 else 7))
        observation, _, *rest = super().step(0)
        return observation, -miss, *rest


class Sides(Side):
    """One part of the action for each reading."""

    action_space = gym.spaces.MultiDiscrete([2, 3], start=[0, 5])

    def step(self, action):
        assert self.action_space.contains(action)
        second = action[1] == (7 if self.reading[1] > 0 else 5)
        observation, first, *rest = super().step(action[0])
        return observation, (first + second) / 2, *rest


def policy_agent(env, kind="PPO", engine="fused", network=None, rate=0.03, compiled=None, **options):
    model = (network or vq.Hybrid).for_env(env, seed=0, **{} if network is vq.MLP else {"qubits": 2, "layers": 1})
    agent = getattr(vq, kind)(model, seed=0, **{"gamma": 0.0, "critic_hidden": [8], **SETTINGS[kind], **options})
    agent.compile(**{"optimizer": keras.optimizers.Adam(rate), "engine": engine, **(compiled or {})})
    return agent


def test_advantages_by_hand():
    rewards, values, after = np.array([[1.0, 2, 4, 8, 1], [1, 1, 2, 2, 0], [1, 2, 6, 9, 4]])
    terminated, ended = np.array([[0, 0, 0, 1, 0], [0, 0, 1, 1, 0]], bool)
    # The errors are 0.5, 2, 5 (a time limit bootstraps), 6 (a terminal state does not) and 3.
    found = generalised_advantages(rewards, values, after, terminated, ended, gamma=0.5, gae_lambda=0.5)
    assert found.tolist() == [0.5 + 3.25 / 4, 2 + 5 / 4, 5, 6, 3]
    ones, never = np.ones(37), np.zeros(37, bool)
    assert generalised_advantages(ones, 0 * ones, 0 * ones, never, never, 1, 1).tolist() == list(range(37, 0, -1))


def test_losses_by_hand():
    logs, advantages = tf.math.log([1.5, 0.5, 1.5, 0.5]), tf.constant([1.0, 1, -1, -2])
    clipped, plain = (policy_agent(Side(), kind).policy_loss(logs, tf.zeros(4), advantages) for kind in SETTINGS)
    assert float(clipped) == pytest.approx(-(1.2 + 0.5 - 1.5 - 1.6) / 4)
    assert float(plain) == pytest.approx(np.log(0.5) / 4)


TWO_PARTS = vq.Categorical(SeveralActions([2, 3], [0, 0], [2]), inverse_temperature=2.0)
OUTPUTS, ALLOWED = np.log(np.float32([[1, 3, 1, 9, 4]])) / 2, np.array([[1, 1, 1, 0, 1]], bool)


def test_a_masked_softmax_is_sampled_with_its_probabilities():
    drawn = np.array(TWO_PARTS.sample(np.tile(OUTPUTS, (20000, 1)), [ALLOWED[0]] * 20000, np.random.default_rng(0)))
    shares = flat([np.bincount(part) / len(part) for part in drawn.T])
    np.testing.assert_allclose(shares, [0.25, 0.75, 0.2, 0, 0.8], atol=0.01)


def test_a_masked_softmax_has_scipys_log_probability_and_entropy():
    found = TWO_PARTS.log_prob_and_entropy(OUTPUTS, np.array([[1, 0]]), ALLOWED)
    np.testing.assert_allclose(flat(found), [np.log(0.15), stats.entropy([1, 3]) + stats.entropy([1, 4])], atol=1e-6)


def test_a_gaussian_has_scipys_log_probability_and_entropy():
    normal, log_std = stats.norm([0, 1], [1, 0.5]), np.log(np.float32([[1, 0.5]]))
    found = vq.Gaussian(log_std).log_prob_and_entropy(np.float32([[0, 1]]), np.float32([[2, 2]]), None, log_std)
    np.testing.assert_allclose(flat(found), [normal.logpdf(2).sum(), normal.entropy().sum()], atol=1e-5)


def test_the_distance_of_two_gaussians_is_their_total_variation():
    distance = vq.Gaussian(np.zeros(1)).distance(np.zeros(1), np.ones(1), None)
    assert distance == pytest.approx(2 * stats.norm.cdf(0.5) - 1)


@pytest.mark.parametrize("kind", SETTINGS)
@pytest.mark.parametrize(("task", "least"), [(Side, 18.5), (Sides, 17.5), (Aim, -16)])
def test_each_kind_of_action_is_learned(kind, task, least):
    agent = policy_agent(task(), kind, environments=3)
    agent.fit(task, steps=12_000, callbacks=[vq.GreedyEvaluation(every=100, episodes=4)], verbose=0)
    assert agent.evaluate(task).mean_return >= least
    assert task.action_space.contains(agent.choose([0.5, 0.5]))


@pytest.mark.parametrize(("ending", "value"), [("truncated", 2), ("terminated", 1)])
def test_the_critic_bootstraps_at_a_time_limit(ending, value):
    agent = policy_agent(env := Scripted(observations=[0], length=1, ending=ending), gamma=0.5, rate=0.01)
    agent.fit(env, steps=8000, verbose=0)
    mean, std = agent.return_scale.mean_and_std()
    output = float(agent.critic.from_features(agent.encoding([0]))[0, 0])
    assert mean + std * output == pytest.approx(value, abs=0.03)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("form", ["info", "method", "observation"])
def test_a_vector_environment_gives_no_false_transition_and_its_masks_hold(mode, form):
    envs = gym.vector.SyncVectorEnv([lambda: Guarded(form)] * 2, autoreset_mode=mode)
    agent = policy_agent(envs, network=vq.MLP, rollout=1000)
    history = agent.fit(envs, steps=30, verbose=0).history
    steps = agent.buffer.take()
    before, after = (features[:, -4:].argmax(1) for features in (steps.observations, steps.next_observations))
    assert (after == before + 1).all() and (steps.terminated == (after == 3)).all()
    assert history["return"] == [-3] * 10 and [env.breaches for env in envs.envs] == [0, 0]


@pytest.mark.parametrize("kind", SETTINGS)
@pytest.mark.parametrize(("task", "network"), [(Side, vq.QNetwork), (Aim, vq.Hybrid)])
def test_the_engines_and_paths_agree(kind, task, network, reference):
    results = []
    for engine in engines(reference, "fused"):
        compiled = {"optimizer": keras.optimizers.SGD(0.1), "learning_rates": {"critic": 0.05}}
        agent = policy_agent(task(), kind, engine, network, compiled=compiled, critic="circuit", entropy=0.1, gamma=0.9)
        agent.bind(task())
        start = flat(agent.get_weights())
        agent.fit(task(), steps=85, verbose=0)
        results.append((agent.path, flat(agent.get_weights())))
    assert [path == "kernels" for path, _ in results] == [False, True] and (results[0][1] != start).mean() > 0.7
    for _, weights in results[1:]:
        np.testing.assert_allclose(weights, results[0][1], atol=2e-3)


def test_any_keras_models_act_and_judge_with_stock_callbacks(tmp_path):
    actor, critic = (keras.Sequential([keras.layers.Dense(4, "elu"), keras.layers.Dense(n)]) for n in (2, 1))
    agent = vq.PPO(actor, critic=critic, rollout=40, batch_size=20, seed=0)
    agent.compile(engine="fused")
    listeners = [
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.1 / (1 + epoch)),
        keras.callbacks.ModelCheckpoint(str(tmp_path / "{epoch}.keras")),
        evaluation := vq.GreedyEvaluation(every=30, per="step", keep_best=False),
    ]
    history = agent.fit(Side(), episodes=6, callbacks=listeners, verbose=0).history
    assert history["lr"] == pytest.approx([0.1 / k for k in range(1, 7)]) and len(evaluation.records) == 4
    loaded = vq.load(tmp_path / "6.keras")
    assert (flat(loaded.get_weights()) == flat(agent.get_weights())).all()
    assert agent.critic is critic and loaded.choose([0.1, 0.2]) == agent.choose([0.1, 0.2])


@pytest.mark.parametrize(
    "changes",
    [
        {"agent": {"kind": "ppo", "rollout": 64, "batch_size": 32, "environments": 3}, "env.id": "Pendulum-v1"},
        {
            "agent": {"kind": "reinforce", "batch_episodes": 3, "environments": 2},
            "env.wrappers": ["NormalizeObservation"],
        },
        {"agent": {"kind": "ppo", "rollout": 64, "critic": "circuit"}, "device": "lima", "model.layers": 1},
    ],
    ids=str,
)
def test_an_interrupted_run_resumes_exactly(changes, tmp_path):
    def train(name, *callbacks):
        source = {"env.id": "CartPole-v1", "engine": "fused", "train.steps": 300, "test.episodes": 1}
        options = {"out": tmp_path / name, "resume": True, "callbacks": callbacks, "verbose": 0}
        return vq.train(source, overrides={**changes, "agent.max_episode_steps": 25}, **options)

    class Interrupt(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if self.model.steps == 141:
                os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(SystemExit):
        train("broken", Interrupt())
    assert 140 < vq.load(tmp_path / "broken/checkpoint.keras").steps < 300
    resumed, unbroken = train("broken"), train("unbroken")
    np.testing.assert_equal(resumed.history.history, unbroken.history.history)
    np.testing.assert_equal(resumed.agent.get_weights(), unbroken.agent.get_weights())
    assert (tmp_path / "broken/policy.png").exists()


def test_noise_hardware_and_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    agent = policy_agent(env := Aim(length=2))
    agent.fit(env, steps=600, verbose=0)
    shifts = [agent.evaluate(env, 3, vq.Device("lima", scale=scale)).noise.policy_shift for scale in (0, 1, 3)]
    assert shifts[0] < 1e-5 < shifts[1] < shifts[2] < 1
    result = agent.evaluate(lambda: Aim(length=2), 3, vq.Device(vendor := Vendor(), 100))
    assert vendor.sizes == [3, 3] and result.to_dict()["changed_share"] is None
    agent.compile(device=vq.Device(vendor, 10))
    agent.fit(env, steps=2, verbose=0)
    assert vendor.sizes[2:] == [1, 1]

    policy = json.loads(vq.export(agent, "qasm", 3, [[0.5, 0]]).read_text())["policy"]
    (low,), (high,), mean = policy["actions"]["low"], policy["actions"]["high"], agent.predict([[0.5, 0]]).item()
    assert agent.choose([0.5, 0]) == pytest.approx(np.clip(low + (mean + 1) * (high - low) / 2, low, high))
    assert policy["log_std"] == agent.get_weights()[-1].tolist() != [0]


def test_policies_stand_beside_dqn_in_a_study(tmp_path, here):
    variants = {"dqn": {}, "ppo": {"agent.kind": "ppo"}, "twin": {"agent.kind": "reinforce", "classical_twin": True}}
    test = {"episodes": 1, "devices": [{"name": "lima", "simulator": "fused"}]}
    source = {"preset": "default", "env.id": "CartPole-v1", "train.steps": 200, "test": test, "variants": variants}
    assert vq.study(source, tmp_path, 1, 1, verbose=0).finished == 3
    assert "policy shift" in vq.report(tmp_path).read_text()


def test_dqn_names_ppo_for_continuous_actions():
    with pytest.raises(ValueError, match=r"continuous.*vq\.PPO"):
        vq.DQN(vq.QNetwork.for_env(Aim())).bind(Aim())
