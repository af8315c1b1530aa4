"""Short summaries, for the terminal and for notebooks."""

from collections.abc import Sequence
from html import escape
from typing import Any

Rows = Sequence[Sequence[Any]]
_MOST_ROWS = 30


class Summarised:
    def described(self) -> tuple[str, Rows]:
        """A title, and any rows of a table, of which the first is its headings."""
        raise NotImplementedError

    def __repr__(self) -> str:
        title, rows = self._shown()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join([title, *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)])

    def _repr_html_(self) -> str:
        title, rows = self._shown()
        cells = (
            "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
            for tag, row in zip(["th", *["td"] * len(rows)], rows, strict=False)
        )
        table = "".join(f"<tr>{row}</tr>" for row in cells)
        # The classes keep a notebook from reading dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(title)}</p><table>{table}</table></div>'

    def _shown(self) -> tuple[str, list[list[str]]]:
        title, rows = self.described()
        title += f" (the first {_MOST_ROWS} of {len(rows) - 1} rows)" * (len(rows) > _MOST_ROWS + 1)
        return title, [list(map(str, row)) for row in rows[: _MOST_ROWS + 1]]
