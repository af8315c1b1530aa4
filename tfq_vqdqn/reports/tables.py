"""Tables as CSV, Markdown and LaTeX. Users' names stay text in each."""

import math
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "×": r"$\times$",
}


def as_csv(table: pd.DataFrame) -> str:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""

    def guarded(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell

    return str(table.map(guarded).to_csv(index=False, float_format="%.10g", lineterminator="\n"))


def readable(table: pd.DataFrame, headings: Mapping[str, str]) -> pd.DataFrame:
    """The named columns as text, each with its interval. Columns with no values are left out."""
    columns = {}
    for column, heading in headings.items():
        if table[column].notna().any():
            cells = table[column].map(number)
            if f"{column}_low" in table:
                low, high = table[f"{column}_low"], table[f"{column}_high"]
                cells += (" [" + low.map(number) + ", " + high.map(number) + "]").where(low.notna(), "")
            columns[heading] = cells
    return pd.DataFrame(columns)


def number(value: Any) -> str:
    if isinstance(value, str):
        return value
    if not math.isfinite(value):
        return "unsolved" if value > 0 else ""
    return (
        f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}" if abs(value) >= 100 else f"{round(value, 4) + 0:.3g}"
    )


def as_markdown(table: pd.DataFrame) -> str:
    def escaped(cell: str) -> str:
        return re.sub(r"([\\`*_<>|&$~]|\](?=[(\[]))", r"\\\1", " ".join(cell.split()))

    rows = [list(map(escaped, table.columns)), ["---"] * len(table.columns), *table.map(escaped).to_numpy()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def as_latex(table: pd.DataFrame) -> str:
    """Needs the booktabs package."""

    def line(cells: Any) -> str:
        return " & ".join(" ".join(cell.split()).translate(str.maketrans(_LATEX)) for cell in cells) + r" \\"

    start = r"\begin{tabular}{l" + "r" * (len(table.columns) - 1) + "}"
    body = map(line, table.to_numpy())
    return "\n".join(
        [start, r"\toprule", line(table.columns), r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""]
    )
