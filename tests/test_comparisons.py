"""What a run reports: parameter counts, twins, held-out environments, and the cost of testing."""

import json
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from conftest import Scripted
from tasks import Side
from typer.testing import CliRunner

import tfq_vqdqn as vq
from tfq_vqdqn.cli.__main__ import app
from tfq_vqdqn.experiments.configs.checking import checked
from tfq_vqdqn.experiments.configs.sources import load_config
from tfq_vqdqn.experiments.runs import folder
from tfq_vqdqn.experiments.runs.building import build_agent
from tfq_vqdqn.experiments.runs.parameters import count_parameters

TINY = {"engine": "fused", "train.steps": 8, "test.episodes": 1}
# Episodes have four steps, so returns are 4 in training, 8 in evaluation and 12 in the test.
THREE_PERIODS = {
    "env": {"id": Scripted, "options": {"rewards": [1]}},
    "agent.kind": "q-learning",
    "evaluation.env.options.rewards": [2],
    "test.env.options.rewards": [3],
    **TINY,
}
HYBRID_PPO = {"env": Side, "model.kind": "hybrid", "agent": {"kind": "ppo", "critic": "circuit"}, **TINY}


def counts(*layers):
    return count_parameters(build_agent(checked(load_config(*layers)), Side()))


def test_a_hybrids_counts_by_hand():
    dense_in, circuit = 2 * 4 + 4, 2 * 4 * 2 + 2 * 4  # two rotations and an input scale, for 2 layers of 4 qubits
    classical, critic = dense_in + 4 * 2 + 2, dense_in + circuit + 4 + 1
    assert counts(HYBRID_PPO) == (circuit + classical, circuit, classical, critic, circuit + classical + critic)


def test_frozen_weights_are_counted_but_not_as_trained():
    found = counts({"env": Side, "model.kind": "hybrid", "model.frozen": True, **TINY})
    assert (found.circuit_parameters, found.trained_parameters) == (24, 22)


@pytest.mark.parametrize(
    "changes", [{}, {"agent.critic": "network"}, {"model.kind": "circuit"}, {"model.frozen": True}]
)
def test_a_twin_trains_as_many_parameters(changes):
    quantum, twin = counts(HYBRID_PPO, changes), counts(HYBRID_PPO, changes, {"classical_twin": True})
    assert twin.circuit_parameters == 0
    assert twin.trained_parameters == pytest.approx(quantum.trained_parameters, abs=2)  # half of a hidden unit's


def test_the_summary_gives_each_parts_count():
    assert "Parameters: 24 in the circuit, 22 classical, 41 in the critic." in str(vq.train(HYBRID_PPO, verbose=0))


def test_training_evaluation_and_test_each_play_their_own_environment():
    run = vq.train(THREE_PERIODS, verbose=0)
    history = run.history.history
    assert (history["return"], history["greedy_return"], run.result["mean_return"]) == ([4, 4], [8, 8], 12)
    assert run.result["random"]["mean_return"] == 12 and "of test.env" in str(run)


def test_the_evaluate_command_plays_the_test_environment(tmp_path):
    vq.train(THREE_PERIODS, out=tmp_path, verbose=0)
    assert json.loads(CliRunner().invoke(app, ["evaluate", str(tmp_path), "--json"]).stdout)["mean_return"] == 12


def test_the_test_environment_follows_later_changes_to_env():
    options = load_config(THREE_PERIODS, {"env.options.length": 2}).test_env.options
    assert options == {"rewards": [3], "length": 2}


def test_another_id_for_the_test_keeps_the_wrappers_but_not_the_options():
    test_env = load_config(THREE_PERIODS, {"env.wrappers": ["FlattenObservation"], "test.env": "Taxi-v4"}).test_env
    assert (test_env.options, [wrapper.name for wrapper in test_env.wrappers]) == ({}, ["FlattenObservation"])


@pytest.mark.parametrize("table", ["test", "evaluation"])
@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"options": {"yaers": 1}}, "yaers"),
        ("CartPole-v1", "observations differ"),
        ({"options": {"actions": gym.spaces.Discrete(3)}}, "actions differ"),
    ],
)
def test_an_environment_that_cannot_be_played_is_refused_before_training(table, env, cause):
    with pytest.raises(ValueError, match=f"{table}.env: .*{cause}"):
        checked(load_config(THREE_PERIODS, {f"{table}.env": env}))


@pytest.mark.parametrize("table", ["test", "evaluation"])
@pytest.mark.parametrize("env", [{"id": "planted:Task"}, {"wrappers": ["planted:Task"]}])
def test_a_stored_config_imports_nothing_for_its_other_environments(table, env, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("Task = None")
    monkeypatch.syspath_prepend(tmp_path)
    for name, text in folder.opening_files(load_config(THREE_PERIODS, {f"{table}.env": env})).items():
        (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=r"code=\['planted:Task'\]"):
        vq.train(tmp_path / "config.toml", overrides={"preset": "default"})
    assert "planted" not in sys.modules


@pytest.mark.parametrize(("target", "expected"), [(13, (False, None, None)), (12, (True, 4, 1))])
def test_only_a_run_whose_test_reaches_the_target_has_steps_to_solve(target, expected):
    result = vq.train(THREE_PERIODS, overrides={"evaluation.target": 8, "test.target": target}, verbose=0).result
    assert (result["solved"], result["steps_to_solve"], result["episodes_to_solve"]) == expected


def test_a_run_that_only_its_test_finds_solved_took_all_its_steps():
    result = vq.train(THREE_PERIODS, overrides={"evaluation.target": 12}, verbose=0).result
    assert (result["solved"], result["steps_to_solve"], result["all_steps_to_solve"]) == (True, 8, 16)


def test_a_stored_run_that_failed_its_test_is_read_without_steps_to_solve(tmp_path):
    (stored,) = (Path(__file__).parent / "stored/format-1").glob("study/runs/*/seed-0")
    path = shutil.copytree(stored, tmp_path / "run") / "result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"solved": False}))
    assert folder.read_result(stored)["steps_to_solve"] == 220
    assert folder.read_result(path.parent)["steps_to_solve"] is None


def test_an_endless_task_is_played_once_each_to_evaluate_to_test_and_at_random():
    class Endless(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)
        steps = 0

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            Endless.steps += 1
            return 0, Endless.steps % 7, False, False, {}

    result = vq.train(Endless, steps=2000, overrides={"agent.kind": "q-learning"}, verbose=0).result
    assert (result["evaluation_steps"], result["test_episodes"], Endless.steps) == (10_000, 1, 32_000)


def test_a_test_environment_must_normalise_observations_as_training_does():
    with pytest.raises(ValueError, match=r"test\.env: its NormalizeObservation wrappers differ"):
        checked(load_config({"env": Side, "env.wrappers": ["NormalizeObservation"], "test.env.wrappers": []}))
