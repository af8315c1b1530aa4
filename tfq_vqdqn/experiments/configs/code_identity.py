"""Digests of the user's code, so that runs from before and after an edit are never pooled.

A module counts with its source and that of the user's other modules which it imports. What is defined in a script,
a notebook or a function counts with its bytecode and the values that it names, so that the rest of a script may change.
"""

import ast
import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from tfq_vqdqn.common.user_code import is_installed, is_library
from tfq_vqdqn.rl.agent import Agent

_INCIDENTAL = {"__dict__", "__weakref__", "__module__", "__doc__", "__firstlineno__", "_abc_impl", "_np_random"}
# Python adds these to a class when its annotations are first read, or one of its instances is first copied.
_INCIDENTAL |= {"__annotations__", "__annotations_cache__", "__annotate_func__", "__annotate__", "__slotnames__"}


class CodeIdentity:
    """`digest` covers the values given and all code behind them.

    Attributes:
        modules: The digest of each source file.
        has_user_code: Whether any of the code is the user's own.
        has_outside_code: Whether any of it is from outside this package, gymnasium and the standard library.
    """

    def __init__(self, *values: Any) -> None:
        self.modules: dict[str, str] = {}
        self.has_user_code = False
        self.has_outside_code = False
        self._seen: dict[int, Any] = {}
        parts = [*self._describe(values), *sorted(self.modules.items())]
        self.digest = short_digest(repr(parts).encode())

    def _describe(self, value: Any) -> Iterator[Any]:
        if isinstance(value, str | bytes | int | float | complex | None):
            yield value
        elif isinstance(value, tuple):
            yield len(value)
            for entry in value:
                yield from self._describe(entry)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            yield from self._describe(self._parts(value))

    def _parts(self, value: Any) -> Any:
        """What makes the value what it is, as something simpler to describe."""
        if isinstance(value, ModuleType):
            self._add_module(value.__name__, root="")
            return value.__name__
        if isinstance(value, type | FunctionType):
            return value.__qualname__, self._definition(value)
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_consts
        if isinstance(value, Mapping):
            return tuple(item for item in value.items() if item[0] not in _INCIDENTAL)
        if isinstance(value, list | Iterator) and type(value).__module__ == "builtins":
            return tuple(value) if isinstance(value, list) else None
        if isinstance(value, set | frozenset):
            return tuple(sorted(value, key=repr))
        if isinstance(value, np.ndarray) and value.dtype != object:
            return value.shape, short_digest(value.tobytes())
        if isinstance(value, np.random.Generator):
            return repr(value.bit_generator.seed_seq)
        if isinstance(value, property | staticmethod | classmethod):
            return value.fget if isinstance(value, property) else value.__func__
        try:
            state = value.__reduce_ex__(4)
        except Exception:  # a lock, an open file: nothing that an edit changes
            return type(value)
        if isinstance(state, str):  # known by name alone, like a decorated function
            return state, getattr(value, "__wrapped__", None)
        return tuple(list(part) if isinstance(part, Iterator) else part for part in state)

    def _definition(self, value: Any) -> Any:
        module = value.__module__ or ""
        if is_library(module):
            return module
        self.has_outside_code = True
        if module != "__main__" and "<" not in value.__qualname__:
            self._add_module(module, root=module.partition(".")[0] if _is_environment_or_algorithm(value) else "")
            return module
        self.has_user_code = True
        if isinstance(value, type):
            return value.__bases__, dict(vars(value))
        named = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
        cells = tuple(_closed_over(value))
        return value.__code__, value.__defaults__, value.__kwdefaults__, cells, named

    def _add_module(self, name: str, root: str) -> None:
        """Installed packages count only if they are `root`, the one that holds the environment or algorithm."""
        if name in self.modules or is_library(name) or not (spec := find_source(name)):
            return
        if is_installed(str(spec.origin)) and name.partition(".")[0] != root:
            return
        self.has_user_code = True
        self.modules[name], imported = read_source(spec)
        for other in [name.rpartition(".")[0], *imported]:
            self._add_module(other, root)


def short_digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=6).hexdigest()


def find_source(name: str) -> ModuleSpec | None:
    """Without importing anything."""
    spec = _find(name) if name and name != "__main__" else None
    return spec if spec and str(spec.origin).endswith(".py") and Path(str(spec.origin)).is_file() else None


def read_source(spec: ModuleSpec) -> tuple[str, list[str]]:
    """A digest that comments and line ends do not change, and the modules that it may import."""
    return _parse(Path(str(spec.origin)).read_bytes(), spec.parent or "")


def _find(name: str) -> ModuleSpec | None:
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if not (parent := name.rpartition(".")[0]):
        return PathFinder.find_spec(name)
    folders = getattr(_find(parent), "submodule_search_locations", None)
    return PathFinder.find_spec(name, folders) if folders else None


@lru_cache(maxsize=256)
def _parse(source: bytes, package: str) -> tuple[str, list[str]]:
    tree, imported = ast.parse(source), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), package)
            imported += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return short_digest(ast.unparse(tree).encode()), imported


def _names(code: CodeType) -> Iterator[str]:
    """The global names and attributes that the code uses, also in the functions that it defines."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _closed_over(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            yield cell.cell_contents


def _is_environment_or_algorithm(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, gym.Env | Agent)
