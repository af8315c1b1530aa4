"""A SIMD vector for Numba: eight float32 lanes, one for each sample of a block.

Kernels that compute with it are vectorised by construction, whatever the compiler makes of their loops.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANE_BITS = 3
LANES = 2**LANE_BITS
VECTOR_DTYPE = np.dtype([("lanes", np.float32, LANES)])

# Annotations for kernels: a vector, and a pointer to a Struct's array.
Vector = Any
Pointer = Any

_CACHE_LINE = 64
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_VECTOR, _INTS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT, LANES)
_FRACTION_BITS, _EXPONENT_BIAS = 23, 127


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


vector_type = VectorType()


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def vectors(count: int) -> np.ndarray:
    """Zeroed vectors that start on a cache line."""
    size = count * VECTOR_DTYPE.itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(VECTOR_DTYPE)


def vectors_like(example: np.ndarray) -> np.ndarray:
    return vectors(example.nbytes // VECTOR_DTYPE.itemsize).view(example.dtype)


def _shuffle(builder: Any, value: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(_INTS, order))


def _as_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == vector_type:
        return value
    scalar = context.cast(builder, value, numba_type, types.float32)
    return _shuffle(builder, builder.insert_element(ir.Constant(_VECTOR, None), scalar, _INT(0)), [0] * LANES)


def _define_arithmetic(function: Any, instruction: str) -> None:
    @type_callable(function)
    def infer(context: Any) -> Any:
        return lambda left, right: vector_type if vector_type in (left, right) else None

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Number)
    @lower_builtin(function, types.Number, VectorType)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = (_as_vector(context, builder, *pair) for pair in zip(values, signature.args, strict=True))
        return getattr(builder, instruction)(*operands, flags=["contract"])


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_arithmetic(getattr(operator, _name), _instruction)
    _define_arithmetic(getattr(operator, f"i{_name}"), _instruction)


def _llvm_function(name: str, arity: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        declared = ir.FunctionType(_VECTOR, [_VECTOR] * arity)
        function = cgutils.get_or_insert_function(builder.module, declared, f"llvm.{name}.v{LANES}f32")
        pairs = zip(values, signature.args, strict=True)
        return builder.call(function, [_as_vector(context, builder, *pair) for pair in pairs])

    return generate


@intrinsic
def nearest_whole(typing: Any, value: Any) -> Any:
    return vector_type(value), _llvm_function("rint", 1)


@intrinsic
def absolute(typing: Any, value: Any) -> Any:
    return vector_type(value), _llvm_function("fabs", 1)


@intrinsic
def square_root(typing: Any, value: Any) -> Any:
    return vector_type(value), _llvm_function("sqrt", 1)


@intrinsic
def with_sign(typing: Any, size: Any, sign: Any) -> Any:
    return vector_type(size, sign), _llvm_function("copysign", 2)


def _clamp(comparison: str) -> Any:
    """Code that gives the limit where `value <comparison> limit` holds, and otherwise the value, even a NaN."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value, limit = (_as_vector(context, builder, *pair) for pair in zip(values, signature.args, strict=True))
        return builder.select(builder.fcmp_ordered(comparison, value, limit), limit, value)

    return generate


@intrinsic
def smaller(typing: Any, value: Any, limit: Any) -> Any:
    return vector_type(value, limit), _clamp(">")


@intrinsic
def larger(typing: Any, value: Any, limit: Any) -> Any:
    return vector_type(value, limit), _clamp("<")


@intrinsic
def if_positive(typing: Any, test: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then` where `test` is above 0, and `otherwise` elsewhere."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        tested, *choices = (_as_vector(context, builder, *pair) for pair in zip(values, signature.args, strict=True))
        return builder.select(builder.fcmp_ordered(">", tested, tested.type(None)), *choices)

    return vector_type(test, then, otherwise), generate


@intrinsic
def power_of_two(typing: Any, exponent: Any) -> Any:
    """For whole numbers from -126 to 127."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        biased = builder.add(builder.fptosi(values[0], _INTS), _INTS([_EXPONENT_BIAS] * LANES))
        return builder.bitcast(builder.shl(biased, _INTS([_FRACTION_BITS] * LANES)), _VECTOR)

    return vector_type(exponent), generate


@intrinsic
def binary_exponent(typing: Any, value: Any) -> Any:
    """For a positive number, its logarithm to base 2, rounded down."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        biased = builder.ashr(builder.bitcast(values[0], _INTS), _INTS([_FRACTION_BITS] * LANES))
        return builder.sitofp(builder.sub(biased, _INTS([_EXPONENT_BIAS] * LANES)), _VECTOR)

    return vector_type(value), generate


@intrinsic
def splat(typing: Any, scalar: Any) -> Any:
    """The scalar in every lane."""
    return vector_type(scalar), lambda context, builder, _, values: _as_vector(context, builder, values[0], scalar)


@intrinsic
def lane_sum(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (total,) = values
        for level in range(1, LANE_BITS + 1):
            total = builder.fadd(total, _shuffle(builder, total, [lane ^ LANES >> level for lane in range(LANES)]))
        return builder.extract_element(total, _INT(0))

    return types.float32(value), generate


@intrinsic
def swap_lanes(typing: Any, value: Any, mask: Any) -> Any:
    """Lane l takes the value of lane l ^ mask."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result, mask = values
        for bit in range(LANE_BITS):
            wanted = builder.trunc(builder.lshr(mask, mask.type(bit)), ir.IntType(1))
            result = builder.select(wanted, _shuffle(builder, result, [k ^ 1 << bit for k in range(LANES)]), result)
        return result

    return vector_type(value, types.int64), generate


@intrinsic
def floats(typing: Any, pointer: Any) -> Any:
    """Vectors seen as plain numbers: lane l of vector k is entry k * LANES + l."""
    result = types.CPointer(types.float32)
    return result(pointer), lambda context, builder, _, values: builder.bitcast(*values, _FLOAT.as_pointer())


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
