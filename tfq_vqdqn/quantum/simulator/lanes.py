"""A SIMD vector for Numba: eight or sixteen float32 lanes, one for each sample of a block.

Kernels that compute with it are vectorised by construction, whatever the compiler makes of their loops. The width is
part of a vector's type, so Numba compiles a kernel for a width when it first meets arrays of that width. A vector of
one lane, as `splat` makes, broadcasts to any width.
"""

import operator
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable

LANES, WIDE_LANES = 8, 16
VECTOR_DTYPES = {lanes: np.dtype([("lanes", np.float32, lanes)]) for lanes in (LANES, WIDE_LANES)}
VECTOR_DTYPE = VECTOR_DTYPES[LANES]

# Annotations for kernels: a vector, and a pointer to a Struct's array.
Vector = Any
Pointer = Any

_CACHE_LINE = 64
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FRACTION_BITS, _EXPONENT_BIAS = 23, 127


@cache
def has_wide_vectors() -> bool:
    """Whether the processor for which Numba compiles has registers of `WIDE_LANES` floats."""
    features = numba.config.CPU_FEATURES
    return "+avx512f" in (get_host_cpu_features() if features is None else features).split(",")


class VectorType(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector{lanes}")

    def can_convert_to(self, context: Any, other: Any) -> Any:
        return Conversion.safe if self.lanes == 1 and isinstance(other, VectorType) else None


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, ir.VectorType(_FLOAT, numba_type.lanes))


def vectors(count: int, lanes: int = LANES) -> np.ndarray:
    """Zeroed vectors that start on a cache line."""
    size = count * VECTOR_DTYPES[lanes].itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(VECTOR_DTYPES[lanes])


def vectors_like(example: np.ndarray) -> np.ndarray:
    return vectors(example.nbytes // VECTOR_DTYPE.itemsize).view(example.dtype)


def _shuffle(builder: Any, value: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(value, value, _whole_numbers(order))


def _whole_numbers(numbers: list[int]) -> Any:
    return ir.Constant(ir.VectorType(_INT, len(numbers)), numbers)


@lower_cast(VectorType, VectorType)
def _broadcast(context: Any, builder: Any, given: Any, wanted: VectorType, value: Any) -> Any:
    """From a number, a vector of one lane, or one that already has the wanted width."""
    if given == wanted:
        return value
    if not isinstance(given, VectorType):
        scalar = context.cast(builder, value, given, types.float32)
        value = builder.insert_element(ir.Constant(ir.VectorType(_FLOAT, 1), None), scalar, _INT(0))
    return _shuffle(builder, value, [0] * wanted.lanes)


def _widest(*operands: Any) -> VectorType:
    return VectorType(max(operand.lanes if isinstance(operand, VectorType) else 1 for operand in operands))


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The arguments as vectors of the result's width."""
    pairs = zip(signature.args, values, strict=True)
    return [_broadcast(context, builder, given, signature.return_type, value) for given, value in pairs]


def _define_arithmetic(function: Any, instruction: str) -> None:
    def result_type(left: Any, right: Any) -> VectorType | None:
        return _widest(left, right) if isinstance(left, VectorType) or isinstance(right, VectorType) else None

    type_callable(function)(lambda context: result_type)

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Number)
    @lower_builtin(function, types.Number, VectorType)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*_operands(context, builder, signature, values), flags=["contract"])


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_arithmetic(getattr(operator, _name), _instruction)
    _define_arithmetic(getattr(operator, f"i{_name}"), _instruction)


def _lane_by_lane(emit: Any, *arguments: Any) -> Any:
    """An intrinsic's signature and code, where `emit(builder, *operands)` takes vectors of one width."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature, values))

    return _widest(*arguments)(*arguments), generate


def _llvm_function(name: str) -> Any:
    def emit(builder: Any, *operands: Any) -> Any:
        vector = operands[0].type
        declared = ir.FunctionType(vector, [vector] * len(operands))
        function = cgutils.get_or_insert_function(builder.module, declared, f"llvm.{name}.v{vector.count}f32")
        return builder.call(function, operands)

    return emit


@intrinsic
def nearest_whole(typing: Any, value: Any) -> Any:
    return _lane_by_lane(_llvm_function("rint"), value)


@intrinsic
def absolute(typing: Any, value: Any) -> Any:
    return _lane_by_lane(_llvm_function("fabs"), value)


@intrinsic
def square_root(typing: Any, value: Any) -> Any:
    return _lane_by_lane(_llvm_function("sqrt"), value)


@intrinsic
def with_sign(typing: Any, size: Any, sign: Any) -> Any:
    return _lane_by_lane(_llvm_function("copysign"), size, sign)


def _clamp(comparison: str) -> Any:
    """Code that gives the limit where `value <comparison> limit` holds, and otherwise the value, even a NaN."""
    return lambda builder, value, limit: builder.select(builder.fcmp_ordered(comparison, value, limit), limit, value)


@intrinsic
def smaller(typing: Any, value: Any, limit: Any) -> Any:
    return _lane_by_lane(_clamp(">"), value, limit)


@intrinsic
def larger(typing: Any, value: Any, limit: Any) -> Any:
    return _lane_by_lane(_clamp("<"), value, limit)


@intrinsic
def if_positive(typing: Any, test: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then` where `test` is above 0, and `otherwise` elsewhere."""

    def emit(builder: Any, tested: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", tested, tested.type(None)), *choices)

    return _lane_by_lane(emit, test, then, otherwise)


@intrinsic
def power_of_two(typing: Any, exponent: Any) -> Any:
    """For whole numbers from -126 to 127."""

    def emit(builder: Any, vector: Any) -> Any:
        bias, shift = (_whole_numbers([number] * vector.type.count) for number in (_EXPONENT_BIAS, _FRACTION_BITS))
        return builder.bitcast(builder.shl(builder.add(builder.fptosi(vector, bias.type), bias), shift), vector.type)

    return _lane_by_lane(emit, exponent)


@intrinsic
def binary_exponent(typing: Any, value: Any) -> Any:
    """For a positive number, its logarithm to base 2, rounded down."""

    def emit(builder: Any, vector: Any) -> Any:
        bias, shift = (_whole_numbers([number] * vector.type.count) for number in (_EXPONENT_BIAS, _FRACTION_BITS))
        return builder.sitofp(builder.sub(builder.ashr(builder.bitcast(vector, bias.type), shift), bias), vector.type)

    return _lane_by_lane(emit, value)


@intrinsic
def splat(typing: Any, scalar: Any) -> Any:
    """The scalar in every lane of whichever vector it meets."""
    return _lane_by_lane(lambda builder, vector: vector, scalar)


def _log2(lanes: int) -> int:
    return lanes.bit_length() - 1


@intrinsic
def lanes_of(typing: Any, pointer: Any) -> Any:
    """The width of the vectors at the pointer. To the compiler it is a constant."""
    return types.int64(pointer), lambda context, *_: context.get_constant(types.int64, pointer.dtype.lanes)


@intrinsic
def lane_bits_of(typing: Any, pointer: Any) -> Any:
    """The logarithm of `lanes_of` to base 2."""
    return types.int64(pointer), lambda context, *_: context.get_constant(types.int64, _log2(pointer.dtype.lanes))


@intrinsic
def lane_sum(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (total,) = values
        for bit in reversed(range(_log2(value.lanes))):
            total = builder.fadd(total, _shuffle(builder, total, [lane ^ 1 << bit for lane in range(value.lanes)]))
        return builder.extract_element(total, _INT(0))

    return types.float32(value), generate


@intrinsic
def swap_lanes(typing: Any, value: Any, mask: Any) -> Any:
    """Lane l takes the value of lane l ^ mask."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result, mask = values
        for bit in range(_log2(value.lanes)):
            wanted = builder.trunc(builder.lshr(mask, mask.type(bit)), ir.IntType(1))
            swapped = _shuffle(builder, result, [lane ^ 1 << bit for lane in range(value.lanes)])
            result = builder.select(wanted, swapped, result)
        return result

    return value(value, types.int64), generate


@intrinsic
def floats(typing: Any, pointer: Any) -> Any:
    """Vectors seen as plain numbers: lane l of vector k is entry k * lanes + l."""
    result = types.CPointer(types.float32)
    return result(pointer), lambda context, builder, _, values: builder.bitcast(*values, _FLOAT.as_pointer())


@intrinsic
def add_to_floats(typing: Any, pointer: Any, value: Any) -> Any:
    """Adds the lanes to successive floats, which need not be aligned as a vector is."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(values[0], values[1].type.as_pointer())
        builder.store(builder.fadd(builder.load(address, align=4), values[1]), address, align=4)

    return types.void(pointer, value), generate


@intrinsic
def prefetch(typing: Any, pointer: Any) -> Any:
    """Asks for the pointer's cache line to be brought to the level-2 cache, and does not wait for it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        declared = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        for_reading, level_2, is_data = _INT(0), _INT(2), _INT(1)
        builder.call(function, [builder.bitcast(values[0], cgutils.voidptr_t), for_reading, level_2, is_data])

    return types.void(pointer), generate


@intrinsic
def advance(typing: Any, pointer: Any, count: Any) -> Any:
    """The pointer to entry `count`."""
    return pointer(pointer, types.int64), lambda context, builder, _, values: builder.gep(values[0], values[1:])


@intrinsic
def parity(typing: Any, bits: Any) -> Any:
    """1 if an odd number of bits are set, else 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.and_(builder.ctpop(values[0]), values[0].type(1))

    return types.int64(types.int64), generate
