"""A user's own algorithm, on the two examples: one changes DQN, and one uses no Keras at all."""

import ast
import inspect
import sys
import tomllib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from conftest import Scripted, flat, python, vqdqn
from tasks import Side

import tfq_vqdqn as vq
from tfq_vqdqn.algorithms import ALGORITHMS

EXAMPLES = Path(__file__).parents[1] / "examples"
sys.path.append(str(EXAMPLES))
from boltzmann_dqn import SoftDQN  # noqa: E402
from cross_entropy import CrossEntropy  # noqa: E402

OPTIONS = {SoftDQN: {"temperature": 0.2}, CrossEntropy: {"population": 6, "elite": 2}}
each_example = pytest.mark.parametrize("algorithm", OPTIONS)


def new_agent(algorithm, env, **options):
    if algorithm is CrossEntropy:
        return CrossEntropy(seed=0, **OPTIONS[algorithm] | options)
    agent = algorithm(vq.QNetwork.for_env(env, seed=0), seed=0, **OPTIONS[SoftDQN] | options)
    agent.compile(vq.keras.optimizers.Adam(0.02), engine="fused")
    return agent


def config_of(algorithm, **more):
    agent = {"kind": algorithm, **OPTIONS[algorithm]}
    return {"env": Side, "agent": agent, "engine": "fused", "train": {"steps": 300}, "test": {"episodes": 2}, **more}


@pytest.mark.parametrize("name", ["boltzmann_dqn.py", "cross_entropy.py"])
def test_each_example_has_80_lines_at_most(name):
    assert len((EXAMPLES / name).read_text().splitlines()) <= 80


@pytest.mark.parametrize(("algorithm", "options"), [(SoftDQN, {}), (CrossEntropy, {"population": 20, "elite": 4})])
def test_each_example_learns(algorithm, options):
    agent = new_agent(algorithm, Side(), gamma=0.0, **options)
    agent.fit(Side(), steps=4000, verbose=0)
    assert agent.evaluate(Side).mean_return > 16.5  # random play gets 10


def test_an_overridden_target_is_the_one_that_is_learned():
    """Both actions lead back to the one state and pay 0 and 1, so the smooth maximum has a closed form."""

    class PaysTheAction(Scripted):
        def step(self, action):
            return 0, float(action), False, True, {}

    agent = SoftDQN(vq.MLP.for_env(env := PaysTheAction(), hidden=[4], seed=0), temperature=1.0, gamma=0.5, seed=0)
    agent.compile(vq.keras.optimizers.Adam(0.01), engine="fused")
    agent.fit(env, steps=1200, verbose=0)
    np.testing.assert_allclose(agent.predict([0])[0], np.log((1 + np.e) / 2) + np.array([0, 1]), atol=0.02)


@each_example
def test_it_loads_as_itself_and_continues_exactly(algorithm, tmp_path):
    agent, path = new_agent(algorithm, Side(), environments=2), tmp_path / "agent.keras"
    saving = vq.keras.callbacks.LambdaCallback(on_batch_end=lambda _, logs: agent.steps == 70 and agent.save(path))
    agent.fit(Side, steps=300, callbacks=[saving], verbose=0)
    loaded = vq.load(path, custom_objects={algorithm.__name__: algorithm})
    assert type(loaded) is algorithm and loaded.options == agent.options
    loaded.fit(Side, steps=230, verbose=0)
    assert (flat(loaded.get_weights()) == flat(agent.get_weights())).all()


def test_a_saved_subclass_is_refused_without_its_class(tmp_path):
    class Mine(vq.PPO):
        pass

    Mine(vq.MLP.for_env(Side())).save(tmp_path / "agent.keras")
    with pytest.raises(ValueError, match=r'custom_objects=\{"Mine": Mine\}'):
        vq.load(tmp_path / "agent.keras")


@each_example
def test_a_run_trains_and_tests_it_under_noise(algorithm, tmp_path):
    device = {"name": "valencia", "shots": 100, "simulator": "fused"}
    config = config_of(algorithm, train={"steps": 200}, device=device, test={"episodes": 2, "devices": [device]})
    run = vq.train(config, out=tmp_path, verbose=0)
    assert type(run.agent) is algorithm and len(run.result["devices"]) == 1
    stored = tomllib.loads((tmp_path / "config.toml").read_text())
    assert OPTIONS[algorithm].items() <= stored["agent"].items()
    exact, noisy = (run.agent.predict([[0.5, 0.5]], one) for one in (None, vq.Device("valencia", shots=None)))
    assert 0 < np.abs(exact - noisy).max() < 1


@each_example
def test_its_options_are_checked_in_a_config(algorithm):
    name = next(iter(OPTIONS[algorithm]))
    with pytest.raises(ValueError, match=f"agent.{name}"):
        vq.train(config_of(algorithm, agent={"kind": algorithm, name: -1}))
    with pytest.raises(ValueError, match=f"did you mean '?{name}"):
        vq.train(config_of(algorithm, agent={"kind": algorithm, name[:-1]: 1}))


def test_a_study_reports_both_beside_a_built_in_one(here, tmp_path):
    variants = {one.__name__: {"agent": config_of(one)["agent"]} for one in OPTIONS} | {"DQN": {}}
    study = vq.study(config_of(SoftDQN, agent={"kind": "dqn"}, variants=variants), seeds=1, out=tmp_path, verbose=0)
    assert study.finished == 3 and here.jobs
    report = vq.report(tmp_path).read_text()
    assert all(name in report for name in variants)


def test_the_command_line_runs_its_code_only_where_it_is_named(tmp_path):
    kind = "cross_entropy:CrossEntropy"
    settings = ["--set", f"agent.kind={kind}", "--set", "test.episodes=2", "--steps", 100, "--out", tmp_path]
    trained = vqdqn("train", "CartPole-v1", *settings, cwd=EXAMPLES)
    assert trained.returncode == 0, trained.stderr
    refused = vqdqn("evaluate", tmp_path, cwd=EXAMPLES)
    assert refused.returncode and f"--code {kind}" in refused.stderr
    assert vqdqn("evaluate", tmp_path, "--code", kind, cwd=EXAMPLES).returncode == 0


def test_an_algorithm_without_keras_is_made_and_evaluated_without_tensorflow():
    code = """
import sys, gymnasium as gym
from cross_entropy import CrossEntropy
env = gym.make("CartPole-v1")
CrossEntropy(env).evaluate(env, 1)
print("tensorflow" in sys.modules)
"""
    result = python(code, cwd=EXAMPLES)
    assert result.stdout.strip() == "False", result.stderr


@pytest.mark.parametrize("algorithm", [*ALGORITHMS.values(), *OPTIONS])
def test_hyperparameters_are_keywords_of_the_signature(algorithm):
    parameters = inspect.signature(algorithm).parameters
    assert algorithm.Options.model_fields.keys() - {"kind"} < parameters.keys()
    assert parameters["gamma"].default == algorithm.gamma
    assert all(one.kind is not one.VAR_KEYWORD for one in parameters.values())


@pytest.mark.parametrize(("theirs", "ours"), [("buffer_size", "memory"), ("learning_starts", "warmup")])
def test_a_stable_baselines3_name_gets_ours(theirs, ours):
    for make in (
        lambda: new_agent(SoftDQN, Side(), **{theirs: 5}),
        lambda: vq.train({"env": Side, "agent": {theirs: 5}}),
    ):
        with pytest.raises(ValueError, match=ours):
            make()


@pytest.mark.parametrize(
    "path", sorted({Path(inspect.getfile(one)) for one in [*ALGORITHMS.values(), vq.PolicyGradient]})
)
def test_a_built_in_algorithm_imports_only_public_names(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom) and "tfq_vqdqn." in node.module}
    assert all(module.startswith("tfq_vqdqn.algorithms.") for module in modules)
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    assert {node.attr for node in attributes if ast.unparse(node.value) == "vq"} <= set(vq.__all__)
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    defined |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    private = {node.attr for node in attributes if node.attr.startswith("_") and not node.attr.endswith("__")}
    assert private <= defined


def test_an_agent_shows_a_short_list_of_attributes():
    agent = vq.DQN(vq.QNetwork.for_env(gym.make("CartPole-v1")))
    shown = [name for name in dir(agent) if not name.startswith("_")]
    assert {"fit", "evaluate", "options"} < set(shown) and len(shown) <= 32, shown


@pytest.mark.parametrize("name", ["steps", "weights", "fit"])
def test_a_hyperparameter_cannot_take_the_name_of_an_agents_attribute(name):
    with pytest.raises(ValueError, match=f"`{name}`"):
        type("Mine", (vq.Agent,), {"__annotations__": {name: int}, name: 3})
