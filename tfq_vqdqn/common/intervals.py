"""The 95% interval of a mean. Tests check by simulation that it covers."""

import math
from collections.abc import Sequence

import numpy as np


def mean_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Student's interval, widened on the side of a long tail by twice Johnson's correction for
    skewness, which few values underestimate.

    None where the values are all equal: they cannot tell a certain outcome from one that rarely fails.
    """
    from scipy.special import stdtrit  # slow to import, and every command loads this module

    count, mean, std = len(values), math.fsum(values) / len(values), float(np.std(values))
    if std <= 1e-12 * abs(mean):
        return None
    standard_error, quantile = std / math.sqrt(count - 1), float(stdtrit(count - 1, 0.975))
    skewness = float(np.mean(((np.array(values) - mean) / std) ** 3))
    widened = quantile + abs(skewness) / math.sqrt(count) * (2 * quantile**2 + 1) / 3
    below, above = (widened, quantile) if skewness < 0 else (quantile, widened)
    return mean - standard_error * below, mean + standard_error * above


def return_text(mean: float, interval: Sequence[float] | None) -> str:
    texts = [f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}" for value in (mean, *(interval or ()))]
    return ("{} (95% interval {} to {})" if interval else "{}").format(*texts)
