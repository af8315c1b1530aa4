"""Summaries over seeds. Intervals are 95%, and the same data always gives the same ones."""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 1000


class Estimate(NamedTuple):
    value: Any
    low: Any
    high: Any


def interquartile_mean(values: np.ndarray, axis: int = 0) -> Any:
    return stats.trim_mean(values, 0.25, axis=axis)


def bootstrapped_iqm(values: np.ndarray) -> Estimate:
    """Over the first axis. One seed has no interval."""
    centre = interquartile_mean(values) if len(values) else np.nan
    if len(values) < 2:
        return Estimate(centre, centre * np.nan, centre * np.nan)
    return Estimate(centre, *_bootstrap([values], interquartile_mean))


def rate(successes: int, trials: int) -> Estimate:
    """With Wilson's interval."""
    if not trials:
        return Estimate(np.nan, np.nan, np.nan)
    return Estimate(successes / trials, *stats.binomtest(successes, trials).proportion_ci(method="wilson"))


def median_with_unsolved(costs: np.ndarray) -> float:
    """NaN marks an unsolved seed, which counts as costing more than any other; so the median may be infinite."""
    return float(np.median(np.nan_to_num(costs, nan=np.inf))) if len(costs) else np.nan


def chance_of_beating(first: np.ndarray, second: np.ndarray) -> Estimate:
    """The chance that a random seed of `first` scores higher than one of `second`; ties count half."""

    def chance(ours: np.ndarray, theirs: np.ndarray, axis: int = -1) -> Any:
        ranks = stats.rankdata(np.concatenate([ours, theirs], axis), axis=axis)[..., : len(first)]
        return (ranks.mean(axis) - (len(first) + 1) / 2) / len(second)

    interval = _bootstrap([first, second], chance) if min(len(first), len(second)) > 1 else (np.nan, np.nan)
    return Estimate(float(chance(first, second)), *interval)


def _bootstrap(samples: list[np.ndarray], statistic: Any) -> tuple[Any, Any]:
    batch = max(1, 2**22 // sum(sample.size for sample in samples))
    result = stats.bootstrap(
        samples, statistic, n_resamples=RESAMPLES, batch=batch, method="percentile", rng=np.random.default_rng(0)
    )
    return result.confidence_interval.low, result.confidence_interval.high
