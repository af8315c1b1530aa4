import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import flat, state_of

import tfq_vqdqn as vq
from tfq_vqdqn.common.files import locked

HERE = Path(__file__).parent


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return vq.train("radio-3", seed=2, engine="fused", episodes=4, out=tmp_path_factory.mktemp("run"), verbose=0)


def test_a_run_folder_is_complete(finished):
    files = contents(finished.folder)
    results = {"config.toml", "versions.json", "model.keras", "episodes.csv", "result.json"}
    assert files.keys() - {".lock"} == results | {"learning-curve.png", "policy.png"}
    assert json.loads(files["result.json"])["parameters"] == 21 and len(files["episodes.csv"].splitlines()) == 5


def test_a_run_folder_is_never_overwritten(finished):
    with pytest.raises(ValueError, match="never overwritten"):
        vq.train("radio-3", out=finished.folder)


def test_resuming_with_other_settings_names_them(finished):
    with pytest.raises(ValueError, match="differs in agent, seed"):
        vq.train(finished.folder / "config.toml", 3, overrides={"agent.gamma": 0.1}, out=finished.folder, resume=True)


def test_a_folder_in_use_cannot_be_resumed(finished):
    with locked(finished.folder), pytest.raises(ValueError, match="another process"):
        vq.train(finished.folder / "config.toml", out=finished.folder, resume=True)


def test_resuming_a_finished_run_returns_it_and_changes_no_file(finished):
    before = contents(finished.folder)
    again = vq.train(finished.folder / "config.toml", out=finished.folder, resume=True)
    np.testing.assert_equal(again.history.history, finished.history.history)
    assert contents(finished.folder) == before


def test_a_stored_config_repeats_its_run(finished):
    again = vq.train(finished.folder / "config.toml", verbose=0)
    np.testing.assert_equal(again.history.history, finished.history.history)


@pytest.mark.parametrize(("name", "kills"), [("fused", 4), pytest.param("tfq", 1, marks=pytest.mark.tfq)])
def test_a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one(name, kills, tmp_path):
    subprocess.run([sys.executable, HERE / "interrupted_runs.py", name, str(kills), tmp_path], check=True, timeout=300)
    broken, unbroken = contents(tmp_path / "broken"), contents(tmp_path / "unbroken")
    assert broken.keys() == unbroken.keys() and broken["episodes.csv"] == unbroken["episodes.csv"]
    first, second = (state_of(vq.load(tmp_path / name)) for name in ("broken", "unbroken"))
    np.testing.assert_equal(first, second)
    assert json.loads(broken["result.json"]) | {"fit_seconds": 0} == json.loads(unbroken["result.json"]) | {
        "fit_seconds": 0
    }


@pytest.mark.parametrize("room", [3000, 30000])
def test_a_full_disk_is_named_and_leaves_the_checkpoint_whole(tmp_path, room):
    limits, saved = resource.getrlimit(resource.RLIMIT_FSIZE), []

    def fill_up(epoch, logs):
        if epoch == 2:
            saved.append((tmp_path / "checkpoint.keras").read_bytes())
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))

    options = {
        "engine": "fused",
        "episodes": 5,
        "out": tmp_path,
        "overrides": {"train.checkpoint_seconds": 0},
        "verbose": 0,
    }
    try:
        with pytest.raises(OSError, match=r"could not write .*checkpoint\.keras"):
            vq.train("frozen-lake", callbacks=[vq.keras.callbacks.LambdaCallback(on_epoch_begin=fill_up)], **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "checkpoint.keras").read_bytes() == saved[0]
    assert vq.train("frozen-lake", resume=True, **options).result["episodes"] == 5


def test_a_run_that_meets_nan_keeps_its_last_good_weights(tmp_path):
    env = {"id": "conftest:Scripted", "options": {"rewards": [1.0] * 30 + [1e30]}}
    with pytest.raises(ValueError, match=r"NaN.*last-good\.keras"):
        vq.train({"env": env}, engine="fused", out=tmp_path, verbose=0)
    assert np.isfinite(flat(vq.load(tmp_path / "last-good.keras").get_weights())).all()


def test_the_lake_preset_finds_the_six_step_path(lake):
    results = [vq.train("frozen-lake", seed, "fused", verbose=0).agent.evaluate(lake, 1) for seed in range(500, 505)]
    assert [(result.lengths, result.mean_return) for result in results] == [([6], pytest.approx(0.95))] * 5


@pytest.mark.parametrize("channels", [4, 8, 16])
def test_amplitude_encoding_solves_the_radio(channels):
    run = vq.train("radio-amplitude", 500, "fused", overrides={"env.options.channels": channels}, verbose=0)
    assert run.result["mean_return"] == 100


@pytest.mark.parametrize("name", ["Blackjack-v1", "Taxi-v4", "CliffWalking-v1", "MountainCar-v0", "conftest:Scripted"])
def test_an_environment_id_is_enough(name, tmp_path):
    overrides = {"evaluation.episodes": 1, "test.episodes": 1}
    assert vq.train(name, engine="fused", steps=40, out=tmp_path, overrides=overrides, verbose=0).result["steps"] == 40
    assert (tmp_path / "policy.png").exists() == (name != "Taxi-v4")  # whose state numbers have no order


def test_a_classical_twin_matches_the_circuits_size():
    run = vq.train(
        "cartpole", engine="fused", steps=10, overrides={"classical_twin": True, "test.episodes": 1}, verbose=0
    )
    assert isinstance(run.agent.network, vq.MLP) and abs(run.result["parameters"] - 64) <= 3


def test_a_study_stored_in_format_1_still_reports_and_its_run_resumes(tmp_path):
    shutil.copytree(HERE / "stored/format-1/study", tmp_path / "study")
    (run,) = (tmp_path / "study/runs").glob("*/seed-0")
    assert vq.train(run / "config.toml", out=run, resume=True).result["solved"]
    assert "1 finished" in vq.report(tmp_path / "study").read_text()
    assert vq.study(HERE / "stored/format-1/study.toml", tmp_path / "study").reused == 1
