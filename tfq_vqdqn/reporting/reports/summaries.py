"""A study's results as tidy tables."""

import json
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from tfq_vqdqn.experiments.configs.schema import Config, EnvConfig
from tfq_vqdqn.experiments.studies.results import Results
from tfq_vqdqn.reporting.reports.names import short_names
from tfq_vqdqn.reporting.reports.statistics import (
    Estimate,
    bootstrapped_iqm,
    median_with_unsolved,
    probability_of_beating,
    rate,
)
from tfq_vqdqn.reporting.reports.tables import readable
from tfq_vqdqn.rl.evaluation.options import reaches

MOST_COMPARED = 20
PARAMETER_HEADINGS = {
    "parameters": "parameters",
    "circuit_parameters": "in circuit",
    "classical_parameters": "classical",
    "critic_parameters": "critic",
    "trained_parameters": "all trained",
}
BRIEF_HEADINGS = {
    "variant": "variant",
    **PARAMETER_HEADINGS,
    "seeds": "seeds",
    "solved": "solved",
    "return": "final return",
    "sampled_return": "sampled return",
    "steps_to_solve": "steps to solve",
    "all_steps_to_solve": "with evaluation",
}
_COSTS_OF_SOLVING = ("steps_to_solve", "episodes_to_solve", "all_steps_to_solve")
_MEDIANS = ("evaluation_steps", "circuit_evaluations", "fit_seconds", "q_error", "optimal_share")


def tasks(results: Results) -> dict[str, list[str]]:
    """The variants of each environment and set of library versions, by title. Only they can be compared."""
    groups: dict[str, list[str]] = {}
    for name, config in results.configs.items():
        title = _env_text(config.env)
        if config.test_env != config.env:
            title += f", tested on {_env_text(config.test_env, beside=config.env)}"
        if name in results.libraries:
            title += f", {results.libraries[name]}"
        groups.setdefault(title, []).append(name)
    titles = short_names(groups)
    return {titles[title]: names for title, names in groups.items()}


def _env_text(env: EnvConfig, beside: EnvConfig | None = None) -> str:
    """Its id, options and wrappers; or those of them in which it differs from the environment `beside`."""

    def parts(env: EnvConfig) -> list[str]:
        options = [f"{key}={json.dumps(value, default=str)}" for key, value in env.options.items()]
        return [env.id, *options, *(f"{wrapper.name}{wrapper.options or ''}" for wrapper in env.wrappers)]

    differing = [part for part in parts(env) if beside is None or part not in parts(beside)]
    return ", ".join(differing or parts(env))


def tested_on(config: Config) -> str:
    """An environment is held out only if it is neither trained on nor used to choose the weights."""
    if config.test_env == config.env:
        return "training environment"
    return "evaluation environment" if config.test_env == config.evaluation_env else "held-out environment"


def tracks_target(config: Config) -> bool:
    """Whether evaluations during training look for the target. If not, steps to solve would only be the budget."""
    return config.evaluation is not None and config.evaluation.target is not None


def summary(results: Results) -> pd.DataFrame:
    """A row for each variant."""
    rows = []
    for name, config in results.configs.items():
        runs = results.of(name)
        finished = runs[runs["status"] == "finished"]
        solved, judged = int(runs["solved"].sum()), 0 if config.target is None else len(runs)
        rows.append(
            {
                "variant": name,
                "engine": "/".join(sorted(set(finished["engine"]))),
                "tested_on": tested_on(config),
                "seeds": len(runs),
                "failed": len(runs) - len(finished),
                "missing": (results.runs["variant"] == name).sum() - len(runs),
                **{column: finished[column].dropna().median() for column in PARAMETER_HEADINGS},
                **estimate_columns("return", bootstrapped_iqm(finished["mean_return"].to_numpy())),
                **estimate_columns("sampled_return", bootstrapped_iqm(finished["sampled_return"].dropna().to_numpy())),
                "solved": np.nan if config.target is None else solved,
                **estimate_columns("solve_rate", rate(solved, judged)),
                **{column: _median_cost(runs, column, config) for column in _COSTS_OF_SOLVING},
                **{column: finished[column].dropna().median() for column in _MEDIANS},
            }
        )
    return results.with_axes(pd.DataFrame(rows))


def _median_cost(runs: pd.DataFrame, column: str, config: Config) -> float:
    is_recorded = runs[column].count() == runs["solved"].sum()  # format 1 did not count evaluation steps
    return median_with_unsolved(runs[column].to_numpy()) if tracks_target(config) and is_recorded else np.nan


def without_repeated_counts(summary: pd.DataFrame) -> pd.DataFrame:
    """For reading: without the counts of parameters that are all zero, or only repeat `parameters`."""
    repeated = [
        column
        for column in PARAMETER_HEADINGS
        if column != "parameters" and (not summary[column].any() or summary[column].equals(summary["parameters"]))
    ]
    return summary.drop(columns=repeated)


def brief(summary: pd.DataFrame) -> pd.DataFrame:
    """The main columns as text, for a terminal."""
    return readable(without_repeated_counts(summary), BRIEF_HEADINGS)


def ranked(summary: pd.DataFrame, tasks: dict[str, list[str]]) -> pd.DataFrame:
    """Within each task: by solve rate, then final return, then steps to solve."""
    keys = {"solve_rate": False, "return": False, "all_steps_to_solve": True, "steps_to_solve": True}
    rounded = summary.round({"return": 9}).sort_values(list(keys), ascending=list(keys.values()), kind="stable")
    parts = [summary.loc[rounded.index[rounded["variant"].isin(names)]] for names in tasks.values()]
    table = pd.concat([part.assign(rank=range(1, len(part) + 1)) for part in parts], ignore_index=True)
    return table[["rank", *summary.columns]]


def comparisons(results: Results) -> pd.DataFrame:
    """Each pair of variants on one environment; past 20 variants, each against the first. Failures rank last."""
    rows = []
    for names in tasks(results).values():
        runs = {name: results.of(name) for name in names if len(results.of(name))}
        scores = {name: _scores(own, results.configs[name]) for name, own in runs.items()}
        pairs = list(combinations(runs, 2))
        for first, second in pairs if len(runs) <= MOST_COMPARED else pairs[: len(runs) - 1]:
            row = {"variant": first, "against": second}
            for column, own in scores[first].items():
                other, estimate = scores[second][column], Estimate(np.nan, np.nan, np.nan)
                if own is not None and other is not None:
                    estimate = probability_of_beating(own, other)
                row |= estimate_columns(column, estimate)
            rows.append(row)
    return pd.DataFrame(rows)


def _scores(runs: pd.DataFrame, config: Config) -> dict[str, np.ndarray | None]:
    """For each comparison, a score for each seed, of which higher is better; or None if it was not measured."""

    def with_failures_last(values: pd.Series) -> np.ndarray:
        return values.fillna(-np.inf).to_numpy()

    sampled = runs["sampled_return"]
    return {
        "higher_return": with_failures_last(runs["mean_return"]),
        "solves_sooner": with_failures_last(-runs["steps_to_solve"]) if tracks_target(config) else None,
        "higher_sampled_return": with_failures_last(sampled) if sampled.count() else None,
    }


def noise(results: Results) -> pd.DataFrame:
    """A row for each variant, device and number of shots."""
    rows = []
    for (name, device, shots), runs in results.devices.groupby(["variant", "device", "shots"], sort=False):
        config = results.configs[str(name)]
        target = config.target
        # An agent that trains on a device takes its own final test there too, so it has no noiseless return.
        noiseless = np.array([]) if config.device else results.of(str(name))["mean_return"].dropna().to_numpy()
        rows.append(
            {
                "variant": name,
                "device": device,
                "shots": shots,
                "simulator": runs["simulator"].iloc[0],
                "seeds": len(results.of(str(name))),
                **estimate_columns("return", bootstrapped_iqm(runs["mean_return"].to_numpy())),
                "noiseless_return": bootstrapped_iqm(noiseless).value,
                "solved": np.nan if target is None else sum(reaches(value, target) for value in runs["mean_return"]),
                "changed_share": runs["changed_share"].mean(),
                "policy_shift": runs["policy_shift"].mean(),
                "two_qubit_gates": runs["two_qubit_gates"].max(),
            }
        )
    return results.with_axes(pd.DataFrame(rows, columns=None if rows else ["variant"]))


def estimate_columns(name: str, estimate: Estimate) -> dict[str, Any]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
