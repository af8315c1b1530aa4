"""A user's own algorithm in studies, searches and reports."""

import sys
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from conftest import Scripted, python, vqdqn

import tfq_vqdqn as vq
from tfq_vqdqn.experiments.configs.checking import checked
from tfq_vqdqn.experiments.configs.code_identity import CodeIdentity
from tfq_vqdqn.experiments.configs.sources import load_config
from tfq_vqdqn.experiments.tuning.space import usual_space

SOURCE = """
import numpy as np, tfq_vqdqn as vq
class Steady(vq.Agent):
    favourite: int = 0
    def setup(self):
        self.weights = np.eye(len(self.actions))[self.favourite]
    def outputs(self, observations, device=None):
        return np.tile(self.weights, (len(observations), 1))
    def act(self, observations, masks, states):
        return [self.favourite] * len(observations), states
    def learn(self, step):
        pass
"""
TINY = {"env.id": "CliffWalking-v1", "agent.max_episode_steps": 1, "train.steps": 2, "test.episodes": 1}
# From the start, up costs 1 and right falls off the cliff.
RETURNS = [-1, -100]


@pytest.fixture
def module(tmp_path, monkeypatch):
    (path := tmp_path / "steady.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield path
    sys.modules.pop("steady", None)


def study_of_module():
    source = TINY | {"agent.kind": "steady:Steady", "axes": {"agent.favourite": [0, 1]}}
    return vq.study(source, "study", seeds=1, verbose=0)


def test_its_own_option_is_an_axis(here, module):
    assert list(study_of_module().results["mean_return"]) == RETURNS


def test_an_edit_to_its_module_makes_new_runs(here, module):
    study_of_module()
    assert study_of_module().reused == 2
    module.write_text(SOURCE.replace("np.eye", "-np.eye"))
    del sys.modules["steady"]
    edited = study_of_module()
    assert (edited.reused, list(edited.results["mean_return"])) == (0, RETURNS[::-1])


def test_a_report_does_not_import_it(here, module):
    study_of_module()
    module.write_text("raise SystemExit('imported')")
    reported = vqdqn("report", "study")
    assert "agent.favourite=1" in reported.stdout, reported.stderr


def test_a_class_in_the_main_script_runs_on_workers_and_keeps_its_runs():
    script = f"""{SOURCE}
import tempfile
source = {TINY} | {{"agent.kind": Steady, "agent.favourite": 1}}
with tempfile.TemporaryDirectory() as out:
    print(*vq.study(source, out, 1).results["mean_return"], vq.study(source, out, 1).reused)
"""
    result = python(script)
    assert result.stdout == "-100.0 1\n", result.stderr


def test_the_identity_of_a_class_in_a_script_follows_its_methods_and_defaults():
    def digest(source):
        exec(source, space := {"__name__": "__main__"})
        return CodeIdentity(space["Steady"]).digest

    edits = [SOURCE, SOURCE + "SEEDS = 3", SOURCE.replace("int = 0", "int = 1"), SOURCE.replace("pass", "return 1")]
    first, same, *others = map(digest, edits)
    assert first == same and len({first, *others}) == 3


class Alternate(Scripted):
    """Pays for each action that differs from the last, which cannot be seen. So the best play is random."""

    def __init__(self):
        super().__init__(observations=(0,), length=400)

    def step(self, action):
        changed = self.time > 0 and action != self.taken[-1]
        observation, _, *rest = super().step(action)
        return observation, float(changed), *rest


class Biased(vq.Agent):
    """Its logits are 0 and `bias`."""

    bias: float = 5.0

    samples_actions = True
    search_space: ClassVar = {"bias": [0.0, 4.0]}

    def setup(self):
        self.weights = np.array([0, self.bias])

    def outputs(self, observations, device=None):
        return np.tile(self.weights, (len(observations), 1))

    def act(self, observations, masks, states):
        return self.distribution.sample(self.outputs(observations), masks, self.rng), states

    def learn(self, step):
        pass


RANDOM_IS_BEST = {"env": Alternate, "agent.kind": Biased, "train.steps": 2, "test.episodes": 1}


def test_a_report_gives_and_compares_sampled_returns(here, tmp_path):
    vq.study(RANDOM_IS_BEST | {"axes": {"agent.bias": [0.0, 20.0]}}, tmp_path, seeds=2, verbose=0)
    out = vq.report(tmp_path).parent
    summary = pd.read_csv(out / "summary.csv")
    assert list(summary["return"]) == [0, 0] and list(summary["sampled_return"]) == pytest.approx([200, 0], abs=25)
    assert "| sampled return |" in (out / "summary.md").read_text()
    assert list(pd.read_csv(out / "comparisons.csv").loc[0, ["higher_return", "higher_sampled_return"]]) == [0.5, 1]


def test_a_search_takes_its_search_space_and_can_choose_by_sampled_return(here, tmp_path):
    found = vq.tune(RANDOM_IS_BEST | {"search.sampled": True}, tmp_path, trials=8, seeds=1, final_seeds=1, verbose=0)
    assert found.changes == {"agent.bias": 0.0}
    assert vq.train(found.best, verbose=0).result["sampled_return"] == pytest.approx(200, abs=40)


def usual_keys(algorithm):
    return set(usual_space(checked(load_config({"env.id": "CartPole-v1", "agent.kind": algorithm})), held=[]))


def test_a_subclass_adds_to_its_bases_search_space_and_takes_from_it():
    class Warm(vq.DQN):
        temperature: float = 1.0
        search_space: ClassVar = {"temperature": [0.1, 1.0], "gap": None}

    assert usual_keys(Warm) == usual_keys("dqn") - {"agent.gap"} | {"agent.temperature"}


def test_a_mistyped_search_space_is_named():
    class Mistyped(Biased):
        search_space: ClassVar = {"bais": [0.0]}

    with pytest.raises(ValueError, match=r"Mistyped\.search_space .*did you mean 'bias'"):
        usual_keys(Mistyped)
