"""The agent file: a zip of JSON and plain arrays. With a network, it is also a Keras model file."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfq_vqdqn.files import replacing
from tfq_vqdqn.models.backend import keras

FORMAT = 1
_HEADER, _ARRAYS, _KERAS_CONFIG = "agent.json", "agent.npz", "config.json"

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


@dataclass
class Contents:
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]
    network: keras.Model | None = None

    def put_group(self, group: str, arrays: Sequence[np.ndarray]) -> None:
        self.arrays |= {f"{group}/{index}": array for index, array in enumerate(arrays)}

    def group(self, group: str) -> list[np.ndarray]:
        named = self.named(group)
        return [named[str(index)] for index in range(len(named))]

    def named(self, group: str) -> dict[str, np.ndarray]:
        prefix = f"{group}/"
        return {name.removeprefix(prefix): array for name, array in self.arrays.items() if name.startswith(prefix)}


def write(path: Path, contents: Contents) -> None:
    arrays = io.BytesIO()
    np.savez(arrays, **contents.arrays)
    header = json.dumps({"format": FORMAT, **contents.header}, default=lambda value: value.item())
    with replacing(path) as draft:
        if contents.network is not None:
            contents.network.save(draft.with_suffix(".keras"))
            draft.with_suffix(".keras").replace(draft)
        with zipfile.ZipFile(draft, "a") as file:
            if contents.network is not None:
                json.loads(file.read(_KERAS_CONFIG), object_hook=_refuse_code)
            file.writestr(_HEADER, header)
            file.writestr(_ARRAYS, arrays.getvalue())


def read(path: Path) -> Contents:
    """The network's config goes in the header, for `rebuild`. Keras's own loader would trust the file."""
    try:
        with zipfile.ZipFile(path) as file:
            if _HEADER not in file.namelist() and _KERAS_CONFIG in file.namelist():
                raise ValueError("it holds a Keras model and no agent; open it with keras.models.load_model")
            header = json.loads(file.read(_HEADER))
            if header["format"] > FORMAT:
                raise ValueError(f"its format {header['format']} is newer than {FORMAT}; upgrade tfq_vqdqn")
            if _KERAS_CONFIG in file.namelist():
                header["network"] = {**json.loads(file.read(_KERAS_CONFIG)), "compile_config": None}
            with np.load(io.BytesIO(file.read(_ARRAYS)), allow_pickle=False) as arrays:
                return Contents(header, dict(arrays))
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, NotImplementedError, json.JSONDecodeError):
        raise ValueError(f"cannot load {path}: it is truncated, damaged, or not a saved agent") from None
    except ValueError as cause:
        raise ValueError(f"cannot load {path}: {cause}") from None


def rebuild(config: dict[str, Any]) -> Any:
    """A Keras object from its stored config, if that names only Keras's own and registered classes."""
    vetted = json.loads(json.dumps(config), object_hook=_refuse_unknown)
    return keras.saving.deserialize_keras_object(vetted, safe_mode=True)


def _refuse_code(entry: dict[str, Any]) -> dict[str, Any]:
    name = entry.get("class_name")
    if name in ("Lambda", "__lambda__") or (
        name in _OPERATIONS and not _SAFE_OPERATIONS.fullmatch(entry["config"]["function"])
    ):
        raise ValueError(f"a {name} layer is code, which an agent file cannot hold: write it as a registered layer")
    return entry


def _refuse_unknown(entry: dict[str, Any]) -> dict[str, Any]:
    name = _refuse_code(entry).get("class_name")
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
