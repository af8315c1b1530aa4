"""Periodic checkpoints, and a last one when the process is asked to stop."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfq_vqdqn.agents.greedy_evaluation import GreedyEvaluation
from tfq_vqdqn.models.backend import keras

_SIGNALS = signal.SIGINT, signal.SIGTERM


class Checkpoint(keras.callbacks.Callback):
    """Saves between episodes, where the agent's state is all that there is."""

    def __init__(self, path: Path, seconds: float, evaluation: GreedyEvaluation | None) -> None:
        super().__init__()
        self._path, self._seconds, self._evaluation = path, seconds, evaluation
        self._started = self._saved = time.monotonic()
        self._signal: int | None = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.model.stop_training or not logs["finished"]:
            return  # the run is about to end, and would not go on from here
        if self._signal or time.monotonic() - self._saved >= self._seconds:
            notes = self.model.notes
            self.model.notes = {
                "evaluation": self._evaluation and self._evaluation.get_state(),
                "fit_seconds": notes.get("fit_seconds", 0) + time.monotonic() - self._started,
            }
            try:
                self.model.save(self._path)
            finally:
                self.model.notes = notes
            self._saved = time.monotonic()
        if self._signal:
            raise KeyboardInterrupt if self._signal == signal.SIGINT else SystemExit(128 + self._signal)

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """A first Ctrl-C or SIGTERM waits for the episode's end. A second one does not."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        previous = {number: signal.getsignal(number) for number in _SIGNALS if in_main_thread}

        def restore() -> None:
            for number, handler in previous.items():
                signal.signal(number, handler)

        def note(number: int, frame: Any) -> None:
            self._signal = number
            restore()

        for number in previous:
            signal.signal(number, note)
        try:
            yield
        finally:
            restore()
