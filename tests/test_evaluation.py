"""Evaluation scores the environment that training sees."""

import threading

import gymnasium as gym
import numpy as np
import pytest
from conftest import Scripted, flat, make_agent
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from tasks import Side, side_agent, trained

import tfq_vqdqn as vq


class Rebuilt(Side, gym.utils.EzPickle):
    def __init__(self):
        Side.__init__(self)
        gym.utils.EzPickle.__init__(self)


def normalised():
    return NormalizeReward(NormalizeObservation(Side(-np.inf, np.inf, 300, 50)))


@pytest.mark.parametrize("options", [{"every": 20}, {"every": 333, "per": "step"}])
def test_the_training_environment_itself_is_scored(options):
    base = Rebuilt()
    base.prize, base.lock = 100, threading.Lock()
    env = gym.wrappers.TransformReward(base, lambda reward: reward * (base.time <= 10))
    trained(env, 1500, [evaluation := vq.GreedyEvaluation(**options)])
    assert 900 <= evaluation.best_return <= 1000 and base.steps == 1500 + evaluation.steps_spent


@pytest.mark.parametrize("options", [{}, {"target": 19, "stop": True, "keep_best": False}])
def test_weights_that_wait_for_the_episodes_end_score_as_on_a_second_environment(options):
    def run(second):
        evaluation = vq.GreedyEvaluation(second, every=7, per="step", **options)
        env = NormalizeObservation(Side())
        agent = trained(env, 300, [evaluation])
        return evaluation.records, flat(agent.get_weights()).tolist(), agent.statistics["observation-0.mean"].tolist()

    assert run(None) == run(NormalizeObservation(Side())) == run(lambda: NormalizeObservation(Side()))


def test_normalising_statistics_stay_with_the_agent(tmp_path):
    env = normalised()
    agent = trained(env, 1000)
    count, score = env.env.obs_rms.count, agent.evaluate(env, 3).returns
    assert env.env.obs_rms.count == count and env.update_running_mean and env.env.update_running_mean
    agent.save(tmp_path / "agent.keras")
    loaded, fresh = vq.load(tmp_path / "agent.keras"), normalised()
    assert loaded.evaluate(fresh, 3).returns == score and fresh.env.obs_rms.count < 1
    assert loaded.evaluate(normalised().env, 10).mean_return >= 18
    agent.fit(env, steps=200, verbose=0)
    loaded.fit(fresh, steps=200, verbose=0)
    assert (flat(agent.get_weights()) == flat(loaded.get_weights())).all()
    with pytest.raises(ValueError, match="NormalizeObservation"):
        loaded.evaluate(Side())


def test_evaluating_in_the_middle_of_a_normalised_episode_changes_nothing():
    def run(peeks):
        agent = side_agent(env := normalised())
        peek = vq.keras.callbacks.LambdaCallback(
            on_batch_end=lambda step, logs: step in peeks and agent.evaluate(env, 1)
        )
        agent.fit(env, steps=100, callbacks=[peek], verbose=0)
        return flat(agent.get_weights()).tolist()

    assert run([]) == run([3, 19])


def test_one_callback_starts_afresh_for_each_agent():
    env, evaluation = Side(), vq.GreedyEvaluation(episodes=5)
    first, second = trained(env, 1000, [evaluation]), trained(env, 20, [evaluation], seed=1)
    assert (first.get_weights()[0] != second.get_weights()[0]).all() and len(evaluation.records) == 1


def test_a_long_time_limit_is_obeyed():
    env = gym.Wrapper(gym.wrappers.TimeLimit(Scripted(length=-1), 12_000))
    agent = vq.QLearning(env)
    assert agent.fit(env, episodes=1, verbose=0).history["length"] == agent.evaluate(env, 1).lengths == [12_000]


@pytest.mark.parametrize("make", [lambda: gym.make("CartPole-v1"), Side])
def test_a_wrappers_reset_gets_a_new_seed_for_each_episode_and_the_same_ones_in_each_run(make):
    seeds = []

    class Watching(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed, options=options)

    def run(env):
        agent = trained(env, 200)
        return flat(agent.get_weights()).tolist(), agent.evaluate(env, 3).returns

    first = run(Watching(make()))
    assert len(set(seeds) - {None}) == len(seeds) > 3
    assert run(Watching(make())) == first


def test_a_wrappers_own_seed_still_counts():
    class Fixed(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=3)

    env = Fixed(gym.make("CartPole-v1"))
    assert len(set(make_agent(env).evaluate(env, 10).returns)) == 1


def test_choose_gives_an_action_for_the_environment():
    agent = make_agent(env := Scripted(actions=gym.spaces.Discrete(3, start=5)))
    agent.bind(env)
    assert agent.choose(1) == 5 + agent.predict([1]).argmax()
