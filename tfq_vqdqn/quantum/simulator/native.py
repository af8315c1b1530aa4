"""How Python hands data to kernels, and how kernels are compiled and cached.

Numba spends longer unpacking twenty array arguments than a small circuit takes to run. A `Struct` crosses
as one address, and kernels read its arrays as bare pointers: they check no bounds, so callers must.
"""

import hashlib
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    overload,
    register_model,
    type_callable,
    unbox,
)

from tfq_vqdqn.quantum.simulator.kernel_cache import keep_on_disk
from tfq_vqdqn.quantum.simulator.lanes import VECTOR_DTYPES, Pointer, VectorType, splat

_WORD = ir.IntType(64)
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_INNER_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles a function that only other kernels call."""
    return numba.njit(**_INNER_OPTIONS)(function)


def inline_kernel(function: Callable[..., Any]) -> Any:
    """A kernel so small that a call would cost more than its body."""
    return numba.njit(forceinline=True, **_INNER_OPTIONS)(function)


def early_inline_kernel(function: Callable[..., Any]) -> Any:
    """A thin wrapper of large kernels, which Numba inlines before it compiles the caller.

    An `inline_kernel` is first compiled by itself, and LLVM then optimises all that it calls once more, which takes
    seconds.
    """
    return numba.njit(inline="always", **_INNER_OPTIONS)(function)


def summing_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose additions the compiler may reorder, without which it cannot vectorise a sum."""
    return numba.njit(fastmath={"reassoc"}, **_INNER_OPTIONS)(function)


def entry_kernel(function: Callable[..., Any]) -> Any:
    """Compiles a function that Python calls. It runs without the GIL and is cached on disk."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    keep_on_disk(dispatcher)
    return dispatcher


@inline_kernel
def fill(target: Pointer, count: int, value: float) -> None:
    for k in range(count):
        target[k] = splat(value)


def record(*names: str) -> np.dtype:
    """The row type of a table of whole numbers."""
    return np.dtype([(name, np.int64) for name in names])


def specialised(entry: Any, *example: Any) -> Any:
    """The entry kernel compiled for the types of these arguments. It skips Numba's type check, a microsecond a call."""
    return entry.compile(tuple(numba.typeof(argument) for argument in example))


def dispatch(name: str) -> Any:
    """For kernels: a function that calls the kernel `name` of its first argument's Struct class."""

    def method(struct: Any, *arguments: Any) -> None:
        raise TypeError(f"{name} can only be called from a kernel")

    @overload(method, jit_options=_OPTIONS)
    def choose(struct, *arguments):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
        chosen = getattr(struct.python_class, name)
        return lambda struct, *arguments: chosen(struct, *arguments)

    method.__qualname__ = name
    return method


class Struct:
    """Named arrays, numbers, Structs and lists of Structs of one type, as attributes in Python and in kernels."""

    def __init__(self, **fields: Any) -> None:
        self.__dict__.update(fields)
        self._slots = {name: slot for slot, name in enumerate(fields)}
        self._words = np.zeros(len(fields), np.int64)
        self._address = self._words.ctypes.data
        self._address_tables: dict[str, np.ndarray] = {}
        self._numba_type_ = StructType(type(self), tuple((name, _type_of(v)) for name, v in fields.items()))
        self.update(**fields)

    def update(self, **fields: Any) -> None:
        """Changes fields for Python and kernels alike. Each keeps its type."""
        self.__dict__.update(fields)
        for name, value in fields.items():
            slot = self._slots[name]
            if isinstance(value, float):
                self._words.view(np.float64)[slot] = value
            elif isinstance(value, np.ndarray):
                self._words[slot] = value.ctypes.data
            elif isinstance(value, list):
                self._address_tables[name] = np.array([struct._address for struct in value], np.int64)
                self._words[slot] = self._address_tables[name].ctypes.data
            else:
                self._words[slot] = value._address if isinstance(value, Struct) else value

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __reduce__(self) -> Any:
        raise TypeError("a Struct holds addresses and cannot be copied: save the agent and load it instead")


def _type_of(value: Any) -> types.Type:
    if isinstance(value, Struct):
        return value._numba_type_
    if isinstance(value, list):
        (shared_type,) = {struct._numba_type_ for struct in value}
        return types.CPointer(shared_type)
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        if value.dtype in VECTOR_DTYPES.values():
            return types.CPointer(VectorType(value.dtype["lanes"].shape[0]))
        entry = numba.from_dtype(value.dtype)
        return TableType(entry) if isinstance(entry, types.Record) else types.CPointer(entry)
    return types.float64 if isinstance(value, float) else types.int64


class TableType(types.Type):
    """A pointer to records. Numba's own pointer type would load a whole record where it needs its address."""

    def __init__(self, row: types.Record) -> None:
        self.row = row
        super().__init__(f"Table({row})")


@register_model(TableType)
class _TableModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: TableType) -> None:
        super().__init__(manager, numba_type, manager.lookup(numba_type.row).get_value_type())


@type_callable(operator.getitem)
def _row_type(context: Any) -> Any:
    return lambda table, index: table.row if isinstance(table, TableType) else None


@lower_builtin(operator.getitem, TableType, types.Integer)
def _row_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], values[1:])


class StructType(types.Type):
    def __init__(self, python_class: type, fields: tuple[tuple[str, types.Type], ...]) -> None:
        self.python_class = python_class
        self.fields = dict(fields)
        layout = hashlib.blake2b(repr(fields).encode(), digest_size=6).hexdigest()
        super().__init__(f"{python_class.__name__}_{layout}")


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: StructType) -> None:
        super().__init__(manager, numba_type, _WORD.as_pointer())


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> types.Type | None:
        return struct.fields.get(name)


@lower_getattr_generic(StructType)
def _load_field(context: Any, builder: Any, struct: StructType, words: Any, name: str) -> Any:
    slot = builder.gep(words, [_WORD(list(struct.fields).index(name))])
    value = builder.load(builder.bitcast(slot, context.get_value_type(struct.fields[name]).as_pointer()))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))  # lets loops keep it in a register
    return value


@unbox(StructType)
def _unbox_struct(struct: StructType, instance: Any, unboxer: Any) -> NativeValue:
    boxed = unboxer.pyapi.object_getattr_string(instance, "_address")
    address = unboxer.pyapi.long_as_voidptr(boxed)
    unboxer.pyapi.decref(boxed)
    return NativeValue(unboxer.builder.bitcast(address, _WORD.as_pointer()))
