"""Configs as plain tables: their keys, and how one is laid over another."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tfq_vqdqn.algorithms.kinds import KINDS
from tfq_vqdqn.algorithms.options import AgentOptions
from tfq_vqdqn.experiments.configs.references import as_reference

Table = dict[str, Any]

_DEFAULT_KINDS = {"agent": "dqn", "model": "circuit", "optimizer": "rmsprop", "exploration": "exponential"}
# What a table keeps when its kind changes.
_SHARED_KEYS = {
    "gamma",
    "exploration",
    "max_episode_steps",
    "learning_rate",
    "learning_rates",
    "loss",
    "rescale",
    "masks",
}
# Giving one of a pair replaces the other.
_ALTERNATIVES = dict.fromkeys(("train", "evaluation", "test"), ("episodes", "steps")) | {
    "model": ("hidden", "parameters")
}
# Tables whose keys are the user's own words, so that their case matters.
_VERBATIM = ("options", "variants", "axes", "search")


def normalised(table: Mapping[str, Any]) -> Table:
    """Keys in lower case, and dotted keys as nested tables."""
    result: Table = {}
    for key, value in table.items():
        head, dot, rest = str(key).partition(".")
        head = head.strip().lower()
        value = {rest: value} if dot else value
        if isinstance(value, Mapping):
            value = dict(value) if head in _VERBATIM else normalised(value)
            value = overlaid(result[head], value) if isinstance(result.get(head), dict) else value
        elif head in result:
            raise ValueError(f"the key {head!r} is given twice")
        result[head] = value
    return result


def dotted_key(key: str) -> str:
    """In lower case, but for the name of one of the user's own options."""
    section, options, own = re.split(r"(?i)(\.options\.|$)", key, maxsplit=1)
    return f"{section}{options}".lower() + own


def dotted_keys(table: Table, prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        yield from dotted_keys(value, f"{prefix}{key}.") if isinstance(value, dict) and value else [f"{prefix}{key}"]


def bare_name(reference: object) -> str:
    """Without the module in which it is found."""
    return (as_reference(reference) if callable(reference) else str(reference)).rpartition(":")[2]


def kind_of(table: Table, section: str) -> str:
    entries = table.get(section)
    return str(
        entries.get("kind", _DEFAULT_KINDS[section]) if isinstance(entries, dict) else _DEFAULT_KINDS[section]
    ).lower()


def overlaid(base: Table, layer: Table) -> Table:
    result = dict(base)
    for key, value in layer.items():
        old = result.get(key)
        if isinstance(value, dict) and isinstance(old, dict) and (value or key != "learning_rates"):
            if key in _DEFAULT_KINDS and "kind" in value and kind_of(layer, key) != kind_of(base, key):
                old = {name: old[name] for name in old.keys() & _SHARED_KEYS}
                if kind_of(layer, key) == "custom":
                    old = {}
                if key == "agent":
                    fields = getattr(KINDS.get(kind_of(layer, key)), "options_class", AgentOptions).model_fields
                    old = {name: entry for name, entry in old.items() if name in fields and name != "learning_rate"}
            elif key == "model" and bare_name(value.get("factory", old.get("factory"))) != bare_name(
                old.get("factory")
            ):
                old = {"kind": "custom"}
            elif key == "env" and bare_name(value.get("id", old.get("id"))) != bare_name(old.get("id")):
                old = {}
            if value.keys() & set(pair := _ALTERNATIVES.get(key, ())):
                old = {name: entry for name, entry in old.items() if name not in pair}
            value = overlaid(old, value)
        result[key] = value
    return result
