"""Progress bars, on standard error."""

import time
from collections import deque
from statistics import fmean

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_SECONDS_BETWEEN_DRAWS = 0.1


def progress_bar(hidden: bool = False) -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[status]}", markup=False),
        console=Console(stderr=True),
        redirect_stdout=False,
        disable=hidden,
    )


class TrainingBar:
    def __init__(self, episodes: int | None, steps: int | None) -> None:
        self._counts_steps = episodes is None
        self._progress = progress_bar()
        label, total = ("steps", steps) if self._counts_steps else ("episodes", episodes)
        self._task = self._progress.add_task(label, total=total, status="")
        self._returns: deque[float] = deque(maxlen=20)
        self._done, self._epsilon, self._next_draw = 0, 1.0, 0.0

    def start(self) -> None:
        self._progress.start()

    def add_episode(self, total_reward: float, length: int, epsilon: float) -> None:
        self._returns.append(total_reward)
        self._done += length if self._counts_steps else 1
        self._epsilon = epsilon
        if time.monotonic() > self._next_draw:
            self._draw()

    def stop(self) -> None:
        if self._returns:
            self._draw()
        self._progress.stop()

    def _draw(self) -> None:
        status = f"recent return {fmean(self._returns):.2f}, ε {self._epsilon:.2f}"
        self._progress.update(self._task, completed=self._done, status=status)
        self._next_draw = time.monotonic() + _SECONDS_BETWEEN_DRAWS
