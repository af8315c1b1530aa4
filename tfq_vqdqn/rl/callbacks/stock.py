"""Fits Keras's own callbacks to an agent, and refuses by name those that cannot work on one."""

from collections.abc import Collection
from typing import Any

import numpy as np

from tfq_vqdqn.common.settings import suggest
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.keras_internals import rate_source

stock = keras.callbacks

_REFUSED = {
    stock.BackupAndRestore: "vq.train(..., out=DIR, resume=True) keeps and resumes checkpoints",
    stock.ProgbarLogger: "fit(verbose=1) shows the progress bar",
    stock.BaseLogger: "the history already holds each episode's mean loss",
}


def is_stock(callback: keras.callbacks.Callback) -> bool:
    """Whether it runs none of the user's code."""
    ours = type(callback).__module__.startswith(("tf_keras.", "tfq_vqdqn."))
    return ours and not isinstance(callback, stock.LambdaCallback)


def monitored(callback: keras.callbacks.Callback) -> str | None:
    """The quantity by which a callback judges progress."""
    saves_best = isinstance(callback, stock.ModelCheckpoint) and callback.save_best_only
    return (
        callback.monitor if saves_best or isinstance(callback, stock.EarlyStopping | stock.ReduceLROnPlateau) else None
    )


def check_usable(callback: keras.callbacks.Callback, agent: Any, quantities: Collection[str] | None) -> None:
    """`quantities` are those that the logs will hold, or None if a user's callback may add more."""
    name = type(callback).__name__
    for kind, instead in _REFUSED.items():
        if isinstance(callback, kind):
            raise ValueError(f"{kind.__name__} works only in Keras's own fit: {instead}")
    if isinstance(callback, stock.TensorBoard) and callback.update_freq != "epoch":
        raise ValueError("TensorBoard logs once an episode here: leave update_freq at 'epoch'")
    if isinstance(callback, stock.LearningRateScheduler | stock.ReduceLROnPlateau):
        if agent.optimizer is None:
            raise ValueError(f"{name} changes a learning rate, and {type(agent).__name__} has none")
        if isinstance(rate_source(agent.optimizer), keras.optimizers.schedules.LearningRateSchedule):
            raise ValueError(f"{name} cannot change a learning rate that follows a schedule")
    monitor = monitored(callback)
    if monitor and isinstance(callback, stock.ModelCheckpoint) and callback.save_freq != "epoch":
        if monitor != "loss":
            raise ValueError(f"{name} cannot judge {monitor!r} at single steps: leave save_freq at 'epoch'")
    elif monitor and quantities is not None and monitor not in quantities:
        hint = "add vq.GreedyEvaluation()" if monitor == "greedy_return" else suggest(monitor, quantities)
        raise ValueError(f"{name} monitors {monitor!r}, which is never logged; {hint}")


def maximise_returns(callback: keras.callbacks.Callback) -> None:
    """Left to choose, Keras minimises any quantity that it does not know, which would keep the worst agent.

    Keras 2's EarlyStopping and ModelCheckpoint do not keep their `mode`, so for them "min" looks like "auto".
    """
    if monitored(callback) not in ("return", "greedy_return") or getattr(callback, "mode", "auto") != "auto":
        return
    callback.mode, callback.monitor_op = "max", np.greater
    if isinstance(callback, stock.EarlyStopping):
        callback.min_delta = abs(callback.min_delta)
    elif callback.best == np.inf:
        callback.best = -np.inf
