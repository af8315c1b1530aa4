"""Tells Keras 2 and Keras 3 apart, and refuses a layer of one in a model of the other. It imports neither."""

import inspect
from typing import Any

_PACKAGES = {2: "tf_keras.src.", 3: "keras.src."}
_CALLING_MODULES = {"tf_keras.src.engine.base_layer": 2, "keras.src.layers.layer": 3}
_SEQUENTIAL_MODULES = {"tf_keras.src.engine.sequential": 2, "keras.src.models.sequential": 3}
_ADVICE = {
    2: "use vq.keras3.CircuitLayer and keras.layers, or build the whole model with vq.keras",
    3: "use vq.CircuitLayer and vq.keras.layers, or build the whole model with `import keras`",
}


def keras_version(thing: Any) -> int | None:
    """2 or 3 for a function of that Keras or an instance of one of its classes, and otherwise None."""
    for owner in [thing] if inspect.isfunction(thing) else type(thing).__mro__:
        for version, package in _PACKAGES.items():
            if (owner.__module__ or "").startswith(package):
                return version
    return None


def is_keras3(thing: Any) -> bool:
    return keras_version(thing) == 3


def refuse_foreign_layers(holder: Any) -> None:
    """A layer does not list those of the other Keras among its own, so they are looked for in its attributes."""
    for value in vars(holder).values():
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
        for item in items:
            if hasattr(type(item), "trainable_weights"):
                _refuse_unless_same(item, keras_version(holder))


class RefusesOtherKeras:
    """For layers with weights. A model of the other Keras that held one could train without ever changing it."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        for version in (*map(keras_version, arguments), _version_of_calling_layer()):
            _refuse_unless_same(self, version)
        return super().__call__(*arguments, **options)  # type: ignore[misc]

    @property
    def _keras_history(self) -> None:
        """`Sequential.add` asks for this before anything else, in both versions. Only tensors have it."""
        frame: Any = inspect.currentframe()
        _refuse_unless_same(self, _SEQUENTIAL_MODULES.get(frame.f_back.f_globals.get("__name__")))
        raise AttributeError("_keras_history")


def _version_of_calling_layer() -> int | None:
    """That of the nearest layer among the callers."""
    frame = inspect.currentframe()
    while frame is not None:
        if version := _CALLING_MODULES.get(frame.f_globals.get("__name__", "")):
            return version
        frame = frame.f_back
    return None


def _refuse_unless_same(layer: Any, model_version: int | None) -> None:
    if model_version and (own := keras_version(layer)) and own != model_version:
        raise ValueError(
            f"the layer {layer.name!r} belongs to Keras {own}, so a Keras {model_version} model cannot train it: "
            f"{_ADVICE[own]}"
        )
