"""Learning curves over seeds, against a choice of what training spends."""

from itertools import product
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from tfq_vqdqn.common.settings import Settings
from tfq_vqdqn.experiments.runs.folder import read_episodes
from tfq_vqdqn.experiments.studies.results import Results
from tfq_vqdqn.reporting.pictures.episodes import running_mean, training_returns
from tfq_vqdqn.reporting.reports.statistics import FEWEST_FOR_AN_INTERVAL, bootstrapped_iqm
from tfq_vqdqn.reporting.reports.summaries import estimate_columns, tasks

CURVE_POINTS = 100
SMOOTHED_EPISODES = 10


class CurveAxis(Settings):
    x: Literal["steps", "episodes", "circuits"] = "steps"
    scale: Literal["log", "linear"] = "log"

    @property
    def column(self) -> str:
        """The column of the results that has each run's total on this axis."""
        return "circuit_evaluations" if self.x == "circuits" else self.x

    @property
    def label(self) -> str:
        return "circuit evaluations" if self.x == "circuits" else f"training {self.x}"


class Curves(NamedTuple):
    """Tidy tables of training and greedy returns. `by_seed` has the variants with too few seeds for an interval."""

    over_seeds: pd.DataFrame
    by_seed: pd.DataFrame


def curves(results: Results, axis: CurveAxis) -> Curves:
    """A run that has stopped keeps its last value."""
    over_seeds, by_seed = [], []
    for names in tasks(results).values():
        runs = {name: results.of(name).query(f"{axis.column} > 0") for name in names}
        returns = {name: [_returns(results, run, axis) for _, run in runs[name].iterrows()] for name in names}
        if not any(returns.values()):
            continue
        starts = [one["training"].index[0] for own in returns.values() for one in own if len(one["training"])]
        grid = _grid(min(starts, default=1), pd.concat(runs.values())[axis.column].max(), axis.scale)
        for name, kind in product(names, ("training", "greedy")):
            # Carried on, the exploring play of runs that stopped early would look like a failure to learn.
            points = grid[grid <= runs[name][axis.column].median()] if kind == "training" else grid
            seeds = zip(runs[name]["seed"], returns[name], strict=True)
            sampled = {seed: _sampled(own[kind], points) for seed, own in seeds if len(own[kind])}
            table = pd.DataFrame(sampled, index=pd.Index(points, name=axis.column))
            labels = {"variant": name, "kind": kind}
            if not (shared := table.dropna()).empty:
                estimate = estimate_columns("return", bootstrapped_iqm(shared.to_numpy().T))
                over_seeds.append(pd.DataFrame({**labels, axis.column: shared.index, **estimate}))
            if 1 < len(sampled) < FEWEST_FOR_AN_INTERVAL:
                for seed, values in sampled.items():
                    by_seed.append(
                        pd.DataFrame({**labels, "seed": seed, axis.column: points, "return": values}).dropna()
                    )
    return Curves(
        *(pd.concat(parts, ignore_index=True) if parts else pd.DataFrame() for parts in (over_seeds, by_seed))
    )


def _grid(first: float, last: float, scale: str) -> np.ndarray:
    spaced = np.geomspace if scale == "log" else np.linspace
    return np.unique(spaced(min(max(first, 1), last), last, CURVE_POINTS).round())


def _returns(results: Results, run: pd.Series, axis: CurveAxis) -> dict[str, pd.Series]:
    """One run's smoothed training returns and its greedy returns, indexed by what it had spent until then."""
    options = results.configs[run["variant"]].agent
    environments = getattr(options, "environments", 1)  # a stored config leaves out the default

    def spent(episodes: pd.DataFrame) -> np.ndarray:
        if axis.x == "episodes":
            return episodes.index.to_numpy() + 1
        if axis.x == "steps":
            return episodes["steps"].to_numpy()
        # Nearly all circuits go to updates, which are evenly spread once the warm-up is over.
        warmup = min(getattr(options, "warmup", 0), run["steps"] - 1)
        return np.asarray(np.interp(episodes["steps"], [warmup, run["steps"]], [0, run[axis.column]]))

    log = read_episodes(results.folder / run["folder"])
    training = training_returns(log, environments)
    smoothed = running_mean(training["return"], SMOOTHED_EPISODES, environments)
    greedy = log["greedy_return"].set_axis(spent(log)).dropna() if "greedy_return" in log else pd.Series()
    return {"training": smoothed.set_axis(spent(training)).dropna(), "greedy": greedy}


def _sampled(values: pd.Series, grid: np.ndarray) -> np.ndarray:
    """The latest value at each point, or NaN before the first."""
    return np.append(np.nan, values)[np.searchsorted(values.index, grid, side="right")]
