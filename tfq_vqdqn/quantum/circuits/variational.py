"""The one description of a quantum model, from which every way of running it is derived."""

import re
from collections.abc import Iterable, Mapping, Sequence, Sized
from functools import cached_property
from typing import Any, NamedTuple

import cirq
import numpy as np
import sympy

from tfq_vqdqn.quantum.circuits import stored
from tfq_vqdqn.quantum.circuits.decomposition import runnable
from tfq_vqdqn.quantum.circuits.elementary import Step, elementary_steps
from tfq_vqdqn.quantum.circuits.foreign import as_cirq
from tfq_vqdqn.quantum.circuits.formulas import Formulas
from tfq_vqdqn.quantum.circuits.readout import (
    Setting,
    as_pauli_sum,
    measurement_settings,
    pauli_terms,
    qubits_in,
    separated,
)

MAX_QUBITS = 26


class AngleTable(NamedTuple):
    """Angle k is offset[k] + factor[k] * weights[weight[k]] * features[feature[k]].

    Entry 0 of both weights and features is the constant 1. The weights go on with the trainable angles and
    then the input scales; the features with the inputs and then the results of `angle_formulas`.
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
    """A circuit in Cirq's form, what its symbols mean, and the observables to read.

    Args:
        body: A Cirq circuit, a Qiskit circuit or OpenQASM text. Every symbol or parameter that is not an input is a
            trainable angle. Final measurements and barriers are dropped. Qiskit's qubit i is LineQubit(i).
        observables: One for each output: Cirq's or Qiskit's Pauli sums, projectors, or text such as "Z0 Z1".
        inputs: The symbols that take features: a list in the features' order, or {symbol: feature number}.
            With none, the features are bits, one a qubit, and the basis encoding goes before the body.
        input_scale: Whether each input symbol is multiplied by a trainable scale.
        qubits: All qubits, if some have no gate and no observable.
        basis_encoding: False leaves a circuit without `inputs` as it is. It then takes one feature, and ignores it.
        unused_symbols: Symbols that no gate needs, such as those of a global phase. They stay weights or inputs.

    Attributes:
        measured: What the circuit itself gives: the observables, unless `output_formulas` makes those from it.
        readout_sums: In that case, each observable as (coefficient, which of `measured`, or None for a constant).
        angle_formulas: The angles that are more than a constant times a symbol.
        output_formulas: Their features are the inputs and then `measured`.
    """

    def __init__(
        self,
        body: Any,
        observables: Sequence[Any],
        inputs: Iterable[Any] | Mapping[Any, int] = (),
        input_scale: bool = False,
        qubits: Sequence[cirq.Qid] = (),
        basis_encoding: bool = True,
        unused_symbols: Sequence[str] = (),
    ) -> None:
        given = as_cirq(body)
        if not isinstance(observables, list | tuple) or not observables:
            raise ValueError(f"observables must be a list with one for each output, got {observables!r:.80}")
        gated, read = {*qubits, *given.qubits}, set().union(*map(qubits_in, observables))
        _check_qubits(gated, read)
        check_qubit_count(len(gated | read))
        self.body = runnable(given.circuit)
        self.qubits = sorted({*gated, *read, *self.body.all_qubits()})
        self.inputs = _numbered(inputs)
        self.input_scale = input_scale

        in_gates = set(cirq.parameter_names(self.body))
        self._unused_symbols = sorted({*given.symbols, *unused_symbols} - in_gates)
        symbols = in_gates | set(self._unused_symbols)
        self.observables = [as_pauli_sum(one, self.qubits, {*symbols, *self.inputs}) for one in observables]
        self.measured, self.readout_sums = separated(self.observables)
        self.terms = pauli_terms(self.measured, self.qubits)
        symbols |= {name for terms in self.readout_sums for factor, _ in terms for name in cirq.parameter_names(factor)}
        if missing := sorted(set(self.inputs) - symbols):
            present = sorted(symbols, key=natural_order)
            raise ValueError(f"the input symbols {missing} are not in the circuit, which has {present!r:.200}")
        if min(self.inputs.values(), default=0) < 0:
            raise ValueError(f"inputs count features from 0, got {self.inputs}")
        if input_scale and not self.inputs:
            raise ValueError("input_scale needs input symbols: basis encoding has no angles to scale")
        self.symbols = sorted(symbols - set(self.inputs), key=natural_order)
        takes_bits = basis_encoding and not self.inputs
        self.bits = [f"bit_{index}" for index in range(len(self.qubits))] if takes_bits else []
        if clash := sorted(symbols & set(self.bits)):
            raise ValueError(f"the symbols {clash} are reserved for the basis encoding: rename them")
        pairs = zip(self.qubits, self.bits, strict=False)
        encoding = cirq.Circuit(basis_gates(qubit, sympy.Symbol(bit)) for qubit, bit in pairs)
        self.circuit = encoding + self.body.unfreeze()
        self.body_steps = elementary_steps(self.body.all_operations(), self.qubits)
        self.steps: list[Step] = elementary_steps(encoding.all_operations(), self.qubits) + self.body_steps

        self.sources = self._symbol_sources()
        first = 1 + self.feature_count
        values = [sympy.Symbol(f"measured {number}") for number in range(len(self.measured))]
        outputs = [
            sympy.Add(*(k * (1 if at is None else values[at]) for k, at in terms)) for terms in self.readout_sums
        ]
        known = self.sources | {value.name: (0, first + number) for number, value in enumerate(values)}
        self.output_formulas = Formulas(outputs, known) if outputs else None
        expressions = dict.fromkeys(step.angle.symbol for step in self.steps if step.angle.symbol not in self.sources)
        self.angle_formulas = Formulas(list(expressions), self.sources)
        self.sources |= {expression: (0, first + number) for number, expression in enumerate(expressions)}

    @property
    def feature_count(self) -> int:
        return max(self.inputs.values()) + 1 if self.inputs else len(self.bits) or 1

    @cached_property
    def settings(self) -> list[Setting]:
        return measurement_settings(self.terms)

    def _symbol_sources(self) -> dict[Any, tuple[int, int]]:
        """Each symbol's (weight, feature) entries, numbered as in `AngleTable`."""
        sources: dict[Any, tuple[int, int]] = {None: (0, 0)}
        sources |= {symbol: (1 + index, 0) for index, symbol in enumerate(self.symbols)}
        sources |= {symbol: (0, 1 + index) for index, symbol in enumerate(self.bits)}
        for index, (symbol, feature) in enumerate(self.inputs.items(), 1 + len(self.symbols)):
            sources[symbol] = (index if self.input_scale else 0, 1 + feature)
        return sources

    @cached_property
    def angles(self) -> AngleTable:
        """One row for each of `steps`."""
        weight, feature = np.array([self.sources[step.angle.symbol] for step in self.steps], int).reshape(-1, 2).T
        factor = np.array([step.angle.factor for step in self.steps])
        return AngleTable(np.zeros(len(factor)), factor, weight, feature)

    @cached_property
    def symbolic_steps(self) -> list[int]:
        """The steps whose angles depend on a weight or a feature."""
        return [index for index, step in enumerate(self.steps) if step.angle.symbol]

    @cached_property
    def trained_steps(self) -> np.ndarray:
        """For each symbolic step, whether its angle depends on a weight."""
        formulas, table = self.angle_formulas, self.angles.select(self.symbolic_steps)
        trained = formulas.depends_on(lambda source: source.name == "weight")
        features = np.zeros(1 + self.feature_count + len(formulas.results), bool)
        features[1 + self.feature_count :] = [trained[result] for result in formulas.results]
        return (table.weight > 0) | features[table.feature]

    @cached_property
    def json(self) -> str:
        fields = {name: getattr(self, name) for name in ("body", "observables", "inputs", "input_scale", "qubits")}
        if not self.inputs and not self.bits:
            fields["basis_encoding"] = False
        if self._unused_symbols:
            fields["unused_symbols"] = self._unused_symbols
        return stored.to_json(fields)

    @classmethod
    def from_json(cls, text: str) -> "VariationalCircuit":
        return cls(**stored.from_json(text))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_json, (self.json,)  # Cirq's Pauli sums cannot be pickled

    def __deepcopy__(self, memo: Any) -> "VariationalCircuit":
        return self  # never changed after construction


def _numbered(inputs: Iterable[Any] | Mapping[Any, int]) -> dict[str, int]:
    """Each input's feature, by its name. Sympy's symbols, Qiskit's parameters and text all name one."""
    if isinstance(inputs, Mapping):
        return {str(symbol): int(feature) for symbol, feature in inputs.items()}
    if isinstance(inputs, str | set | frozenset) or not isinstance(inputs, Iterable | Sized):
        raise ValueError(f"inputs must be a list of symbols, in the features' order, got {inputs!r:.80}")
    names = [str(symbol) for symbol in inputs]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"inputs lists {repeated} more than once: each symbol takes one feature")
    return {name: feature for feature, name in enumerate(names)}


def check_qubit_count(count: int) -> None:
    if count > MAX_QUBITS:
        raise ValueError(
            f"{count} qubits are past the limit of {MAX_QUBITS}: "
            f"one state would take {2.0 ** min(count - 27, 1000):.3g} GiB"
        )


def _check_qubits(gated: set[cirq.Qid], read: set[cirq.Qid]) -> None:
    kinds, read_kinds = ({type(qubit).__name__ for qubit in qubits} for qubits in (gated, read))
    if not kinds | read_kinds or (kinds | read_kinds) - {"GridQubit", "LineQubit", "NamedQubit"}:
        raise ValueError(f"a circuit needs GridQubits, LineQubits or NamedQubits, got {sorted(kinds | read_kinds)}")
    if kinds and (len(kinds | read_kinds) > 1 and (read_kinds - kinds or {"GridQubit", "LineQubit"} <= kinds)):
        names = " and ".join(sorted(kinds | read_kinds))
        raise ValueError(f"the circuit and its observables mix {names}, which are never the same qubit: use one kind")


def natural_order(name: str) -> tuple[list[Any], str]:
    """Sorts t2 before t10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))], name
