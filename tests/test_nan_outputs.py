"""Outputs that are not numbers, in the kernels that pick the best one."""

import gymnasium as gym
import numpy as np
import pytest

import tfq_vqdqn as vq
from tfq_vqdqn.quantum.simulator.simulation import NOT_FINITE, Simulation
from tfq_vqdqn.quantum.simulator.stages import Select


def linear_agent(env):
    agent = vq.DQN(vq.keras.Sequential([vq.keras.Input(4), vq.keras.layers.Dense(2)]), batch_size=2, seed=0)
    agent.bind(env)
    agent.compile("sgd", engine="fused")
    return agent


def weights_with_bias(bias):
    return [np.zeros((4, 2), np.float32), np.float32(bias)]


@pytest.mark.parametrize(
    ("outputs", "best"),
    [
        ([np.nan, 1, 2], NOT_FINITE),
        ([1, np.nan, 2], NOT_FINITE),
        ([2, 1, np.nan], NOT_FINITE),
        ([1, np.inf, 2], NOT_FINITE),
        ([-np.inf, 2, 1], 1),
        ([1, 2, 2], 1),
    ],
)
def test_there_is_no_best_output_beside_a_nan_or_at_infinity(outputs, best):
    model = Simulation([Select([0, 1, 2])], 3, np.ones(1, np.float32))
    assert model.best_output(model.network, np.float32(outputs)) == best


@pytest.mark.parametrize("bias", [[np.nan, 0], [0, np.nan]])
def test_dqn_refuses_to_act_on_a_nan(bias):
    agent = linear_agent(gym.make("CartPole-v1"))
    agent.set_weights(weights_with_bias(bias))
    with pytest.raises(ValueError, match="outputs are NaN"):
        agent.best_action(np.zeros(4, np.float32), None)


@pytest.mark.parametrize("bias", [[np.nan, 0], [0, np.nan]])
def test_a_nan_from_the_target_network_stops_the_update(bias):
    agent = linear_agent(env := gym.make("CartPole-v1"))
    agent.fit(env, steps=4, verbose=0)
    agent.learner.set_target(weights_with_bias(bias))
    with pytest.raises(ValueError, match="update was not applied"):
        agent.fit(env, steps=4, verbose=0)
