"""Sympy expressions of weights and inputs as a list of simple operations, which TensorFlow and the kernels both run."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import sympy
from sympy import atan, exp, log, sqrt

UNARY = ("reciprocal", "sqrt", "abs", "sin", "cos", "atan", "exp", "log", "tanh")

# Every other function, in terms of those.
_REWRITTEN: dict[str, Callable[..., Any]] = {
    "tan": lambda x: sympy.sin(x) / sympy.cos(x),
    "cot": lambda x: sympy.cos(x) / sympy.sin(x),
    "sec": lambda x: 1 / sympy.cos(x),
    "csc": lambda x: 1 / sympy.sin(x),
    "asin": lambda x: 2 * atan(x / (1 + sqrt(1 - x**2))),
    "acos": lambda x: sympy.pi / 2 - sympy.asin(x),
    "acot": lambda x: atan(1 / x),
    "atan2": lambda y, x: 2 * atan(y / (sqrt(x**2 + y**2) + x)),
    "sinh": lambda x: (exp(x) - exp(-x)) / 2,
    "cosh": lambda x: (exp(x) + exp(-x)) / 2,
    "asinh": lambda x: 2 * sympy.atanh(x / (1 + sqrt(x**2 + 1))),
    "acosh": lambda x: log(x + sqrt(x**2 - 1)),
    "atanh": lambda x: log((1 + x) / (1 - x)) / 2,
}
FUNCTIONS: dict[str, Any] = {
    name: getattr(sympy, name) for name in (*_REWRITTEN, "Abs", "sin", "cos", "atan", "exp", "log", "tanh")
}


class Operation(NamedTuple):
    """ "add", "multiply" and those in UNARY take earlier operations by number. "weight" and "feature" take an entry as
    `AngleTable` numbers them, and "constant" a value."""

    name: str
    first: Any
    second: int = 0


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
        self._compiled: dict[Any, int] = {}
        self.expressions = list(expressions)
        self.results = [self._compile(expression) for expression in expressions]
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

    def _add(self, name: str, first: Any, second: int = 0) -> int:
        return self._numbers.setdefault(Operation(name, first, second), len(self._numbers))

    def _fold(self, name: str, parts: Sequence[int]) -> int:
        return reduce(lambda left, right: self._add(name, left, right), parts)

    def _compile(self, expression: Any) -> int:
        if expression not in self._compiled:
            self._compiled[expression] = self._operation(expression)
        return self._compiled[expression]

    def _operation(self, expression: Any) -> int:
        name = type(expression).__name__
        if not expression.free_symbols:
            return self._add("constant", real_number(expression))
        if expression.is_Symbol:
            entries = zip(("weight", "feature"), self._sources[expression.name], strict=True)
            return self._fold("multiply", [self._add(kind, entry) for kind, entry in entries if entry])
        if expression.is_Add or expression.is_Mul:
            return self._fold("add" if expression.is_Add else "multiply", list(map(self._compile, expression.args)))
        if expression.is_Pow:
            return self._power(*expression.args)
        if type(expression) is not FUNCTIONS.get(name):
            raise ValueError(
                f"{name} in {expression} is not supported: use arithmetic, powers and {', '.join(FUNCTIONS)}"
            )
        if name in _REWRITTEN:
            return self._compile(_REWRITTEN[name](*expression.args))
        return self._add(name.lower(), self._compile(expression.args[0]))

    def _power(self, base: Any, exponent: Any) -> int:
        """Whole and half powers are products, so they hold for a negative or zero base."""
        if exponent.free_symbols or (halves := 2 * real_number(exponent)) % 1:
            return self._add(
                "exp", self._add("multiply", self._compile(exponent), self._add("log", self._compile(base)))
            )
        (whole, half), square = divmod(int(abs(halves)), 2), self._compile(base)
        factors = [self._add("sqrt", square)] if half else []
        while whole:
            factors += [square] * (whole & 1)
            whole >>= 1
            square = self._add("multiply", square, square) if whole else square
        product = self._fold("multiply", factors or [self._add("constant", 1.0)])
        return product if halves >= 0 else self._add("reciprocal", product)


def real_number(value: Any) -> float:
    try:
        number = complex(value)
    except TypeError:
        number = math.nan
    if number.imag or not math.isfinite(number.real):
        raise ValueError(f"angles and coefficients must be finite and real, got {value}")
    return number.real


def in_basic_functions(expression: Any) -> Any:
    """With only sin, cos, atan, exp, log and powers, which OpenQASM 3 has."""
    rules = _REWRITTEN | {"tanh": lambda x: 1 - 2 / (exp(2 * x) + 1), "Abs": lambda x: sqrt(x**2, evaluate=False)}
    if not expression.args:
        return expression
    arguments = map(in_basic_functions, expression.args)
    rule = rules.get(type(expression).__name__)
    return in_basic_functions(rule(*arguments)) if rule else expression.func(*arguments)
