import json
import os
import random
import re
import shutil
import time
from contextlib import contextmanager
from html.parser import HTMLParser

import gymnasium as gym
import loky
import numpy as np
import pandas as pd
import pytest
from conftest import Peak, Scripted, python
from tasks import Side
from typer.testing import CliRunner

import tfq_vqdqn as vq
from tfq_vqdqn.cli.__main__ import app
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


@pytest.fixture
def copy(done, tmp_path):
    return shutil.copytree(done.folder, tmp_path / "copy")


def test_every_variant_runs_on_every_seed(done):
    assert (done.finished, done.failed, done.reused) == (12, 0, 0)
    assert done.results.groupby("engine")["seed"].agg(list).to_dict() == dict.fromkeys(
        ["fused", "table"], [0, 1, 2] * 2
    )


def test_a_renamed_variant_keeps_its_runs(copy, here):
    assert vq.study({**STUDY, "variants": {"other name": {}}}, copy, verbose=0).reused == 6


def test_only_a_new_value_of_an_axis_is_run(copy, here):
    wider = {**STUDY, "variants": {"table": STUDY["variants"]["table"]}, "axes": {"agent.gamma": [0.0, 0.5, 0.9]}}
    assert vq.study(wider, copy, verbose=0).reused == 6
    assert [config.agent.gamma for _, config, _ in here.jobs] == [0.9] * 3


def test_a_missing_run_comes_out_in_this_process_as_it_did_on_a_worker(done, copy, here):
    shutil.rmtree(copy / done.results["folder"][1])
    assert vq.study(STUDY, copy, verbose=0).finished == 1
    assert episodes(copy) == episodes(done.folder)


def test_a_run_on_a_recycled_network_equals_one_trained_alone(done):
    run = done.folder / done.results["folder"][5]
    alone = vq.train(run / "config.toml", verbose=0)
    assert (alone.agent.predict([0, 1]) == vq.load(run).predict([0, 1])).all()


def test_a_rerun_of_a_file_with_fewer_seeds_keeps_them_all(copy, here):
    assert len(vq.study({**STUDY, "seeds": 2}, copy, verbose=0).results) == 12


def test_a_rerun_repairs_a_damaged_run(done, copy, here):
    (copy / done.results["folder"][8] / "result.json").write_text("")
    again = vq.study(STUDY, copy, verbose=0)
    assert (again.finished, again.reused, len(here.jobs)) == (1, 11, 1)


def test_devices_that_differ_only_in_seed_stay_apart(tmp_path):
    devices = [{"name": "ideal", "seed": seed} for seed in (1, 2, 2)]
    vq.train("radio-2", engine="fused", episodes=1, out=tmp_path, overrides={"test.devices": devices}, verbose=0)
    assert list(pd.read_csv(vq.report(tmp_path).parent / "noise-runs.csv")["device"]) == [
        "ideal, seed 1",
        "ideal, seed 2",
    ]


@contextmanager
def dask_client(**scheduler):
    from distributed import Client, LocalCluster  # which TensorFlow Quantum's environment lacks

    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(**options, scheduler_kwargs={"dashboard": False, **scheduler}) as cluster,
        Client(cluster) as client,
    ):
        yield client


def toy_results(workers, crashes=lambda job: False):
    """Yields the results of twelve jobs that load no library."""

    def run(job):
        time.sleep(0.05)
        return os._exit(1) if crashes(job) else {"job": job}

    jobs = enumerate(range(12))
    return pools.run_jobs(lambda: jobs, workers, run)


def failed_jobs(results):
    assert sorted(results) == list(range(12))
    return [job for job, files in results.items() if files != {"job": job}]


def test_in_a_local_pool_only_the_job_that_crashes_fails():
    with pools.local_workers(1) as workers:
        assert failed_jobs(dict(toy_results(workers, lambda job: job == 2))) == [2]


def test_on_dask_only_the_job_that_crashes_fails():
    with dask_client(allowed_failures=0) as client, pools.dask_workers(client) as workers:
        assert failed_jobs(dict(toy_results(workers, lambda job: job == 0))) == [0]


def test_a_restart_of_the_cluster_loses_no_job():
    results = {}
    with dask_client() as client, pools.dask_workers(client) as workers:
        for job, files in toy_results(workers):
            results[job] = files
            if len(results) == 6:
                client.restart()
    assert not failed_jobs(results)


def test_dask_gives_the_same_results_as_local_workers(done, tmp_path):
    with dask_client() as client:
        again = vq.study(STUDY, tmp_path, seeds=1, scheduler=client.scheduler.address, verbose=0)
    assert not again.failed, list(again.results["error"])
    assert len(episodes(tmp_path)) == 4 and episodes(tmp_path).items() < episodes(done.folder).items()


def test_a_failed_run_is_listed_and_counts_as_unsolved(here, tmp_path):
    source = {"env": Peak, "agent.kind": "sarsa", "train.episodes": 2, "test": {"episodes": 1, "target": -50}}
    result = vq.study(source | {"axes": {"env.options.place": [10, 3]}}, tmp_path, seeds=1, verbose=0)
    assert list(result.results["status"]) == ["failed", "finished"]
    assert "RuntimeError: too far" in vq.report(tmp_path).read_text()
    summary = pd.read_csv(tmp_path / "report/summary.csv")
    assert list(summary["solve_rate"]) == [0, 1] and list(summary["failed"]) == [1, 0]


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


@pytest.fixture(scope="module")
def report(done):
    return vq.report(done.folder).parent


def parsed_page(report):
    """Its tags with their attributes, and its texts."""
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((report / "index.html").read_text())
    return tags, texts


def test_a_name_stays_text_in_html(report):
    tags, texts = parsed_page(report)
    assert "b" not in dict(tags) and f"{NAME}, agent.gamma=0.5" in texts


def test_a_name_is_no_formula_in_csv(report):
    assert pd.read_csv(report / "runs.csv")["variant"][0].startswith("'=")


def test_a_name_stays_text_in_latex(report):
    escaped = r"=\_\textless{}b\textgreater{}\$x\textasciicircum{}\$ \& 5\% \textbar{} \textbackslash{}z"
    assert escaped in (report / "summary.tex").read_text().replace("\\\\ ", " ")


def test_a_name_adds_no_column_in_markdown(report):
    lines = (report / "summary.md").read_text().splitlines()
    assert len({len(re.findall(r"(?<!\\)\|", line)) for line in lines}) == 1


def test_a_name_makes_no_odd_path(done):
    assert all(re.fullmatch("[a-z0-9-]+", path.name) for path in (done.folder / "runs").iterdir())


def test_the_page_holds_its_own_images(report):
    assert [attributes["src"][:5] for tag, attributes in parsed_page(report)[0] if tag == "img"] == ["data:"] * 5


def test_the_noise_table_has_each_quantum_variant_at_each_shot_count(report):
    assert list(pd.read_csv(report / "noise.csv")["shots"]) == [8, 0, 8, 0]


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("result.json", lambda text: text[:40], "truncated"),
        ("episodes.csv", lambda text: text[:90], "truncated"),
        ("result.json", lambda text: json.dumps({**json.loads(text), "format": 99}), "newer"),
    ],
)
def test_damaged_results_are_named(copy, name, damage, cause):
    path = next(copy.glob(f"runs/*/*/{name}"))
    path.write_text(damage(path.read_text()))
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        vq.report(copy)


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


def test_a_quick_reproduction_runs_every_method_and_gives_no_verdict(here, tmp_path):
    result = CliRunner().invoke(app, ["reproduce", "--quick", "--seeds=1", f"--out={tmp_path}"], catch_exceptions=False)
    assert "too short to tell" in result.stdout and "nan" not in result.stdout
    counts = pd.read_csv(tmp_path / "report/summary.csv").set_index("variant")["parameters"]
    on_three_channels = counts[counts.index.str.startswith("radio-3")]
    assert sorted(on_three_channels) == [21, 21, 24, 27, 27, 27, 30]
