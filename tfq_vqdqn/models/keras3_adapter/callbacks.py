"""Keras 3 callbacks under agents."""

import inspect
from typing import Any

import keras as keras3

from tfq_vqdqn.models.backend import keras

# Agents know these by their Keras 2 classes: they check what they monitor, maximise returns, or refuse them.
_SHARED_CALLBACKS = (
    "EarlyStopping",
    "ModelCheckpoint",
    "ReduceLROnPlateau",
    "LearningRateScheduler",
    "CSVLogger",
    "TensorBoard",
    "BackupAndRestore",
    "ProgbarLogger",
)
_ATTRIBUTE_OF_ARGUMENT = {"separator": "sep", "initial_value_threshold": "best"}
_CALLBACK_RESULTS = "best", "best_epoch", "best_weights", "stopped_epoch", "wait"
_HOOKS = (
    *("on_train_begin", "on_train_end", "on_epoch_begin", "on_epoch_end"),
    *("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end"),
)


def adapt_callback(callback: Any) -> keras.callbacks.Callback:
    if not isinstance(callback, keras3.callbacks.Callback):
        raise ValueError(f"expected a Keras callback, got {callback!r:.80}")
    if isinstance(callback, keras3.callbacks.SwapEMAWeights):
        raise ValueError("SwapEMAWeights works only in Keras's own fit: an agent takes the averages when fit ends")
    name = type(callback).__name__
    if name == "OrbaxCheckpoint":
        raise ValueError("OrbaxCheckpoint cannot save an agent: use keras.callbacks.ModelCheckpoint")
    if name in _SHARED_CALLBACKS and type(callback) is getattr(keras3.callbacks, name):
        return _callback_twin(callback)
    # Agents tell by a callback's module whether it may be the user's code, which needs the current weights.
    return type(name, (_Keras3Callback,), {"__module__": type(callback).__module__})(callback)


def _callback_twin(callback: Any) -> keras.callbacks.Callback:
    """Takes the callback's settings, and hands back its results when training ends."""
    twin_class = getattr(keras.callbacks, type(callback).__name__)
    attributes = {name: _ATTRIBUTE_OF_ARGUMENT.get(name, name) for name in inspect.signature(twin_class).parameters}
    twin = twin_class(**{name: getattr(callback, own) for name, own in attributes.items() if hasattr(callback, own)})
    twin.mode = getattr(callback, "mode", "auto")  # which Keras 2 does not keep
    end_training = twin.on_train_end

    def on_train_end(logs: Any = None) -> None:
        end_training(logs)
        vars(callback).update({name: getattr(twin, name) for name in _CALLBACK_RESULTS if hasattr(twin, name)})

    twin.on_train_end = on_train_end
    return twin


class _Keras3Callback(keras.callbacks.Callback):
    """Has only the hooks that the callback overrides, since a hook on every step slows training down."""

    def __init__(self, callback: Any) -> None:
        super().__init__()
        self.callback = callback
        for name in _HOOKS:
            hook = getattr(callback, name)
            if getattr(hook, "__func__", None) is not getattr(keras3.callbacks.Callback, name):
                setattr(self, name, hook)

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        self.callback.set_model(model)

    def set_params(self, params: dict[str, Any]) -> None:
        super().set_params(params)
        self.callback.set_params(params)
