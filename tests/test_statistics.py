"""Intervals, by hand and by simulation."""

import numpy as np
import pytest
from scipy import stats

from tfq_vqdqn.common.intervals import mean_interval
from tfq_vqdqn.reporting.reports import statistics

RETURNS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.exponential(size=size),
    "solved or not": lambda rng, size: 500.0 * (rng.random(size) < 0.7),
    "capped": lambda rng, size: np.minimum(500, rng.exponential(1000, size)),
}


def test_the_interquartile_mean_ignores_the_extremes():
    estimate = statistics.bootstrapped_iqm(np.array([-100, 0, 0, 1, 2, 3, 4, 5, 6, 7, 7, 100.0]))
    assert estimate.low < estimate.value == 3.5 < estimate.high


def test_a_rate_has_clopper_and_pearsons_interval():
    assert statistics.rate(8, 10) == pytest.approx((0.8, 0.4439, 0.9748), abs=1e-4)


@pytest.mark.parametrize(("costs", "median"), [([10, 20, np.nan], 20), ([10, np.nan, np.nan], np.inf)])
def test_unsolved_seeds_count_last_in_a_median(costs, median):
    assert statistics.median_with_unsolved(np.array(costs)) == median


def test_the_probability_of_beating_counts_ties_half():
    assert statistics.probability_of_beating(np.array([1, 3.0]), np.array([-np.inf, 1, 2])).value == 4.5 / 6


def test_a_clean_sweep_on_two_seeds_leaves_doubt():
    assert statistics.probability_of_beating(np.array([3, 4]), np.array([1, 2])) == pytest.approx((1, 0.025**0.5, 1))


def test_nine_seeds_get_no_bootstrap_interval():
    assert np.isnan(statistics.bootstrapped_iqm(np.arange(9.0)).low)


def test_equal_returns_get_no_interval():
    assert mean_interval([0.95] * 20) is None


@pytest.mark.parametrize("count", [2, 3, 5, 10, 20])
@pytest.mark.parametrize("kind", RETURNS)
def test_every_interval_that_is_shown_covers(kind, count):
    rng, draw = np.random.default_rng(0), RETURNS[kind]
    population, samples = draw(rng, 10**6), draw(rng, (1500, count))
    mean, rivals = population.mean(), 0.8 * draw(rng, (300, count))
    probability = statistics.probability_of_beating(population[:50_000], 0.8 * population[-50_000:]).value
    shown = {
        mean: list(filter(None, map(mean_interval, samples))),
        probability: [statistics.probability_of_beating(*pair)[1:] for pair in zip(samples, rivals, strict=False)],
    }
    if count >= statistics.FEWEST_FOR_AN_INTERVAL:
        shown[stats.trim_mean(population, 0.25)] = np.transpose(statistics.bootstrapped_iqm(samples[:300].T)[1:])
    for truth, intervals in shown.items():
        assert np.mean([low <= truth <= high for low, high in intervals]) >= 0.9


@pytest.mark.parametrize("trials", [1, 3, 10, 30])
def test_the_interval_of_a_rate_covers_every_rate(trials):
    rates, counts = np.linspace(0, 1, 201)[:, None], np.arange(trials + 1)
    _, low, high = np.transpose([statistics.rate(count, trials) for count in counts])
    assert (stats.binom.pmf(counts, trials, rates) * ((low <= rates) & (rates <= high))).sum(1).min() >= 0.95
