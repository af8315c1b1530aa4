"""The agent file: a zip of JSON and plain arrays. With a network, it is also a Keras model file."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from tfq_vqdqn.common.files import replacing
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.safe_config import refuse_code

FORMAT = 2
_HEADER, _ARRAYS, _KERAS_CONFIG = "agent.json", "agent.npz", "config.json"
# Each array of this group is a member of its own, which is written and read without a second copy.
_LARGE = "memory/"
_HDF5_SUFFIXES = (".h5", ".hdf5")


@dataclass
class Contents:
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]
    network: keras.Model | None = None

    def put_group(self, group: str, arrays: Sequence[np.ndarray]) -> None:
        self.put_named(group, {str(index): array for index, array in enumerate(arrays)})

    def put_named(self, group: str, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays |= {f"{group}/{name}": array for name, array in arrays.items()}

    def take_named(self, group: str) -> dict[str, np.ndarray]:
        """Leaves no reference behind."""
        return {name: self.arrays.pop(f"{group}/{name}") for name in self.named(group)}

    def group(self, group: str) -> list[np.ndarray]:
        named = self.named(group)
        return [named[str(index)] for index in range(len(named))]

    def named(self, group: str) -> dict[str, np.ndarray]:
        prefix = f"{group}/"
        return {name.removeprefix(prefix): array for name, array in self.arrays.items() if name.startswith(prefix)}


def write(path: Path, contents: Contents) -> None:
    """A name that ends in .h5 gets the network's weights as Keras writes them, with the zip as one more dataset."""
    with replacing(path) as draft:
        zipped = draft.with_name("agent-draft.keras")
        _write_zip(zipped, contents)
        if path.suffix.lower() not in _HDF5_SUFFIXES:
            zipped.replace(draft)
            return
        if contents.network is not None and contents.network.built:
            contents.network.save_weights(str(draft), save_format="h5")
        with h5py.File(draft, "a") as file:
            file["agent"] = np.memmap(zipped, np.uint8, "r")


def _write_zip(path: Path, contents: Contents) -> None:
    header = json.dumps({"format": FORMAT, **contents.header}, default=lambda value: value.item())
    large = {name: array for name, array in contents.arrays.items() if name.startswith(_LARGE)}
    small = io.BytesIO()
    others: dict[str, Any] = {name: array for name, array in contents.arrays.items() if name not in large}
    np.savez(small, **others)
    if contents.network is not None:
        contents.network.save(path)
    with zipfile.ZipFile(path, "a") as file:
        if contents.network is not None:
            json.loads(file.read(_KERAS_CONFIG), object_hook=refuse_code)
        file.writestr(_HEADER, header)
        file.writestr(_ARRAYS, small.getvalue())
        for name, array in large.items():
            with file.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _zip_in(path: Path) -> Path | IO[bytes]:
    if not h5py.is_hdf5(path):
        return path
    with h5py.File(path) as file:
        return io.BytesIO(file["agent"][:])


def read(path: Path) -> Contents:
    """The network's config goes in the header, for `rebuild`. Keras's own loader would trust the file."""
    try:
        with zipfile.ZipFile(_zip_in(path)) as file:
            if _HEADER not in file.namelist() and _KERAS_CONFIG in file.namelist():
                raise ValueError("it holds a Keras model and no agent; open it with keras.models.load_model")
            header = json.loads(file.read(_HEADER))
            if header["format"] > FORMAT:
                raise ValueError(f"its format {header['format']} is newer than {FORMAT}; upgrade tfq_vqdqn")
            if _KERAS_CONFIG in file.namelist():
                header["network"] = {**json.loads(file.read(_KERAS_CONFIG)), "compile_config": None}
            with np.load(io.BytesIO(file.read(_ARRAYS)), allow_pickle=False) as small:
                arrays = dict(small)
            for name in file.namelist():
                if name.startswith(_LARGE):
                    with file.open(name) as member:
                        arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
            return Contents(header, arrays)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, NotImplementedError, json.JSONDecodeError):
        raise ValueError(f"cannot load {path}: it is truncated, damaged, or not a saved agent") from None
    except ValueError as cause:
        raise ValueError(f"cannot load {path}: {cause}") from None
