"""Sympy expressions of weights and inputs as a list of simple operations, which every engine runs.

Singular points are dealt with here, once for all engines. Where a function is finite but has no derivative, as
abs, sqrt and atan2 at 0, its gradient is 0. Where it is not finite, as log at 0, neither is the result.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import add, mul
from typing import Any, NamedTuple

import sympy
from sympy import atan, exp, log, sqrt

UNARY = ("reciprocal", "sqrt", "sign", "sin", "cos", "atan", "exp", "log", "tanh")

# Functions that are written in terms of others.
_REWRITTEN: dict[str, Callable[..., Any]] = {
    "tan": lambda x: sympy.sin(x) / sympy.cos(x),
    "cot": lambda x: sympy.cos(x) / sympy.sin(x),
    "sec": lambda x: 1 / sympy.cos(x),
    "csc": lambda x: 1 / sympy.sin(x),
    "asin": lambda x: 2 * atan(x / (1 + sqrt(1 - x**2))),
    "acos": lambda x: sympy.pi / 2 - sympy.asin(x),
    "acot": lambda x: sympy.atan2(2 * x, x**2 - 1) / 2,
    "sinh": lambda x: (exp(x) - exp(-x)) / 2,
    "cosh": lambda x: (exp(x) + exp(-x)) / 2,
    "acosh": lambda x: log(x + sqrt(x**2 - 1)),
    "atanh": lambda x: log((1 + x) / (1 - x)) / 2,
}
FUNCTIONS: dict[str, Any] = {
    name: getattr(sympy, name)
    for name in (*_REWRITTEN, "atan2", "asinh", "Abs", "sin", "cos", "atan", "exp", "log", "tanh")
}


class Operation(NamedTuple):
    """ "add", "multiply" and those in UNARY take earlier operations by number. "weight" and "feature" take an entry as
    `AngleTable` numbers them, and "constant" a value."""

    name: str
    first: Any
    second: int = 0


class _Node:
    """The result of an operation. Arithmetic on it adds operations in the order written, which sympy would not keep."""

    def __init__(self, numbers: dict[Operation, int], operation: Operation) -> None:
        self._numbers, self.number = numbers, numbers.setdefault(operation, len(numbers))

    def apply(self, name: str, other: "_Node | float | None" = None) -> "_Node":
        if isinstance(other, int | float):
            other = _Node(self._numbers, Operation("constant", float(other)))
        return _Node(self._numbers, Operation(name, self.number, other.number if other else 0))

    def __add__(self, other: "_Node | float") -> "_Node":
        return self.apply("add", other)

    def __mul__(self, other: "_Node | float") -> "_Node":
        return self.apply("multiply", other)

    def __sub__(self, other: "_Node | float") -> "_Node":
        return self + other * -1

    def __rsub__(self, other: float) -> "_Node":
        return self * -1 + other

    def __truediv__(self, other: "_Node") -> "_Node":
        return self * other.apply("reciprocal")


def _is_zero(x: _Node) -> _Node:
    """1 or 0, with no gradient. Multiplying by such flags takes the place of branches."""
    return 1 - x.apply("sign") * x.apply("sign")


def _is_positive(x: _Node) -> _Node:
    return x.apply("sign") * (x.apply("sign") + 1) * 0.5


def _side(x: _Node) -> _Node:
    """-1 below zero, and 1 from zero on."""
    return x.apply("sign") + _is_zero(x)


def _abs(x: _Node) -> _Node:
    return x * x.apply("sign")


def _sqrt(x: _Node) -> _Node:
    return (x + _is_zero(x)).apply("sqrt") * (1 - _is_zero(x))


def _asinh(x: _Node) -> _Node:
    return _side(x) * (_side(x) * x + (x * x + 1).apply("sqrt")).apply("log")


def _softplus(x: _Node) -> _Node:
    return (x + _abs(x)) * 0.5 + ((_abs(x) * -1).apply("exp") + 1).apply("log")


def _atan2(y: _Node, x: _Node) -> _Node:
    """The angle from the nearest axis, plus that axis's own."""
    steep = _is_positive(_abs(y) - _abs(x))
    flat = 1 - steep
    across, along = flat * y - steep * x, flat * x + steep * y
    axis = _side(y) * (steep * 0.5 + flat * _is_positive(x * -1)) * math.pi
    return axis + (across / (along + _is_zero(along))).apply("atan") * (1 - _is_zero(along))


def _real_power(base: _Node, exponent: _Node) -> _Node:
    """At a base of 0 it is 0, 1 or infinite, as the exponent is positive, zero or negative."""
    zero = _is_zero(base)
    elsewhere = (exponent * (base + zero).apply("log")).apply("exp")
    value = elsewhere * (1 - zero * _is_positive(exponent)) / (1 - zero * _is_positive(exponent * -1))
    return value + zero * _is_zero(exponent - 1) * base  # which adds only the gradient of 0 ** 1


_COMPOSED: dict[str, Callable[..., _Node]] = {"Abs": _abs, "asinh": _asinh, "atan2": _atan2}


class Formulas:
    """Equal parts are computed once.

    Args:
        sources: For each symbol's name, the weight and the feature whose product it stands for; 0 for neither.

    Attributes:
        results: The operation that gives each expression.
    """

    def __init__(self, expressions: Sequence[Any], sources: Mapping[Any, tuple[int, int]]) -> None:
        self._sources = sources
        self._numbers: dict[Operation, int] = {}
        self._compiled: dict[Any, _Node] = {}
        self.expressions = list(expressions)
        self.results = [self._compile(expression).number for expression in expressions]
        self.operations = list(self._numbers)

    def depends_on(self, is_source: Callable[[Operation], bool]) -> list[bool]:
        """For each operation, whether it is or uses a weight or feature for which `is_source` holds."""
        depends: list[bool] = []
        for operation in self.operations:
            if operation.name in ("weight", "feature", "constant"):
                depends.append(operation.name != "constant" and is_source(operation))
            else:
                depends.append(depends[operation.first] or (operation.name not in UNARY and depends[operation.second]))
        return depends

    def _leaf(self, name: str, value: Any) -> _Node:
        return _Node(self._numbers, Operation(name, value))

    def _compile(self, expression: Any) -> _Node:
        if expression not in self._compiled:
            self._compiled[expression] = self._node(expression)
        return self._compiled[expression]

    def _node(self, expression: Any) -> _Node:
        name = type(expression).__name__
        if not expression.free_symbols:
            return self._leaf("constant", real_number(expression))
        if expression.is_Symbol:
            entries = zip(("weight", "feature"), self._sources[expression.name], strict=True)
            return reduce(mul, [self._leaf(kind, entry) for kind, entry in entries if entry])
        if expression.is_Add:
            return reduce(add, map(self._compile, expression.args))
        if expression.is_Mul or expression.is_Pow:
            return self._product(sympy.Mul.make_args(expression))
        if type(expression) is not FUNCTIONS.get(name):
            raise ValueError(
                f"{name} in {expression} is not supported: use arithmetic, powers and {', '.join(FUNCTIONS)}"
            )
        if name in _REWRITTEN:
            return self._compile(_REWRITTEN[name](*expression.args))
        if name == "log" and _is_exponential(expression.args[0]):
            return self._logarithm(expression.args[0])
        arguments = [self._compile(argument) for argument in expression.args]
        return _COMPOSED[name](*arguments) if name in _COMPOSED else arguments[0].apply(name)

    def _product(self, factors: Sequence[Any]) -> _Node:
        """Exponentials are multiplied and divided as logarithms, so that a sigmoid of a large number is no ∞ / ∞."""
        large = [factor for factor in factors if factor.free_symbols and _is_exponential(factor)]
        parts = [
            self._power(*factor.args) if factor.is_Pow and factor.free_symbols else self._compile(factor)
            for factor in factors
            if factor not in large
        ]
        if large:
            parts.append(reduce(add, map(self._logarithm, large)).apply("exp"))
        return reduce(mul, parts)

    def _logarithm(self, expression: Any) -> _Node:
        """Of an expression that `_is_exponential`, without computing that."""
        if not expression.free_symbols:
            return self._leaf("constant", math.log(real_number(expression)))
        if isinstance(expression, exp):
            return self._compile(expression.args[0])
        if isinstance(expression, sympy.cosh):
            return self._logarithm(_REWRITTEN["cosh"](*expression.args))
        if expression.is_Pow:
            return self._compile(expression.exp) * self._logarithm(expression.base)
        parts = map(self._logarithm, expression.args)
        return reduce(add if expression.is_Mul else lambda left, right: left + _softplus(right - left), parts)

    def _power(self, base: Any, exponent: Any) -> _Node:
        """Whole and half powers are products, so that whole ones hold for a negative base."""
        if exponent.free_symbols or (2 * real_number(exponent)) % 1:
            return _real_power(self._compile(base), self._compile(exponent))
        whole, half = divmod(int(abs(2 * real_number(exponent))), 2)
        square = self._compile(base)
        factors = [_sqrt(square)] if half else []
        while whole:
            whole, odd = divmod(whole, 2)
            if odd:
                factors.append(square)
            if whole:
                square = square * square
        product = reduce(mul, factors or [self._leaf("constant", 1.0)])
        return product if exponent >= 0 else product.apply("reciprocal")


def _is_exponential(expression: Any) -> bool:
    """Whether it is made of exponentials and positive numbers, by sums, products and powers."""
    if not expression.free_symbols:
        return bool(expression.is_positive)
    if expression.is_Pow:
        return _is_exponential(expression.base)
    if expression.is_Add or expression.is_Mul:
        return all(map(_is_exponential, expression.args))
    return isinstance(expression, exp | sympy.cosh)


def real_number(value: Any) -> float:
    try:
        number = complex(value)
    except TypeError:
        number = math.nan
    if number.imag or not math.isfinite(number.real):
        raise ValueError(f"angles and coefficients must be finite and real, got {value}")
    return number.real


# A formula in OpenQASM has no branches. This keeps a divisor off zero, and changes nothing else in float64.
_TINY = 1e-30
_FOR_QASM: dict[str, Callable[..., Any]] = _REWRITTEN | {
    "tanh": lambda x: 1 - 2 / (exp(2 * x) + 1),
    "asinh": lambda x: log(x + sqrt(x**2 + 1)),
    "Abs": lambda x: sqrt(x**2, evaluate=False),
    "atan2": lambda y, x: 2 * atan((sqrt(x**2 + y**2) - x) / (y + _TINY)),
}


def in_basic_functions(expression: Any) -> Any:
    """With only sin, cos, atan, exp, log and powers, which OpenQASM 3 has."""
    if not expression.args:
        return expression
    arguments = map(in_basic_functions, expression.args)
    rule = _FOR_QASM.get(type(expression).__name__)
    return in_basic_functions(rule(*arguments)) if rule else expression.func(*arguments)
