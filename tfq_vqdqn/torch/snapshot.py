"""Describes everything that a call of a Python function can read, so that two calls can be compared.

A snapshot starts from the function and its arguments, and follows globals, closures, defaults, containers and
attributes. Tensors are described by shape and type, and all else by value. Code reaches an attribute only by
its name, so each object is followed along every attribute name that any of the functions mentions.
"""

import builtins
import dis
import enum
import functools
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pennylane as qml
import torch

from tfq_vqdqn.torch.recording import RECORDABLE

_MOST_OBJECTS = 2000
_MOST_ARRAY_BYTES = 2**18

_IMMUTABLE = (
    *(type(None), type(...), int, float, complex, str, bytes, range, enum.Enum),
    *(np.generic, np.dtype, torch.dtype, torch.device, qml.wires.Wires),
)
# Functions and classes whose results depend on their arguments alone.
_PURE_BUILTINS = set(
    "abs all any bin bool complex dict divmod enumerate filter float format int isinstance len list map max min pow "
    "range reversed round slice sorted str sum tuple zip AssertionError TypeError ValueError".split()
)
_PURE_MODULES = (
    *("math.", "cmath.", "itertools.", "numpy.", "autograd.numpy.", "pennylane.numpy.", "pennylane.math."),
    *("pennylane.ops.", "pennylane.templates.", "pennylane.measurements.", "pennylane.pauli.", "pennylane.wires."),
    "pennylane.control_flow.",
)
_IMPURE_WORDS = ("random", "load", "save", "file", "txt", "regex", "memmap", "empty", "ndarray", "seterr", "options")
_LIBRARIES = ("numpy", "torch", "pennylane")
# These reach state without naming it.
_UNFOLLOWED_OPCODES = ("IMPORT_NAME", "LOAD_NAME", "MATCH_CLASS", "LOAD_SUPER_ATTR")


class Opaque(Exception):
    """The function can reach something whose state cannot be compared."""


class Snapshot:
    """The state that `roots` can reach. Equal keys mean equal state, apart from the values in `tensors`.

    Args:
        roots: The function and its arguments.
        names: The attribute names to follow. It grows as code is met, so pass the same list on every call.

    Attributes:
        key: A hashable description.
        tensors: Each tensor that was reached, in an order that the key fixes.
        code: The Python functions whose reads the key covers.
    """

    def __init__(self, roots: Any, names: list[str]) -> None:
        self._names = names
        while True:
            known = len(names)
            self.tensors: list[torch.Tensor] = []
            self.code: set[types.CodeType] = set()
            self._parts: list[Any] = []
            self._seen: dict[int, tuple[int, Any]] = {}
            self._visit(roots)
            if len(names) == known:
                break
        self.key = tuple(self._parts)

    def same_as(self, other: "Snapshot") -> bool:
        return self.key == other.key and list(map(id, self.tensors)) == list(map(id, other.tensors))

    def _visit(self, value: Any) -> None:
        kind = type(value)
        describe = _describer(kind)  # type: ignore[arg-type]  # mypy takes classes for unhashable
        if describe is None:
            self._parts += kind, value
        elif id(value) in self._seen:
            self._parts += "same as", self._seen[id(value)][0]
        elif len(self._parts) > _MOST_OBJECTS:
            raise Opaque(f"it can reach more than {_MOST_OBJECTS} Python objects")
        else:
            self._seen[id(value)] = len(self._seen), value  # holding the value keeps its id from being reused
            self._parts.append(kind)
            describe(self, value)

    def _tensor(self, tensor: torch.Tensor) -> None:
        self._parts += tensor.shape, tensor.dtype, tensor.device, tensor.requires_grad
        self.tensors.append(tensor)
        if vars(tensor):
            self._named(vars(tensor))

    def _array(self, array: np.ndarray) -> None:
        if array.dtype.hasobject or array.nbytes > _MOST_ARRAY_BYTES:
            raise Opaque(f"it can reach a NumPy array of shape {array.shape} and dtype {array.dtype}")
        self._parts += array.shape, array.dtype, array.tobytes()

    def _sequence(self, values: Any) -> None:
        self._parts.append(len(values))
        for value in values:
            self._visit(value)

    def _mapping(self, mapping: dict[Any, Any]) -> None:
        self._sequence(mapping)
        self._sequence(mapping.values())

    def _slice(self, value: slice) -> None:
        self._sequence((value.start, value.stop, value.step))

    def _partial(self, value: functools.partial[Any]) -> None:
        self._sequence((value.func, value.args, value.keywords))

    def _method(self, method: types.MethodType) -> None:
        self._sequence((method.__func__, method.__self__))

    def _descriptor(self, descriptor: Any) -> None:
        self._visit(descriptor.fget if isinstance(descriptor, property) else descriptor.__func__)

    def _operator(self, operator: qml.operation.Operator) -> None:
        data, structure = qml.pytrees.flatten(operator)
        self._sequence(data)
        pending = [structure]
        while pending:
            node = pending.pop()
            self._parts += node.type_, repr(node.metadata), len(node.children)
            pending += node.children

    def _native_function(self, function: Any) -> None:
        if not _is_pure(function):
            raise Opaque(f"it can call {getattr(function, '__qualname__', type(function).__name__)}")
        self._parts.append(function)

    def _function(self, function: types.FunctionType) -> None:
        if _is_pure(function):
            self._parts.append(function)
            return
        code, global_names, attribute_names = _reads(function.__code__)
        self.code.update(code)
        self._names += [name for name in attribute_names if name not in self._names]
        self._parts.append(function.__code__)
        for name in global_names:
            self._visit(function.__globals__.get(name, vars(builtins).get(name)))
        for cell in function.__closure__ or ():
            try:
                contents = cell.cell_contents
            except ValueError:  # a variable that has no value yet
                contents = None
            self._visit(contents)
        self._visit(function.__defaults__)
        self._visit(function.__kwdefaults__)
        if vars(function):
            self._named(vars(function))

    def _module(self, module: types.ModuleType) -> None:
        # Of the attributes that the libraries make on demand, only their random generators have state.
        is_library = module.__name__.partition(".")[0] in _LIBRARIES
        if "__getattr__" in vars(module) and ("random" in self._names or not is_library):
            raise Opaque(f"it can reach attributes that {module.__name__} makes on demand, such as `random`")
        self._named(vars(module))

    def _class(self, cls: type) -> None:
        self._parts.append(cls)
        if _is_pure(cls):
            return
        if _holds_native_state(cls):
            raise Opaque(f"it can reach a {cls.__module__}.{cls.__qualname__}")
        for base in cls.__mro__[:-1]:
            # Recording stops if a method of `Module` runs, and names such as `to` and `float` are also a tensor's.
            if base is not torch.nn.Module:
                self._named(vars(base))

    def _instance(self, instance: Any) -> None:
        self._visit(type(instance))
        if not hasattr(instance, "__dict__") or any(map(_is_pure, type(instance).__mro__)):
            raise Opaque(f"it can reach a {type(instance).__qualname__}")
        self._named(vars(instance))
        if isinstance(instance, torch.nn.Module):
            for name in self._names:
                try:
                    member = torch.nn.Module.__getattr__(instance, name)  # a parameter, buffer or submodule
                except AttributeError:
                    continue
                self._parts.append(name)
                self._visit(member)
            self._parts.append(None)

    def _namespace(self, namespace: types.SimpleNamespace) -> None:
        self._mapping(vars(namespace))

    def _named(self, attributes: Any) -> None:
        for name in self._names:
            if name in attributes:
                self._parts.append(name)
                self._visit(attributes[name])
        self._parts.append(None)


_DESCRIBERS: dict[type, Callable[[Snapshot, Any], None]] = {
    **dict.fromkeys([torch.Tensor, torch.nn.Parameter], Snapshot._tensor),
    **dict.fromkeys([np.ndarray, qml.numpy.tensor], Snapshot._array),
    **dict.fromkeys([list, tuple, set, frozenset, torch.Size], Snapshot._sequence),
    **dict.fromkeys([property, staticmethod, classmethod], Snapshot._descriptor),
    **dict.fromkeys([types.BuiltinFunctionType, np.ufunc, type(np.stack)], Snapshot._native_function),
    dict: Snapshot._mapping,
    slice: Snapshot._slice,
    functools.partial: Snapshot._partial,
    types.SimpleNamespace: Snapshot._namespace,
    types.MethodType: Snapshot._method,
    types.FunctionType: Snapshot._function,
    types.ModuleType: Snapshot._module,
}


@functools.lru_cache(maxsize=1024)
def _describer(kind: type) -> Callable[[Snapshot, Any], None] | None:
    """How to describe objects of this type; None if they stand for themselves."""
    if kind in _DESCRIBERS:
        return _DESCRIBERS[kind]
    if issubclass(kind, _IMMUTABLE):
        return None
    if issubclass(kind, type):
        return Snapshot._class
    if issubclass(kind, qml.operation.Operator) and _is_pure(kind):  # type: ignore[arg-type]
        return Snapshot._operator
    return Snapshot._instance


@functools.lru_cache(maxsize=1024)
def _is_pure(function: Any) -> bool:
    # A user's wrapper may carry the name of the library function that it wraps.
    if isinstance(function, types.FunctionType):
        if function.__globals__.get("__name__", "").partition(".")[0] not in (*_LIBRARIES, "autograd"):
            return False
        function = inspect.unwrap(function)
    name = getattr(function, "__name__", "")
    module = "numpy" if isinstance(function, np.ufunc) else getattr(function, "__module__", None) or ""
    if module == "builtins":
        return name in _PURE_BUILTINS
    if module.partition(".")[0] == "torch":
        return name in RECORDABLE or function is torch.Tensor
    if "numpy" in module and any(word in f"{module}.{name}" for word in _IMPURE_WORDS):
        return False
    return f"{module}.".startswith(_PURE_MODULES)


@functools.lru_cache(maxsize=1024)
def _holds_native_state(cls: type) -> bool:
    """Whether the class is written in C, as random generators, iterators and files are."""
    native = types.WrapperDescriptorType, types.MethodDescriptorType, types.MemberDescriptorType
    return any(isinstance(member, native) for base in cls.__mro__[:-1] for member in vars(base).values())


@functools.lru_cache(maxsize=1024)
def _reads(code: types.CodeType) -> tuple[list[types.CodeType], list[str], list[str]]:
    """A function's code with that of the functions inside it, and the globals and attributes that they use."""
    parts = list(_with_nested(code))
    global_names, attribute_names = set(), set()
    for instruction in (instruction for part in parts for instruction in dis.get_instructions(part)):
        if instruction.opname in _UNFOLLOWED_OPCODES:
            raise Opaque(f"{code.co_qualname} holds an import, a class, a class pattern or super()")
        if instruction.opname.endswith("_GLOBAL"):
            global_names.add(instruction.argval)
        elif instruction.opname.endswith("_ATTR"):
            if instruction.argval.startswith("__"):
                raise Opaque(f"{code.co_qualname} uses {instruction.argval}")
            attribute_names.add(instruction.argval)
    return parts, sorted(global_names), sorted(attribute_names)


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_nested(constant)
