"""What must hold on both Pythons: with TensorFlow Quantum and without."""

import copy
import json
import runpy
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from conftest import ZIP_SEEKS_WRONGLY, flat, python

import tfq_vqdqn as vq
from tfq_vqdqn.experiments.configs.code_identity import CodeIdentity
from tfq_vqdqn.models.engines import has_tfq

pytestmark = pytest.mark.both_pythons

STORED = Path(__file__).parent / "stored"
ENTRIES = [
    pytest.param(path.parent, entry, id=f"{path.parent.name}-{name}")
    for path in sorted(STORED.rglob("expected.json"))
    for name, entry in json.loads(path.read_text()).items()
]


@pytest.mark.parametrize(("folder", "expected"), ENTRIES)
def test_files_from_every_format_and_kind_of_machine_open(folder, expected):
    agent = vq.load(path := folder / expected["path"])
    np.testing.assert_allclose(agent.predict(expected["observations"]), expected["q"], atol=1e-5)
    if agent.engine != "table" and not ZIP_SEEKS_WRONGLY:
        network = vq.keras.models.load_model(path / "model.keras" if path.is_dir() else path)
        np.testing.assert_allclose(
            network(np.array(expected["observations"])) * getattr(agent, "reward_unit", 1), expected["q"], atol=1e-5
        )
    agent.fit(gym.make(**expected["env"]), steps=10, verbose=0)
    np.testing.assert_allclose(agent.predict(expected["observations"]), expected["q_after_10_steps"], atol=1e-2)


CHECKPOINTS = [
    pytest.param(path.parent / f"{name}.keras", entry, id=f"{path.parents[1].name}-{name}")
    for path in sorted(STORED.glob("*/checkpoints/continued.json"))
    for name, entry in json.loads(path.read_text()).items()
]


@pytest.mark.parametrize(("path", "expected"), CHECKPOINTS)
def test_a_stored_checkpoint_from_the_middle_of_an_episode_continues_as_it_did(path, expected):
    agent = vq.load(path)
    agent.fit(lambda: gym.make(expected["env"]), steps=expected["steps"] - agent.steps, verbose=0)
    assert agent.log["length"] == expected["lengths"]
    np.testing.assert_allclose(agent.log["return"], expected["returns"], rtol=1e-4)
    # Format 2's policies ordered the rows of a batch and calibrated their scale otherwise, so two have no weights here.
    if "weights" in expected:
        np.testing.assert_allclose(flat(agent.get_weights()), expected["weights"], atol=1e-3)


def test_a_stored_search_still_gives_its_winner_and_its_report(tmp_path):
    search = shutil.copytree(STORED / "format-2/search", tmp_path / "search")
    (run,) = search.glob("final/runs/tuned-*/seed-0")
    again = vq.train(search / "best.toml", engine="fused", verbose=0).agent
    np.testing.assert_allclose(again.table, vq.load(run).table)
    assert vq.report(search / "final").exists()


def test_the_default_engine_trains_exports_and_plays_under_noise(lake, tmp_path):
    run = vq.train("frozen-lake", 2, episodes=8 if has_tfq() else None, out=tmp_path / "run", verbose=0)
    assert run.result["engine"] == ("tfq" if has_tfq() else "fused") and (has_tfq() or run.result["solved"])
    assert run.agent.evaluate(lake, 2, vq.Device("lima")).noise.states
    assert vq.export(run.agent, tmp_path / "qasm").exists()


def test_the_operation_trains_a_policy_and_a_keras_model():
    env = gym.make("Pendulum-v1")
    agent = vq.PPO(model := vq.Hybrid.for_env(env, engine="fused", seed=0), rollout=32, seed=0)
    agent.compile("nadam")
    assert np.isfinite(agent.fit(env, steps=40, verbose=0).history["loss"][0]) and agent.path == "operation"
    model.compile("adam", "mse")
    losses = model.fit(np.eye(3), np.ones(3), epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]


def test_without_tfq_its_engine_says_why_in_one_sentence():
    code = "import sys; sys.modules['tensorflow_quantum'] = None\n"
    code += "sys.argv[1:] = ['train', 'frozen-lake', '--engine=tfq']\n"
    (message,) = python(code + "from tfq_vqdqn.cli.__main__ import main; main()").stderr.splitlines()
    assert "TensorFlow Quantum is not installed" in message and 'engine="fused"' in message


def test_keras_seeds_its_initializers_repeatably():
    def weights():
        vq.keras.utils.set_random_seed(0)
        return flat(vq.keras.Sequential([vq.keras.Input(3), vq.keras.layers.Dense(2)]).get_weights())

    assert weights().any() and (weights() == weights()).all()


def test_a_custom_model_with_a_dense_layer_trains():
    def factory(env, seed):
        return vq.keras.Sequential([vq.keras.layers.Dense(env.action_space.n)])

    source = {"env.id": "CartPole-v1", "model": {"kind": "custom", "factory": factory}, "train.steps": 30}
    assert vq.train(source, overrides={"test.episodes": 1}, verbose=0).agent.steps == 30


def test_the_hybrid_example_runs(capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples/hybrid_model.py"))
    assert "greedy return" in capsys.readouterr().out


def test_tensorboard_gets_its_events(tmp_path):
    env = gym.make("FrozenLake-v1")
    vq.QLearning(seed=0).fit(env, episodes=3, callbacks=[vq.keras.callbacks.TensorBoard(tmp_path)], verbose=0)
    assert b"epoch_return" in next(tmp_path.rglob("events.*")).read_bytes()


def test_a_child_of_an_async_vector_environment_knows_the_packages_environments():
    code = "import gymnasium as gym, tfq_vqdqn\n"
    code += "envs = gym.vector.AsyncVectorEnv([lambda: gym.make('vqdqn/FrozenLake-v0')] * 2)\n"
    result = python(code + "print(envs.reset()[0].tolist()); envs.close()", timeout=60)
    assert result.stdout == "[0, 0]\n", result.stderr


def test_reading_annotations_or_pickling_leaves_a_classs_identity():
    class Task:
        size: int = 3

    before = CodeIdentity(Task, Task()).digest
    assert Task.__annotations__ == {"size": int}
    copy.copy(Task())
    assert CodeIdentity(Task, Task()).digest == before
    Task.size = 4
    assert CodeIdentity(Task, Task()).digest != before
