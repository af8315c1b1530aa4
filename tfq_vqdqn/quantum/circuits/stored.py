"""Circuits as Cirq's JSON, with sympy's functions added, and only harmless types allowed."""

import json
import re
from typing import Any

import cirq
import sympy
from cirq.protocols.json_serialization import CirqEncoder

from tfq_vqdqn.quantum.circuits.formulas import FUNCTIONS

_FUNCTION = "tfq_vqdqn.Function"
# Cirq's own resolver also builds types that parse text as code.
_STORED_TYPES = re.compile(
    r"(Frozen)?Circuit|Moment|(Line|Grid|Named)Qubit|(Gate|Controlled|SingleQubitPauliStringGate)Operation"
    r"|ProductOfSums|SumOfProducts|\w+PowGate|R[xyz]|_Pauli[XYZ]|(Identity|FSim|MS|GlobalPhase)Gate|Pauli(Sum|String)"
    r"|complex|VAL|REF|sympy\.(Symbol|Add|Mul|Pow|Float|Integer|Rational|pi|E)|tfq_vqdqn\.Function"
)


class _Encoder(CirqEncoder):
    def default(self, value: Any) -> Any:
        if isinstance(value, sympy.Function):
            return {"cirq_type": _FUNCTION, "name": type(value).__name__, "args": value.args}
        return super().default(value)


def to_json(fields: dict[str, Any]) -> str:
    return str(cirq.to_json(fields, indent=None, cls=_Encoder))


def from_json(text: str) -> dict[str, Any]:
    json.loads(text, object_hook=_refuse_unknown)
    resolvers = [lambda name: _function if name == _FUNCTION else None, *cirq.DEFAULT_RESOLVERS]
    return dict(cirq.read_json(json_text=text, resolvers=resolvers))


def _function(name: str, args: list[Any]) -> Any:
    if name not in FUNCTIONS or not all(isinstance(argument, sympy.Expr) for argument in args):
        raise ValueError(f"a stored circuit may not contain the function {name!r:.40} of {args!r:.80}")
    return FUNCTIONS[name](*args)


def _refuse_unknown(entry: dict[str, Any]) -> dict[str, Any]:
    name = entry.get("cirq_type")
    if isinstance(name, str) and not _STORED_TYPES.fullmatch(name):
        raise ValueError(f"a stored circuit may not contain {name!r}")
    # Sympy evaluates text wherever it expects a number.
    texts = {key for key, value in entry.items() if _holds_text(value)} - {"cirq_type", "name"}
    if isinstance(name, str) and texts and name != "VAL":
        raise ValueError(f"a stored circuit may not contain text as the {', '.join(sorted(texts))} of {name}")
    return entry


def _holds_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and any(map(_holds_text, value)))
