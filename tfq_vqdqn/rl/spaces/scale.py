"""Finds the centre and size of readings from the first observations, since declared bounds often mislead."""

import numpy as np

from tfq_vqdqn.rl.spaces.layout import Layout

# The scale settles once it rests on this many observations and episodes, or on the most observations.
_ENOUGH_OBSERVATIONS, _ENOUGH_EPISODES, _MOST_OBSERVATIONS = 2048, 10, 16384
# Leaves out a sensor's rare wild readings.
_TAIL = 0.02


def observed_scale(rows: np.ndarray, layout: Layout) -> np.ndarray:
    """[centre, spread] for each column: the middle and half the width of the range of nearly all its readings."""
    low, high = np.quantile(rows, [_TAIL, 1 - _TAIL], axis=0, method="nearest")
    steady = low == high
    low, high = np.where(steady, rows.min(0), low), np.where(steady, rows.max(0), high)
    centre, spread = low / 2 + high / 2, high / 2 - low / 2
    # Of a reading that has never changed, its own size and its bounds are all that is known.
    guess = np.where(centre != 0, np.abs(centre), 1)
    declared = (layout.bounds[1] - layout.bounds[0]) / 2
    guess = np.where(declared > 0, np.minimum(guess, declared), guess)
    return np.stack([centre, np.where(spread > 0, spread, guess)])


def declared_scale(layout: Layout) -> np.ndarray:
    """What stands in until there are observations."""
    low, high = layout.bounds
    bounded = np.isfinite(high - low) & (high > low)
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    return np.stack([low + high, high - low]) / 2


class ScaleSurvey:
    """Collects training's first observations, and offers a new scale each time that their number doubles."""

    def __init__(self, layout: Layout, rows: np.ndarray | None = None) -> None:
        self._layout = layout
        self._rows = [] if rows is None else list(rows)
        self.settled = False

    @property
    def rows(self) -> np.ndarray:
        return np.reshape(self._rows, (-1, self._layout.width))

    def add(self, observation: object, episodes: int) -> np.ndarray | None:
        self._rows.append(self._layout.rows([observation])[0].copy())  # an environment may reuse its array
        count = len(self._rows)
        if count & (count - 1):
            return None
        self.settled = count >= (_ENOUGH_OBSERVATIONS if episodes >= _ENOUGH_EPISODES else _MOST_OBSERVATIONS)
        return observed_scale(self.rows, self._layout)
