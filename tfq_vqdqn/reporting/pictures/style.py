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
# Returns this many times the usual size would leave the others a tenth of a linear axis.
_OUTLYING = 10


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


def return_axis(panel: Any, label: str, x: Any, y: Any, target: float | None = None) -> None:
    """Labels the y axis. If outliers among the points would flatten the rest, it turns logarithmic beyond the rest.

    The rest is the target, and all but the extremes of the points in the second half of training.
    """
    panel.set_ylabel(label)
    x, sizes = np.asarray(x, float), np.abs(np.asarray(y, float))
    if not len(x):
        return
    usual = max(np.quantile(sizes[x >= x.max() / 2], 0.9), abs(target or 0))
    if 0 < _OUTLYING * usual < sizes.max():
        linear_up_to = 10 ** np.ceil(np.log10(usual) - 0.3)  # at least half of the usual size
        panel.set_yscale("symlog", linthresh=linear_up_to, linscale=2, subs=range(2, 10))
        panel.autoscale_view()
        low, high = panel.get_ylim()
        linear_ticks = [tick for tick in (-linear_up_to / 2, linear_up_to / 2) if low < tick < high]
        panel.set_yticks([*linear_ticks, *(tick for tick in panel.get_yticks() if low <= tick <= high)])
        panel.yaxis.set_major_formatter(lambda value, _: f"{value:,.10g}".replace("-", "−"))
        panel.set_ylabel(f"{label}\n(logarithmic beyond ±{linear_up_to:,.10g})")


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
