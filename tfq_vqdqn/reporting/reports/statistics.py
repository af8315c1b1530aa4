"""Summaries over seeds. Intervals are 95%, and tests check by simulation that they cover."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 2000
# Seeds often either solve a task or fail it. With fewer than this, all solve it too often for any interval to hold.
FEWEST_FOR_AN_INTERVAL = 10


class Estimate(NamedTuple):
    value: Any
    low: Any
    high: Any


def interquartile_mean(values: np.ndarray, axis: int = 0) -> Any:
    return stats.trim_mean(values, 0.25, axis=axis)


def bootstrapped_iqm(values: np.ndarray) -> Estimate:
    """Over the first axis. The same data always gives the same interval.

    A plain percentile bootstrap is too narrow on few seeds, so its tails are widened as Student's are (Hesterberg).
    """
    count = len(values)
    centre = interquartile_mean(values) if count else np.nan
    if count < FEWEST_FOR_AN_INTERVAL:
        return Estimate(centre, centre * np.nan, centre * np.nan)
    tail = stats.norm.sf(np.sqrt(count / (count - 1)) * stats.t.ppf(0.975, count // 2))
    ordered, cut = np.sort(values, 0), count // 4
    resampled = [weights @ ordered / (count - 2 * cut) for weights in _resampled_counts(count)]
    return Estimate(
        centre, *np.quantile(np.concatenate(resampled), [tail, 1 - tail], 0).clip(values.min(0), values.max(0))
    )


def _resampled_counts(count: int) -> Iterator[np.ndarray]:
    """How often each rank lies in the middle half of each resample. These serve every column of values at once."""
    generator, cut, batch = np.random.default_rng(0), count // 4, max(1, 2**20 // count)
    for start in range(0, RESAMPLES, batch):
        rows = min(batch, RESAMPLES - start)
        middle = np.sort(generator.integers(count, size=(rows, count)))[:, cut : count - cut]
        yield np.bincount((middle + count * np.arange(rows)[:, None]).ravel(), minlength=rows * count).reshape(rows, -1)


def rate(successes: float, trials: int) -> Estimate:
    """With the exact interval of Clopper and Pearson."""
    if not trials:
        return Estimate(np.nan, np.nan, np.nan)
    low = stats.beta.ppf(0.025, successes, trials - successes + 1) if successes > 0 else 0.0
    high = stats.beta.ppf(0.975, successes + 1, trials - successes) if successes < trials else 1.0
    return Estimate(successes / trials, low, high)


def median_with_unsolved(costs: np.ndarray) -> float:
    """NaN marks an unsolved seed, which counts as costing more than any other; so the median may be infinite."""
    return float(np.median(np.nan_to_num(costs, nan=np.inf))) if len(costs) else np.nan


def probability_of_beating(first: np.ndarray, second: np.ndarray) -> Estimate:
    """The probability that a random seed of `first` scores higher than one of `second`; ties count half.

    Whatever the distributions, this varies no more than a rate over the smaller number of seeds (Birnbaum and Klose),
    so it takes that rate's interval.
    """
    ranks = stats.rankdata(np.concatenate([first, second]))[: len(first)]
    probability = (ranks.mean() - (len(first) + 1) / 2) / len(second)
    seeds = min(len(first), len(second))
    return rate(probability * seeds, seeds)._replace(value=float(probability))
