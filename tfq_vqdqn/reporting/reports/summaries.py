"""A study's results as tidy tables."""

import json
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from tfq_vqdqn.experiments.studies.results import Results
from tfq_vqdqn.reporting.reports.statistics import (
    Estimate,
    bootstrapped_iqm,
    chance_of_beating,
    median_with_unsolved,
    rate,
)
from tfq_vqdqn.rl.evaluation.options import reaches

MOST_COMPARED = 20
BRIEF_HEADINGS = {
    "variant": "variant",
    "parameters": "parameters",
    "seeds": "seeds",
    "solved": "solved",
    "return": "final return",
    "steps_to_solve": "steps to solve",
    "all_steps_to_solve": "with evaluation",
}


def tasks(results: Results) -> dict[str, list[str]]:
    """The variants of each environment and set of library versions. Only they can be compared."""
    groups: dict[str, list[str]] = {}
    for name, config in results.configs.items():
        options = [f"{key}={json.dumps(value, default=str)}" for key, value in config.env.options.items()]
        options += [f"{wrapper.name}{wrapper.options or ''}" for wrapper in config.env.wrappers]
        groups.setdefault(
            ", ".join([config.env.id, *options, *filter(None, [results.libraries.get(name)])]), []
        ).append(name)
    return groups


def summary(results: Results) -> pd.DataFrame:
    rows = []
    for name, config in results.configs.items():
        runs = results.of(name)
        done = runs[runs["status"] == "finished"]
        has_target, tracked = (config.target is not None, config.evaluation and config.evaluation.target is not None)
        counted = tracked and runs["all_steps_to_solve"].count() == runs["steps_to_solve"].count()
        rows.append(
            {
                "variant": name,
                "engine": "/".join(sorted(set(done["engine"]))),
                "seeds": len(runs),
                "failed": len(runs) - len(done),
                "missing": (results.runs["variant"] == name).sum() - len(runs),
                "parameters": done["parameters"].median(),
                **estimate_columns("return", bootstrapped_iqm(done["mean_return"].to_numpy())),
                "solved": runs["solved"].sum() if has_target else np.nan,
                **estimate_columns("solve_rate", rate(int(runs["solved"].sum()), len(runs) * has_target)),
                "ever_solved": runs["steps_to_solve"].count() if tracked else np.nan,
                **{
                    column: median_with_unsolved(runs[column].to_numpy()) if tracked else np.nan
                    for column in ("steps_to_solve", "episodes_to_solve")
                },
                "all_steps_to_solve": median_with_unsolved(runs["all_steps_to_solve"].to_numpy())
                if counted
                else np.nan,
                **{
                    column: done[column].dropna().median()
                    for column in ("evaluation_steps", "circuit_evaluations", "fit_seconds", "q_error", "optimal_share")
                },
            }
        )
    return results.with_axes(pd.DataFrame(rows))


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
        returns = {name: own["mean_return"].fillna(-np.inf).to_numpy() for name, own in runs.items()}
        speeds = {name: -own["steps_to_solve"].fillna(np.inf).to_numpy() for name, own in runs.items()}
        for first, second in list(combinations(runs, 2))[: None if len(runs) <= MOST_COMPARED else len(runs) - 1]:
            timed = all(
                getattr(results.configs[name].evaluation, "target", None) is not None for name in (first, second)
            )
            sooner = chance_of_beating(speeds[first], speeds[second]) if timed else Estimate(np.nan, np.nan, np.nan)
            higher = chance_of_beating(returns[first], returns[second])
            rows.append(
                {
                    "variant": first,
                    "against": second,
                    **estimate_columns("higher_return", higher),
                    **estimate_columns("solves_sooner", sooner),
                }
            )
    return pd.DataFrame(rows)


def noise(results: Results) -> pd.DataFrame:
    rows = []
    for (name, device, shots), runs in results.devices.groupby(["variant", "device", "shots"], sort=False):
        target = results.configs[str(name)].target
        rows.append(
            {
                "variant": name,
                "device": device,
                "shots": shots,
                "simulator": runs["simulator"].iloc[0],
                "seeds": len(results.of(str(name))),
                **estimate_columns("return", bootstrapped_iqm(runs["mean_return"].to_numpy())),
                "solved": np.nan if target is None else sum(reaches(value, target) for value in runs["mean_return"]),
                "changed_share": runs["changed_share"].mean(),
                "policy_shift": runs["policy_shift"].mean(),
                "two_qubit_gates": runs["two_qubit_gates"].max(),
            }
        )
    return results.with_axes(pd.DataFrame(rows, columns=None if rows else ["variant"]))


def estimate_columns(name: str, estimate: Estimate) -> dict[str, Any]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
