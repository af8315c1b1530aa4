"""A picture of a circuit. Its units are inches."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cirq
import numpy as np
from matplotlib.patches import FancyBboxPatch, Rectangle
from matplotlib.textpath import TextPath

from tfq_vqdqn.common.figure import Figure
from tfq_vqdqn.quantum.circuits.labels import CONTROL, Notation
from tfq_vqdqn.quantum.circuits.repeats import Repeats, find_repeats
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit

_MAX_GATES, _MOST_READOUTS = 2000, 8
_FONT, _LINE = 9, 0.24
# The distance between wires, a gate's height, the gap between gates, a row's width, and the room for qubits' names.
_PITCH, _BOX, _GAP, _ROW, _MARGIN = 0.44, 0.31, 0.08, 12.0, 0.65
_TARGET, _METER = "⊕", "meter"


class _Gate(NamedTuple):
    wires: list[int]
    labels: list[str]
    colour: str


class _Piece(NamedTuple):
    """Columns of gates that stay in one row. A layer has its number of repeats."""

    columns: list[list[_Gate]]
    repeats: int = 1

    @property
    def width(self) -> float:
        frame = 3 * _GAP if self.repeats > 1 else 0
        return sum(map(_column_width, self.columns)) + frame


def draw_circuit(circuit: VariationalCircuit, path: str | Path | None, readouts: Sequence[str]) -> Figure:
    """Inputs are orange and trainable gates blue. In `readouts`, {} stands for an observable and # for its number."""
    notation, wires = Notation(circuit), len(circuit.qubits)
    rows = _rows(_pieces(circuit, notation))
    templates = readouts or ["{}"] * len(circuit.observables)
    texts = [
        notation.readout(observable, template.replace("#", f"{{{number}}}"))
        for number, (observable, template) in enumerate(zip(circuit.observables, templates, strict=False))
    ]
    if len(texts) > _MOST_READOUTS:
        texts = [*texts[: _MOST_READOUTS - 2], r"$\vdots$", texts[-1]]

    ends, step = [sum(piece.width for piece in row) + _GAP for row in rows], wires * _PITCH + 0.45
    width = max(*ends, ends[-1] + 0.25 + max(map(_text_width, texts))) + _MARGIN + 0.1
    last = (len(rows) - 1) * step
    readout_height = max((wires - 1) * _PITCH, (len(texts) - 1) * _LINE)
    height = last + readout_height + 0.85
    figure = Figure(figsize=(width, height), dpi=120)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-_MARGIN, width - _MARGIN), ylim=(height - 0.52, -0.52))
    axes.axis("off")
    for number, (row, end) in enumerate(zip(rows, ends, strict=True)):
        heights, left = number * step + _PITCH * np.arange(wires), _GAP
        axes.hlines(heights, 0, end - _BOX if row is rows[-1] else end, color="0.3", linewidth=0.8, zorder=1)
        for wire, y in enumerate(heights):
            name = rf"$q_{{{wire}}}\;" + (r"\cdots$" if number else r"|0\rangle$")
            axes.text(-0.05, y, name, ha="right", va="center", fontsize=_FONT)
        for piece in row:
            _draw_piece(axes, piece, left, heights)
            left += piece.width
    for text, y in zip(texts, _readout_heights(circuit, len(texts), readout_height), strict=True):
        axes.text(ends[-1] + 0.15, last + y, text, va="center", fontsize=_FONT)
    if path is not None:
        figure.write(Path(path))
    return figure


def _readout_heights(circuit: VariationalCircuit, count: int, room: float) -> np.ndarray:
    """Each is level with the middle of its qubits. Where that would crowd or reorder them, they are evenly spaced."""
    wires = [[circuit.qubits.index(qubit) for qubit in observable.qubits] or [0] for observable in circuit.observables]
    level = _PITCH * np.array([np.mean(own) for own in wires])
    return level if len(level) == count and (np.diff(level) >= _LINE).all() else np.linspace(0, room, count)


def _rows(pieces: list[_Piece]) -> list[list[_Piece]]:
    """A piece that is one narrow column, as the meters are, never starts a row."""
    rows: list[list[_Piece]] = [[]]
    used = 0.0
    for piece in pieces:
        if rows[-1] and piece.width > _BOX + _GAP and used + piece.width > _ROW:
            rows.append([])
            used = 0.0
        rows[-1].append(piece)
        used += piece.width
    return rows


def _pieces(circuit: VariationalCircuit, notation: Notation) -> list[_Piece]:
    gates = list(circuit.circuit.all_operations())
    found = find_repeats(gates, list(map(notation.kind, gates)))
    if (names := notation.layer_names(found.layers)) is None:
        found, names = Repeats(gates, [], []), {}
    if (drawn := len(found.before) + sum(map(len, found.layers[:1])) + len(found.after)) > _MAX_GATES:
        raise ValueError(f"the picture would have {drawn} gates, and it holds {_MAX_GATES}. Print the circuit instead")

    def unrepeated(gates: list[cirq.Operation]) -> list[_Piece]:
        """In a circuit with no repeats they may be its one layer, which is broken up only if it is far too long."""
        whole = _Piece(_columns(gates, circuit.qubits, notation, {}))
        if gates and whole.width < (_ROW if found.layers else 2.5 * _ROW):
            return [whole]
        return [_Piece([column]) for column in whole.columns]

    layer = (
        [_Piece(_columns(found.layers[0], circuit.qubits, notation, names), len(found.layers))] if found.layers else []
    )
    meters = [_Gate([wire], [_METER], "white") for wire in sorted({w for term in circuit.terms for w in term.paulis})]
    return [*unrepeated(found.before), *layer, *unrepeated(found.after), _Piece([meters])]


def _columns(
    gates: list[cirq.Operation], qubits: Sequence[cirq.Qid], notation: Notation, names: Mapping[str, str]
) -> list[list[_Gate]]:
    """Each gate goes as far left as it can. A column has either one-qubit gates or entanglers."""
    columns: list[list[_Gate]] = []
    first_free, after_entanglers = [0] * len(qubits), 0
    for gate in gates:
        wires = [qubits.index(qubit) for qubit in gate.qubits]
        crossed, entangles = range(min(wires), max(wires) + 1), len(wires) > 1
        column = max(first_free[wire] for wire in crossed)
        if not entangles:  # it waits for a run of entanglers to end, so that a layer's rotations stay in line
            column = max(column, after_entanglers)
        if column == len(columns) or (len(columns[column][0].wires) > 1) != entangles:
            column = len(columns)
            columns.append([])
        if entangles:
            after_entanglers = max(after_entanglers, column + 1)
        for wire in crossed:
            first_free[wire] = column + 1
        labels = [CONTROL, _TARGET] if gate.gate == cirq.CNOT else notation.labels(gate, names)
        colour = "#cfe3f5" if notation.is_trained(gate) else "#fde0bd" if cirq.is_parameterized(gate) else "white"
        columns[column].append(_Gate(wires, labels, colour))
    return columns


def _draw_piece(axes: Any, piece: _Piece, left: float, heights: np.ndarray) -> None:
    if piece.repeats > 1:
        top = heights[0] - 0.26
        frame: Any = {"fill": False, "linestyle": "--", "linewidth": 0.8, "edgecolor": "0.4"}
        axes.add_patch(Rectangle((left + _GAP / 2, top), piece.width - 2 * _GAP, np.ptp(heights) + 0.52, **frame))
        numbered = any("^{(l)}" in label for column in piece.columns for gate in column for label in gate.labels)
        text = rf"$\times\,{piece.repeats}$"
        if numbered:
            numbers = "1, 2" if piece.repeats == 2 else rf"1, \ldots, {piece.repeats}"
            text += rf"$\quad (l = {numbers})$"
        axes.text(left + piece.width / 2, top - 0.04, text, ha="center", va="bottom", fontsize=_FONT)
        left += 1.5 * _GAP
    for column in piece.columns:
        width = _column_width(column) - _GAP
        for gate in column:
            _draw_gate(axes, gate, left + width / 2, heights[gate.wires], width)
        left += width + _GAP


def _draw_gate(axes: Any, gate: _Gate, x: float, heights: np.ndarray, width: float) -> None:
    axes.plot([x] * len(heights), heights, color="black", linewidth=0.9, zorder=1)
    for label, y in zip(gate.labels, heights, strict=True):
        if label == CONTROL:
            axes.plot(x, y, "ko", markersize=5)
        elif label == _TARGET:
            axes.plot(x, y, "ko", x, y, "k+", markersize=10, markerfacecolor="white", markeredgewidth=0.9)
        else:
            look: Any = {"facecolor": gate.colour, "edgecolor": "0.2", "linewidth": 0.8, "zorder": 2}
            corner = x - width / 2, y - _BOX / 2
            axes.add_patch(FancyBboxPatch(corner, width, _BOX, "round,pad=0,rounding_size=0.03", **look))
            if label == _METER:
                turn = np.linspace(0, np.pi, 20)
                dial = x + 0.1 * np.cos(turn), y + 0.06 - 0.1 * np.sin(turn)
                axes.plot(*dial, "k", [x, x + 0.09], [y + 0.06, y - 0.09], "k", linewidth=0.8)
            else:
                axes.text(x, y, label, ha="center", va="center", fontsize=_FONT)


def _column_width(column: list[_Gate]) -> float:
    fixed = {CONTROL: 0.14, _TARGET: 0.14, _METER: _BOX}
    return _GAP + max(fixed.get(text) or max(_BOX, _text_width(text) + 0.12) for one in column for text in one.labels)


@cache
def _text_width(text: str) -> float:
    return float(np.ptp(TextPath((0, 0), text, _FONT).vertices[:, 0]) / 72)
