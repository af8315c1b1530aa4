"""Configs as plain nested dicts, called tables as in TOML, and the one spelling of their keys."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

Table = dict[str, Any]

# The keys inside these tables are the user's own words, so their letter case and dots are kept.
_VERBATIM = ("options", "variants", "axes", "search")
# `evaluation = false` and the like remove the table that an earlier layer set.
REMOVABLE = ("device", "evaluation", "env")


def normalised(table: Mapping[str, Any]) -> Table:
    """The table with lower-case keys, dotted keys as nested tables, and short forms written out."""
    result: Table = {}
    for written, value in table.items():
        key, dot, rest = str(written).partition(".")
        key = key.strip().lower()
        value = _long_form(key, {rest: value} if dot else value)
        if isinstance(value, dict) and isinstance(result.get(key), dict):
            value = deep_merge(result[key], value)
        elif key in result and not isinstance(value, dict):
            raise ValueError(f"the key {key!r} is given twice")
        result[key] = value
    return result


def _long_form(key: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        table = dict(value) if key in _VERBATIM else normalised(value)
        if key == "env" and "factory" in table and "id" not in table:
            table["id"] = table.pop("factory")
        return table
    if key in REMOVABLE and str(value).lower() in ("false", "none"):
        return False
    if key == "env" and (isinstance(value, str) or callable(value)):
        return {"id": value}
    if key == "device" and isinstance(value, str):
        return {"name": value}
    return value


def deep_merge(base: Table, changes: Table) -> Table:
    """Tables that both have are merged. Any other value in `changes` replaces the one in `base`."""
    result = dict(base)
    for key, value in changes.items():
        both_are_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = deep_merge(base[key], value) if both_are_tables else value
    return result


def section(table: Table, key: str) -> Table:
    """The table under `key`, or an empty one if there is none. The schema reports a value of the wrong type."""
    value = table.get(key)
    return value if isinstance(value, dict) else {}


def dotted_key(key: str) -> str:
    """The key in lower case, except for the name of one of the user's own options."""
    start, options, own_name = re.split(r"(?i)(\.options\.|$)", key, maxsplit=1)
    return f"{start}{options}".lower() + own_name


def dotted_keys(table: Table, prefix: str = "") -> Iterator[str]:
    """The full key of every value in the table, such as "agent.exploration.end"."""
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from dotted_keys(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}"
