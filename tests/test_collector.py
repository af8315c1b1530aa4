"""Environments as people write and wrap them, one at a time and many at once."""

import gymnasium as gym
import numpy as np
import pytest
from conftest import flat, make_agent
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from tasks import Follow, Side, side_agent, small_ppo

import tfq_vqdqn as vq


class Changing(gym.Wrapper):
    """Changes one entry of what `step` returns."""

    def __init__(self, place, change):
        super().__init__(Follow(spaces.Discrete(2)))
        self.place, self.change = place, change

    def step(self, action):
        result = list(super().step(action))
        result[self.place] = self.change(result[self.place])
        return tuple(result)


def returns_of(env, steps=30, **options):
    return small_ppo(env, **options).fit(env, steps=steps, verbose=0).history["return"]


@pytest.mark.parametrize("place", [1, 2, 3], ids=["reward", "terminated", "truncated"])
def test_an_array_of_one_entry_counts_as_that_entry(place):
    assert returns_of(Changing(place, lambda value: np.array([value]))) == returns_of(Follow(spaces.Discrete(2)))


@pytest.mark.parametrize("reward", [None, np.ones(2), "high", float("nan")], ids=repr)
def test_a_reward_that_is_not_one_number_is_named(reward):
    with pytest.raises(ValueError, match="reward"):
        returns_of(Changing(1, lambda _: reward))


class FourValues(Follow):
    def step(self, action):
        return super().step(action)[:4]


class ResetWithoutSeed(Follow):
    def reset(self):
        return super().reset()


class ResetWithoutInfo(Follow):
    def reset(self, **options):
        return super().reset(**options)[0]


@pytest.mark.parametrize(
    ("task", "rule"), [(FourValues, "terminated, truncated"), (ResetWithoutSeed, "seed"), (ResetWithoutInfo, "info")]
)
def test_an_old_style_environment_is_told_the_rule_that_it_breaks(task, rule):
    for train in (lambda: returns_of(task()), lambda: vq.train(task, engine="fused", steps=10, verbose=0)):
        with pytest.raises(ValueError, match=rule):
            train()


def cartpole():
    return gym.make("CartPole-v1")


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrappers.NormalizeReward(cartpole()),
        lambda: wrappers.ClipReward(wrappers.NormalizeReward(cartpole()), -0.1, 0.1),
        lambda: SyncVectorEnv([lambda: wrappers.NormalizeReward(cartpole())] * 3),
        lambda: wrappers.vector.NormalizeReward(SyncVectorEnv([cartpole] * 3)),
    ],
    ids=["plain", "clipped", "inside a vector", "around a vector"],
)
def test_training_returns_are_in_the_tasks_units_under_normalised_rewards(make):
    history = small_ppo(env := make()).fit(env, steps=200, verbose=0).history
    assert history["return"] == pytest.approx(history["length"])  # CartPole pays 1 for each step


def test_a_runs_test_is_in_the_tasks_units_under_normalised_rewards():
    config = {"env": {"id": "CartPole-v1", "wrappers": ["NormalizeReward"]}, "test": {"episodes": 5, "steps": 0}}
    run = vq.train(config, engine="fused", steps=200, verbose=0)
    assert run.result["mean_return"] == run.agent.evaluate(wrappers.NormalizeReward(cartpole()), 5).mean_return >= 8


def test_normalisers_inside_a_vector_environment_are_shared_and_saved(tmp_path):
    envs = SyncVectorEnv([lambda: wrappers.NormalizeObservation(Side(90, 110, centre=100))] * 3)
    agent = small_ppo(envs)
    agent.fit(envs, steps=300, verbose=0)
    agent.save(tmp_path / "agent.keras")
    loaded = vq.load(tmp_path / "agent.keras")
    assert loaded.statistics["observation-0.count"] >= 300
    np.testing.assert_allclose(loaded.statistics["observation-0.mean"], 100, atol=0.2)
    with pytest.raises(ValueError, match="NormalizeObservation"):
        loaded.evaluate(Side(90, 110, centre=100))


class Masked(Follow):
    def __init__(self):
        super().__init__(spaces.Discrete(3))

    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": np.int8([1, 1, 0])}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": np.int8([1, 1, 0])}


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_masks_hold_when_a_vector_environments_infos_are_a_list(mode):
    envs = SyncVectorEnv([Masked] * 3, autoreset_mode=mode)
    returns_of(wrappers.vector.DictInfoToList(envs), steps=150)
    assert {int(action) for env in envs.envs for action in env.taken} == {0, 1}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_step_limit_holds_in_a_vector_environment(mode):
    envs = SyncVectorEnv([lambda: Follow(length=100)] * 2, autoreset_mode=mode)
    assert small_ppo(envs, max_episode_steps=7).fit(envs, episodes=6, verbose=0).history["length"] == [7] * 6


def test_dqn_learns_on_several_environments():
    envs = [Side() for _ in range(4)]
    agent = side_agent(envs[0])
    agent.fit(envs, steps=2000, verbose=0)
    assert [env.steps for env in envs] == [500] * 4
    assert agent.evaluate(Side).mean_return > 18


def test_n_step_returns_do_not_mix_environments():
    envs = [Side(length=3), Side(length=3)]
    envs[0].prize, envs[1].prize = 1.0, 100.0
    agent = make_agent(envs[0], n_step=3, gamma=1.0, memory=500)
    agent.fit(envs, steps=300, verbose=0)
    assert set(agent.buffer.get_state()["rewards"].tolist()) == {0, 1, 2, 3, 100, 200, 300}


def with_dropout(env):
    layers = vq.keras.layers
    vq.keras.utils.set_random_seed(0)
    model = vq.keras.Sequential([vq.keras.Input(4), layers.Dense(8, "tanh"), layers.Dropout(0.3), layers.Dense(2)])
    agent = vq.DQN(model, seed=0)
    agent.compile("adam", engine="fused")
    return agent


@pytest.mark.parametrize(
    ("build", "make"),
    [
        (with_dropout, cartpole),
        (lambda env: make_agent(env, n_step=3, environments=3), cartpole),
        (lambda env: small_ppo(env, environments=3, rollout=32), lambda: wrappers.NormalizeReward(cartpole())),
        (lambda env: small_ppo(env, environments=3, rollout=32), lambda: wrappers.NormalizeObservation(cartpole())),
    ],
    ids=["dropout", "dqn on three", "normalised rewards", "normalised observations"],
)
def test_a_checkpoint_in_mid_run_continues_exactly(build, make, tmp_path):
    agent, path = build(make()), tmp_path / "agent.keras"
    saving = vq.keras.callbacks.LambdaCallback(on_epoch_end=lambda episode, _: episode == 2 and agent.save(path))
    agent.fit(make, steps=250, callbacks=[saving], verbose=0)
    resumed = vq.load(path)
    assert resumed.steps < 200
    resumed.fit(make, steps=250 - resumed.steps, verbose=0)
    assert (flat(resumed.get_weights()) == flat(agent.get_weights())).all()
    assert resumed.log["return"] == agent.log["return"]
