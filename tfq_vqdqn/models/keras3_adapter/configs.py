"""Checks Keras 3 objects, and keeps their configs inside those of Keras 2."""

import json
import re
from functools import cache
from typing import Any

import keras as keras3

from tfq_vqdqn.models import keras_internals
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.safe_config import KERAS3_CONFIG, AllowList, rebuild_with, subclass_names


def _require_tensorflow_backend() -> None:
    if (backend := keras3.backend.backend()) != "tensorflow":
        raise ValueError(
            f"agents train with TensorFlow, but Keras 3 is on its {backend} backend: "
            'write os.environ["KERAS_BACKEND"] = "tensorflow" before `import keras`'
        )


def require_instance(thing: Any, base: Any, what: str) -> None:
    if not isinstance(thing, base):
        raise ValueError(f"expected a Keras {what}, got {thing!r:.80}")
    _require_tensorflow_backend()


# Operations that call a function which they are given.
_HIGHER_ORDER = re.compile("Map|Scan|Loop|Cond|Switch|Vectorize")


class ConfigText(str):
    """A Keras 3 config as JSON. Until it is written to a file it knows its object, which cloning copies directly."""

    source: Any


def config_of(source: Any) -> dict[str, Any]:
    """As text, so that Keras 2 never reads it as a config of its own."""
    text = ConfigText(json.dumps(keras3.saving.serialize_keras_object(source)))
    text.source = source
    return {KERAS3_CONFIG: text}


def rebuild(config: dict[str, Any], base: Any) -> Any:
    _require_tensorflow_backend()
    thing = rebuild_with(keras3, _allow_list(), json.loads(config[KERAS3_CONFIG]))
    if not isinstance(thing, base):
        raise ValueError(f"it holds a {type(thing).__name__} in the wrong place")
    return thing


@cache
def _allow_list() -> AllowList:
    further_classes = {
        "keras": {"DTypePolicy"},
        "keras.optimizers": subclass_names(keras3.optimizers, keras3.Optimizer),
    }
    for module in keras_internals.keras3_graph_modules():
        further_classes[module.__name__] = {
            name
            for name in subclass_names(module, keras3.Operation)
            if getattr(module, name).__module__ == module.__name__ and not _HIGHER_ORDER.search(name)
        }
    return AllowList.of(keras3, further_classes, _registered)


def _registered(name: str) -> Any:
    """`vq.load` puts its `custom_objects` in Keras 2's scope."""
    return keras3.saving.get_registered_object(name) or keras.saving.get_registered_object(name)
