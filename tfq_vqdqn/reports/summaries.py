"""A study's results as tidy tables."""

import json
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from tfq_vqdqn.evaluation.options import reaches
from tfq_vqdqn.reports.statistics import Estimate, bootstrapped_iqm, chance_of_beating, median_with_unsolved, rate
from tfq_vqdqn.runs.folder import read_episodes
from tfq_vqdqn.studies.results import Results

CURVE_POINTS = 100
SMOOTHING = 10
MOST_COMPARED = 20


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
        rows.append(
            {
                "variant": name,
                "engine": "/".join(sorted(set(done["engine"]))),
                "seeds": len(runs),
                "failed": len(runs) - len(done),
                "missing": (results.runs["variant"] == name).sum() - len(runs),
                "parameters": done["parameters"].median(),
                **_columns("return", bootstrapped_iqm(done["mean_return"].to_numpy())),
                "solved": runs["solved"].sum() if has_target else np.nan,
                **_columns("solve_rate", rate(int(runs["solved"].sum()), len(runs) * has_target)),
                "ever_solved": runs["steps_to_solve"].count() if tracked else np.nan,
                **{
                    column: median_with_unsolved(runs[column].to_numpy()) if tracked else np.nan
                    for column in ("steps_to_solve", "episodes_to_solve")
                },
                **{
                    column: done[column].median()
                    for column in ("evaluation_steps", "circuit_evaluations", "fit_seconds")
                },
            }
        )
    return pd.DataFrame(rows)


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
                    **_columns("higher_return", higher),
                    **_columns("solves_sooner", sooner),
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
                **_columns("return", bootstrapped_iqm(runs["mean_return"].to_numpy())),
                "solved": np.nan if target is None else sum(reaches(value, target) for value in runs["mean_return"]),
                "changed_share": runs["changed_share"].mean(),
                "policy_shift": runs["policy_shift"].mean(),
                "two_qubit_gates": runs["two_qubit_gates"].max(),
            }
        )
    return pd.DataFrame(rows)


def curves(results: Results) -> pd.DataFrame:
    """Training and greedy returns against steps. A run that has stopped keeps its last value."""
    frames = []
    for names in tasks(results).values():
        longest = results.runs[results.runs["variant"].isin(names)]["steps"].max()
        if np.isnan(longest):
            continue
        grid = np.unique(np.geomspace(min(10, longest), longest, CURVE_POINTS).round())
        for name in names:
            runs = results.of(name)
            sampled: dict[str, list[np.ndarray]] = {"training": [], "greedy": []}
            for place in runs[runs["status"] == "finished"]["folder"]:
                episodes = read_episodes(results.folder / place).set_index("steps")
                series = {
                    "training": episodes["return"][episodes["finished"] == 1].rolling(SMOOTHING, min_periods=1).mean(),
                    "greedy": episodes.get("greedy_return"),
                }
                for kind, values in series.items():
                    if values is not None and values.count():
                        sampled[kind].append(
                            values.dropna().groupby(level=0).last().reindex(grid, method="ffill").to_numpy()
                        )
            for kind, rows in sampled.items():
                # Carried on, the exploring play of runs that stopped early would look like a failure to learn.
                shown = grid <= (runs["steps"].median() if kind == "training" else longest)
                if rows and (started := shown & ~np.isnan(rows).any(0)).any():
                    estimate = bootstrapped_iqm(np.array(rows)[:, started])
                    frames.append(
                        pd.DataFrame(
                            {"variant": name, "kind": kind, "steps": grid[started], **_columns("return", estimate)}
                        )
                    )
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def _columns(name: str, estimate: Estimate) -> dict[str, Any]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
