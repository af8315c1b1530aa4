import tomllib

import gymnasium as gym
import pandas as pd
import pytest
from conftest import Peak, Scripted

import tfq_vqdqn as vq
from tfq_vqdqn.experiments.tuning import scores

PEAK = {
    "env": Peak,
    "agent.kind": "q-learning",
    "train.steps": 2,
    "test.episodes": 1,
    "search": {"defaults": False, "env.options.place": {"low": 0.0, "high": 10.0}, "env.options.Kind": ["a", "b"]},
}


def tuning_runs(here):
    return [(config.fingerprint(), seed) for function, config, seed in here.jobs if function is scores.score_job]


def test_a_search_finds_the_peak_prunes_and_reports_fresh_seeds(here, tmp_path):
    found = vq.tune(PEAK, tmp_path, trials=40, final_seeds=2, verbose=0)
    table, place = pd.read_csv(tmp_path / "trials.csv"), found.changes["env.options.place"]
    assert place == pytest.approx(3, abs=0.2) and table["env.options.place"][0] == place and len(table) == 40
    assert table.groupby("status")["seeds"].max().to_dict() == {"finalist": 6, "complete": 3, "pruned": 1, "failed": 1}
    assert table["note"][table["status"] == "failed"].str.contains("too far").all()
    assert list(found.summary["return"]) == pytest.approx([-3, -abs(place - 3)])
    tuned_on = {seed for _, seed in tuning_runs(here)}
    assert {seed for *_, seed in here.jobs} - tuned_on == {0, 1}

    assert tomllib.loads((tmp_path / "best.toml").read_text())["env"]["options"]["place"] == place
    assert vq.train(tmp_path / "best.toml", verbose=0).result["mean_return"] == -abs(place - 3)
    assert (tmp_path / "progress.png").exists() and (tmp_path / "importance.pdf").exists()


def test_a_killed_search_loses_nothing_and_ends_as_an_unbroken_one(here, tmp_path):
    source = PEAK | {"search": PEAK["search"] | {"env.options.place": {"low": 0.0, "high": 8.0}}}
    whole = vq.tune(source, tmp_path / "whole", trials=20, final_seeds=1, verbose=0).trials
    unbroken, here.jobs, here.limit = tuning_runs(here), [], 25
    with pytest.raises(KeyboardInterrupt):
        vq.tune(source, tmp_path / "broken", trials=20, final_seeds=1, verbose=0)
    stored, here.jobs, here.limit, here.size = len(list(tmp_path.glob("broken/scores/*"))), [], None, 7
    again = vq.tune(source, tmp_path / "broken", trials=20, final_seeds=1, verbose=0).trials
    assert stored >= 23 and stored + len(tuning_runs(here)) == len(unbroken)
    assert again.drop(columns="seconds").equals(whole.drop(columns="seconds"))


def build(env, seed, Width=1):
    return vq.QNetwork.for_env(env, layers=Width, seed=seed)


def test_a_factorys_options_a_cap_and_a_twin(here, tmp_path):
    source = {
        "preset": "radio-2",
        "model": {"kind": "custom", "factory": build},
        "search": {"model": {"options": {"Width": {"low": 1, "high": 4}}}, "Max_Parameters": 20},
    }
    held = {"train.episodes": 1, "agent.gamma": 0.25, "test.episodes": 1}
    found = vq.tune(source, tmp_path, trials=4, seeds=1, final_seeds=1, twin=True, overrides=held, verbose=0)
    assert len(found.trials) == len(pd.read_csv(tmp_path / "trials-twin.csv")) == 4
    assert found.trials["parameters"].max() <= 20 and any(c.model.options.get("Width", 1) > 3 for _, c, _ in here.jobs)
    assert {config.agent.gamma for _, config, _ in here.jobs} == {0.25} and "agent.n_step" in found.trials
    assert isinstance(vq.train(found.best_twin, verbose=0).agent.network, vq.MLP)


@pytest.mark.parametrize("kind", ["ppo", "reinforce", "sarsa", "monte-carlo"])
def test_the_usual_space_fits_each_agent(here, tmp_path, kind):
    changes = {"agent.kind": kind, "train.steps": 30, "evaluation": False, "test.episodes": 1}
    found = vq.tune({"preset": "default", "env": Scripted}, tmp_path, 3, 1, 1, overrides=changes, verbose=0)
    assert set(found.trials["status"]) == {"finalist"} and found.trials["agent.gamma"].count() == 2


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"agent.gama": [0.5]}, "did you mean 'gamma'"),
        ({"agent.gamma": {"low": 0.5, "high": 1.5}}, "search.agent.gamma: .*less than or equal to 1"),
        ({"agent.gamma": {"low": 0.0, "high": 1.0, "log": True}}, "0 < low < high"),
        ({"agent.gamma": 0.5}, "give a list of values"),
        ({"optimizer.learning_rates.angels": [0.1]}, "did you mean 'angles'"),
        ({"test.episodes": [1, 2]}, "cannot be searched"),
        ({"defaults": False}, "no key left"),
    ],
)
def test_mistakes_show_before_any_run(here, tmp_path, search, message):
    with pytest.raises(ValueError, match=message):
        vq.tune({"preset": "radio-2", "search": search}, tmp_path / "out", verbose=0)
    assert not here.jobs and not (tmp_path / "out").exists()


def test_a_search_on_dask_with_an_environment_that_only_this_process_knows(tmp_path):
    from distributed import Client, LocalCluster

    gym.register("OnlyHere-v0", lambda: gym.make("vqdqn/CognitiveRadio-v0", channels=2).unwrapped)
    source = {"env": "OnlyHere-v0", "agent.kind": "q-learning", "train.episodes": 20, "test.target": 100}
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, scheduler_kwargs={"dashboard": False}) as cluster, Client(cluster) as client:
        found = vq.tune(source, tmp_path, trials=6, final_seeds=2, scheduler=client, verbose=0)
    assert found.summary["solved"].iloc[-1] == 2
