"""What all figures share."""

import textwrap
from collections.abc import Iterable
from typing import Any

from matplotlib import colormaps
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from tfq_vqdqn.common.figure import Figure

_COLOURS = colormaps["tab10"].colors  # type: ignore[attr-defined]
_DASHES = ("-", "--", ":", "-.")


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
    panel.xaxis.set_major_locator(
        LogLocator(subs=(1, 2, 5) if high < 30 * low else (1, 3) if high < 500 * low else (1,))
    )
    panel.xaxis.set_minor_formatter(NullFormatter())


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
