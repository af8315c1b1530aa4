import json
import os
import re
import shutil
import signal
import threading
import time
from html.parser import HTMLParser

import gymnasium as gym
import pandas as pd
import pytest
from conftest import vqdqn
from distributed import Client, LocalCluster

import tfq_vqdqn as vq
from tfq_vqdqn.experiments.studies import pools

NAME = "=_<b>$x^$ & 5% | \\z/../"
STUDY = {
    "preset": "radio-2",
    "seeds": 3,
    "train": {"episodes": 6},
    "test": {"episodes": 2, "devices": ["lima"], "shots": [8, 0]},
    "variants": {NAME: {}, "table": {"agent.kind": "q-learning"}},
    "axes": {"agent": {"gamma": [0.0, 0.5]}},
}


def episodes(folder):
    return {path.relative_to(folder): path.read_text() for path in folder.glob("runs/*/*/episodes.csv")}


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    return vq.study(STUDY, tmp_path_factory.mktemp("study"), workers=2, verbose=0)


def test_a_study_runs_only_what_is_missing_and_never_mixes_configs(done, tmp_path):
    out = shutil.copytree(done.folder, tmp_path / "copy")
    assert (done.finished, done.failed, done.reused) == (12, 0, 0)
    assert set(done.results["engine"]) == {"fused", "table"}
    renamed = {**STUDY, "variants": {"other name": {}}}
    assert vq.study(renamed, out, verbose=0).reused == 6

    shutil.rmtree(next(out.glob("runs/b-*/seed-1")))
    changed = vq.study({**renamed, "axes": {"agent.gamma": [0.0, 0.5, 0.9]}}, out, workers=1, verbose=0)
    assert (changed.finished, changed.reused, len(changed.results)) == (4, 5, 9)
    assert episodes(done.folder).items() < episodes(out).items()  # one worker gave what two did

    row = changed.results.iloc[-1]  # from a recycled network
    alone = vq.train(out / row["folder"] / "config.toml", verbose=0)
    assert (alone.agent.predict([0, 1]) == vq.load(out / row["folder"]).predict([0, 1])).all()


def test_a_rerun_keeps_every_seed_and_repairs_damaged_runs(done, tmp_path):
    out = shutil.copytree(done.folder, tmp_path / "copy")
    (out / done.results["folder"][2] / "result.json").write_text("")
    again = vq.study({**STUDY, "seeds": 2}, out, workers=1, verbose=0)
    assert (again.finished, again.reused, len(again.results)) == (1, 11, 12)


def test_devices_that_differ_only_in_seed_stay_apart(tmp_path):
    devices = [{"name": "ideal", "seed": seed} for seed in (1, 2, 2)]
    vq.train("radio-2", engine="fused", episodes=1, out=tmp_path, overrides={"test.devices": devices}, verbose=0)
    assert list(pd.read_csv(vq.report(tmp_path).parent / "noise-runs.csv")["device"]) == [
        "ideal, seed 1",
        "ideal, seed 2",
    ]


def test_on_dask_only_a_crashing_run_fails_and_a_restart_loses_nothing():
    def fickle(job):
        time.sleep(0.1)
        return os._exit(1) if job == 0 else {"job": job}

    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    scheduler = {"dashboard": False, "allowed_failures": 0}
    with (
        LocalCluster(**options, scheduler_kwargs=scheduler) as cluster,
        Client(cluster) as client,
        pools.dask_workers(client) as workers,
    ):
        results, jobs = {}, enumerate(range(12))
        for key, files in pools.run_jobs(lambda: jobs, workers, fickle):
            results[key] = files
            if key == 6:
                client.restart()
    assert list(results.pop(0)) == ["failure.json"] and results == {key: {"job": key} for key in range(1, 12)}


def test_dask_gives_the_same_results_though_a_worker_is_killed(done, tmp_path):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, scheduler_kwargs={"dashboard": False}) as cluster, Client(cluster) as client:
        victim, killed = next(iter(client.run(os.getpid).items())), []

        def kill_mid_run():
            while not client.processing().get(victim[0]):
                time.sleep(0.01)
            os.kill(victim[1], signal.SIGKILL)
            killed.append(True)

        threading.Thread(target=kill_mid_run, daemon=True).start()
        result = vq.study(STUDY, tmp_path, scheduler=cluster.scheduler_address, verbose=0)
    assert killed and result.failed == 0
    assert episodes(tmp_path) == episodes(done.folder)


def test_failures_and_crashes_are_recorded_and_counted_and_the_rest_go_on(tmp_path):
    def make(fate):
        env = gym.make("vqdqn/FrozenLake-v0").unwrapped
        if fate != "fine":
            env.step = lambda action: os._exit(1) if fate == "crash" else 1 / 0
        return env

    gym.register("Fickle-v0", make)  # only this process knows it
    source = {"env.id": "Fickle-v0", "agent.kind": "sarsa", "train.episodes": 2, "test.target": -5000}
    result = vq.study({**source, "axes": {"env.options.fate": ["fine", "crash", "raise"]}}, tmp_path, 1, 1, verbose=0)
    assert list(result.results["status"]) == ["finished", "failed", "failed"]
    assert "ZeroDivisionError" in vq.report(tmp_path).read_text()
    summary = pd.read_csv(tmp_path / "report/summary.csv")
    assert list(summary["solve_rate"]) == [1, 0, 0] and list(summary["failed"]) == [0, 1, 1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"axes": {"model.layers": [1, 0]}}, r"'model.layers=0'.*model.layers"),
        ({"axes": {"device": ["lima", "armonk"]}}, "too small"),
        ({"axes": {"env.id": ["Pendulum-v1"]}}, "continuous"),
        ({"axes": {"model.layers": 2}}, "a list"),
        ({"axes": {"model.layers": [2, 2]}}, "twice"),
        ({"seed": 3}, "first_seed"),
        ({"seeds": 0}, "seeds"),
    ],
)
def test_the_whole_study_is_checked_before_anything_is_written(change, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        vq.study({"preset": "radio-2", **change}, tmp_path / "study")
    assert not (tmp_path / "study").exists()


def test_the_report_keeps_names_as_text(done):
    page = vq.report(done.folder)
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, attributes: tags.append((tag, dict(attributes))),
        texts.append,
    )
    parser.feed(page.read_text())
    assert "b" not in dict(tags) and f"{NAME}, agent.gamma=0.5" in texts
    assert [attributes["src"][:5] for tag, attributes in tags if tag == "img"] == ["data:"] * 5
    assert pd.read_csv(page.parent / "runs.csv")["variant"][0].startswith("'=")
    assert (
        r"=\_\textless{}b\textgreater{}\$x\textasciicircum{}\$ \& 5\% \textbar{} \textbackslash{}z"
        in (page.parent / "summary.tex").read_text()
    )
    assert (
        len({len(re.findall(r"(?<!\\)\|", line)) for line in (page.parent / "summary.md").read_text().splitlines()})
        == 1
    )
    assert (page.parent / "learning-curves.pdf").read_bytes().startswith(b"%PDF")
    assert len(pd.read_csv(page.parent / "noise.csv")) == 4
    assert all(re.fullmatch("[a-z0-9-]+", path.name) for path in (done.folder / "runs").iterdir())


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("result.json", lambda text: text[:40], "truncated"),
        ("episodes.csv", lambda text: text[:90], "truncated"),
        ("result.json", lambda text: json.dumps({**json.loads(text), "format": 99}), "newer"),
    ],
)
def test_damaged_results_are_named(done, tmp_path, name, damage, cause):
    path = next(shutil.copytree(done.folder, tmp_path / "copy").glob(f"runs/*/*/{name}"))
    path.write_text(damage(path.read_text()))
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        vq.report(tmp_path / "copy")


def test_reproduce_quick(tmp_path):
    result = vqdqn("reproduce", "--quick", "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    assert "too short to tell" in result.stdout and "nan" not in result.stdout
    counts = pd.read_csv(tmp_path / "report/summary.csv").set_index("variant")["parameters"]
    on_three_channels = counts[counts.index.str.startswith("radio-3")]
    assert sorted(on_three_channels) == [21, 21, 24, 27, 27, 27, 30]
