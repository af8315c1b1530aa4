"""A picture of a circuit."""

from typing import Any

import cirq

from tfq_vqdqn.circuits.variational import VariationalCircuit

_COLUMNS_IN_A_ROW = 16
_MAX_GATES = 2000


def draw_circuit(circuit: VariationalCircuit) -> Any:
    """A Matplotlib figure: inputs in orange, trainable gates in blue. Long circuits wrap."""
    from matplotlib.figure import Figure

    operations = list(circuit.circuit.all_operations()) or [cirq.I(qubit) for qubit in circuit.qubits]
    if len(operations) > _MAX_GATES:
        raise ValueError(f"the circuit has {len(operations)} gates; a picture holds {_MAX_GATES}. Print it instead")
    wires = len(circuit.qubits)
    placed, free = [], [0] * wires
    for operation in operations:
        lines = [circuit.qubits.index(qubit) for qubit in operation.qubits]
        crossed = slice(min(lines), max(lines) + 1)
        column = max(free[crossed])
        free[crossed] = [column + 1] * len(free[crossed])
        placed.append((operation, lines, column))

    width, rows = min(max(free), _COLUMNS_IN_A_ROW), -(-max(free) // _COLUMNS_IN_A_ROW)
    height = rows * (wires + 1)
    longest = max(len(_label(operation, line)) for operation, lines, _ in placed for line in range(len(lines)))
    figure = Figure(figsize=(max(0.9, 0.25 + 0.07 * longest) * (width + 1), 0.45 * height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-1.3, width - 0.3), ylim=(height - 1, -1))
    axes.axis("off")
    for top in range(0, height, wires + 1):
        for wire in range(wires):
            axes.plot([-0.7, width - 0.5], [top + wire] * 2, color="0.5", linewidth=0.8)
            axes.text(-0.8, top + wire, f"q{wire}", ha="right", va="center")
    for operation, lines, column in placed:
        row, x = divmod(column, _COLUMNS_IN_A_ROW)
        heights = [row * (wires + 1) + line for line in lines]
        axes.plot([x] * len(heights), heights, color="black", linewidth=1)
        symbols = cirq.parameter_names(operation)
        colour = "#cfe3f5" if symbols & set(circuit.symbols) else "#fde0bd" if symbols else "white"
        for line, y in enumerate(heights):
            label = _label(operation, line)
            if label == "@":
                axes.plot(x, y, "ko", markersize=6)
            elif operation.gate == cirq.CNOT:
                axes.plot(x, y, "ko", x, y, "k+", markersize=11, markerfacecolor="white")
            else:
                box = {"facecolor": colour, "edgecolor": "0.3", "boxstyle": "round,pad=0.3"}
                axes.text(x, y, label, ha="center", va="center", fontsize=8, bbox=box, parse_math=False)
    return figure


def _label(operation: cirq.Operation, line: int) -> str:
    """The text on one of the gate's wires; "@" is a control."""
    info = cirq.circuit_diagram_info(operation)
    label = str(info.wire_symbols[line]).replace("pi*", "π·")
    if info.exponent == 1 or (label == "@" and line < len(operation.qubits) - 1):
        return label
    return f"{label.replace('@', 'Z')}^{info.exponent}"
