"""Observables: the default choice, the text form, and how to measure them."""

import re
from collections.abc import Sequence
from itertools import combinations, islice, product
from typing import Any, NamedTuple

import cirq

_PAULIS = {"x": cirq.X, "y": cirq.Y, "z": cirq.Z}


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


def as_pauli_sum(readout: Any, qubits: Sequence[cirq.Qid]) -> cirq.PauliSum:
    """A Cirq observable from itself, or from text such as "Z0 Z1 - 0.5 X2" that counts positions in `qubits`."""
    if isinstance(readout, cirq.PauliString | cirq.PauliSum):
        return cirq.PauliSum.wrap(readout)
    mistake = f"a readout must be a Cirq Pauli sum or text such as 'Z0 Z1 - 0.5 X2', got {readout!r}"
    if not isinstance(readout, str):
        raise ValueError(mistake)
    total = cirq.PauliSum()
    for text in re.split(r"(?<!^)(?=[+-])", re.sub(r"[\s*]", "", readout.lower())):
        if not (term := re.fullmatch(r"([+-]?)(\d+\.?\d*|\.\d+)?((?:[xyz]\d+)+)", text)):
            raise ValueError(mistake)
        factors = [(int(index), axis) for axis, index in re.findall(r"([xyz])(\d+)", term[3])]
        if len(dict(factors)) < len(factors) or max(dict(factors)) >= len(qubits):
            raise ValueError(f"the readout {readout!r} must name distinct qubits from 0 to {len(qubits) - 1}")
        string = cirq.PauliString({qubits[index]: _PAULIS[axis] for index, axis in factors})
        total += float(term[1] + (term[2] or "1")) * string
    return total


def pauli_terms(observables: Sequence[cirq.PauliSum], qubits: Sequence[cirq.Qid]) -> list[Term]:
    terms = []
    for output, observable in enumerate(observables):
        if not observable.qubits:
            raise ValueError(f"observable {output} acts on no qubit")
        for string in observable:
            if cirq.is_parameterized(string.coefficient) or complex(string.coefficient).imag:
                raise ValueError(f"observables need real, fixed coefficients, got {string}")
            paulis = {qubits.index(qubit): str(pauli).lower() for qubit, pauli in string.items()}
            terms.append(Term(output, complex(string.coefficient).real, dict(sorted(paulis.items()))))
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
