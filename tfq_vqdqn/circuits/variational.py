"""The one description of a quantum model, from which every way of running it is derived."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import cirq
import numpy as np
import sympy

from tfq_vqdqn.circuits.elementary import Step, elementary_steps
from tfq_vqdqn.circuits.readout import Setting, as_pauli_sum, measurement_settings, pauli_terms

MAX_QUBITS = 26

# What a stored circuit may name. Cirq's own resolver also builds types that parse text as code.
_STORED_TYPES = re.compile(
    r"(Frozen)?Circuit|Moment|(Line|Grid)Qubit|(Gate|Controlled|SingleQubitPauliStringGate)Operation"
    r"|ProductOfSums|SumOfProducts|\w+PowGate|R[xyz]|_Pauli[XYZ]|(Identity|FSim|MS)Gate|Pauli(Sum|String)|complex"
    r"|VAL|REF|sympy\.(Symbol|Mul|Pow|Float|Integer|Rational|pi)"
)


class AngleTable(NamedTuple):
    """Angle k is offset[k] + factor[k] * weights[weight[k]] * features[feature[k]].

    Entry 0 of both weights and features is the constant 1. The weights go on with the trainable angles and
    then the input scales.
    """

    offset: np.ndarray
    factor: np.ndarray
    weight: np.ndarray
    feature: np.ndarray

    def select(self, rows: Any) -> "AngleTable":
        return AngleTable(*(column[rows] for column in self))


def basis_gates(qubit: cirq.Qid, bit: Any) -> list[cirq.Operation]:
    """The paper's encoding of one bit."""
    angle = sympy.pi * bit if isinstance(bit, sympy.Symbol) else np.pi * bit
    return [cirq.rx(angle)(qubit), cirq.rz(angle)(qubit)]


class VariationalCircuit:
    """A Cirq circuit, what its symbols mean, and the observables to read.

    Args:
        body: The circuit. Every symbol that is not an input is a trainable angle.
        observables: One for each output: Cirq Pauli strings or sums, or text such as "Z0 Z1".
        inputs: The symbols that take features: a list in the features' order, or {symbol: feature number}.
            With none, the features are bits, one a qubit, and the basis encoding goes before the body.
        input_scale: Whether each input symbol is multiplied by a trainable scale.
        qubits: All qubits, if some have no gate and no observable.
    """

    def __init__(
        self,
        body: cirq.AbstractCircuit,
        observables: Sequence[Any],
        inputs: Sequence[Any] | Mapping[Any, int] = (),
        input_scale: bool = False,
        qubits: Sequence[cirq.Qid] = (),
    ) -> None:
        if not isinstance(body, cirq.AbstractCircuit):
            raise ValueError(f"expected a cirq.Circuit, got {body!r:.80}")
        if not isinstance(observables, list | tuple) or not observables:
            raise ValueError(f"observables must be a list with one for each action, got {observables!r:.80}")
        read = {qubit for observable in observables for qubit in getattr(observable, "qubits", ())}
        self.qubits = sorted({*qubits, *body.all_qubits(), *read})
        _check_qubits(self.qubits)
        self.body = cirq.FrozenCircuit.from_moments(*([operation.untagged for operation in moment] for moment in body))
        self.observables = [as_pauli_sum(observable, self.qubits) for observable in observables]
        self.terms = pauli_terms(self.observables, self.qubits)
        numbered = inputs.items() if isinstance(inputs, Mapping) else ((s, i) for i, s in enumerate(inputs))
        self.inputs = {str(symbol): int(feature) for symbol, feature in numbered}
        self.input_scale = input_scale

        symbols = cirq.parameter_names(self.body)
        if missing := sorted(set(self.inputs) - symbols):
            raise ValueError(f"the input symbols {missing} are not in the circuit")
        if min(self.inputs.values(), default=0) < 0:
            raise ValueError(f"inputs count features from 0, got {self.inputs}")
        if input_scale and not self.inputs:
            raise ValueError("input_scale needs input symbols: basis encoding has no angles to scale")
        self.symbols = sorted(symbols - set(self.inputs), key=_natural_order)
        if not self.symbols:
            raise ValueError("the circuit has no trainable angle: give some gates a sympy symbol")
        self.bits = [] if self.inputs else [f"bit_{index}" for index in range(len(self.qubits))]
        if clash := sorted(symbols & set(self.bits)):
            raise ValueError(f"the symbols {clash} are reserved for the basis encoding: rename them")
        pairs = zip(self.qubits, self.bits, strict=False)
        encoding = cirq.Circuit(basis_gates(qubit, sympy.Symbol(bit)) for qubit, bit in pairs)
        self.circuit = encoding + self.body.unfreeze()
        self.body_steps = elementary_steps(self.body, self.qubits)
        self.steps: list[Step] = elementary_steps(encoding, self.qubits) + self.body_steps

    @property
    def feature_count(self) -> int:
        return max(self.inputs.values()) + 1 if self.inputs else len(self.qubits)

    @cached_property
    def settings(self) -> list[Setting]:
        return measurement_settings(self.terms)

    @cached_property
    def sources(self) -> dict[str | None, tuple[int, int]]:
        """Each symbol's (weight, feature) entries, numbered as in `AngleTable`."""
        sources: dict[str | None, tuple[int, int]] = {None: (0, 0)}
        sources |= {symbol: (1 + index, 0) for index, symbol in enumerate(self.symbols)}
        sources |= {symbol: (0, 1 + index) for index, symbol in enumerate(self.bits)}
        for index, (symbol, feature) in enumerate(self.inputs.items(), 1 + len(self.symbols)):
            sources[symbol] = (index if self.input_scale else 0, 1 + feature)
        return sources

    @cached_property
    def angles(self) -> AngleTable:
        """One row for each of `steps`."""
        weight, feature = np.array([self.sources[step.angle.symbol] for step in self.steps]).T
        factor = np.array([step.angle.factor for step in self.steps])
        return AngleTable(np.zeros(len(factor)), factor, weight, feature)

    @cached_property
    def symbolic_steps(self) -> list[int]:
        """The steps whose angles depend on a weight or a feature."""
        return [index for index, step in enumerate(self.steps) if step.angle.symbol]

    @cached_property
    def json(self) -> str:
        fields = ("body", "observables", "inputs", "input_scale", "qubits")
        return str(cirq.to_json({field: getattr(self, field) for field in fields}, indent=None))

    @classmethod
    def from_json(cls, text: str) -> "VariationalCircuit":
        json.loads(text, object_hook=_refuse_unknown_type)
        return cls(**cirq.read_json(json_text=text))

    def __deepcopy__(self, memo: Any) -> "VariationalCircuit":
        return self  # never changed after construction


def _refuse_unknown_type(entry: dict[str, Any]) -> None:
    name = entry.get("cirq_type")
    if isinstance(name, str) and not _STORED_TYPES.fullmatch(name):
        raise ValueError(f"a stored circuit may not contain {name!r}")


def check_qubit_count(count: int) -> None:
    if count > MAX_QUBITS:
        raise ValueError(
            f"{count} qubits are past the limit of {MAX_QUBITS}: "
            f"one state would take {2.0 ** min(count - 27, 1000):.3g} GiB"
        )


def _check_qubits(qubits: Sequence[cirq.Qid]) -> None:
    kinds = {type(qubit) for qubit in qubits}
    if kinds not in ({cirq.GridQubit}, {cirq.LineQubit}):
        names = " and ".join(sorted(kind.__name__ for kind in kinds)) or "no qubits"
        raise ValueError(f"a circuit and its observables need only GridQubits or only LineQubits, got {names}")
    check_qubit_count(len(qubits))


def _natural_order(name: str) -> tuple[list[Any], str]:
    """Sorts t2 before t10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))], name
