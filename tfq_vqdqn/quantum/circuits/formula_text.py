"""Formulas to and from text. Reading builds only what is listed here, and evaluates nothing."""

import ast
import operator
from typing import Any

import numpy as np
import sympy
from sympy.printing.str import StrPrinter

from tfq_vqdqn.quantum.circuits.formulas import FUNCTIONS, in_basic_functions

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_NAMED = (
    FUNCTIONS | {"sqrt": sympy.sqrt, "abs": sympy.Abs} | {f"arc{n}": FUNCTIONS[f"a{n}"] for n in ("sin", "cos", "tan")}
)


def number(value: float) -> str:
    """Strict OpenQASM 2 wants a decimal point in every real number."""
    return np.format_float_positional(float(value), trim="0")


def parse_formula(text: str) -> Any:
    try:
        return _build(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, TypeError, KeyError):
        raise ValueError(f"cannot read {text!r:.80} as arithmetic on numbers, names and {', '.join(_NAMED)}") from None


def _build(node: ast.expr) -> Any:
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
        return sympy.Float(node.value)  # as a whole number, 9**9**9 would never end
    if isinstance(node, ast.Name):
        return sympy.pi if node.id == "pi" else sympy.Symbol(node.id)
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_build(node.left), _build(node.right))  # type: ignore[operator]
    if isinstance(node, ast.UnaryOp):
        return _OPERATORS[type(node.op)](_build(node.operand))  # type: ignore[operator]
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and not node.keywords:
        return _NAMED[node.func.id](*map(_build, node.args))
    raise TypeError


class _QasmPrinter(StrPrinter):
    def _print_Float(self, value: Any) -> str:
        return number(value)

    # In OpenQASM, 1/2 is 0.
    _print_Integer = _print_Rational = _print_Zero = _print_Exp1 = _print_Pi = _print_Float

    def _print_atan(self, call: Any) -> str:
        return f"arctan({self._print(call.args[0])})"


def formula_text(expression: Any) -> str:
    """As OpenQASM 3 writes it, which `parse_formula` also reads."""
    return str(_QasmPrinter().doprint(in_basic_functions(sympy.S(expression))))
