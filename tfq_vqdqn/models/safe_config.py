"""Builds Keras objects from stored configs, without running or importing code that those name."""

import json
import re
from typing import Any

from tfq_vqdqn.models.backend import keras

# Keras imports any module, and calls any function, that a config names. Only these may appear.
_SAFE_MODULES = re.compile(
    r"keras(\.(layers|initializers|regularizers|constraints|activations|losses"
    r"|optimizers(\.(legacy|schedules|experimental))?))?"
)
_SAFE_OPERATIONS = re.compile(
    r"(math|nn|linalg|__operators__)\.\w+|concat|reshape|stack|split|squeeze|expand_dims|cast|clip_by_value"
    r"|one_hot|identity|transpose|(compat\.v1\.)?(gather|shape|squeeze|transpose)"
)
_PLAIN_VALUES = {f"__{kind}__" for kind in ("tuple", "slice", "ellipsis", "bytes", "numpy", "tensor", "keras_tensor")}
_OPERATIONS = "TFOpLambda", "SlicingOpLambda"
_SAFE_INTERNALS = {
    "tf_keras.src.engine.functional.Functional",
    *(f"tf_keras.src.layers.core.tf_op_layer.{name}" for name in _OPERATIONS),
}


def rebuild(config: dict[str, Any]) -> Any:
    """A Keras object from its stored config, if that names only Keras's own and registered classes."""
    vetted = json.loads(json.dumps(config), object_hook=_refuse_unknown)
    return keras.saving.deserialize_keras_object(vetted, safe_mode=True)


def refuse_code(entry: dict[str, Any]) -> dict[str, Any]:
    name = entry.get("class_name")
    if name in ("Lambda", "__lambda__") or (
        name in _OPERATIONS and not _SAFE_OPERATIONS.fullmatch(entry["config"]["function"])
    ):
        raise ValueError(f"a {name} layer is code, which an agent file cannot hold: write it as a registered layer")
    return entry


def _refuse_unknown(entry: dict[str, Any]) -> dict[str, Any]:
    name = refuse_code(entry).get("class_name")
    if name is None or name in _PLAIN_VALUES or f"{entry.get('module')}.{name}" in _SAFE_INTERNALS:
        return entry
    if name == "__typespec__":  # Keras would look up its `spec_name` unchecked
        raise ValueError("it names a TensorFlow type spec, which an agent file cannot hold")
    if name == "function":
        name = entry["config"]
    known = keras.saving.get_registered_object(entry.get("registered_name") or name)
    if known is not None:
        return {**entry, "module": None} if entry["class_name"] == "function" else entry
    module = entry.get("module")
    exported = keras
    for part in [*str(module).split(".")[1:], str(name)]:
        exported = getattr(exported, part, None)
    builds = isinstance(exported, type) or module in ("keras.activations", "keras.losses")
    if module is not None and not (_SAFE_MODULES.fullmatch(module) and builds):
        raise ValueError(f"it names {module}.{name}, which is not part of Keras; pass it in custom_objects")
    return entry
