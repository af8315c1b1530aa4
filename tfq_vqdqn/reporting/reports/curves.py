"""Learning curves over seeds, against a choice of what training spends."""

from typing import Literal

import numpy as np
import pandas as pd

from tfq_vqdqn.common.settings import Settings
from tfq_vqdqn.experiments.runs.folder import read_episodes
from tfq_vqdqn.experiments.studies.results import Results
from tfq_vqdqn.reporting.reports.statistics import bootstrapped_iqm
from tfq_vqdqn.reporting.reports.summaries import estimate_columns, tasks

CURVE_POINTS = 100
SMOOTHING = 10


class CurveAxis(Settings):
    x: Literal["steps", "episodes", "circuits"] = "steps"
    scale: Literal["log", "linear"] = "log"

    @property
    def column(self) -> str:
        """That of a run's total."""
        return "circuit_evaluations" if self.x == "circuits" else self.x

    @property
    def label(self) -> str:
        return "circuit evaluations" if self.x == "circuits" else f"training {self.x}"


def curves(results: Results, axis: CurveAxis) -> pd.DataFrame:
    """Training and greedy returns. A run that has stopped keeps its last value."""
    frames = []
    for names in tasks(results).values():
        done = {name: (runs := results.of(name))[runs[axis.column] > 0] for name in names}
        if not (longest := max((runs[axis.column].max() for runs in done.values() if len(runs)), default=0)):
            continue
        series = {name: [_returns(results, run, axis) for _, run in runs.iterrows()] for name, runs in done.items()}
        first = min(
            (one["training"].index[0] for own in series.values() for one in own if len(one["training"])), default=1
        )
        spaced = np.geomspace if axis.scale == "log" else np.linspace
        grid = np.unique(spaced(min(max(first, 1), longest), longest, CURVE_POINTS).round())
        for name, kind in ((name, kind) for name in names for kind in ("training", "greedy")):
            rows = np.array([_sampled(one[kind], grid) for one in series[name] if len(one[kind])])
            # Carried on, the exploring play of runs that stopped early would look like a failure to learn.
            shown = grid <= (done[name][axis.column].median() if kind == "training" else longest)
            if len(rows) and (started := shown & ~np.isnan(rows).any(0)).any():
                columns = {axis.column: grid[started], **estimate_columns("return", bootstrapped_iqm(rows[:, started]))}
                frames.append(pd.DataFrame({"variant": name, "kind": kind, **columns}))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def _returns(results: Results, run: pd.Series, axis: CurveAxis) -> dict[str, pd.Series]:
    episodes = read_episodes(results.folder / run["folder"])
    spent = episodes["steps"].to_numpy() if axis.x != "episodes" else np.arange(1, len(episodes) + 1)
    if axis.x == "circuits":  # nearly all go to updates, which are evenly spread once they have begun
        idle = getattr(results.configs[run["variant"]].agent, "warmup", 0)
        spent = np.interp(spent, [min(idle, run["steps"] - 1), run["steps"]], [0, run[axis.column]])
    episodes.index = spent
    training = episodes["return"][episodes["finished"].to_numpy() == 1].rolling(SMOOTHING, min_periods=1).mean()
    return {"training": training, "greedy": episodes.get("greedy_return", training.iloc[:0]).dropna()}


def _sampled(values: pd.Series, grid: np.ndarray) -> np.ndarray:
    """The latest value at each point, or NaN before the first."""
    return np.append(np.nan, values)[np.searchsorted(values.index, grid, side="right")]
