import gymnasium as gym
import numpy as np
import pytest
from conftest import Scripted

import tfq_vqdqn as vq

AGENTS = [vq.QLearning, vq.SARSA, vq.MonteCarlo]


def feed(agent, steps, terminated):
    """Runs one episode of (state, action, reward, next state) through the agent."""
    for number, step in enumerate(steps, 1):
        agent.steps += 1
        last = number == len(steps)
        agent.learn(vq.Transition(*step, last and terminated, last and not terminated, first=number == 1))
    return agent.table.tolist()


def with_table(kind, **options):
    agent = kind(Scripted(), gamma=0.5, exploration=vq.ConstantEpsilon(epsilon=0.5), **options)
    agent.set_weights([[[0, 1], [2, 4]]])
    return agent


def test_q_learning_by_hand():
    assert feed(with_table(vq.QLearning, learning_rate=0.5), [(0, 0, 1, 1), (1, 0, 3, 0)], True) == [[1.5, 1], [2.5, 4]]


def test_sarsa_by_hand():
    # The first step uses the action taken next (2, not 4); the time limit uses 0.25 × 1 + 0.75 × 1.
    assert feed(with_table(vq.SARSA, learning_rate=0.5), [(0, 0, 1, 1), (1, 0, 3, 0)], False) == [[1, 1], [2.75, 4]]


def test_monte_carlo_by_hand():
    agent = with_table(vq.MonteCarlo)
    assert feed(agent, [(0, 0, 1, 1), (1, 0, 6, 0)], True) == [[4, 1], [6, 4]]  # weight 4 on the first step
    # Now the last action has probability 0.75: weight 4/3 on a return of 8, against 4 on the earlier 4.
    np.testing.assert_allclose(feed(agent, [(0, 0, 3, 1), (1, 0, 10, 0)], True), [[5, 1], [8, 4]])
    assert feed(agent, [(0, 1, 9, 1), (1, 1, 0, 0)], True)[0][1] == 1  # nothing before a non-greedy action


def value_iteration(env, gamma):
    q = np.zeros((env.observation_space.n, env.action_space.n))
    for _ in range(200):
        for state, action in np.ndindex(q.shape):
            q[state, action] = sum(
                p * (r + gamma * (not end) * q[after].max()) for p, after, r, end in env.unwrapped.P[state][action]
            )
    return q


@pytest.mark.parametrize(("kind", "end"), [(vq.QLearning, 1), (vq.SARSA, 0), (vq.MonteCarlo, 0.5)])
def test_against_value_iteration(lake, kind, end):
    agent = kind(gamma=0.9, exploration=vq.LinearEpsilon(end=end, duration=2500, per="episode"), seed=0)
    agent.fit(lake, episodes=3000, verbose=0)
    assert agent.predict([0]).max() == pytest.approx(value_iteration(lake, 0.9)[0].max(), abs=0.02)
    assert agent.evaluate(lake, 1).mean_return == pytest.approx(0.95)


def test_on_the_cliff_sarsa_is_safer_and_q_learning_shorter():
    def greedy_length(kind, seed):
        env = gym.make("CliffWalking-v1")
        agent = kind(gamma=1.0, learning_rate=0.25, exploration=vq.ConstantEpsilon(epsilon=0.1), seed=seed)
        agent.fit(env, episodes=500, verbose=0)
        return agent.evaluate(env, 1, max_steps=50).lengths[0]

    assert [greedy_length(vq.QLearning, seed) for seed in range(5)] == [13] * 5
    assert 13 < np.median([greedy_length(vq.SARSA, seed) for seed in range(5)]) < 50


@pytest.mark.parametrize("kind", AGENTS)
def test_saving_continues_exactly(kind, tmp_path):
    env, straight, paused = gym.make("Blackjack-v1"), kind(seed=0), kind(seed=0)
    straight.fit(env, episodes=200, verbose=0)
    paused.fit(
        env,
        episodes=100,
        callbacks=[vq.keras.callbacks.ModelCheckpoint(str(tmp_path / "table.keras"), period=100)],
        verbose=0,
    )
    paused = vq.load(tmp_path / "table.keras")
    paused.fit(env, episodes=100, verbose=0)
    assert (paused.table == straight.table).all() and paused.table.any()
    assert paused.predict([(20, 5, 0)]).shape == (1, 2)


def test_a_learning_rate_scheduler_takes_effect(lake):
    agent = vq.QLearning(seed=0)
    agent.fit(lake, episodes=5, callbacks=[vq.keras.callbacks.LearningRateScheduler(lambda epoch: 0.0)], verbose=0)
    assert not agent.table.any()


def test_a_box_is_refused():
    with pytest.raises(ValueError, match="Box"):
        vq.SARSA(gym.make("CartPole-v1"))
