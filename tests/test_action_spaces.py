"""Action spaces as people write them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from tasks import Follow, small_ppo

import tfq_vqdqn as vq

LARGEST = np.finfo(np.float32).max


@pytest.mark.parametrize(
    ("space", "centre", "wrapper"),
    [
        (spaces.Box(10, np.inf, (1,)), 12.0, gym.Wrapper),
        (spaces.Box(-np.inf, -50, (1,)), -52.0, gym.Wrapper),
        (spaces.Box(-LARGEST, LARGEST, (1,)), 0.0, gym.Wrapper),
        (spaces.Box(100, 104, (1,)), 102.0, wrappers.ClipAction),
    ],
    ids=["lower bound", "upper bound", "largest float", "hidden bounds"],
)
def test_actions_with_odd_bounds_are_learned(space, centre, wrapper):
    env = wrapper(Follow(space, centre))
    agent = small_ppo(env, gamma=0.0)
    agent.fit(env, steps=5000, callbacks=[vq.GreedyEvaluation(every=50, episodes=3)], verbose=0)
    assert agent.evaluate(env).mean_return > -3  # the best constant action gets -5


@pytest.mark.parametrize(
    "space",
    [
        spaces.MultiDiscrete([2, 3], np.int32, start=[-1, 4]),
        spaces.MultiDiscrete([[2, 3], [4, 2]], np.uint8),
        spaces.MultiBinary(3),
        spaces.MultiBinary([2, 2]),
        spaces.Box(-3, 3, (1,), np.int64),
        spaces.Box(0, 255, (2,), np.uint8),
        spaces.Box(5, np.inf, (1,)),
        spaces.Box(0.1, 0.3, (2, 2), np.float16),
        spaces.Box(np.float32([0, -np.inf]), np.float32([1, -7])),
    ],
    ids=str,
)
def test_actions_lie_in_their_space_and_vary_also_after_loading(space, tmp_path):
    agent = small_ppo(env := Follow(space))
    agent.fit(env, steps=50, verbose=0)
    agent.save(tmp_path / "agent.keras")
    taken = [*env.taken, vq.load(tmp_path / "agent.keras").choose([0.5])]
    assert all(space.contains(action) and action.dtype == space.dtype for action in taken)
    assert len({action.tobytes() for action in taken}) > 3


@pytest.mark.parametrize(
    "mask",
    [
        [[True, True, False], [False, True, True]],
        np.array([[1, 1, 0], [0, 1, 1]]),
        (np.int8([1, 1, 0]), np.int8([0, 1, 1])),
        [[True, True], [False, True, True]],
    ],
    ids=["lists", "rows", "tuple", "uneven"],
)
def test_a_mask_may_have_a_list_for_each_part(mask):
    env = Follow(spaces.MultiDiscrete([len(part) for part in mask]))
    env.action_masks = lambda: mask
    small_ppo(env).fit(env, steps=100, verbose=0)
    assert {tuple(action.tolist()) for action in env.taken} == {(0, 1), (0, 2), (1, 1), (1, 2)}


def test_evaluating_on_other_bounds_leaves_the_agent_as_it_was():
    agent = small_ppo(env := Follow(spaces.Box(-2, 2, (1,))))
    agent.fit(env, steps=10, verbose=0)
    before = agent.choose([0.5])
    agent.evaluate(other := Follow(spaces.Box(10, 11, (1,))), 1)
    assert all(map(other.action_space.contains, other.taken))
    assert agent.choose([0.5]) == before


@pytest.mark.parametrize("space", [spaces.Discrete(2), spaces.Box(-1, 1, (1,)), spaces.MultiBinary(2)], ids=str)
def test_outputs_that_are_not_numbers_are_never_played(space):
    agent = small_ppo(env := Follow(space))
    agent.bind(env)
    agent.set_weights([weight * np.nan for weight in agent.get_weights()])
    for play in (lambda: agent.evaluate(env, 1), lambda: agent.fit(env, steps=1, verbose=0)):
        with pytest.raises(ValueError, match="NaN"):
            play()
    assert env.taken == []
