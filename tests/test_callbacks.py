"""Keras's own callbacks on an agent."""

import h5py
import numpy as np
import pytest
from conftest import Scripted, flat, make_agent

import tfq_vqdqn as vq

callbacks = vq.keras.callbacks


def scoring(*scores, **options):
    return vq.GreedyEvaluation(Scripted(rewards=scores, length=1), keep_best=False, **options)


@pytest.mark.parametrize(("options", "steps"), [({"every": 5}, 80), ({"every": 3, "per": "step"}, 12)])
def test_patience_counts_evaluations_and_restores_the_weights_that_were_scored(options, steps):
    agent, seen = make_agent(env := Scripted(), batch_size=2), {}
    watch = callbacks.LambdaCallback(
        on_batch_end=lambda step, logs: seen.update({agent.steps: flat(agent.get_weights())})
    )
    stop = callbacks.EarlyStopping("greedy_return", patience=2, restore_best_weights=True)
    agent.fit(env, episodes=99, callbacks=[stop, scoring(1, 5, 2, 2, 9, **options), watch], verbose=0)
    assert agent.steps == steps and (flat(agent.get_weights()) == seen[steps // 2]).all()


def test_the_rate_falls_only_after_evaluations_that_stall():
    plateau = callbacks.ReduceLROnPlateau("greedy_return", factor=0.5, patience=1)
    history = make_agent(env := Scripted()).fit(env, 7, callbacks=[plateau, scoring(1, 1, every=3)], verbose=0).history
    assert history["lr"] == pytest.approx([0.01] * 5 + [0.005] * 2)


def test_a_loss_that_is_not_there_yet_uses_no_patience():
    agent = make_agent(env := Scripted(), warmup=30)
    agent.fit(env, episodes=8, callbacks=[callbacks.EarlyStopping("loss", patience=1)], verbose=0)
    assert agent.episodes == 8


@pytest.mark.parametrize("mode", [{}, {"mode": "max"}])
def test_returns_are_maximised(mode, tmp_path):
    agent = make_agent(env := Scripted(rewards=range(100), length=1))
    best = callbacks.ModelCheckpoint(str(tmp_path / "best.keras"), "return", save_best_only=True, **mode)
    agent.fit(env, episodes=6, callbacks=[callbacks.EarlyStopping("return", patience=1, **mode), best], verbose=0)
    assert (agent.episodes, vq.load(tmp_path / "best.keras").episodes) == (6, 6)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: callbacks.BackupAndRestore("unused"), "BackupAndRestore"),
        (callbacks.ProgbarLogger, "ProgbarLogger"),
        (callbacks.BaseLogger, "BaseLogger"),
        (callbacks.EarlyStopping, "'val_loss', which is never logged"),
        (lambda: callbacks.EarlyStopping("greedy_return"), "add vq.GreedyEvaluation"),
        (lambda: callbacks.LearningRateScheduler(lambda epoch: 0.1), "MonteCarlo has none"),
        (lambda: callbacks.ModelCheckpoint("x", "return", save_best_only=True, save_freq=3), "save_freq"),
    ],
)
def test_what_cannot_work_is_refused_before_the_first_step(make, cause):
    with pytest.raises(ValueError, match=cause):
        vq.MonteCarlo().fit(env := Scripted(), episodes=1, callbacks=[make()])
    assert not env.taken


@pytest.mark.parametrize("name", ["best.h5", "best.weights.h5"])
@pytest.mark.parametrize("tabular", [False, True])
def test_an_h5_checkpoint_is_hdf5(name, tabular, lake, tmp_path):
    agent, path = vq.SARSA(lake) if tabular else make_agent(lake), str(tmp_path / name)
    listeners = [callbacks.ModelCheckpoint(path, save_freq=5), callbacks.TensorBoard(tmp_path), callbacks.History()]
    agent.fit(lake, steps=20, callbacks=listeners, verbose=0)
    assert h5py.is_hdf5(path) and (vq.load(path).predict([0]) == agent.predict([0])).all()
    if not tabular:
        (model := vq.QNetwork.for_env(lake)).load_weights(path)
        np.testing.assert_array_equal(flat(model.get_weights()), flat(agent.get_weights()))
