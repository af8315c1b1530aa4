"""The user's own model, environment and wrappers in configs and studies."""

import json
import shlex

import gymnasium as gym
import numpy as np
import pytest
from conftest import Scripted, flat, vqdqn
from tasks import Side

import tfq_vqdqn as vq
from tfq_vqdqn.experiments.configs.checking import checked
from tfq_vqdqn.experiments.configs.sources import load_config
from tfq_vqdqn.experiments.studies.plan import checked_variant, read_plan

MODULE = """
import cirq, sympy, gymnasium as gym, tfq_vqdqn as vq
open("imported", "w").close()
def build(env, seed, Depth=1):
    q, x = cirq.LineQubit(0), sympy.symbols("x0:4")
    circuit = cirq.Circuit(cirq.ry(sympy.atan(sympy.Symbol(f"w{k}") * sum(x)))(q) for k in range(Depth))
    return vq.QNetwork.from_circuit(env, circuit, ["Z0", "X0"], inputs=x, seed=seed)
class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward
"""
STUDY = """
seeds = 1
train.steps = 30
test.episodes = 1
env = { id = "CartPole-v1", wrappers = [{ name = "TimeLimit", max_episode_steps = 3 }, "mine:Doubled"] }
model = { kind = "custom", factory = "mine:build" }
axes.model.options.Depth = [1, 3]
"""
TINY = {"train.steps": 30, "test.episodes": 1, "engine": "fused"}


def test_a_custom_model_from_a_study_to_an_export_without_its_code(tmp_path):
    (tmp_path / "mine.py").write_text(MODULE)
    (tmp_path / "study.toml").write_text(STUDY)
    done = vqdqn("study", "study.toml", "--out", "study", "--workers", 1, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    results = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("study/runs/*/*/result.json"))]
    assert [(one["parameters"], one["mean_return"], one["path"]) for one in results] == [
        (3, 6, "kernels"),
        (5, 6, "kernels"),
    ]
    (tmp_path / "imported").unlink()
    run = next(tmp_path.glob("study/runs/*/seed-0"))
    assert vq.report(tmp_path / "study").exists()
    resumed = vqdqn("train", "--resume", "--out", run, cwd=tmp_path).stderr.splitlines()[-1]
    assert shlex.split(resumed)[-4:] == ["--env", "mine:Doubled", "--env", "mine:build"]
    evaluated = vqdqn("evaluate", run / "model.keras", "--env", "CartPole-v1", "--json", cwd=tmp_path)
    assert json.loads(evaluated.stdout)["mean_return"] > 3, evaluated.stderr
    assert "Wrote 2" in vqdqn("export", run / "model.keras", "--env", "CartPole-v1", cwd=tmp_path).stdout
    assert not (tmp_path / "imported").exists()


def dense(env, seed, units=2):
    return vq.keras.Sequential([vq.keras.layers.Dense(units), vq.keras.layers.Dense(2)])


def test_callables_run_on_workers_and_their_code_is_part_of_a_runs_identity(tmp_path):
    def source(length, gain=1.0):
        def build(env, seed, units):
            return vq.keras.Sequential([*dense(env, seed, units).layers, vq.keras.layers.Rescaling(gain)])

        model = {"kind": "custom", "factory": build, "options": {"units": 3}}
        return {"env": lambda: Side(length=length), "model": model, **TINY}

    done = vq.study({**source(4), "axes": {"classical_twin": [False, True]}}, tmp_path, 1, 1, verbose=0)
    assert list(done.results["path"]) == ["operation", "kernels"] and done.results["mean_return"].max() <= 4
    alone = vq.train(source(4), verbose=0).agent
    assert (flat(alone.get_weights()) == flat(vq.load(tmp_path / done.results["folder"][0]).get_weights())).all()
    digests = [
        read_plan(one, {}, None).variants[0].code.digest for one in (source(4), source(4), source(4, 2), source(5))
    ]
    assert digests[0] == digests[1] and len(set(digests)) == 3


@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model.options.unit": 3}, "must take.*unit"),
        ({"model.factory": lambda env, seed: 3}, "must return"),
        ({"model.factory": lambda env, seed: vq.keras.Sequential([vq.keras.layers.Dense(5)])}, "5 outputs"),
        ({"model.factory": lambda env, seed: vq.keras.Sequential([vq.keras.layers.Lambda(lambda x: x)])}, "Lambda"),
        ({"model.factory": "conftest:nothing"}, "not a function"),
        ({"device": "lima"}, "has none"),
        ({"env.wrappers": ["NormaliseObservation"]}, "did you mean 'NormalizeObservation'"),
        ({"env.wrappers": [{"name": "TimeLimit", "steps": 3}]}, "cannot apply TimeLimit"),
    ],
)
def test_mistakes_are_named_before_training(changes, cause):
    with pytest.raises(ValueError, match=cause):
        checked(load_config({"env": Side, "model": {"kind": "custom", "factory": dense}}, changes))


def test_a_stored_config_calls_no_function_even_of_a_loaded_module(tmp_path):
    vq.train({"env": Side, **TINY}, out=tmp_path, verbose=0)
    path = tmp_path / "config.toml"
    path.write_text(path.read_text().replace("tasks:Side", "os:getcwd"))
    with pytest.raises(ValueError, match=r"code=\['os:getcwd'\]"):
        vq.train(path)
    with pytest.raises(ValueError, match="stored run"):
        vq.study(path, tmp_path / "study")
    assert vq.train(path, code=[Side], verbose=0).result["steps"] == 30


def test_an_axis_may_remove_a_weight_group_that_has_a_rate():
    source = {"preset": "cartpole", "axes": {"model.input_scale": [False, True, "inside"], "model.bias": [False]}}
    variants = [checked_variant(variant, among_variants=True) for variant in read_plan(source, {}, None).variants]
    rates = [set(variant.config.optimizer.learning_rates) for variant in variants]
    assert rates == [{"output_scale"}, *[{"output_scale", "input_scale"}] * 2]


def test_a_small_grid_is_not_an_image():
    env = Scripted(
        space := gym.spaces.Box(0, 255, (7, 7, 3), np.uint8, seed=0), [space.sample() // 32 for _ in range(3)]
    )
    run = vq.train({"env": lambda: env, "model.kind": "hybrid", **TINY}, verbose=0)
    assert run.agent.predict(env.observations).std(0).all()
