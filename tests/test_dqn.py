import csv

import gymnasium as gym
import numpy as np
import pytest
from conftest import Scripted, flat, make_agent

import tfq_vqdqn as vq
from tfq_vqdqn.models.backend import keras

callbacks = keras.callbacks


def stored(agent, column):
    return agent.buffer.get_state()[column]


def test_same_seed_same_run_and_a_second_fit_continues(engine):
    def run(seed, *parts):
        agent = make_agent(gym.make("CartPole-v1"), engine, seed, model={"layers": 1})
        for episodes in parts:
            history = agent.fit(gym.make("CartPole-v1"), episodes=episodes, verbose=0)
        return agent.log["return"], flat(agent.get_weights()).tolist(), history.epoch[-1]

    assert run(0, 3) == run(0, 1, 2) != run(1, 3)


@pytest.mark.parametrize(("ending", "last"), [("terminated", 0), ("truncated", 0.9), ("both", 0)])
def test_only_termination_stops_bootstrapping(ending, last):
    agent = make_agent(env := Scripted(ending=ending))
    agent.fit(env, episodes=1, verbose=0)
    np.testing.assert_allclose(stored(agent, "discounts"), [0.9, 0.9, 0.9, last])


@pytest.mark.parametrize(
    ("ending", "discounts"), [("terminated", [0.125, 0, 0, 0]), ("truncated", [0.125, 0.125, 0.25, 0.5])]
)
def test_n_step_returns_by_hand(ending, discounts):
    agent = make_agent(env := Scripted(rewards=[1, 2, 4, 8], ending=ending), gamma=0.5, n_step=3)
    agent.fit(env, episodes=1, verbose=0)
    assert stored(agent, "rewards").tolist() == [3, 6, 8, 8]
    assert stored(agent, "discounts").tolist() == discounts
    assert stored(agent, "next_states")[:, -1].tolist() == [1, 0, 0, 0]


def test_warm_up_update_interval_and_target_schedule(engine):
    agent = make_agent(env := Scripted(), engine, warmup=10, update_every=4, target_update=20, tau=0.25)
    start = flat(agent.get_weights())
    agent.fit(env, steps=19, verbose=0)
    assert agent.optimizer.iterations == 2  # at steps 12 and 16
    assert (flat(agent.learner.get_target()) == start).all()
    agent.fit(env, steps=1, verbose=0)
    np.testing.assert_allclose(
        flat(agent.learner.get_target()), 0.75 * start + 0.25 * flat(agent.get_weights()), atol=1e-6
    )


def test_exploration_schedules():
    epsilon, schedule = 1.0, vq.PaperLakeEpsilon()
    for episode in range(60):
        assert schedule(0, episode) == pytest.approx(epsilon)
        epsilon /= episode / 100 + 1
    assert vq.ExponentialEpsilon(per="step", end=0)(3, 0) == pytest.approx(0.99**3)
    assert vq.ExponentialEpsilon(decay=0.5, end=0.2)(0, 3) == 0.2
    assert [vq.LinearEpsilon(end=0.2, duration=4)(steps, 0) for steps in (0, 2, 9)] == pytest.approx([1, 0.6, 0.2])


def test_it_learns_the_true_q_values_of_a_tiny_task():
    env = Scripted(rewards=[1.0], length=50, ending="truncated")
    agent = make_agent(env, gamma=0.5, optimizer=keras.optimizers.SGD(0.1))
    agent.fit(env, episodes=30, verbose=0)
    np.testing.assert_allclose(agent.predict([0, 1]), 2, atol=0.02)


def test_stock_callbacks(lake, engine, tmp_path):
    agent = make_agent(lake, engine)
    history = agent.fit(
        lake,
        episodes=50,
        callbacks=[
            callbacks.CSVLogger(tmp_path / "log.csv"),
            callbacks.ModelCheckpoint(str(tmp_path / "{epoch}.keras")),
            callbacks.ModelCheckpoint(
                str(tmp_path / "best.h5"), "return", save_best_only=True, save_weights_only=True, mode="max"
            ),
            callbacks.TensorBoard(tmp_path / "board", histogram_freq=1),
            callbacks.LearningRateScheduler(lambda epoch: 0.01 / (1 + epoch)),
            callbacks.EarlyStopping("return", patience=2, mode="max"),
            callbacks.TerminateOnNaN(),
            vq.GreedyEvaluation(keep_best=False),
        ],
    ).history
    count = len(history["return"])
    assert 3 <= count < 50
    assert history["lr"] == pytest.approx([0.01 / (1 + epoch) for epoch in range(count)])
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert [float(row["greedy_return"]) for row in rows] == history["greedy_return"]
    assert (vq.load(tmp_path / f"{count}.keras").predict([0]) == agent.predict([0])).all()
    assert any(b"epoch_return" in path.read_bytes() for path in (tmp_path / "board/train").iterdir())
    agent.load_weights(tmp_path / "best.h5")
    best = vq.load(tmp_path / f"{1 + np.argmax(history['return'])}.keras")
    assert (flat(agent.get_weights()) == flat(best.get_weights())).all()


@pytest.mark.parametrize("options", [{}, {"per": "step", "every": 7}])
def test_evaluation_never_disturbs_training(engine, options):
    def run(*listeners):
        env = gym.make("vqdqn/FrozenLake-v0", is_slippery=True)
        agent = make_agent(env, engine, exploration=vq.ConstantEpsilon(epsilon=0.5))
        peek = callbacks.LambdaCallback(on_batch_end=lambda step, logs: step == 2 and agent.evaluate(env, 1))
        agent.fit(env, steps=40, callbacks=[*listeners, peek] if listeners else [], verbose=0)
        return agent.log["return"], flat(agent.get_weights()).tolist()

    assert run() == run(vq.GreedyEvaluation(keep_best=False, **options))


def test_greedy_evaluation_keeps_the_best_and_stops_when_solved():
    def run(**options):
        agent, seen = make_agent(env := Scripted(length=8)), []
        greedy = vq.GreedyEvaluation(Scripted(rewards=[1, 5, 2, 4, 4, 0], length=1), **options)
        watch = callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(flat(agent.get_weights()).tolist()))
        agent.fit(env, episodes=6, callbacks=[greedy, watch], verbose=0)
        return seen.index(flat(agent.get_weights()).tolist()), len(seen), greedy.solved_at, greedy.steps_spent

    assert run() == (1, 6, None, 6)
    assert run(target=4, window=2, stop=True) == (4, 5, (40, 5), 5)
    assert run(target=5.5, confirm=1) == (0, 6, None, 7)  # the first 1 is confirmed as 5, which nothing beats


def test_everything_ends_without_a_step_limit():
    agent = make_agent(env := Scripted(length=-1))
    assert (agent.evaluate(env, 1).lengths, agent.evaluate(env, 2, max_steps=5).cut) == ([10_000], 2)
    assert agent.fit(env, episodes=1, verbose=0).history["length"] == [10_000]


def test_a_step_budget_marks_the_episode_it_cuts():
    history = make_agent(env := Scripted()).fit(env, steps=10, verbose=0).history
    assert (history["length"], history["finished"], history["steps"]) == ([4, 4, 2], [1, 1, 0], [4, 8, 10])


def test_the_interval_of_the_mean_return():
    result = make_agent(env := Scripted(rewards=[1, 2, 3], length=1)).evaluate(env, 3)
    assert result.interval == pytest.approx((2 - 4.3027 / 3**0.5, 2 + 4.3027 / 3**0.5), abs=1e-3)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (lambda: Scripted(rewards=[1] * 9 + [np.nan]), "reward"),
        (lambda: Scripted(gym.spaces.Box(-1, 1, ()), [0.1] * 9 + [np.nan], length=20), "observation is NaN"),
        (lambda: Scripted(rewards=[1] * 9 + [1e30]), "loss"),
    ],
)
def test_nan_is_named_and_the_last_good_weights_survive(env, cause, engine):
    agent, seen = make_agent(env(), engine, model={"layers": 1}), []
    watch = callbacks.LambdaCallback(on_batch_end=lambda step, logs: seen.append(flat(agent.get_weights())))
    with pytest.raises(ValueError, match=cause):
        agent.fit(env(), steps=99, callbacks=[watch], verbose=0)
    assert (flat(agent.network.get_weights()) == seen[-1]).all() and (seen[-1] != seen[0]).any()
    assert np.isfinite(flat(agent.optimizer.variables)).all()


def test_mistakes_are_named(lake):
    model = vq.QNetwork.for_env(lake)
    mistakes = {
        "did you mean 'gamma'": lambda: vq.DQN(model, gama=0.9),
        "gamma": lambda: vq.DQN(model, gamma=1.5),
        "larger than batch_size": lambda: vq.DQN(model, memory=5, batch_size=5),
        "GiB": lambda: vq.DQN(model, memory=10**12),
        "compile": lambda: vq.DQN(model).fit(lake, episodes=1),
        "did you mean 'fused'": lambda: vq.DQN(model).compile(engine="fuse"),
        "how long": lambda: make_agent(lake).fit(lake),
        "other observations": lambda: make_agent(lake).fit(gym.make("CartPole-v1"), episodes=1),
        "2 outputs": lambda: vq.DQN(keras.Sequential([keras.layers.Dense(2)])).bind(lake),
        "new one": lambda: make_agent(lake, optimizer=make_agent(lake).optimizer),
    }
    for cause, mistake in mistakes.items():
        with pytest.raises(ValueError, match=cause):
            mistake()


def test_any_keras_model_takes_the_inputs_it_declares(lake):
    inputs = keras.Input((), dtype="int32")
    models = [
        keras.Model(inputs, keras.layers.Embedding(16, 4)(inputs) * 2.0),
        keras.Sequential([keras.Input(4), keras.layers.BatchNormalization(), keras.layers.Dense(4)]),
    ]
    for model, kind in zip(models, ("angle", "basis"), strict=True):
        agent = vq.DQN(model, batch_size=4, seed=0)
        agent.compile(vq.RMSprop())
        assert np.isfinite(agent.fit(lake, steps=30, verbose=0).history["loss"][-1])
        assert agent.encoding.kind == kind


def test_the_cost_of_a_long_budget_counts_all_its_greedy_actions(lake):
    agent = make_agent(lake, warmup=10**7, exploration=vq.ConstantEpsilon(epsilon=0.5))
    assert agent.cost_of_training(10**6).circuits == pytest.approx(500_000, rel=1e-3)
