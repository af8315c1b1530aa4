import json
import os
import random
import re
import shutil
import signal
import threading
import time
from html.parser import HTMLParser

import gymnasium as gym
import loky
import numpy as np
import pandas as pd
import pytest
from conftest import Peak, Scripted, python, vqdqn
from distributed import Client, LocalCluster
from tasks import Side

import tfq_vqdqn as vq
from tfq_vqdqn.experiments.studies import pools
from tfq_vqdqn.experiments.studies.data_identity import data_digest
from tfq_vqdqn.experiments.studies.plan import checked_variant, read_plan
from tfq_vqdqn.experiments.studies.worker import run_job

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


def test_a_study_runs_only_what_is_missing_and_never_mixes_configs(done, here, tmp_path):
    out = shutil.copytree(done.folder, tmp_path / "copy")
    assert (done.finished, done.failed, done.reused) == (12, 0, 0)
    assert set(done.results["engine"]) == {"fused", "table"}
    renamed = {**STUDY, "variants": {"other name": {}}}
    assert vq.study(renamed, out, verbose=0).reused == 6

    shutil.rmtree(next(out.glob("runs/b-*/seed-1")))
    changed = vq.study({**renamed, "axes": {"agent.gamma": [0.0, 0.5, 0.9]}}, out, verbose=0)
    assert (changed.finished, changed.reused, len(changed.results)) == (4, 5, 9)
    assert episodes(done.folder).items() < episodes(out).items()  # this process gave what two workers did

    row = changed.results.iloc[-1]  # from a recycled network
    alone = vq.train(out / row["folder"] / "config.toml", verbose=0)
    assert (alone.agent.predict([0, 1]) == vq.load(out / row["folder"]).predict([0, 1])).all()


def test_a_rerun_keeps_every_seed_and_repairs_damaged_runs(done, here, tmp_path):
    out = shutil.copytree(done.folder, tmp_path / "copy")
    (out / done.results["folder"][2] / "result.json").write_text("")
    again = vq.study({**STUDY, "seeds": 2}, out, verbose=0)
    assert (again.finished, again.reused, len(again.results)) == (1, 11, 12) and len(here.jobs) == 1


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
def test_the_whole_study_is_checked_before_anything_is_written(change, cause, here, tmp_path):
    with pytest.raises(ValueError, match=cause):
        vq.study({"preset": "radio-2", **change}, tmp_path / "study")
    assert not here.jobs and not (tmp_path / "study").exists()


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
    assert r"=\_\textless{}b\textgreater{}\$x\textasciicircum{}\$ \& 5\% \textbar{} \textbackslash{}z" in (
        page.parent / "summary.tex"
    ).read_text().replace("\\\\ ", " ")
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


def test_a_study_leaves_the_callers_own_pool_alone():
    own = loky.get_reusable_executor(1)
    try:
        process = own.submit(os.getpid).result()
        with pools.local_workers(1) as workers:
            assert workers.executor().submit(os.getpid).result() != process
        assert own.submit(os.getpid).result() == process
    finally:
        own.shutdown()


def test_workers_check_a_study_so_that_the_caller_loads_neither_cirq_nor_tensorflow():
    source = {"preset": "cartpole", "axes": {"model.input_scale": [False, True]}}
    result = python(f"""
import sys
from tfq_vqdqn.experiments.studies.study import checked_plan, read_plan, workers_for
with workers_for(1, None) as workers:
    plan = checked_plan(read_plan({source}, {{}}, None), workers)
print(*(variant.config.fingerprint() for variant in plan.variants), *{{"cirq", "tensorflow"}} & sys.modules.keys())
""")
    checked_here = [checked_variant(one, True).config.fingerprint() for one in read_plan(source, {}, None).variants]
    assert result.stdout.split() == checked_here, result.stderr


class Prices(Scripted):
    """Pays the numbers in a file, one after the other."""

    def __init__(self, path):
        self.prices = np.loadtxt(path, ndmin=1)
        super().__init__(rewards=self.prices, length=2)


def prices_study(tmp_path, **files):
    for name, prices in files.items():
        np.savetxt(tmp_path / name, prices)
    source = {"env": {"id": Prices, "options": {"path": str(tmp_path / "train")}}, "agent.kind": "q-learning"}
    test = {"episodes": 1, "env": {"options": {"path": str(tmp_path / "test")}}}
    return vq.study(source | {"train.steps": 2, "test": test}, tmp_path / "study", seeds=1, verbose=0)


def test_a_study_tests_on_the_held_out_environment(here, tmp_path):
    done = prices_study(tmp_path, train=[1], test=[5])
    assert list(done.results["mean_return"]) == [10]
    assert "Every final test is on the held-out environment" in vq.report(done.folder).read_text()


@pytest.mark.parametrize("name", ["train", "test"])
def test_a_changed_data_file_makes_new_runs(here, tmp_path, name):
    prices = np.arange(500)
    prices_study(tmp_path, train=prices, test=prices)
    assert prices_study(tmp_path).reused == 1
    assert prices_study(tmp_path, **{name: [*prices[:-1], 0]}).reused == 0  # far beyond a short episode
    assert sum(function is run_job for function, _, _ in here.jobs) == 2


def test_a_study_that_recorded_no_data_is_kept_and_then_watched(here, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("tfq_vqdqn.experiments.studies.plan.Variant.may_read_data", False)
        prices_study(tmp_path, train=[1], test=[1])
    assert prices_study(tmp_path).reused == prices_study(tmp_path).reused == 1
    assert prices_study(tmp_path, train=[2]).reused == 0


def test_the_data_digest_sees_what_only_play_shows():
    def paying(reward):
        return lambda: gym.wrappers.TransformReward(Scripted(), lambda _: reward())

    state = random.getstate()
    assert data_digest(paying(lambda: 1)) != data_digest(paying(lambda: 2))
    assert data_digest(paying(random.random)) != data_digest(paying(lambda: 2 * random.random()))
    assert random.getstate() == state


def test_the_data_digest_of_an_environment_that_ignores_its_seed_stays_the_same():
    def make():
        return Scripted(rewards=np.random.default_rng().random(3))

    assert data_digest(make) == data_digest(make)


def test_only_a_run_whose_final_test_reaches_the_target_has_steps_to_solve(here, tmp_path):
    source = {"env": Peak, "agent.kind": "q-learning", "train.steps": 4, "evaluation.target": -3, "test.episodes": 1}
    done = vq.study(source, tmp_path, seeds=3, verbose=0)
    for run in done.results["folder"][1:]:  # as format 2 stored a run that met the target and then lost it
        stored = json.loads((path := tmp_path / run / "result.json").read_text())
        older = {key: value for key, value in stored.items() if not key.endswith("_parameters")}
        path.write_text(json.dumps(older | {"format": 2, "solved": False, "mean_return": -4}))
    summary = pd.read_csv(vq.report(tmp_path).parent / "summary.csv").iloc[0]
    assert (summary["solved"], summary["steps_to_solve"], summary["tested_on"]) == (1, np.inf, "training environment")


def summary_row(study_folder):
    """The first row of the report's summary, by heading."""
    heading, _, row, *_ = (vq.report(study_folder).parent / "summary.md").read_text().splitlines()
    return dict(zip(heading.strip("| ").split(" | "), row.strip("| ").split(" | "), strict=True))


def test_a_report_shows_each_count_of_parameters(here, tmp_path):
    source = {"env": Side, "model.kind": "hybrid", "agent": {"kind": "ppo", "critic": "circuit"}}
    vq.study(source | {"train.steps": 4, "test.episodes": 1}, tmp_path, seeds=1, verbose=0)
    shown = summary_row(tmp_path)
    # As worked out by hand in test_comparisons.py.
    assert [shown[heading] for heading in ("in circuit", "classical", "critic", "all trained")] == [
        "24",
        "22",
        "41",
        "87",
    ]


def test_the_data_digest_plays_only_allowed_actions():
    class Masked(Scripted):
        def action_masks(self):
            return [False, True]

    env = Masked()
    data_digest(lambda: env)
    assert env.taken == [1] * 200


def test_reproduce_quick(tmp_path):
    result = vqdqn("reproduce", "--quick", "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    assert "too short to tell" in result.stdout and "nan" not in result.stdout
    counts = pd.read_csv(tmp_path / "report/summary.csv").set_index("variant")["parameters"]
    on_three_channels = counts[counts.index.str.startswith("radio-3")]
    assert sorted(on_three_channels) == [21, 21, 24, 27, 27, 27, 30]
