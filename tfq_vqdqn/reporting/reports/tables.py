"""Tables as CSV, Markdown and LaTeX. Users' names stay text in each."""

import math
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import pandas as pd

_GREEK = {
    unicodedata.lookup(
        f"GREEK {'CAPITAL' if name.istitle() else 'SMALL'} LETTER {name.replace('mbda', 'mda')}"
    ): f"\\{name}"
    for name in [
        "alpha",
        "beta",
        "gamma",
        "delta",
        "epsilon",
        "zeta",
        "eta",
        "theta",
        "iota",
        "kappa",
        "lambda",
        "mu",
        "nu",
        "xi",
        "pi",
        "rho",
        "sigma",
        "tau",
        "upsilon",
        "phi",
        "chi",
        "psi",
        "omega",
        "Gamma",
        "Delta",
        "Theta",
        "Lambda",
        "Xi",
        "Pi",
        "Sigma",
        "Phi",
        "Psi",
        "Omega",
    ]
}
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
    "−": "$-$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "≈": r"$\approx$",
}
_LATEX |= {letter: f"${name}$" for letter, name in _GREEK.items()}
# Past this many rows a table does not fit a page.
_LONG_TABLE = 40


def as_csv(table: pd.DataFrame) -> str:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""

    def guarded(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell

    return str(table.map(guarded).to_csv(index=False, float_format="%.10g", lineterminator="\n"))


def readable(table: pd.DataFrame, headings: Mapping[str, str]) -> pd.DataFrame:
    """The named columns as text, each with its interval. Columns with no values are left out."""
    columns = {}
    for column, heading in headings.items():
        if column in table and table[column].notna().any():
            cells = table[column].map(number).astype(str)
            if f"{column}_low" in table:
                low, high = table[f"{column}_low"], table[f"{column}_high"]
                cells += (" [" + low.map(number) + ", " + high.map(number) + "]").where(low.notna(), "")
            columns[heading] = cells
    return pd.DataFrame(columns)


def number(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if not math.isfinite(value):
        return "unsolved" if value > 0 else ""
    return (
        f"{value:,.0f}"
        if abs(value) >= 1000
        else f"{value:.4g}"
        if abs(value) >= 100
        else f"{round(value, 12) + 0:.3g}"
    )


def as_markdown(table: pd.DataFrame) -> str:
    def escaped(cell: str) -> str:
        return re.sub(r"([\\`*_<>|&$~]|\](?=[(\[]))", r"\\\1", " ".join(cell.split()))

    rows = [list(map(escaped, table.columns)), ["---"] * len(table.columns), *table.map(escaped).to_numpy()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def as_latex(table: pd.DataFrame) -> str:
    """Needs the booktabs package, and longtable if it has more than 40 rows."""

    def line(cells: Any) -> str:
        texts = (" ".join(cell.split()).translate(str.maketrans(_LATEX)) for cell in cells)
        return " & ".join(re.sub(r"(?<![\w.-])-(?=\d)", "$-$", text) for text in texts) + r" \\"

    kind, repeated = ("longtable", [r"\endhead"]) if len(table) > _LONG_TABLE else ("tabular", [])
    sides = "".join("r" if table[name].str.fullmatch(r"[-+\d.,e \[\]]*|unsolved").all() else "l" for name in table)
    head = [rf"\begin{{{kind}}}{{{sides}}}", r"\toprule", line(table.columns), r"\midrule", *repeated]
    return "\n".join([*head, *map(line, table.to_numpy()), r"\bottomrule", rf"\end{{{kind}}}", ""])
