"""Random numbers inside kernels. The whole state is one uint64, so it is easy to save."""

import math

import numpy as np

from tfq_vqdqn.quantum.simulator.lanes import Pointer
from tfq_vqdqn.quantum.simulator.native import inline_kernel, kernel


@inline_kernel
def uniform(state: Pointer) -> float:
    """A number in [0, 1), by SplitMix64."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    mixed = (state[0] ^ state[0] >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return ((mixed ^ mixed >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53


@kernel
def binomial(state: Pointer, trials: int, probability: float) -> int:
    """An exact draw, by inversion outwards from the mode, in about one step for each standard deviation."""
    if not 0 < probability < 1:
        return trials if probability >= 1 else 0
    low = high = min(int((trials + 1) * probability), trials)
    ways = math.lgamma(trials + 1.0) - math.lgamma(low + 1.0) - math.lgamma(trials - low + 1.0)
    below = above = math.exp(ways + low * math.log(probability) + (trials - low) * math.log1p(-probability))
    odds, drawn, rest = probability / (1 - probability), low, uniform(state) - below
    while rest > 0 and below + above > 1e-18:
        next_below, next_above = (
            below * low / ((trials - low + 1) * odds),
            above * (trials - high) * odds / (high + 1),
        )
        if next_below + next_above == 0:
            break
        if next_below > next_above:
            drawn = low = low - 1
            below = next_below
        else:
            drawn = high = high + 1
            above = next_above
        rest -= max(next_below, next_above)
    return drawn
