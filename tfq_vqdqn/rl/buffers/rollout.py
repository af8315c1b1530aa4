"""The steps that a policy has taken since its last update, as [time, environment, ...]."""

from typing import Any, NamedTuple

import numpy as np


class Steps(NamedTuple):
    """`real` is false where an environment did not take a step, or where an update has already used it."""

    features: Any
    outputs: Any
    log_std: Any
    penalties: Any
    choices: Any
    rewards: Any
    next_features: Any
    terminated: Any
    ended: Any
    real: Any


class Rollout:
    """`steps` counts the real steps that it holds, and `episodes` those among them that ended one."""

    def __init__(self) -> None:
        self._rows: list[Steps] = []
        self.steps = self.episodes = 0

    def add(self, row: Steps) -> None:
        self._rows.append(row)
        self.steps += int(np.count_nonzero(row.real))
        self.episodes += int(np.count_nonzero(row.ended & row.real))

    def stacked(self) -> Steps:
        return Steps(*map(np.array, zip(*self._rows, strict=True)))

    def keep(self, steps: Steps | None) -> None:
        """Holds only these from now on."""
        self._rows, self.steps, self.episodes = [], 0, 0
        for row in zip(*steps, strict=True) if steps else ():
            if self._rows or row[-1].any():
                self.add(Steps(*row))

    def cut(self) -> None:
        """The episodes under way will not go on."""
        if self._rows:
            last = self._rows[-1]
            self._rows[-1] = last._replace(ended=np.ones_like(last.ended))

    def features(self) -> list[np.ndarray]:
        """Each is an array of its own, which may be changed in place."""
        return [part for row in self._rows for part in (row.features, row.next_features)]

    @property
    def width(self) -> int | None:
        return len(self._rows[0].real) if self._rows else None

    def get_state(self) -> dict[str, np.ndarray]:
        return self.stacked()._asdict() if self._rows else {}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        self.keep(Steps(**state) if state else None)
