"""Removes CNOT and CZ from a circuit by tracking what they do to each qubit's X and Z.

Moved past the entanglers, a rotation on one qubit becomes a rotation about a Pauli string. Its Z stays
diagonal and its X stays a signed flip of some index bits, so it still mixes amplitudes in pairs, and the
entanglers cost nothing at run time.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tfq_vqdqn.quantum.circuits.elementary import Step
from tfq_vqdqn.quantum.circuits.readout import Term


class Pauli(NamedTuple):
    """i**phase times X on the bits of `x` times Z on the bits of `z`."""

    x: int = 0
    z: int = 0
    phase: int = 0

    def times(self, other: "Pauli") -> "Pauli":
        phase = self.phase + other.phase + 2 * (self.z & other.x).bit_count()
        return Pauli(self.x ^ other.x, self.z ^ other.z, phase % 4)

    def commutes(self, other: "Pauli") -> bool:
        return ((self.x & other.z) ^ (self.z & other.x)).bit_count() % 2 == 0


@dataclass
class FusedGate:
    """Successive rotations on one qubit, as (axis, step number), and that qubit's X and Z at the time."""

    x: Pauli
    z: Pauli
    rotations: list[tuple[str, int]] = field(default_factory=list)

    def about(self, axis: str) -> Pauli:
        return Pauli(phase=1).times(self.x).times(self.z) if axis == "y" else getattr(self, axis)

    def commutes(self, other: "FusedGate") -> bool:
        return all(mine.commutes(theirs) for mine in (self.x, self.z) for theirs in (other.x, other.z))


class Span:
    """A growing space of bit masks under XOR. `basis` holds the independent masks, in the order added."""

    def __init__(self, masks: Iterable[int] = ()) -> None:
        self.basis: list[int] = []
        self._reduced: list[tuple[int, int]] = []
        for mask in masks:
            self.add(mask)

    def __len__(self) -> int:
        return len(self.basis)

    def _reduce(self, mask: int) -> tuple[int, int]:
        coordinates = 0
        for reduced, its_coordinates in self._reduced:
            if mask ^ reduced < mask:
                mask, coordinates = mask ^ reduced, coordinates ^ its_coordinates
        return mask, coordinates

    def __contains__(self, mask: int) -> bool:
        return self._reduce(mask)[0] == 0

    def add(self, mask: int) -> bool:
        """Whether the space grew."""
        rest, coordinates = self._reduce(mask)
        if rest:
            self._reduced.append((rest, coordinates ^ 1 << len(self.basis)))
            self.basis.append(mask)
        return bool(rest)

    def express(self, pauli: Pauli) -> Pauli:
        """The same operator on amplitudes that are indexed by coordinates in `basis`."""
        z = sum((pauli.z & mask).bit_count() % 2 << index for index, mask in enumerate(self.basis))
        return Pauli(self._reduce(pauli.x)[1], z, pauli.phase)


def fuse(steps: Sequence[Step], terms: Sequence[Term], qubits: int) -> tuple[list[FusedGate], list[Pauli]]:
    """The circuit's fused gates, and each readout term, with all entanglers moved out of the way."""
    x = [Pauli(x=1 << qubit) for qubit in range(qubits)]
    z = [Pauli(z=1 << qubit) for qubit in range(qubits)]
    gates: list[FusedGate] = []
    growing: dict[int, FusedGate] = {}
    for number, step in enumerate(steps):
        if len(step.qubits) == 1:
            (qubit,) = step.qubits
            if qubit not in growing:
                growing[qubit] = FusedGate(x[qubit], z[qubit])
                gates.append(growing[qubit])
            growing[qubit].rotations.append((step.name[1], number))
            continue
        a, b = step.qubits
        if step.name == "cx":
            x[a], z[b] = x[a].times(x[b]), z[a].times(z[b])
        else:
            x[a], x[b] = x[a].times(z[b]), x[b].times(z[a])
        growing.pop(a, None)
        growing.pop(b, None)

    readouts = []
    for term in terms:
        product = Pauli()
        for qubit, axis in term.paulis.items():
            product = product.times(FusedGate(x[qubit], z[qubit]).about(axis))
        readouts.append(product)
    return _prune(gates, readouts, qubits), readouts


def _prune(gates: list[FusedGate], readouts: list[Pauli], qubits: int) -> list[FusedGate]:
    """Drops rotations outside the light cone: those that commute with the readouts and every later rotation kept."""
    span = Span()
    later = [pauli for pauli in readouts if span.add(pauli.x << qubits | pauli.z)]
    for gate in reversed(gates):
        kept = []
        for axis, number in reversed(gate.rotations):
            pauli = gate.about(axis)
            if not all(map(pauli.commutes, later)):
                kept.append((axis, number))
                if span.add(pauli.x << qubits | pauli.z):
                    later.append(pauli)
        gate.rotations = kept[::-1]
    return [gate for gate in gates if gate.rotations]
