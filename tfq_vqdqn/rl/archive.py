"""The agent file: a zip of JSON and plain arrays. With a network, it is also a Keras model file.

An agent's state is a tree of dicts and lists. Each array in it is stored under its path, such as "weights/0", and the
JSON has {"$array": path} in its place.
"""

import io
import json
import zipfile
import zlib
from collections import deque
from dataclasses import fields
from pathlib import Path
from typing import IO, Any

import numpy as np

from tfq_vqdqn.common.files import replacing
from tfq_vqdqn.rl.collector import Transition
from tfq_vqdqn.rl.old_formats import from_format_2

FORMAT = 3
_HEADER, _ARRAYS, _KERAS_CONFIG = "agent.json", "agent.npz", "config.json"
# A larger array is a member of its own, which is written and read without a second copy.
_LARGE_BYTES = 2**20
_HDF5_SUFFIXES = (".h5", ".hdf5")


def write(path: Path, state: dict[str, Any]) -> None:
    """A name that ends in .h5 gets the network's weights as Keras writes them, with the zip as one more dataset."""
    import h5py

    state = dict(state)
    network = state.pop("network", None)
    with replacing(path) as draft:
        zipped = draft.with_name("agent-draft.keras")
        _write_zip(zipped, state, network)
        if path.suffix.lower() not in _HDF5_SUFFIXES:
            zipped.replace(draft)
            return
        if network is not None and network.built:
            network.save_weights(str(draft), save_format="h5")
        with h5py.File(draft, "a") as file:
            file["agent"] = np.memmap(zipped, np.uint8, "r")


def read(path: Path) -> dict[str, Any]:
    """The state, with the network as its config, for `safe_config.rebuild`. Keras's own loader would trust the file."""
    try:
        with zipfile.ZipFile(_zip_in(path)) as file:
            if _HEADER not in file.namelist() and _KERAS_CONFIG in file.namelist():
                raise ValueError("it holds a Keras model and no agent; open it with keras.models.load_model")
            header = json.loads(file.read(_HEADER))
            if header["format"] > FORMAT:
                raise ValueError(f"its format {header['format']} is newer than {FORMAT}; upgrade tfq_vqdqn")
            arrays = _read_arrays(file)
            network = None
            if _KERAS_CONFIG in file.namelist():
                network = {**json.loads(file.read(_KERAS_CONFIG)), "compile_config": None}
            if header["format"] < FORMAT:
                return from_format_2(header, arrays, network)
            return {**_unpacked(header, arrays), "network": network}
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, NotImplementedError, json.JSONDecodeError):
        raise ValueError(f"cannot load {path}: it is truncated, damaged, or not a saved agent") from None
    except ValueError as cause:
        raise ValueError(f"cannot load {path}: {cause}") from None


def is_storable(value: Any) -> bool:
    try:
        _packed(value, "", {})
    except ValueError:
        return False
    return True


def _write_zip(path: Path, state: dict[str, Any], network: Any) -> None:
    arrays: dict[str, Any] = {}
    header = json.dumps({"format": FORMAT, **_packed(state, "", arrays)})
    small = io.BytesIO()
    np.savez(small, **{name: array for name, array in arrays.items() if array.nbytes <= _LARGE_BYTES})
    if network is not None:
        network.save(path)
    with zipfile.ZipFile(path, "a") as file:
        if network is not None:
            from tfq_vqdqn.models.safe_config import refuse_code

            json.loads(file.read(_KERAS_CONFIG), object_hook=refuse_code)
        file.writestr(_HEADER, header)
        file.writestr(_ARRAYS, small.getvalue())
        for name, array in arrays.items():
            if array.nbytes > _LARGE_BYTES:
                with file.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def _read_arrays(file: zipfile.ZipFile) -> dict[str, np.ndarray]:
    with np.load(io.BytesIO(file.read(_ARRAYS)), allow_pickle=False) as small:
        arrays = dict(small)
    for name in file.namelist():
        if name.endswith(".npy"):
            with file.open(name) as member:
                arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
    return arrays


def _zip_in(path: Path) -> Path | IO[bytes]:
    import h5py

    # `h5py.is_hdf5` also looks further in, where it may find the weights file that lies within the zip.
    with path.open("rb") as start:
        if start.read(4) != b"\x89HDF":
            return path
    with h5py.File(path) as file:
        return io.BytesIO(file["agent"][:])


def _packed(value: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    """The value as JSON can hold it. Its arrays are added to `arrays`."""

    def each(entries: Any) -> list[Any]:
        return [_packed(entry, f"{path}/{place}", arrays) for place, entry in enumerate(entries)]

    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        if isinstance(value, np.generic):
            return {"$scalar": [value.item(), value.dtype.name]}
        arrays[path] = value
        return {"$array": path}
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list):
        return each(value)
    if type(value) is tuple:
        return {"$tuple": each(value)}
    if isinstance(value, deque):
        return {"$deque": [each(value), value.maxlen]}
    if isinstance(value, Transition):
        return {"$transition": each(getattr(value, field.name) for field in fields(value))}
    if type(value) is dict and all(isinstance(key, str) and not key.startswith("$") for key in value):
        return {key: _packed(entry, f"{path}/{key}".lstrip("/"), arrays) for key, entry in value.items()}
    if type(value) is dict:
        return {"$dict": each(value.items())}
    raise ValueError(f"{path} is a {type(value).__name__}, which cannot be saved: use arrays, numbers, lists and dicts")


def _unpacked(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_unpacked(entry, arrays) for entry in value]
    if not isinstance(value, dict):
        return value
    match {key: _unpacked(entry, arrays) for key, entry in value.items()}:
        case {"$array": path}:
            return arrays.pop(path)  # no reference stays behind, so a large buffer is never held twice
        case {"$scalar": [number, dtype]}:
            return np.dtype(dtype).type(number)
        case {"$tuple": entries}:
            return tuple(entries)
        case {"$deque": [entries, length]}:
            return deque(entries, length)
        case {"$transition": entries}:
            return Transition(*entries)
        case {"$dict": items}:
            return dict(items)
        case plain:
            return plain
