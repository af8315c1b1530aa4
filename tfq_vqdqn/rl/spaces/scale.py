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


class ScaleCalibration:
    """Collects training's first observations, and works out a new scale each time that their number doubles."""

    def __init__(self, layout: Layout, rows: np.ndarray | None = None) -> None:
        self._layout = layout
        self._rows = [] if rows is None else list(rows)
        self.finished = False

    @property
    def rows(self) -> np.ndarray:
        return np.reshape(self._rows, (-1, self._layout.width))

    def add(self, observation: object, episodes: int) -> bool:
        """Whether a new scale is due."""
        self._rows.append(self._layout.rows([observation])[0].copy())  # an environment may reuse its array
        count = len(self._rows)
        if count.bit_count() != 1:
            return False
        self.finished = count >= (_ENOUGH_OBSERVATIONS if episodes >= _ENOUGH_EPISODES else _MOST_OBSERVATIONS)
        return True

    def scales(self) -> tuple[np.ndarray, np.ndarray]:
        """The scale that was due before, which is all zeros for none, and the one that is due now."""
        rows, layout = self.rows, self._layout
        earlier = observed_scale(rows[: len(rows) // 2], layout) if len(rows) > 1 else np.zeros((2, layout.width))
        return earlier, observed_scale(rows, layout)
