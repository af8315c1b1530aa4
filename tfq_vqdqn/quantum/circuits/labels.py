"""Gates and readouts in mathematical notation, as Matplotlib takes it."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cache
from typing import Any

import cirq
import sympy
from matplotlib.mathtext import MathTextParser
from sympy import Symbol

from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit, natural_order

CONTROL = "@"
_LARGEST_DENOMINATOR = 16
_AXES = {cirq.Rx: "x", cirq.Ry: "y", cirq.Rz: "z"}


class Notation:
    """Inputs are x, bits b and input scales λ. A weight that each layer has anew gets the layer's number l."""

    def __init__(self, circuit: VariationalCircuit) -> None:
        self._circuit = circuit
        self._scales = {name: number for number, name in enumerate(circuit.inputs)} if circuit.input_scale else {}
        self._angles = set(circuit.symbols)

    def weights_in(self, gate: cirq.Operation) -> list[str]:
        """Its angles, and the inputs that have a scale."""
        names = sorted(cirq.parameter_names(gate), key=natural_order)
        return [name for name in names if name in self._angles or name in self._scales]

    def is_trained(self, gate: cirq.Operation) -> bool:
        return bool(cirq.parameter_names(gate) & self._angles)

    def kind(self, gate: cirq.Operation) -> tuple[Any, ...]:
        """Equal for gates that differ only in which weights they take."""
        places = {name: f"weight {k}" for k, name in enumerate(self.weights_in(gate))}
        # An input's symbol stands for its feature, and for its scale if it has one.
        names = {name: f"{places.get(name)} {self._circuit.sources[name][1]}" for name in cirq.parameter_names(gate)}
        own: Any = gate.gate
        if type(own) in _AXES and names:  # far sooner than Cirq resolves them
            return gate.qubits, type(own), own.exponent.xreplace({Symbol(k): Symbol(v) for k, v in names.items()})
        return gate.qubits, cirq.resolve_parameters(own, {k: Symbol(v) for k, v in names.items()}, recursive=False)

    def layer_names(self, layers: Sequence[Sequence[cirq.Operation]]) -> dict[str, str] | None:
        """Names such as θ^(l)_0 for the weights of the first layer that every layer has anew.

        None if one layer cannot stand for all: each weight must be shared by all layers, or belong to one alone.
        """
        used = [[name for gate in layer for name in self.weights_in(gate)] for layer in layers]
        counterparts = dict.fromkeys(zip(*used, strict=True))  # for each place in a layer, its weight in every layer
        own = [names for names in counterparts if len(set(names)) > 1]
        all_names = [name for names in counterparts for name in set(names)]
        if len(set(all_names)) < len(all_names) or any(len(set(names)) < len(layers) for names in own):
            return None
        found: dict[str, str] = {}
        for letter, group in (("theta", self._angles), ("lambda", self._scales)):
            firsts = sorted((names[0] for names in own if names[0] in group), key=self._order)
            found |= {name: rf"\{letter}^{{(l)}}_{{{k}}}" for k, name in enumerate(firsts)}
        # A weight that is numbered by its layer alone, such as beta0, keeps its name.
        stems = {names[0]: frozenset(_split_index(name)[0] for name in names) for names in own}
        uses = Counter(stems.values())
        for name, (stem, *others) in stems.items():
            if name in self._angles and stem and not others and uses[stems[name]] == 1:
                found[name] = f"{{{_name(stem)}}}^{{(l)}}"
        return found

    def labels(self, gate: cirq.Operation, names: Mapping[str, str]) -> list[str]:
        """The text on each of the gate's wires."""
        own: Any = gate.gate
        if type(own) in _AXES:
            angle = own.exponent * (sympy.pi if cirq.is_parameterized(own) else math.pi)
            return [_mathematics(f"R_{_AXES[type(own)]}({self.formula(angle, names)})")]
        plain = isinstance(own, cirq.EigenGate) and not isinstance(own, cirq.PhasedISwapPowGate)
        if plain and own.exponent != 1 and str(own) not in ("S", "T"):
            *others, last = cirq.circuit_diagram_info(type(own)()).wire_symbols
            last = {CONTROL: "Z", "×": "SWAP"}.get(last, last)
            others = ["SWAP" if other == "×" else other for other in others]
            power = rf"\mathrm{{{last}}}^{{{self.formula(own.exponent, names)}}}"
            return [*others, _mathematics(power)]
        info = cirq.circuit_diagram_info(gate)
        *others, last = (str(symbol).replace("$", r"\$") for symbol in info.wire_symbols)
        return [*others, last if info.exponent == 1 else f"{last.replace(CONTROL, 'Z')}^{info.exponent}"]

    def readout(self, observable: cirq.PauliSum, template: str) -> str:
        """`template` has {} in the observable's place."""
        terms = []
        for string in observable:
            factor = self.formula(string.coefficient, {})
            factor = {"1": "", "-1": "-"}.get(factor, f"({factor})" if " " in factor else factor + r"\,")
            places = sorted((self._circuit.qubits.index(qubit), pauli) for qubit, pauli in string.items())
            terms.append(factor + ("".join(f"{pauli}_{{{place}}}" for place, pauli in places) or "I"))
        terms.sort(key=lambda term: term.startswith("-"))
        text = " + ".join(terms if len(terms) <= 6 else [*terms[:6], r"\ldots"]).replace("+ -", "- ")
        return _mathematics(template.replace("{}", rf"\langle {text} \rangle"))

    def formula(self, value: Any, names: Mapping[str, str]) -> str:
        expression, texts, values = sympy.S(value), {}, {}

        def symbol(order: int, text: str) -> Symbol:
            texts[new := Symbol(f"{order} {text}")] = text  # a product prints in the order of the names
            return new

        for old in expression.free_symbols:
            if old.name in self._angles:
                values[old] = symbol(0, names.get(old.name) or _name(old.name))
                continue
            feature = self._circuit.sources[old.name][1] - 1
            values[old] = symbol(1, f"{'b' if self._circuit.bits else 'x'}_{{{feature}}}")
            if old.name in self._scales:
                values[old] *= symbol(0, names.get(old.name) or rf"\lambda_{{{self._scales[old.name]}}}")
        numbers = {number: _readable(float(number)) for number in expression.atoms(sympy.Float)}
        written = sympy.latex(
            expression.xreplace(values | numbers), symbol_names=texts, inv_trig_style="full", fold_short_frac=True
        )
        return str(written).replace(r"\left(", "(").replace(r"\right)", ")")

    def _order(self, name: str) -> Any:
        return self._scales[name] if name in self._scales else natural_order(name)


def _readable(number: float) -> Any:
    """As a whole number, or as a simple fraction times or over π, if it is one; else to three digits."""
    if number.is_integer():
        return sympy.Integer(number)
    for unit in (sympy.pi, 1 / sympy.pi):
        fraction = Fraction(number / float(unit)).limit_denominator(_LARGEST_DENOMINATOR)
        if abs(fraction) <= 8 and math.isclose(fraction * float(unit), number, rel_tol=1e-7):
            return sympy.Rational(fraction.numerator, fraction.denominator) * unit
    return sympy.Float(number, 3)


def _split_index(name: str) -> tuple[str, str]:
    """("theta", "12") for theta12, theta_12 and theta[012]. A name without a number has an empty index."""
    if numbered := re.fullmatch(r"(.*?)_?\[?0*(\d+)\]?", name):
        return numbered[1], numbered[2]
    return name, ""


def _name(name: str) -> str:
    """A Greek letter's name is that letter. Any other word stands upright, so that it is not read as a product."""
    stem, index = _split_index(re.sub(r"\]\[|[\[,] ?", "_", name).replace("]", ""))
    text = sympy.latex(
        Symbol(f"{stem}_{index}".replace("θ", "theta") if stem and index else name.replace("θ", "theta"))
    )
    return re.sub(r"^[A-Za-z]{2,}", lambda word: rf"\,\mathrm{{{word[0]}}}\,", text)


@cache
def _mathematics(text: str) -> str:
    """As plain text if Matplotlib cannot set it, as with some of a user's names."""
    try:
        MathTextParser("path").parse(f"${text}$")
    except ValueError:
        return text.replace("$", r"\$")
    return f"${text}$"
