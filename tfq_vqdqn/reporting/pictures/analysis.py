"""A circuit's descriptors, against its size or along training."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.ticker import MaxNLocator

from tfq_vqdqn.common.figure import Figure
from tfq_vqdqn.reporting.pictures.style import add_legend, line_style, panels

_LABELS = {
    "gradient_variance": "gradient variance",
    "entanglement": "Meyer-Wallach entanglement",
    "expressibility": "expressibility (KL from Haar)",
}


def sweep_picture(table: pd.DataFrame) -> Figure:
    """Against qubits, with a line for each depth; or against depth, if that has more values."""
    across, lines = sorted(("qubits", "layers"), key=lambda key: -table[key].nunique())
    figure, axes = panels(3, 3, width=3.7, height=3.4)
    entries = {}
    for panel, (name, label) in zip(axes, _LABELS.items(), strict=True):
        for index, (count, rows) in enumerate(table.sort_values(across).groupby(lines)):
            entries[f"{count} {lines[:-1] if count == 1 else lines}"] = panel.errorbar(
                rows[across], rows[name], rows[f"{name}_error"], marker="o", markersize=4, **line_style(index)
            )
        logarithmic = name != "entanglement" and table[name].max() > 10 * table[name].min() > 1e-9
        panel.set(xlabel=across, ylabel=label, yscale="log" if logarithmic else "linear")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(
        figure, ((line, name) for name, line in entries.items()), loc="outside upper center", ncols=8, fontsize=9
    )
    return figure


def descriptors_in_training(log: Mapping[str, Sequence[Any]]) -> Figure | None:
    if not _LABELS.keys() <= log.keys():
        return None
    table = pd.DataFrame(log).set_index("steps")
    figure, axes = panels(3, 3, width=3.7, height=3.2)
    for panel, (name, label) in zip(axes, _LABELS.items(), strict=True):
        panel.plot(table[name].dropna(), marker=".", **line_style(0))
        panel.set(xlabel="training steps", ylabel=label)
        panel.xaxis.set_major_locator(MaxNLocator(4))
    return figure
