"""Merges the layers of a config into one table. It reads no file and runs none of the user's code."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

from tfq_vqdqn.experiments.configs.algorithms import AGENT_GROUPS, DEFAULT_KIND, algorithm_of, built_in_ancestor
from tfq_vqdqn.experiments.configs.references import bare_name
from tfq_vqdqn.experiments.configs.schema import unused_keys
from tfq_vqdqn.experiments.configs.tables import REMOVABLE, Table, deep_merge, section

_DEFAULT_KINDS = {"agent": DEFAULT_KIND, "model": "circuit", "optimizer": "rmsprop", "exploration": "exponential"}
# The keys that mean the same for every kind, so that a table keeps them when its kind changes.
_SHARED_KEYS = {
    "agent": {"gamma", "exploration", "max_episode_steps", "masks"},
    "model": {"rescale"},
    "optimizer": {"learning_rate", "learning_rates", "loss"},
    "exploration": set(),
}
# A layer that gives one of a pair removes the other.
_ALTERNATIVES = {
    "train": {"episodes", "steps"},
    "evaluation": {"episodes", "steps"},
    "test": {"episodes", "steps"},
    "model": {"hidden", "parameters"},
}


def merged(layers: Iterable[Table]) -> Table:
    """Later layers win. Each is normalised, and has no `preset` left to follow."""
    return reduce(_with_layer, layers, {})


def kind_of(table: Table, key: str) -> str:
    """The kind of the agent, model or optimizer that the table has under `key`."""
    return _kind(key, section(table, key))


def _kind(key: str, entries: Table) -> str:
    kind = entries.get("kind", _DEFAULT_KINDS[key])
    return bare_name(kind) if ":" in str(kind) else str(kind).lower()


def algorithm_in(agent: Table) -> Any:
    """The class that an `agent` table names, or None if it is not at hand."""
    return algorithm_of(agent.get("kind", DEFAULT_KIND))


def _with_layer(base: Table, layer: Table) -> Table:
    if "kind" in section(layer, "model") and kind_of(layer, "model") != kind_of(base, "model"):
        base = _without_rates_of_model(base)
    result = _overlaid(base, layer)
    if algorithm := algorithm_in(section(result, "agent")):
        # What the layer itself sets stays, so that the schema can refuse it.
        return {key: value for key, value in result.items() if key not in unused_keys(algorithm) or key in layer}
    return result


def _without_rates_of_model(table: Table) -> Table:
    """Another kind of model has other weight groups."""
    optimizer = section(table, "optimizer")
    if not (rates := section(optimizer, "learning_rates")):
        return table
    kept = {group: rate for group, rate in rates.items() if group in AGENT_GROUPS}
    return {**table, "optimizer": {**optimizer, "learning_rates": kept}}


def _overlaid(base: Table, layer: Table) -> Table:
    result = dict(base)
    for key, value in layer.items():
        if key in REMOVABLE and value is False:
            result.pop(key, None)
        elif not isinstance(value, dict):
            result[key] = value
        elif key == "options":
            result[key] = deep_merge(section(base, key), value)
        else:
            result[key] = _overlaid(_inherited(key, section(base, key), value), value)
    return result


def _inherited(key: str, old: Table, new: Table) -> Table:
    """What still applies of the `old` table under `key`, given a layer's changes to it."""
    if key == "learning_rates" and not new:
        return {}
    if key == "env" and _names_other_code(old, new, "id"):
        return {}
    if key in _DEFAULT_KINDS and "kind" in new and _kind(key, new) != _kind(key, old):
        return {name: value for name, value in old.items() if name in _kept_keys(key, old, new)}
    if key == "model" and _names_other_code(old, new, "factory"):
        return {"kind": "custom"}
    pair = _ALTERNATIVES.get(key, set())
    if pair & new.keys():
        return {name: value for name, value in old.items() if name not in pair}
    return old


def _kept_keys(key: str, old: Table, new: Table) -> set[str]:
    """Those that a table keeps when its kind changes."""
    if key != "agent":
        return set() if _kind(key, new) == "custom" else _SHARED_KEYS[key]
    if (algorithm := algorithm_in(new)) is None:
        return _SHARED_KEYS[key]
    options, ancestor = set(algorithm.Options.model_fields), built_in_ancestor(algorithm)
    # A subclass of DQN, say, keeps all the settings that a preset has for DQN.
    if ancestor and ancestor is built_in_ancestor(algorithm_in(old)):
        return options
    return options & _SHARED_KEYS[key]


def _names_other_code(old: Table, new: Table, key: str) -> bool:
    return bool(old) and key in new and bare_name(new[key]) != bare_name(old.get(key))
