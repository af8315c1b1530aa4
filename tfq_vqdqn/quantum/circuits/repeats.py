"""Finds the layer that a circuit repeats, however its gates were packed into moments."""

from bisect import bisect
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import cirq
import numpy as np

# A layer has at most this many gates on one qubit.
_LONGEST_PERIOD = 256

Gates = list[cirq.Operation]
# For each qubit, the numbers of the gates on it.
Wires = dict[cirq.Qid, list[int]]
# A line across the circuit: for each qubit, how many of its gates lie before it.
Cut = dict[cirq.Qid, int]


class Repeats(NamedTuple):
    """Gate k of each of `layers` is of the same kind, on the same qubits. There are none, or at least two."""

    before: Gates
    layers: list[Gates]
    after: Gates


def find_repeats(gates: Gates, kinds: Sequence[Hashable]) -> Repeats:
    """Two gates can stand for each other if their `kinds` are equal, which must include their qubits."""
    codes: dict[Hashable, int] = {}
    coded = np.array([codes.setdefault(kind, len(codes)) for kind in kinds])
    wires: Wires = {}
    for number, gate in enumerate(gates):
        for qubit in gate.qubits:
            wires.setdefault(qubit, []).append(number)
    stretches = {qubit: _longest_stretch(coded[wire]) for qubit, wire in wires.items()}
    counts = [count for _, _, count in stretches.values() if count > 1]
    count = min(counts, default=1)
    periods = {qubit: period * (own // count) for qubit, (_, period, own) in stretches.items()}
    origin = dict.fromkeys(wires, 0)
    cut = _whole_gates(origin, {qubit: start for qubit, (start, _, _) in stretches.items()}, wires, gates)

    before, layers = _between(origin, cut, wires), list[dict[Hashable, int]]()
    while any(periods.values()):
        end = {qubit: cut[qubit] + periods[qubit] for qubit in wires}
        layer = _between(cut, end, wires)
        whole = all(end[qubit] <= len(wires[qubit]) for qubit in wires) and _whole_gates(cut, end, wires, gates) == end
        if not whole or (layers and any(coded[layer[at]] != coded[first] for at, first in layers[0].items())):
            break
        layers.append(layer)
        cut = end
    if len(layers) < 2:
        return Repeats(gates, [], [])
    places = {number: at for at, number in layers[0].items()}
    after = _between(cut, {qubit: len(wire) for qubit, wire in wires.items()}, wires)
    return Repeats(
        [gates[number] for number in sorted({*before.values()})],
        [[gates[layer[places[number]]] for number in sorted(places)] for layer in layers],
        [gates[number] for number in sorted({*after.values()})],
    )


def _longest_stretch(codes: np.ndarray) -> tuple[int, int, int]:
    """The start, period and count of the repetition that covers the most gates of a wire."""
    best = 0, 0, 0
    for period in range(1, min(len(codes) // 2, _LONGEST_PERIOD) + 1):
        edges = np.flatnonzero(np.diff(codes[period:] == codes[:-period], prepend=False, append=False)).reshape(-1, 2)
        for start, stop in edges[edges[:, 1] - edges[:, 0] >= period].tolist():
            count = 1 + (stop - start) // period
            if count * period > best[1] * best[2]:
                best = start, period, count
    return best


def _whole_gates(clean: Cut, cut: Cut, wires: Wires, gates: Gates) -> Cut:
    """The first cut from `cut` on that splits no gate. `clean` is an earlier one that splits none."""
    cut, checked, waiting = dict(cut), dict(clean), list(wires)
    while waiting:
        qubit = waiting.pop()
        unchecked = wires[qubit][checked[qubit] : cut[qubit]]
        checked[qubit] = cut[qubit]
        for number in unchecked:
            for other in gates[number].qubits:
                if (least := bisect(wires[other], number)) > cut[other]:
                    cut[other] = least
                    waiting.append(other)
    return cut


def _between(start: Cut, end: Cut, wires: Wires) -> dict[Hashable, int]:
    """The gates' numbers by qubit and place."""
    return {(q, at): number for q, wire in wires.items() for at, number in enumerate(wire[start[q] : end[q]])}
