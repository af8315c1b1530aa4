import shutil
from functools import reduce
from operator import getitem
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from conftest import Peak, Scripted, use_this_process

import tfq_vqdqn as vq
from tfq_vqdqn.algorithms import ALGORITHMS
from tfq_vqdqn.experiments.configs.checking import checked
from tfq_vqdqn.experiments.configs.sources import load_config, load_table
from tfq_vqdqn.experiments.studies.worker import run_job
from tfq_vqdqn.experiments.tuning import scores
from tfq_vqdqn.experiments.tuning.space import given_space, usual_space

PEAK = {
    "env": Peak,
    "agent.kind": "q-learning",
    "train.steps": 2,
    "test.episodes": 1,
    "search": {"defaults": False, "env.options.place": {"low": 0.0, "high": 10.0}, "env.options.Kind": ["a", "b"]},
}


def tuning_runs(here):
    return [(config.fingerprint(), seed) for function, config, seed in here.jobs if function is scores.score_job]


@pytest.fixture(scope="module")
def peak_search(tmp_path_factory):
    """A search's findings, and the pool that ran it."""
    with pytest.MonkeyPatch.context() as patch:
        here = use_this_process(patch)
        return vq.tune(PEAK, tmp_path_factory.mktemp("search"), trials=40, final_seeds=2, verbose=0), here


def test_a_search_finds_the_peak(peak_search):
    found, _ = peak_search
    place = found.changes["env.options.place"]
    assert place == pytest.approx(3, abs=0.2) and found.trials["env.options.place"][0] == place


def test_better_trials_get_more_seeds(peak_search):
    table = pd.read_csv(peak_search[0].folder / "trials.csv")
    assert table.groupby("status")["seeds"].max().to_dict() == {"finalist": 6, "complete": 3, "pruned": 1, "failed": 1}


def test_a_failed_trial_has_its_error(peak_search):
    notes = peak_search[0].trials.query("status == 'failed'")["note"]
    assert len(notes) and notes.str.contains("too far").all()


def test_the_start_and_the_winner_are_measured_on_fresh_seeds(peak_search):
    found, here = peak_search
    assert list(found.summary["return"]) == pytest.approx([-3, -abs(found.changes["env.options.place"] - 3)])
    fresh = {seed for function, _, seed in here.jobs if function is run_job}
    assert fresh == {0, 1} and fresh.isdisjoint(seed for _, seed in tuning_runs(here))


def test_the_written_config_trains_the_winner(peak_search):
    found, _ = peak_search
    run = vq.train(found.folder / "best.toml", verbose=0)
    assert run.result["mean_return"] == -abs(found.changes["env.options.place"] - 3)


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


def quick_search(source, out, trials=2, **options):
    return vq.tune(source, out, trials, **{"seeds": 1, "final_seeds": 1, "verbose": 0, **options})


def test_early_trials_are_pruned_too(here, tmp_path):
    source = PEAK | {"search": {"defaults": False, "env.options.place": {"low": 0.0, "high": 8.0}}}
    trials = quick_search(source, tmp_path, trials=8, seeds=3).trials.set_index("trial").sort_index()
    for number in range(3, 8):
        earlier = sorted(trials["score"][:number])
        assert (trials["status"][number] == "pruned") == (trials["score"][number] < earlier[2 * number // 3])
    assert "pruned" in set(trials["status"])


def test_only_the_fresh_seeds_work_out_q_value_errors(here, tmp_path, monkeypatch):
    seeds = []
    monkeypatch.setattr("tfq_vqdqn.experiments.runs.training.q_errors", lambda agent, _: seeds.append(agent.seed) or {})
    quick_search(PEAK, tmp_path)
    assert tuning_runs(here) and set(seeds) == {0}


class Shifted(Scripted):
    def __init__(self, place=0.0, peak=3):
        super().__init__(rewards=(-abs(place - peak),), length=1)


@pytest.mark.parametrize(("evaluation", "peak"), [(False, 3), ({"env": {"options": {"peak": 5}}}, 5)])
def test_a_search_never_chooses_on_the_held_out_environment(here, tmp_path, evaluation, peak):
    source = PEAK | {"env": Shifted, "evaluation": evaluation, "test.env.options.peak": 7}
    found = quick_search(source | {"search": {"defaults": False, "env.options.place": [3, 5, 7]}}, tmp_path, trials=9)
    places = found.trials["env.options.place"].fillna(0)
    assert list(found.trials["mean_return"]) == list(-abs(places - peak)) and 7 in set(places)
    assert list(found.summary["return"]) == [-7, places[0] - 7] and places[0] != 7


@pytest.mark.parametrize(
    ("other", "cause"), [({"train.steps": 3}, "starting config"), ({"search": {"agent.gamma": [0.5]}}, "table")]
)
def test_another_searchs_folder_is_refused(peak_search, here, other, cause):
    out = peak_search[0].folder
    best = (out / "best.toml").read_text()
    with pytest.raises(ValueError, match=f"holds a search with another .*{cause}"):
        quick_search(PEAK | other, out)
    assert (out / "best.toml").read_text() == best


def test_a_rerun_keeps_no_stale_figure(peak_search, here, tmp_path):
    out = shutil.copytree(peak_search[0].folder, tmp_path / "copy")
    assert (out / "importance.png").exists()
    quick_search(PEAK, out, trials=2)
    assert (out / "progress.png").exists() and not (out / "importance.png").exists()


def test_a_stored_search_is_not_overwritten(here, tmp_path):
    out = shutil.copytree(Path(__file__).parent / "stored/format-2/search", tmp_path / "search")
    with pytest.raises(ValueError, match="another starting config"):
        quick_search(PEAK, out)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(("low", "high"), [(0.999, 0.9999), (1e-5, 0.1), (1000.0, 1000.5), (0.5, 0.99)])
def test_rounding_leaves_a_range_a_hundred_values(low, high, log):
    dimension = given_space({"agent.gamma": {"low": low, "high": high, "log": log}})["agent.gamma"]
    values = {dimension.value(float(chosen)) for chosen in np.linspace(low, high, 2000)}
    assert len(values) >= 100 and (min(values), max(values)) == (low, high) and max(map(len, map(repr, values))) < 10


def build(env, seed, Width=1):
    return vq.QNetwork.for_env(env, layers=Width, seed=seed)


@pytest.fixture(scope="module")
def factory_search(tmp_path_factory):
    source = {
        "preset": "radio-2",
        "model": {"kind": "custom", "factory": build},
        "search": {"model": {"options": {"Width": {"low": 1, "high": 4}}}, "Max_Parameters": 20},
    }
    held = {"train.episodes": 1, "agent.gamma": 0.25, "test.episodes": 1}
    with pytest.MonkeyPatch.context() as patch:
        here = use_this_process(patch)
        found = quick_search(source, tmp_path_factory.mktemp("search"), trials=4, twin=True, overrides=held)
    return found, [config for _, config, _ in here.jobs]


def test_a_model_above_max_parameters_is_no_trial(factory_search):
    found, configs = factory_search
    assert any(config.model.options.get("Width", 1) > 3 for config in configs)
    assert len(found.trials) == 4 and found.trials["parameters"].max() <= 20


def test_an_overridden_key_is_not_searched(factory_search):
    found, configs = factory_search
    assert {config.agent.gamma for config in configs} == {0.25} and "agent.n_step" in found.trials


def test_the_twin_gets_a_search_of_the_same_size(factory_search):
    found, _ = factory_search
    assert len(pd.read_csv(found.folder / "trials-twin.csv")) == 4
    assert isinstance(vq.train(found.best_twin, verbose=0).agent.network, vq.MLP)


@pytest.mark.parametrize("kind", ALGORITHMS)
def test_the_usual_space_fits_each_algorithm(kind):
    env = "CliffWalking-v1" if "discrete" in ALGORITHMS[kind].action_kinds else "Pendulum-v1"
    start = load_table({"env.id": env, "agent.kind": kind, "train.steps": 1000})
    space = usual_space(checked(load_config(start)), held=[])
    assert any(key.startswith("agent.") for key in space)
    for end in (0, -1):
        point = {key: dimension.examples()[end] for key, dimension in space.items()}
        table = checked(load_config(start, point)).to_table()
        assert {key: reduce(getitem, key.split("."), table) for key in point} == point


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"agent.gama": [0.5]}, "did you mean 'gamma'"),
        ({"agent.gamma": {"low": 0.5, "high": 1.5}}, "search.agent.gamma: .*less than or equal to 1"),
        ({"agent.gamma": {"low": 0.0, "high": 1.0, "log": True}}, "0 < low < high"),
        ({"agent.gamma": 0.5}, "give a list of values"),
        ({"optimizer.learning_rates.angels": [0.1]}, "did you mean 'angles'"),
        ({"test.episodes": [1, 2]}, "cannot be searched"),
        ({"evaluation.env.options.channels": [2]}, "cannot be searched"),
        ({"agent.max_episode_steps": {"low": 2, "high": 20}}, "cuts the test"),
        ({"env.options.max_episode_steps": [2, 20]}, "cuts the test"),
        ({"env.wrappers": [[], [{"name": "TimeLimit", "max_episode_steps": 2}]]}, "cuts the test"),
        ({"defaults": False}, "no key left"),
        ({"sampled": True}, "no policy to sample"),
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


def test_a_twin_is_matched_to_the_winners_critic_too(here, tmp_path):
    source = {"env": Scripted, "agent": {"kind": "reinforce", "critic": "none"}, "train.steps": 1, "test.episodes": 1}
    search = {"defaults": False, "agent.critic": ["circuit"], "env.options.rewards": [[2.0]]}
    quick_search(source | {"model.kind": "hybrid", "search": search}, tmp_path, twin=True)
    (winner, start), twins = (
        pd.read_csv(tmp_path / name)["trained_parameters"] for name in ("trials.csv", "trials-twin.csv")
    )
    assert list(twins) == pytest.approx([winner] * 2, abs=2) and winner > 1.5 * start


def test_trials_keep_the_default_budget(here, tmp_path):
    source = {"env": Peak, "agent.kind": "q-learning", "search": {"defaults": False, "train.decay_rates_to": [1.0]}}
    assert len(quick_search(source | {"test.episodes": 1}, tmp_path).trials) == 2


def test_the_starting_config_wins_a_tie(here, tmp_path):
    found = quick_search(PEAK | {"search": {"defaults": False, "agent.gamma": [0.1, 0.5]}}, tmp_path, trials=4)
    assert found.changes == {} and found.trials["note"][0] == "the starting config"
