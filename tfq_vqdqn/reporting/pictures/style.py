"""What all figures share."""

import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from tfq_vqdqn.common.figure import Figure

_COLOURS = colormaps["tab10"].colors  # type: ignore[attr-defined]
_DASHES = ("-", "--", ":", "-.")
REFERENCE_LINE: dict[str, Any] = {"color": "black", "linewidth": 0.8, "linestyle": "--"}
# The share of a curve that counts as early, and how far beyond the rest its values must lie to be left off the axis.
_EARLY, _OUTLYING = 0.1, 3


def panels(count: int = 1, columns: int = 2, width: float = 5.2, height: float = 3.6) -> tuple[Figure, list[Any]]:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure(figsize=(width * columns, height * rows), dpi=120, layout="constrained")
    axes = [figure.add_subplot(rows, columns, 1 + index) for index in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def counting_x(panel: Any, label: str, scale: str = "log") -> None:
    """Plain numbers, at 1, 3, 10, 30 and so on if logarithmic, up to millions. Call it after plotting."""
    panel.set(xscale=scale, xlabel=label)
    low, high = panel.get_xlim()
    panel.xaxis.set_major_formatter("{x:,.0f}" if high < 2e6 else EngFormatter(sep=""))
    if scale == "linear":
        panel.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=True))
        return
    if high < 30 * low:
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    else:
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 500 * low else (1,)))
    panel.xaxis.set_minor_formatter(NullFormatter())


def leave_out_early_outliers(panel: Any, x: Any, y: Any, keep: float | None = None) -> None:
    """Narrows the y axis if a few early values would flatten all the rest, and says so. Call it after plotting.

    The axis still shows `keep`, such as a target.
    """
    x, y = np.asarray(x, float), np.asarray(y, float)
    if not len(x):
        return
    later = y[x >= _EARLY * x.max()]
    low, high = np.quantile(later, [0.02, 0.98])
    if keep is not None:
        low, high = min(low, keep), max(high, keep)
    reach = max(high - low, abs(low), abs(high))
    bottom = min(low - reach, later.min()) if y.min() < low - _OUTLYING * reach else y.min()
    top = max(high + reach, later.max()) if y.max() > high + _OUTLYING * reach else y.max()
    beyond = [
        f"{value:,.4g}" if abs(value) < 1000 else f"{value:,.0f}"
        for value in (y.min(), y.max())
        if not bottom <= value <= top
    ]
    if reach and beyond:
        bottom, top = min(bottom, low), max(top, high)
        panel.set_ylim(bottom - 0.04 * (top - bottom), top + 0.04 * (top - bottom))
        note = f"early values reach {' and '.join(beyond)}"
        panel.text(0.99, 0.02, note, transform=panel.transAxes, ha="right", va="bottom", fontsize=8, color="0.3")


def line_style(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index // len(_COLOURS) % len(_DASHES)]}


def literal(name: str, width: int = 48) -> str:
    """A user's text, wrapped, and safe from Matplotlib's mathematics between dollar signs."""
    return textwrap.fill(name, width, max_lines=3).replace("$", r"\$")


def add_legend(panel: Any, entries: Iterable[tuple[Any, str]], **options: Any) -> None:
    """Explicit entries, since Matplotlib hides labels that start with an underscore."""
    if pairs := list(entries):
        handles, names = zip(*pairs, strict=True)
        legend = panel.legend(handles, ["-"] * len(names), **{"fontsize": 8, "frameon": False, **options})
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set_text(literal(name))
