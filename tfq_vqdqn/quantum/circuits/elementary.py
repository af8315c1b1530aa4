"""Rewrites Cirq's common one- and two-qubit gates, with any controls, as RX, RY, RZ, CNOT and CZ, up to a global phase.

The simulator, the QASM writer and devices all start from this form.
"""

import cmath
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import cirq
import sympy

from tfq_vqdqn.quantum.circuits.formulas import real_number


class UnsupportedGate(ValueError):
    """A gate that must be decomposed first."""


class Angle(NamedTuple):
    """`factor` radians, times the value of `symbol` if there is one: a symbol's name, or a sympy expression."""

    factor: float
    symbol: Any = None

    def times(self, factor: float) -> "Angle":
        return Angle(self.factor * factor, self.symbol)


class Step(NamedTuple):
    """One elementary gate, under its OpenQASM name: rx, ry, rz, cx or cz."""

    name: str
    qubits: tuple[int, ...]
    angle: Angle = Angle(0.0)


# exp(-i angle P / 2) for a Pauli string P. The empty string is a phase, which matters under a control.
_PauliRotation = tuple[dict[int, str], Angle]

_ONE_QUBIT_POWERS = {cirq.XPowGate: "x", cirq.YPowGate: "y", cirq.ZPowGate: "z"}
_TWO_QUBIT_POWERS = {cirq.XXPowGate: "x", cirq.YYPowGate: "y", cirq.ZZPowGate: "z"}
_TO_Z = {"x": ("ry", -math.pi / 2), "y": ("rx", math.pi / 2)}


def elementary_steps(operations: Iterable[cirq.Operation], qubits: Sequence[cirq.Qid]) -> list[Step]:
    """The operations as elementary gates on positions in `qubits`."""
    position = {qubit: index for index, qubit in enumerate(qubits)}
    return [step for operation in operations for step in _steps(operation, position)]


def turn_to_z(paulis: dict[int, str], direction: int = 1) -> list[Step]:
    """Rotations after which measuring Z measures these Paulis; `direction=-1` undoes them."""
    turns = ((qubit, *_TO_Z[axis]) for qubit, axis in paulis.items() if axis != "z")
    return [Step(name, (qubit,), Angle(direction * angle)) for qubit, name, angle in turns]


def _steps(operation: cirq.Operation, position: dict[cirq.Qid, int]) -> Iterator[Step]:
    target, controls = operation, []
    if isinstance(operation, cirq.ControlledOperation):
        patterns = list(operation.control_values.expand())
        if len(patterns) != 1:
            raise UnsupportedGate(operation)
        target, controls = operation.sub_operation, list(zip(operation.controls, patterns[0], strict=True))
    gate, qubits = target.gate, tuple(position[qubit] for qubit in target.qubits)
    if not controls and gate in (cirq.CNOT, cirq.CZ):
        yield Step("cx" if gate == cirq.CNOT else "cz", qubits)
        return
    if not controls and gate == cirq.SWAP:
        yield from (Step("cx", pair) for pair in (qubits, qubits[::-1], qubits))
        return
    rotations = _rotations(gate, qubits)
    for control, value in controls:
        rotations = _controlled(rotations, position[control], value)
    for paulis, angle in rotations:
        if paulis and angle.factor:
            yield from _ladder(paulis, angle)


def _rotations(gate: Any, qubits: tuple[int, ...]) -> list[_PauliRotation]:
    def about(axes: str, angle: Angle) -> _PauliRotation:
        return {qubit: axis for qubit, axis in zip(qubits, axes, strict=False) if axis != "i"}, angle

    if isinstance(gate, cirq.IdentityGate):
        return []
    if isinstance(gate, cirq.GlobalPhaseGate) and not cirq.is_parameterized(gate):
        return [about("", Angle(-2 * cmath.phase(gate.coefficient)))]
    if isinstance(gate, cirq.FSimGate):
        theta, phi = _linear(gate.theta), _linear(gate.phi)
        conditional_phase = _controlled([about("iz", phi.times(-1)), about("", phi)], qubits[0], 1)
        return [about("xx", theta), about("yy", theta), *conditional_phase]
    if not isinstance(gate, cirq.EigenGate | cirq.PhasedXPowGate):
        raise UnsupportedGate(gate)

    turn = _linear(gate.exponent).times(math.pi)
    half = turn.times(0.5)
    shift = about("", turn.times(-2 * gate.global_shift))
    phases = [shift, about("", turn.times(-1))]
    for powers, size in ((_ONE_QUBIT_POWERS, 1), (_TWO_QUBIT_POWERS, 2)):
        for kind, axis in powers.items():
            if isinstance(gate, kind):
                return [about(axis * size, turn), *phases]
    if isinstance(gate, cirq.HPowGate):
        return [about("y", Angle(-math.pi / 4)), about("z", turn), about("y", Angle(math.pi / 4)), *phases]
    if isinstance(gate, cirq.CZPowGate | cirq.CXPowGate):
        inner = about("iz" if isinstance(gate, cirq.CZPowGate) else "ix", turn)
        return [*_controlled([inner, phases[1]], qubits[0], 1), shift]
    if isinstance(gate, cirq.SwapPowGate):
        return [about("xx", half), about("yy", half), about("zz", half), about("", half.times(-1)), shift]
    iswap = [about("xx", half.times(-1)), about("yy", half.times(-1)), shift]
    if isinstance(gate, cirq.ISwapPowGate):
        return iswap
    if isinstance(gate, cirq.PhasedXPowGate | cirq.PhasedISwapPowGate):
        forth = _linear(gate.phase_exponent).times(math.pi)
        back = forth.times(-1)
        if isinstance(gate, cirq.PhasedXPowGate):
            return [about("z", back), about("x", turn), about("z", forth), *phases]
        return [about("z", forth), about("iz", back), *iswap, about("z", back), about("iz", forth)]
    raise UnsupportedGate(gate)


def _linear(value: Any) -> Angle:
    symbols = value.free_symbols if isinstance(value, sympy.Basic) else ()
    factor, rest = value.as_independent(*symbols, as_Add=False) if symbols else (value, None)
    return Angle(real_number(factor), rest.name if rest is not None and rest.is_Symbol else rest)


def _controlled(rotations: list[_PauliRotation], control: int, value: int) -> list[_PauliRotation]:
    """Uses that the projector on the control's value is (1 ± Z) / 2."""
    sign = -0.5 if value else 0.5
    return [
        part
        for paulis, angle in rotations
        for part in ((paulis, angle.times(0.5)), ({control: "z", **paulis}, angle.times(sign)))
    ]


def _ladder(paulis: dict[int, str], angle: Angle) -> list[Step]:
    *_, last = paulis
    if len(paulis) == 1:
        return [Step(f"r{paulis[last]}", (last,), angle)]
    parity = [Step("cx", pair) for pair in pairwise(paulis)]
    return [*turn_to_z(paulis), *parity, Step("rz", (last,), angle), *parity[::-1], *turn_to_z(paulis, -1)]
