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
    """Counts episodes if there is a budget of those, and else steps. `steps` are the agent's, over all `fit` calls."""

    def __init__(self, episodes: int | None, steps: int | None, first_step: int) -> None:
        self._counts_steps = episodes is None
        self._progress = progress_bar()
        label, total = ("steps", steps) if self._counts_steps else ("episodes", episodes)
        self._task = self._progress.add_task(label, total=total, status="")
        self._returns: deque[float] = deque(maxlen=20)
        self._first_step = self._steps = first_step
        self._episodes, self._next_draw = 0, 0.0
        self._epsilon: float | None = None

    def start(self) -> None:
        self._progress.start()

    def add_episode(self, total_reward: float, steps: int, epsilon: float | None) -> None:
        self._returns.append(total_reward)
        self._episodes, self._steps, self._epsilon = self._episodes + 1, steps, epsilon
        if time.monotonic() > self._next_draw:
            self.draw(steps)

    def stop(self) -> None:
        self.draw(self._steps)
        self._progress.stop()

    def draw(self, steps: int) -> None:
        self._steps, taken = steps, steps - self._first_step
        status = [] if self._counts_steps else [f"{taken:,} steps"]
        status += [f"recent return {fmean(self._returns):.2f}"] if self._returns else []
        status += [] if self._epsilon is None else [f"ε {self._epsilon:.2f}"]
        done = taken if self._counts_steps else self._episodes
        self._progress.update(self._task, completed=done, status=", ".join(status))
        self._next_draw = time.monotonic() + _SECONDS_BETWEEN_DRAWS
