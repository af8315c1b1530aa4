"""Elementary functions of a SIMD vector, to float32's precision."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from tfq_vqdqn.quantum.simulator.lanes import (
    Vector,
    absolute,
    binary_exponent,
    larger,
    nearest_whole,
    power_of_two,
    smaller,
    square_root,
    with_sign,
)
from tfq_vqdqn.quantum.simulator.native import inline_kernel

# π in two parts, so that subtracting a multiple of it loses no digits. The same for log 2.
_PI_HIGH = 3.140625
_PI_LOW = math.pi - _PI_HIGH
_LOG_2, _LOG_2_HIGH = math.log(2), 0.693359375
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(6))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(7))
_EXPONENTIAL = tuple(1 / math.factorial(k) for k in range(9))
_ATANH = tuple(1 / (2 * k + 1) for k in range(9))
_ATAN_FIT = Chebyshev.interpolate(lambda square: np.arctan(np.sqrt(square)) / np.sqrt(square), 8, [0, 1])
_ATAN = tuple(_ATAN_FIT.convert(kind=Polynomial).coef.tolist())


@inline_kernel
def _polynomial(c: tuple[float, ...], x: Vector) -> Vector:
    """Of degree 8, in halves that do not wait for each other."""
    x2 = x * x
    x4 = x2 * x2
    return c[0] + c[1] * x + x2 * (c[2] + c[3] * x) + x4 * (c[4] + c[5] * x + x2 * (c[6] + c[7] * x) + x4 * c[8])


@inline_kernel
def cosine_and_sine(angle: Vector) -> tuple[Vector, Vector]:
    """The angle is reduced modulo π, so both may come out negated. For a half angle that is a global phase."""
    turns = nearest_whole(angle * (1 / math.pi))
    x = angle - turns * _PI_HIGH - turns * _PI_LOW
    x2 = x * x
    x4 = x2 * x2
    s, c = _SINE, _COSINE
    sine = x * (s[0] + s[1] * x2 + x4 * (s[2] + s[3] * x2 + x4 * (s[4] + s[5] * x2)))
    return c[0] + c[1] * x2 + x4 * (c[2] + c[3] * x2 + x4 * (c[4] + c[5] * x2 + c[6] * x4)), sine


@inline_kernel
def doubled(cosine: Vector, sine: Vector) -> tuple[Vector, Vector]:
    """The cosine and sine of twice the angle."""
    return cosine * cosine - sine * sine, (cosine + cosine) * sine


@inline_kernel
def arctangent(x: Vector) -> Vector:
    size = absolute(x)
    ratio = smaller(size, 1) / larger(size, 1)
    from_diagonal = math.pi / 4 - ratio * _polynomial(_ATAN, ratio * ratio)
    return with_sign(math.pi / 4 + with_sign(from_diagonal, size - 1), x)


@inline_kernel
def is_nonzero(x: Vector) -> Vector:
    """1 or 0. The two factors lift even the smallest float32 above 1."""
    return smaller(absolute(x) * 1e30 * 1e30, 1)


@inline_kernel
def exponential(x: Vector) -> Vector:
    """Clamped to the finite, positive range of float32."""
    x = larger(smaller(x, 88), -87)
    doublings = nearest_whole(x * (1 / _LOG_2))
    rest = x - doublings * _LOG_2_HIGH - doublings * (_LOG_2 - _LOG_2_HIGH)
    return _polynomial(_EXPONENTIAL, rest) * power_of_two(doublings)


@inline_kernel
def logarithm(x: Vector) -> Vector:
    doublings = larger(binary_exponent(x), -126)
    rest = x / power_of_two(doublings)
    ratio = (rest - 1) / (rest + 1)
    # The root makes it NaN below zero.
    return doublings * _LOG_2 + 2 * ratio * _polynomial(_ATANH, ratio * ratio) + 0 * square_root(x)
