"""Prioritized replay."""

import numpy as np
import pytest
from conftest import Scripted, flat, make_agent
from tasks import Side

import tfq_vqdqn as vq
from tfq_vqdqn.experiments.configs.sources import load_config


def buffer_with(td_errors, capacity=6, batch_size=None, **exponents):
    """Row k has the reward k and the k-th TD error."""
    count, state = len(td_errors), np.zeros(1, np.float32)
    first = vq.PrioritizedReplayBuffer(capacity, 1, 1, count, seed=0, **exponents)
    for row in range(count):
        first.add(state, 0, float(row), 0.0, state)
    assert first.sample().rewards.tolist() == list(range(count))  # equal priorities: one row in each slice
    first.set_priorities(np.array(td_errors))
    buffer = vq.PrioritizedReplayBuffer(capacity, 1, 1, batch_size or count, seed=0, **exponents)
    buffer.fill_from(first)
    return buffer


def test_priorities_are_the_errors_sizes_to_the_power_alpha():
    assert buffer_with([1, -4, 9, 0], priority_exponent=0.5).priorities == pytest.approx([1, 2, 3, 1e-3], rel=1e-5)


def test_rows_are_drawn_in_proportion_to_their_priorities():
    buffer = buffer_with([1, -4, 9, 16, 100], batch_size=3, priority_exponent=0.5)
    rows = np.concatenate([buffer.sample().rewards for _ in range(10_000)]).astype(int)
    assert np.bincount(rows) / len(rows) == pytest.approx(np.array([1, 2, 3, 4, 10]) / 20, abs=0.006)


def test_a_batch_takes_one_row_from_each_slice_with_weights_worked_by_hand():
    # The probabilities are 1/16, 4/16, 9/16 and 2/16, so 16 slices hold each row a whole number of times.
    batch = buffer_with([1, 4, 9, 2], batch_size=16, priority_exponent=1, importance_exponent=0.5).sample()
    assert batch.rewards.tolist() == [0] + [1] * 4 + [2] * 9 + [3] * 2
    assert batch.weights == pytest.approx([1] + [1 / 2] * 4 + [1 / 3] * 9 + [2**-0.5] * 2, rel=1e-5)


def test_a_new_transition_replaces_the_oldest_and_gets_the_largest_priority_so_far():
    buffer, state = buffer_with([2, 7, 3], capacity=3, priority_exponent=1), np.zeros(1, np.float32)
    buffer.add(state, 0, 0.0, 0.0, state)
    assert buffer.priorities == pytest.approx([7, 7, 3], rel=1e-5)


@pytest.mark.parametrize("td_errors", [[1.0], [1.0, np.nan], [np.inf, 1.0]])
def test_impossible_td_errors_are_refused(td_errors):
    with pytest.raises(ValueError, match="2 finite TD errors"):
        buffer_with([1, 2]).set_priorities(np.array(td_errors))


@pytest.mark.parametrize("priorities", [[1.0, 1, 1], [1.0, -1], [1.0, np.nan]])
def test_impossible_stored_priorities_are_refused(priorities):
    buffer = buffer_with([1, 2])
    with pytest.raises(ValueError, match="impossible priorities"):
        buffer.set_state(buffer.get_state() | {"priorities": np.array(priorities)})


def test_dqn_weights_its_gradient_and_sets_priorities_by_hand(engine):
    model = vq.keras.Sequential([vq.keras.Input(2), vq.keras.layers.Dense(2, use_bias=False)])
    model.set_weights([np.array([[1.0, 5.0], [2.0, 0.0]])])
    exponents = {"priority_exponent": 1, "importance_exponent": 1}
    agent = vq.DQN(model, batch_size=4, gap=0.5, prioritized=True, seed=0, **exponents)
    agent.bind(Scripted())
    agent.compile(vq.keras.optimizers.SGD(1.0), engine=engine)
    for state in np.eye(2, dtype=np.float32):
        agent.buffer.add(state, 0, 0.5, 0.0, state)
    agent.buffer.draw()
    agent.buffer.set_priorities(np.array([1, 1, 3, 3]))

    # The batch holds row 0 once, with weight 1, and row 1 three times, with weight 1/3.
    loss = agent._fused.update(agent.buffer) if agent._fused else agent.update(agent.buffer.sample())
    errors = 1 - (0.5 - 0.5 * (5 - 1)), 2 - 0.5
    assert loss == pytest.approx((errors[0] ** 2 + 3 * errors[1] ** 2) / 4)
    assert flat(agent.get_weights()) == pytest.approx([1 - errors[0] / 2, 5, 2 - errors[1] / 2, 0], abs=1e-5)
    assert agent.buffer.priorities == pytest.approx(errors, abs=1e-5)


def test_a_saved_dqn_goes_on_with_the_same_priorities(tmp_path):
    agent = make_agent(Side(), prioritized=True, n_step=2)
    agent.fit(Side(), episodes=6, verbose=0)
    agent.save(tmp_path / "agent.keras")
    loaded = vq.load(tmp_path / "agent.keras")
    for one in (agent, loaded):
        one.fit(Side(), episodes=3, verbose=0)
    assert (flat(loaded.get_weights()) == flat(agent.get_weights())).all()
    assert (loaded.buffer.priorities == agent.buffer.priorities).all() and agent.buffer.priorities.std() > 0


def test_turning_priorities_on_keeps_the_transitions():
    agent = make_agent(Side())
    agent.fit(Side(), steps=30, verbose=0)
    rewards = agent.buffer.rewards[:30].tolist()
    agent.prioritized = True
    assert agent.buffer.rewards[:30].tolist() == rewards and agent.buffer.priorities.tolist() == [1] * 30


def test_only_a_config_that_uses_priorities_mentions_them():
    plain, changed = (load_config("cartpole", {"agent.prioritized": value}) for value in (False, True))
    assert not {"prioritized", "priority_exponent", "importance_exponent"} & plain.to_table()["agent"].keys()
    assert plain.fingerprint() != changed.fingerprint()
