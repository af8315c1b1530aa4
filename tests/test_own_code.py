"""Runs and studies on the user's own code."""

import json
import os
import shlex
import shutil
import signal
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from conftest import state_of, vqdqn
from tasks import Side

import tfq_vqdqn as vq
from tfq_vqdqn.experiments.configs.code_identity import CodeIdentity
from tfq_vqdqn.experiments.runs import folder
from tfq_vqdqn.reporting.pictures import run as run_pictures
from tfq_vqdqn.rl.callbacks import callback_list

MODULE = """
import gymnasium as gym
from prizes import PRIZE
open("imported", "w").close()
class Bandit(gym.Env):
    action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Box(0, 1, ())
    def __init__(self, broken=False):
        self.broken = broken and int("constructor")
    def reset(self, seed=None, options=None):
        return 0.0, {}
    def step(self, action):
        return 0.0, int(PRIZE), True, False, {}
"""
TINY = {"train.episodes": 2, "test.episodes": 1, "evaluation": False, "engine": "fused"}


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "bandit.py").write_text(MODULE)
    (tmp_path / "prizes.py").write_text("PRIZE = 11")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def test_a_stored_folder_imports_nothing_until_the_user_names_it(home):
    assert vqdqn("train", "bandit:Bandit", "--out", "my run", "--set", "train.steps=2").returncode == 0
    (home / "imported").unlink()
    commands = [["export", "my run"], ["train", "--resume", "--out", "my run"], ["train", "my run/config.toml"]]
    for command in [*commands, ["evaluate", "my run"]]:
        refused = vqdqn(*command)
        suggested = shlex.split(refused.stderr.splitlines()[-1])
        assert refused.returncode and suggested == ["vqdqn", *command, "--env", "bandit:Bandit"]
    assert not (home / "imported").exists()
    assert "11" in vqdqn(*suggested[1:]).stdout


def test_an_error_in_the_users_environment_keeps_its_place(home):
    failed = vqdqn("train", "bandit:Bandit", "--set", "env.options.broken=true")
    assert 'bandit.py", line 8' in failed.stderr
    assert "Traceback" not in vqdqn("train", "bandit:Bandit", "--set", "env.options.brokn=true").stderr
    (home / "prizes.py").write_text("PRIZE = 'eleven'")
    assert 'bandit.py", line 12' in vqdqn("train", "bandit:Bandit").stderr


def test_an_edit_to_any_of_the_users_modules_makes_new_runs(home):
    def returns():
        done = vq.study({"env.id": "bandit:Bandit", **TINY}, "study", 1 + len(seen), 1, verbose=0)
        seen.append((done.reused, set(done.results["mean_return"])))
        assert done.results["solved"].isna().all()

    seen = []
    returns()
    (home / "prizes.py").write_text("PRIZE = 10000")
    returns()
    (home / "prizes.py").write_bytes(b"# only a comment\r\nPRIZE = 10_000\r\n")
    assert vq.study({"env.id": "bandit:Bandit", **TINY}, "study", verbose=0).reused == 2
    assert seen == [(0, {11}), (0, {10000})]


def test_identity_follows_what_the_code_names_and_nothing_else():
    def identity(code="", limit=5, **keywords):
        space = {"__name__": "__main__"}
        exec(f"import numpy as np\nGAIN, SEEDS = np.ones(2), 3\ndef reward(): return GAIN\n{code}", space)
        exec("class Task:\n def step(self): return reward()", space)
        return CodeIdentity(gym.envs.registration.EnvSpec("T-v0", space["Task"], None, False, limit, kwargs=keywords))

    same = [identity(), identity("SEEDS = 30\n\ndef other(): pass")]
    others = [identity("GAIN[1] = 2"), identity("def reward(): return -GAIN"), identity(limit=6), identity(size=2)]
    assert len({code.digest for code in same}) == 1 and len({code.digest for code in same + others}) == 5
    assert same[0].has_user_code and not CodeIdentity(gym.spec("CartPole-v1")).has_user_code


def test_library_versions_are_never_pooled(tmp_path, here):
    stored = Path(__file__).parent / "stored/format-1"
    out = shutil.copytree(stored / "study", tmp_path / "study")
    done = vq.study(stored / "study.toml", out, seeds=2, workers=1, verbose=0)
    assert (done.finished, done.reused) == (2, 0) and (out / "runs/study-f64df0a2b15e/seed-0/result.json").exists()
    path = out / done.results["folder"][1] / "versions.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "numpy": "9"}))  # as from a cluster's odd worker
    assert list(done.results["variant"]) == [f"study (numpy {v})" for v in (folder.library_versions()["numpy"], 9)]
    assert not (vq.report(out).parent / "comparisons.csv").exists()


def test_results_are_written_whatever_happens_to_a_picture(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="policy.png could not be drawn"):
        patch.setattr(run_pictures, "policy_picture", lambda agent, env: 1 / 0)
        vq.train("radio-2", out=tmp_path, overrides=TINY, verbose=0)
    assert folder.is_finished(tmp_path) and not (tmp_path / "policy.png").exists()
    vq.train("radio-2", out=tmp_path, overrides=TINY, resume=True)
    assert (tmp_path / "policy.png").exists()


def endless():
    return gym.wrappers.NormalizeObservation(Side(centre=3, length=10**9))


gym.register("Endless-v0", endless, disable_env_checker=True)


@pytest.mark.parametrize(
    "changes",
    [
        {"agent.n_step": 3},
        {"device": "lima", "model.layers": 1},
        {"device": "ideal", "engine": "tfq", "model.layers": 1, "agent.batch_size": 1, "train.steps": 12},
        *({"agent.kind": kind, "env.id": "CliffWalking-v1"} for kind in ("sarsa", "monte-carlo")),
    ],
    ids=str,
)
def test_a_signal_in_the_middle_of_an_episode_is_answered_and_the_run_resumes_exactly(changes, tmp_path, monkeypatch):
    def train(name, *callbacks):
        source = {"env.id": "Endless-v0", "engine": "fused", "train.steps": 90, "agent.max_episode_steps": 100}
        overrides = {"evaluation": {"every": 4, "per": "step"}, "test.episodes": 1} if "device" not in changes else {}
        overrides |= {"test.episodes": 1, **changes}
        return vq.train(source, out=tmp_path / name, resume=True, overrides=overrides, callbacks=callbacks, verbose=0)

    assert threading.current_thread() is threading.main_thread()
    unbroken = train("unbroken")
    monkeypatch.setattr(callback_list, "_SECONDS_BETWEEN_PULSES", 0)

    def interrupt(step, logs):
        if step == 6:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.01)

    with pytest.raises(SystemExit):
        train("broken", vq.keras.callbacks.LambdaCallback(on_batch_end=interrupt))
    assert vq.load(tmp_path / "broken/checkpoint.keras").steps == 7
    resumed = train("broken")
    np.testing.assert_equal(resumed.history.history, unbroken.history.history)
    np.testing.assert_equal(state_of(resumed.agent), state_of(unbroken.agent))
