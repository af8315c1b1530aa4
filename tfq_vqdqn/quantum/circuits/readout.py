"""Observables: the default choice, the text form, and how to measure them."""

import re
from collections.abc import Collection, Sequence
from itertools import combinations, islice, product
from numbers import Real
from typing import Any, NamedTuple

import cirq
import sympy

from tfq_vqdqn.quantum.circuits.foreign import is_from_qiskit
from tfq_vqdqn.quantum.circuits.formula_text import parse_formula
from tfq_vqdqn.quantum.circuits.formulas import real_number

_PAULIS = {"x": cirq.X, "y": cirq.Y, "z": cirq.Z}
_MOST_PROJECTED_QUBITS = 12


class Term(NamedTuple):
    """One Pauli string of the observable numbered `output`, as {qubit position: "x", "y" or "z"}."""

    output: int
    coefficient: float
    paulis: dict[int, str]


class Setting(NamedTuple):
    """Terms that one circuit measures together, and the axis on which it measures each qubit."""

    axes: dict[int, str]
    terms: list[Term]


def default_readouts(qubits: int, outputs: int, paired: bool) -> list[str]:
    """Z on qubit a for output a, then longer Z strings, then strings with X and Y.

    With `paired` and enough qubits, output a reads Z on qubits 2a and 2a + 1.
    """
    if paired and qubits >= 2 * outputs:
        return [f"Z{2 * output} Z{2 * output + 1}" for output in range(outputs)]
    if outputs >= 4**qubits:
        raise ValueError(f"{qubits} qubit(s) have too few Pauli strings for {outputs} actions: add qubits")
    strings = (
        " ".join(f"{axis}{qubit}" for axis, qubit in zip(axes, chosen, strict=True))
        for alphabet in ("Z", "ZXY")
        for size in range(1, qubits + 1)
        for chosen in combinations(range(qubits), size)
        for axes in product(alphabet, repeat=size)
        if alphabet == "Z" or set(axes) != {"Z"}
    )
    return list(islice(strings, outputs))


def as_pauli_sum(readout: Any, qubits: Sequence[cirq.Qid], symbols: Collection[str] = ()) -> cirq.PauliSum:
    """A Cirq observable from itself, Qiskit's, a projector, a constant, (coefficient, readout) pairs, or text.

    Text such as "Z0 Z1 - 0.5 X2 + 1" or "w * atan(x0) * Z0" counts positions in `qubits`, as Qiskit's observables
    do. `symbols` are the circuit's.
    """
    if isinstance(readout, cirq.PauliString | cirq.PauliSum):
        return cirq.PauliSum.wrap(readout)
    if isinstance(readout, Real | sympy.Expr):
        return cirq.PauliSum.from_pauli_strings([_string({}, readout)])
    if isinstance(readout, str):
        return _from_text(readout, qubits, symbols)
    if isinstance(readout, cirq.ProjectorString):
        readout = _projector_terms(readout)
    elif isinstance(readout, cirq.ProjectorSum):
        readout = [term for projector in readout for term in _projector_terms(projector)]
    elif is_from_qiskit(readout):
        from tfq_vqdqn.quantum.circuits.from_qiskit import weighted_paulis

        readout = weighted_paulis(readout, qubits)
    if not isinstance(readout, list) or not all(isinstance(pair, tuple) and len(pair) == 2 for pair in readout):
        raise ValueError(
            "a readout must be a Cirq Pauli sum or projector, a Qiskit observable, or text such as 'Z0 Z1 - 0.5 X2', "
            f"got {readout!r:.80}"
        )
    strings = [(_plain(factor), string) for factor, part in readout for string in as_pauli_sum(part, qubits, symbols)]
    return cirq.PauliSum.from_pauli_strings([_string(dict(s.items()), k * _plain(s.coefficient)) for k, s in strings])


def _projector_terms(projector: cirq.ProjectorString) -> list[tuple[Any, cirq.PauliString]]:
    """The product of (1 ± Z) / 2 over its qubits, multiplied out."""
    bits = projector.projector_dict
    if len(bits) > _MOST_PROJECTED_QUBITS or not set(bits.values()) <= {0, 1}:
        raise ValueError(f"a projector takes the bits 0 and 1 on up to {_MOST_PROJECTED_QUBITS} qubits, got {bits}")
    size = real_number(projector.coefficient) / 2 ** len(bits)
    return [
        (size * (-1) ** sum(bits[qubit] for qubit in chosen), cirq.PauliString(dict.fromkeys(chosen, cirq.Z)))
        for count in range(len(bits) + 1)
        for chosen in combinations(bits, count)
    ]


def qubits_in(readout: Any) -> set[cirq.Qid]:
    """The Cirq qubits that it names."""
    if isinstance(readout, cirq.ProjectorString):
        return set(readout.projector_dict)
    if isinstance(readout, cirq.ProjectorSum):
        return {qubit for projector in readout for qubit in projector.projector_dict}
    if isinstance(readout, list):
        return {qubit for pair in readout if isinstance(pair, tuple) for qubit in qubits_in(pair[-1])}
    return set(getattr(readout, "qubits", ()))


def _from_text(text: str, qubits: Sequence[cirq.Qid], symbols: Collection[str]) -> cirq.PauliSum:
    """Beside a capital Pauli, a name such as x0 is the circuit's symbol if it has one."""
    names = set(symbols) if re.search(r"\b[XYZ]\d", text) else set()

    def spelled_out(word: re.Match[str]) -> str:
        paulis = word[2] not in names and re.fullmatch(r"(?i)([xyz]\d+)+", word[2])
        return f"{word[1]} " + (" ".join(re.findall(r"[XYZ]\d+", word[2].upper())) if paulis else word[2])

    spaced = re.sub(r"((?<![\w.])[\d.]+(?![eE][-+]?\d)|\b)([^\W\d]\w*)", spelled_out, text)
    expression = parse_formula(re.sub(r"(?<=[\w).])\s+(?=[\w.])|(?<=[\d).])\s+(?=\()", "*", spaced))
    paulis = {s for s in expression.free_symbols if re.fullmatch(r"[XYZ]\d+", s.name) and s.name not in names}
    for name in sorted({symbol.name for symbol in expression.free_symbols - paulis} - set(symbols)):
        if not paulis or _looks_like_a_pauli(name, spaced):
            raise ValueError(
                f"{name!r} in the readout {text!r} is neither a Pauli nor a symbol of the circuit. Write each Pauli "
                "with its qubit's number and leave out identities, as in 'Z0 Z1', or pass a label as Qiskit's "
                "SparsePauliOp. A new weight goes before a Pauli, as in 'w * Z0'"
            )
    strings = []
    for coefficient, factors in _pauli_products(expression, paulis):
        places = [int(factor.name[1:]) if factor in paulis else len(qubits) for factor in factors]
        if len(set(places)) < len(places) or max(places, default=0) >= len(qubits):
            raise ValueError(
                f"the readout {text!r} must be a sum of products on distinct qubits from 0 to {len(qubits) - 1}"
            )
        pairs = zip(places, factors, strict=True)
        strings.append(
            _string({qubits[place]: _PAULIS[factor.name[0].lower()] for place, factor in pairs}, coefficient)
        )
    return cirq.PauliSum.from_pauli_strings(strings)


def _looks_like_a_pauli(name: str, text: str) -> bool:
    """Such as IIZZ, Z_1, I3 or zz, and any word that only a space parts from the Pauli before it."""
    if name != "xi" and re.fullmatch(r"[IXYZ].*|[ixyz][ixyz\d_]+|(?i:pauli|sigma_?[xyz]).*", name):
        return True
    return bool(re.search(rf"\b[XYZ]\d+\s+{re.escape(name)}\b", text))


def _pauli_products(expression: Any, paulis: set[Any]) -> list[tuple[Any, list[Any]]]:
    """The expression multiplied out as far as its Paulis need, as (coefficient, the other factors)."""
    if not expression.free_symbols & paulis:
        return [(expression, [])]
    if not (expression.is_Add or expression.is_Mul):
        return [(1, [expression])]
    parts = [_pauli_products(argument, paulis) for argument in expression.args]
    if expression.is_Add:
        return [term for part in parts for term in part]
    return [(sympy.Mul(*(k for k, _ in terms)), [f for _, own in terms for f in own]) for terms in product(*parts)]


def _plain(coefficient: Any) -> Any:
    """A float, or a sympy expression with symbols."""
    if is_from_qiskit(coefficient):
        from tfq_vqdqn.quantum.circuits.from_qiskit import as_sympy

        coefficient = as_sympy(coefficient)
    return coefficient if cirq.is_parameterized(coefficient) and coefficient.free_symbols else real_number(coefficient)


def _string(paulis: dict[cirq.Qid, Any], coefficient: Any) -> cirq.PauliString:
    return cirq.PauliString(paulis, coefficient=_plain(coefficient))


def separated(observables: Sequence[cirq.PauliSum]) -> tuple[list[cirq.PauliSum], list[list[tuple[Any, int | None]]]]:
    """What to measure, with fixed coefficients, and each observable as a sum of (coefficient, which of those or None).

    The second is empty where the observables can be measured as they are.
    """
    if all(one.qubits and all(isinstance(_plain(s.coefficient), float) for s in one) for one in observables):
        return list(observables), []
    strings: dict[cirq.PauliString, int] = {}
    sums = [
        [
            (
                _plain(s.coefficient),
                strings.setdefault(cirq.PauliString(dict(s.items())), len(strings)) if s.qubits else None,
            )
            for s in one
        ]
        for one in observables
    ]
    if not strings:
        raise ValueError("no observable acts on a qubit")
    return [cirq.PauliSum.wrap(string) for string in strings], sums


def pauli_terms(observables: Sequence[cirq.PauliSum], qubits: Sequence[cirq.Qid]) -> list[Term]:
    terms = []
    for output, observable in enumerate(observables):
        for string in observable:
            paulis = {qubits.index(qubit): str(pauli).lower() for qubit, pauli in string.items()}
            terms.append(Term(output, real_number(string.coefficient), dict(sorted(paulis.items()))))
    return terms


def measurement_settings(terms: Sequence[Term]) -> list[Setting]:
    """Groups terms that agree on every qubit that they share."""
    settings: list[Setting] = []
    for term in terms:
        for setting in settings:
            if all(setting.axes.get(qubit, axis) == axis for qubit, axis in term.paulis.items()):
                break
        else:
            settings.append(setting := Setting({}, []))
        setting.axes.update(term.paulis)
        setting.terms.append(term)
    return settings
