"""Runs Keras callbacks on an agent. Keras's own list costs more for each call than a fused step."""

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.progress import TrainingBar

if TYPE_CHECKING:
    from tfq_vqdqn.agents.agent import Agent

_Hook = Callable[..., None]


class KerasModelFace:
    """What stock callbacks expect of `self.model`, which is the agent."""

    stop_training = False
    train_tf_function = None
    _is_graph_network = False
    layers: Sequence[keras.layers.Layer] = ()

    @property
    def distribute_strategy(self) -> tf.distribute.Strategy:
        return tf.distribute.get_strategy()

    @cached_property
    def _train_counter(self) -> tf.Variable:
        return tf.Variable(0, dtype=tf.int64, trainable=False)

    @property
    def _test_counter(self) -> tf.Variable:
        return self._train_counter


class CallbackList:
    """A context for one `fit`. `before_step` and `after_step` are None when no callback listens."""

    def __init__(
        self,
        agent: "Agent",
        callbacks: Sequence[keras.callbacks.Callback],
        episodes: int | None,
        steps: int | None,
        verbose: int,
    ) -> None:
        if not isinstance(callbacks, Sequence) or not all(isinstance(c, keras.callbacks.Callback) for c in callbacks):
            raise ValueError(f"callbacks must be a list of tf_keras callbacks, got {callbacks!r}")
        self._agent = agent
        # Callbacks that add to the logs go before those that read them.
        self._callbacks = sorted(callbacks, key=lambda callback: not getattr(callback, "adds_logs", False))
        self.history = keras.callbacks.History()
        self._bar = TrainingBar(episodes, steps) if verbose else None
        last_episode = None if episodes is None else agent.episodes + episodes
        for callback in [*self._callbacks, self.history]:
            _maximise_returns(callback)
            callback.set_model(agent)
            callback.set_params({"epochs": last_episode, "steps": None, "verbose": verbose})
        self.history.on_train_begin()
        self._begin_episode = self._hook("on_epoch_begin")
        self._end_episode = self._hook("on_epoch_end")
        self.before_step = self._hook("on_train_batch_begin", "on_batch_begin")
        self.after_step = self._hook("on_train_batch_end", "on_batch_end")
        if any(isinstance(c, keras.callbacks.TensorBoard) and c.update_freq != "epoch" for c in callbacks):
            raise ValueError("TensorBoard logs once an episode here: leave update_freq at 'epoch'")

    def __enter__(self) -> Self:
        if hook := self._hook("on_train_begin"):
            hook({})
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: Any) -> None:
        if self._bar:
            self._bar.stop()
        if failure is None and (hook := self._hook("on_train_end")):
            hook({name: column[-1] for name, column in self.history.history.items()})

    def begin_episode(self, episode: int) -> None:
        if self._begin_episode:
            self._begin_episode(episode, {})

    def end_episode(self, episode: int, logs: dict[str, Any]) -> None:
        if self._end_episode:
            self._end_episode(episode, logs)
        self.history.on_epoch_end(episode, logs)
        if self._bar:
            self._bar.add_episode(logs["return"], logs["length"], logs["epsilon"])

    def _hook(self, *names: str) -> _Hook | None:
        """One function that calls each callback which overrides any of `names`."""
        per_step = "batch" in names[0]
        methods = [
            self._guarded(callback, getattr(callback, names[0]))
            for callback in self._callbacks
            if any(_overrides(callback, name) for name in names)
            and (not per_step or callback._implements_train_batch_hooks())
        ]

        def call_all(*arguments: Any) -> None:
            for method in methods:
                method(*arguments)

        return call_all if len(methods) > 1 else next(iter(methods), None)

    def _guarded(self, callback: keras.callbacks.Callback, method: _Hook) -> _Hook:
        """Stock callbacks reach the weights through the agent, which releases them. Others may hold their own."""
        stock = type(callback).__module__.startswith(("tf_keras.", "tfq_vqdqn."))
        if stock and not isinstance(callback, keras.callbacks.LambdaCallback):
            return method

        def with_current_weights(*arguments: Any) -> None:
            self._agent.release()
            method(*arguments)

        return with_current_weights


def _overrides(callback: keras.callbacks.Callback, name: str) -> bool:
    return getattr(getattr(callback, name), "__func__", None) is not getattr(keras.callbacks.Callback, name)


def _maximise_returns(callback: keras.callbacks.Callback) -> None:
    """Keras minimises any quantity that it does not know, which would keep the worst agent."""
    if getattr(callback, "monitor", None) not in ("return", "greedy_return"):
        return
    if isinstance(callback, keras.callbacks.ReduceLROnPlateau):
        callback.mode = "max" if callback.mode == "auto" else callback.mode
    elif getattr(callback, "monitor_op", None) is np.less:
        warnings.warn(f"{type(callback).__name__} will maximise {callback.monitor}: pass mode='max'", stacklevel=4)
        callback.monitor_op = np.greater
        if isinstance(callback, keras.callbacks.EarlyStopping):
            callback.min_delta = abs(callback.min_delta)
        elif callback.best == np.inf:
            callback.best = -np.inf
