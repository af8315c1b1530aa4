"""Progress bars, on standard error or in a notebook."""

import time
from collections import deque
from html import escape
from statistics import fmean
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_SECONDS_BETWEEN_DRAWS = 0.1


class _NotebookProgress(Progress):
    """Rewrites one line of a cell's output. Rich's own way there needs widgets."""

    _shown: Any = None
    _next_draw = 0.0

    def start(self) -> None:
        pass

    def update(self, *arguments: Any, **options: Any) -> None:
        super().update(*arguments, **options)
        if time.monotonic() > self._next_draw:
            self.stop()

    def stop(self) -> None:
        from IPython.display import display

        for task in self.tasks:
            text = f"{task.description} {task.completed:,.0f}/{task.total:,.0f} {task.fields['status']}"
            html = f'<progress value="{task.completed}" max="{task.total}"></progress> {escape(text)}'
            content = {"text/plain": text, "text/html": html}
            if self._shown:
                self._shown.update(content, raw=True)
            else:
                self._shown = display(content, raw=True, display_id=True)
        self._next_draw = time.monotonic() + 2 * _SECONDS_BETWEEN_DRAWS


def progress_bar(hidden: bool = False) -> Progress:
    console = Console(stderr=True)
    if console.is_jupyter and not hidden:
        return _NotebookProgress(console=console, disable=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[status]}", markup=False),
        console=console,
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
