import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import tfq_vqdqn  # noqa: F401


def rollout(env, actions):
    env.reset(seed=0)
    return [env.step(action)[:4] for action in actions]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("FrozenLake", {}),
        ("FrozenLake", {"map_name": "8x8", "is_slippery": True}),
        ("CognitiveRadio", {"channels": 2, "render_mode": "ansi"}),
        ("CognitiveRadio", {"channels": 3, "schedule": [2, 2, 0, 1, 0]}),
    ],
)
def test_gymnasium_checker(name, options):
    check_env(gym.make(f"vqdqn/{name}-v0", **options).unwrapped, skip_render_check=name == "FrozenLake")


def test_lake_rewards(lake):
    assert [step[1] for step in rollout(lake, [1, 1, 2, 2, 1, 2])] == [-0.01] * 5 + [1]
    assert rollout(lake, [2, 1])[-1] == (5, -0.2, True, False)


def test_radio_observations_and_third_collision():
    steps = rollout(gym.make("vqdqn/CognitiveRadio-v0", channels=3), [0, 0, 2, 0])
    assert steps == [(1, -1, False, False), (5, 1, False, False), (6, -1, False, False), (1, -1, True, False)]


def test_radio_step_100_is_a_time_limit():
    steps = rollout(gym.make("vqdqn/CognitiveRadio-v0"), [(t + 1) % 4 for t in range(100)])
    assert sum(step[1] for step in steps) == 100
    assert steps[-1][2:] == (False, True)


def test_radio_options_and_rendering():
    options = {"channels": 3, "schedule": [2, 0], "collision_reward": -10, "max_collisions": 1, "render_mode": "ansi"}
    env = gym.make("vqdqn/CognitiveRadio-v0", **options)
    assert rollout(env, [0]) == [(5, 1, False, False)]
    assert "A . P" in env.render()
    assert env.step(0)[1:3] == (-10, True)
    assert "X . ." in env.render()


@pytest.mark.parametrize("options", [{"channels": 1}, {"schedule": []}, {"schedule": [4]}, {"max_steps": 0}])
def test_radio_refuses_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        gym.make("vqdqn/CognitiveRadio-v0", **options)


def test_lunar_lander_is_there_with_the_box2d_extra():
    assert gym.make("LunarLander-v3").reset(seed=0)[0].shape == (8,)


@pytest.mark.parametrize("options", [{}, {"is_slippery": True}, {"desc": ["SSF", "FHG"]}], ids=str)
def test_the_lake_plays_as_gymnasiums_own_does(options):
    ours = gym.make("vqdqn/FrozenLake-v0", **options)
    theirs = gym.make("FrozenLake-v1", **{"is_slippery": False, "reward_schedule": (1.0, -0.2, -0.01), **options})
    for seed in range(20):
        assert ours.reset(seed=seed) == theirs.reset(seed=seed)
        for action in np.random.default_rng(seed).integers(4, size=12).tolist():
            assert ours.step(action) == theirs.step(action)
