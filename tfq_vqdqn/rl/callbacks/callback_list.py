"""Runs Keras callbacks on an agent. Keras's own list costs more for each call than a fused step."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, Self

from tfq_vqdqn.common.progress import TrainingBar
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.either_keras import as_keras2_callback
from tfq_vqdqn.models.keras_internals import listens_to_steps
from tfq_vqdqn.rl.callbacks.greedy_evaluation import GreedyEvaluation
from tfq_vqdqn.rl.callbacks.stock import check_usable, is_stock, maximise_returns, monitored

_Hook = Callable[..., None]
_SECONDS_BETWEEN_PULSES = 0.2


class CallbackList:
    """A context for one `fit`. `before_step` and `after_step` are None when no callback listens.

    An episode that is still going at the time `next_pulse` calls `pulse`, so that a long one is not silent.
    """

    def __init__(
        self,
        agent: Any,
        callbacks: Sequence[keras.callbacks.Callback],
        episodes: int | None,
        steps: int | None,
        verbose: int,
    ) -> None:
        if isinstance(callbacks, Sequence):
            callbacks = [as_keras2_callback(callback) for callback in callbacks]
        if not isinstance(callbacks, Sequence) or not all(isinstance(c, keras.callbacks.Callback) for c in callbacks):
            raise ValueError(f"callbacks must be a list of Keras callbacks, got {callbacks!r}")
        self._agent = agent
        evaluations = [callback for callback in callbacks if isinstance(callback, GreedyEvaluation)]
        # Those that add to the logs go before those that read them.
        self._callbacks = [*evaluations, *(callback for callback in callbacks if callback not in evaluations)]
        self.history = keras.callbacks.History()
        self._bar = TrainingBar(episodes, steps, agent.steps) if verbose else None
        quantities = [*agent.log, "lr", *["greedy_return"] * bool(evaluations)]
        last_episode = None if episodes is None else agent.episodes + episodes
        for callback in [*self._callbacks, self.history]:
            check_usable(callback, agent, quantities if all(map(is_stock, callbacks)) else None)
            maximise_returns(callback)
            callback.set_model(agent)
            callback.set_params({"epochs": last_episode, "steps": None, "verbose": verbose})
        self.history.on_train_begin()
        self._judges = [c for c in callbacks if evaluations and monitored(c) == "greedy_return"]
        for evaluation in evaluations:
            evaluation.on_evaluation = self._judge if self._judges else None
        self._begin_episode = self._hook("on_epoch_begin")
        self._end_episode = self._hook("on_epoch_end")
        self.before_step = self._hook("on_train_batch_begin", "on_batch_begin")
        self.after_step = self._hook("on_train_batch_end", "on_batch_end")
        self._pulse_hooks = [callback.on_pulse for callback in callbacks if hasattr(callback, "on_pulse")]
        self.next_pulse = 0.0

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
        self.next_pulse = monotonic() + _SECONDS_BETWEEN_PULSES

    def pulse(self) -> None:
        if self._bar:
            self._bar.draw(self._agent.steps)
        for hook in self._pulse_hooks:
            hook()
        self.next_pulse = monotonic() + _SECONDS_BETWEEN_PULSES

    def end_episode(self, episode: int, logs: dict[str, Any]) -> None:
        if self._end_episode:
            self._end_episode(episode, logs)
        self.history.on_epoch_end(episode, logs)
        if self._bar:
            self._bar.add_episode(logs["return"], logs["steps"], logs.get("epsilon"))

    def _judge(self, episode: int, score: float) -> None:
        """Callbacks that monitor the greedy return hear of each evaluation, while its weights are in place."""
        latest = {name: column[-1] if column else float("nan") for name, column in self._agent.log.items()}
        for callback in self._judges:
            self._guarded(callback, callback.on_epoch_end)(episode, {**latest, "greedy_return": score})

    def _hook(self, *names: str) -> _Hook | None:
        """One function that calls each callback which overrides any of `names`."""
        methods = []
        for callback in self._callbacks:
            if any(_overrides(callback, name) for name in names) and _listens(callback, names[0]):
                method = self._guarded(callback, getattr(callback, names[0]))
                judges = names[0] == "on_epoch_end" and monitored(callback)
                methods.append(self._when_known(callback, method) if judges else method)

        def call_all(*arguments: Any) -> None:
            for method in methods:
                method(*arguments)

        return call_all if len(methods) > 1 else next(iter(methods), None)

    def _when_known(self, callback: keras.callbacks.Callback, method: _Hook) -> _Hook:
        """An episode with no value to judge, such as a loss before the first update, uses up no patience."""
        told_elsewhere = callback in self._judges

        def judge(episode: int, logs: dict[str, Any]) -> None:
            value = logs.get(callback.monitor)
            if value == value and not told_elsewhere:
                method(episode, logs)
            elif isinstance(callback, keras.callbacks.ReduceLROnPlateau):
                logs["lr"] = keras.backend.get_value(self._agent.optimizer.learning_rate)

        return judge

    def _guarded(self, callback: keras.callbacks.Callback, method: _Hook) -> _Hook:
        """Stock callbacks reach the weights through the agent, which updates them. Others may hold the variables."""
        if is_stock(callback):
            return method

        def with_current_weights(*arguments: Any) -> None:
            self._agent._sync_weights()
            method(*arguments)

        return with_current_weights


def _overrides(callback: keras.callbacks.Callback, name: str) -> bool:
    return getattr(getattr(callback, name), "__func__", None) is not getattr(keras.callbacks.Callback, name)


def _listens(callback: keras.callbacks.Callback, hook: str) -> bool:
    if "batch" not in hook:
        return True
    return callback.options.per == "step" if type(callback) is GreedyEvaluation else listens_to_steps(callback)
