"""Tables as CSV, Markdown and plain text. Users' names stay text in each."""

import math
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd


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
    """To three or four digits. An infinite cost means that the task was not solved."""
    if value is None or isinstance(value, str):
        return value or ""
    if not math.isfinite(value):
        return "unsolved" if value > 0 else ""
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    if abs(value) >= 100:
        return f"{value:.4g}"
    return f"{round(value, 12) + 0:.3g}"  # adding 0 turns -0.0 into 0.0


def setting_text(value: Any) -> str:
    """An axis's value in full, since rounding could make two of them look alike."""
    return f"{value:.10g}" if isinstance(value, float) and not math.isnan(value) else number(value)


def as_markdown(table: pd.DataFrame) -> str:
    def escaped(cell: str) -> str:
        return re.sub(r"([\\`*_<>|&$~]|\](?=[(\[]))", r"\\\1", " ".join(cell.split()))

    rows = [list(map(escaped, table.columns)), ["---"] * len(table.columns), *table.map(escaped).to_numpy()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
