"""Periodic checkpoints, and a last one when the process is asked to stop."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.rl.callbacks.greedy_evaluation import GreedyEvaluation

_SIGNALS = signal.SIGINT, signal.SIGTERM
# Saving takes at most this share of a run's time, however large the replay memory.
_SHARE_OF_TIME = 0.05


class Checkpoint(keras.callbacks.Callback):
    """Saves the agent every few seconds: between episodes, or within a long one when `fit` calls `on_pulse`."""

    def __init__(self, path: Path, seconds: float, evaluation: GreedyEvaluation | None) -> None:
        super().__init__()
        self._path, self._seconds, self._evaluation = path, seconds, evaluation
        self._started = time.monotonic()
        self._due = self._started + seconds
        self._signal: int | None = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if logs["finished"]:  # an episode that was cut short is the run's last, so there is nothing to resume
            self.on_pulse()

    def on_pulse(self) -> None:
        if self.model.stop_training:
            return
        if self._signal or time.monotonic() >= self._due:
            self._save()
        if self._signal:
            self._stop()

    def _save(self) -> None:
        notes, began = self.model.notes, time.monotonic()
        self.model.notes = {
            "evaluation": self._evaluation and self._evaluation.get_state(),
            "fit_seconds": notes.get("fit_seconds", 0) + began - self._started,
        }
        try:
            self.model.save(self._path)
        finally:
            self.model.notes = notes
        ended = time.monotonic()
        if self._seconds:
            self._due = ended + max(self._seconds, (ended - began) / _SHARE_OF_TIME)

    def _stop(self) -> None:
        assert self._signal
        raise KeyboardInterrupt if self._signal == signal.SIGINT else SystemExit(128 + self._signal)

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """A first Ctrl-C or SIGTERM waits a moment for a checkpoint. A second one does not."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        previous = {number: signal.getsignal(number) for number in _SIGNALS if in_main_thread}

        def restore() -> None:
            for number, handler in previous.items():
                signal.signal(number, handler)

        def note(number: int, frame: Any) -> None:
            self._signal = number
            restore()
            if self._evaluation and self._evaluation.playing:  # an evaluation may be long, and cannot be saved
                self._stop()

        for number in previous:
            signal.signal(number, note)
        try:
            yield
        finally:
            restore()
