"""Tables as LaTeX that fits the page. Users' names stay text."""

import re
import textwrap
import unicodedata

import pandas as pd

_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)


def _greek_letter(name: str) -> str:
    case = "CAPITAL" if name.istitle() else "SMALL"
    return unicodedata.lookup(f"GREEK {case} LETTER {name.replace('mbda', 'mda')}")  # Unicode spells it "lamda"


_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        **{_greek_letter(name): f"$\\{name}$" for name in _GREEK_NAMES.split()},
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
)
# Past this many lines a table does not fit a page.
_MOST_LINES = 40
# In points, for the article class at 10 pt, whose lines are among the shortest.
_LINE_WIDTH, _CHARACTER_WIDTH, _CAPITAL_WIDTH, _COLUMN_GAP = 345, 5.1, 7.5, 12
_LONGEST_TEXT, _LONGEST_HEADING = 26, 10


def as_latex(table: pd.DataFrame) -> str:
    """Needs the booktabs package, and longtable if it has more than 40 lines.

    Headings and long text take several lines. A table that is still too wide is split into parts, one below the
    other, which each repeat the columns that tell the rows apart.
    """
    keys = _key_columns(table)
    if _width(table) > _LINE_WIDTH and _width(table[keys]) > 0.6 * _LINE_WIDTH:
        table, keys = table.copy(), ["#"]
        table.insert(0, "#", [str(row + 1) for row in range(len(table))], allow_duplicates=True)
    parts = [list(keys)]
    for name in table.columns[len(keys) :]:
        if len(parts[-1]) > len(keys) and _width(table[[*parts[-1], name]]) > _LINE_WIDTH:
            parts.append(list(keys))
        parts[-1].append(name)
    return "\\par\\medskip\\noindent\n".join(_tabular(table[part]) for part in parts)


def _key_columns(table: pd.DataFrame) -> list[str]:
    """The fewest leading columns in which all rows differ."""
    names = list(table.columns)
    return next((names[:count] for count in range(1, len(names)) if not table[names[:count]].duplicated().any()), names)


def _is_numeric(column: pd.Series) -> bool:
    return bool(column.str.fullmatch(r"[-+\d.,e \[\]]*|unsolved").all())


def _lines(column: pd.Series) -> list[list[str]]:
    """The lines of the heading and of each cell."""
    cells = [" ".join(cell.split()) for cell in column]
    if _is_numeric(column):
        body = [[cell] for cell in cells]
    else:
        body = [textwrap.wrap(cell, _LONGEST_TEXT) or [""] for cell in cells]
    longest = max([_LONGEST_HEADING, *(len(line) for lines in body for line in lines)])
    return [textwrap.wrap(str(column.name), longest, break_long_words=False) or [""], *body]


def _width(table: pd.DataFrame) -> float:
    def text_width(text: str) -> float:
        return sum(_CAPITAL_WIDTH if letter.isupper() or letter in "mw=-%&" else _CHARACTER_WIDTH for letter in text)

    return sum(_COLUMN_GAP + max(text_width(line) for cell in _lines(table[name]) for line in cell) for name in table)


def _tabular(table: pd.DataFrame) -> str:
    sides = ["r" if _is_numeric(table[name]) else "l" for name in table]
    heading, *rows = zip(*(_lines(table[name]) for name in table), strict=True)

    def row_text(cells: tuple[list[str], ...], anchor: str) -> str:
        return " & ".join(_cell(lines, side, anchor) for lines, side in zip(cells, sides, strict=True)) + r" \\"

    is_long = sum(max(map(len, row)) for row in rows) > _MOST_LINES
    kind = "longtable" if is_long else "tabular"
    head = [rf"\begin{{{kind}}}{{{''.join(sides)}}}", r"\toprule", row_text(heading, "b"), r"\midrule"]
    if is_long:
        head.append(r"\endhead")
    return "\n".join([*head, *(row_text(row, "t") for row in rows), r"\bottomrule", rf"\end{{{kind}}}", ""])


def _cell(lines: list[str], side: str, anchor: str) -> str:
    escaped = [re.sub(r"(?<![\w.-])-(?=\d)", "$-$", line.translate(_ESCAPES)) for line in lines]
    if len(escaped) == 1:
        return escaped[0]
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}" + r"\\ ".join(escaped) + r"\end{tabular}"
