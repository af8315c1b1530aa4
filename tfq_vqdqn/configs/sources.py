"""Where configs come from: presets, TOML files, environment ids, and overrides on top of them."""

import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from importlib import resources
from pathlib import Path
from typing import Any

from tfq_vqdqn.agents.kinds import KINDS
from tfq_vqdqn.agents.options import POLICY_GROUPS, AgentOptions
from tfq_vqdqn.configs.environments import known_env_id, make_env, registered_env_ids
from tfq_vqdqn.configs.general import dqn_settings, for_budget
from tfq_vqdqn.configs.references import as_reference
from tfq_vqdqn.configs.schema import NETWORK_KEYS, Config
from tfq_vqdqn.observations.actions import actions_of
from tfq_vqdqn.observations.layout import Layout
from tfq_vqdqn.settings import suggest

Table = dict[str, Any]
# A preset, an environment's id or maker, a TOML file, or that file's content.
Source = str | Path | Mapping[str, Any] | Callable[..., Any]

MAX_FILE_BYTES = 2**20
_PRESETS = resources.files(__package__) / "presets"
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


def preset_names() -> list[str]:
    return sorted(entry.name.removesuffix(".toml") for entry in _PRESETS.iterdir() if entry.name.endswith(".toml"))


def preset(name: object) -> Table:
    if str(name).lower() not in preset_names():
        raise ValueError(f"there is no preset {name!r}; {suggest(name, preset_names())}")
    return merge({}, tomllib.loads((_PRESETS / f"{str(name).lower()}.toml").read_text(encoding="utf-8")))


def read_table(source: Source) -> Table:
    """A preset, file or environment id as a table, whose own `preset` key is not yet followed."""
    if isinstance(source, Mapping):
        return dict(source)
    if callable(source):
        return {"preset": "default", "description": "", "env": {"id": source}}
    if not isinstance(source, str | Path):
        raise ValueError(
            f"expected a preset, a .toml file, a dict, or an environment's id or class, got {source!r:.80}"
        )
    name = str(source)
    if isinstance(source, str) and name.lower() in preset_names():
        return {"preset": name}
    if isinstance(source, Path) or name.lower().endswith(".toml"):
        return read_toml(Path(name))
    if ":" in name or known_env_id(name):
        return {"preset": "default", "description": "", "env": {"id": name}}
    choices = [*preset_names(), *registered_env_ids()]
    hint = suggest(name, choices, fallback="see `vqdqn presets`")
    raise ValueError(f"{name!r} is not a preset, a .toml file or an environment id; {hint}")


def read_toml(path: Path) -> Table:
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than a config may be ({MAX_FILE_BYTES >> 20} MiB)")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it again as UTF-8") from None
    except tomllib.TOMLDecodeError as cause:
        raise ValueError(f"{path} is not valid TOML: {cause}") from None


def load_config(source: Source, *overrides: Mapping[str, Any]) -> Config:
    return Config(**load_table(source, *overrides))


def load_table(source: Source, *overrides: Mapping[str, Any]) -> Table:
    """The preset "default" stands for the general settings of whichever kind of agent the config ends up with."""
    layers = [normalised(layer) for layer in (read_table(source), *overrides)]
    table: Table = reduce(merge, layers, {})
    if any(layer.get("preset") == "default" for layer in layers) and "env" in table:
        general = _general_settings(reduce(merge, map(_without_default, layers), {}))
        table = {}
        for layer in layers:
            table = merge(merge(table, general) if layer.get("preset") == "default" else table, _without_default(layer))
    table.pop("search", None)  # only `tune` reads it
    return table


def _without_default(layer: Table) -> Table:
    return {key: value for key, value in layer.items() if (key, value) != ("preset", "default")}


def _general_settings(own: Table) -> Table:
    """For what the user has set: the kinds of agent and model, and the environment."""
    with make_env(Config(env=own["env"]).env) as env:
        layout, actions = Layout.of(env.observation_space), actions_of(env)
    tables = {key: table for key, table in own.items() if isinstance(table, dict)}
    agent, model = tables.get("agent", {}), tables.get("model", {})
    kind = _kind(own, "agent") if "kind" in agent or isinstance(actions, range) else "ppo"
    other = kind in KINDS.keys() - {"dqn"}
    settings = merge({}, {"preset": f"default-{kind}"} if other else dqn_settings(layout, len(actions), model))
    return merge(settings, for_budget(settings, tables.get("train", {})))


def stored_config(path: Path) -> Config:
    """A run folder's config, which is complete. Reading it follows no preset and makes no environment."""
    return Config(**normalised(read_toml(path)))


def parse_assignment(text: str) -> Table:
    """`key=value` from the command line. A value that is not TOML is taken as text."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ValueError(f"--set takes key=value, such as agent.gamma=0.9, got {text!r}")
    try:
        literal = value.strip().lower() if value.strip().lower() in ("true", "false") else value
        return {key.strip(): tomllib.loads(f"value = {literal}")["value"]}
    except tomllib.TOMLDecodeError:
        return {key.strip(): value.strip()}


def merge(base: Table, layer: Mapping[str, Any]) -> Table:
    """`layer` on top of `base`, or on top of the preset that it names. Its keys may be dotted."""
    layer = normalised(layer)
    if "preset" in layer:
        base = _merged(base, preset(layer.pop("preset")))
    for key in ("device", "evaluation"):
        if key in layer and str(layer[key]).lower() in ("false", "none"):
            del layer[key]
            base = {name: value for name, value in base.items() if name != key}
    if isinstance(layer.get("env"), str) or callable(layer.get("env")):
        layer["env"] = {"id": layer["env"]}
    elif isinstance(layer.get("env"), dict) and "factory" in layer["env"] and "id" not in layer["env"]:
        layer["env"]["id"] = layer["env"].pop("factory")
    if isinstance(layer.get("device"), str):
        layer["device"] = {"name": layer["device"]}
    merged = _merged(base, layer)
    if (kind := KINDS.get(_kind(merged, "agent"))) and not kind.has_network:
        return {key: value for key, value in merged.items() if key not in NETWORK_KEYS or key in layer}
    if _kind(merged, "model") != _kind(base, "model") and isinstance(base.get("optimizer"), dict):
        inherited = {key: value for key, value in base["optimizer"].items() if key != "learning_rates"}
        rates = base["optimizer"].get("learning_rates", {})
        inherited["learning_rates"] = {name: rates[name] for name in POLICY_GROUPS if name in rates}
        return _merged({**base, "optimizer": inherited}, layer)
    return merged


def normalised(table: Mapping[str, Any]) -> Table:
    """Keys in lower case, and dotted keys as nested tables."""
    result: Table = {}
    for key, value in table.items():
        head, dot, rest = str(key).partition(".")
        head = head.strip().lower()
        value = {rest: value} if dot else value
        if isinstance(value, Mapping):
            value = dict(value) if head in _VERBATIM else normalised(value)
            value = _merged(result[head], value) if isinstance(result.get(head), dict) else value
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


def _kind(table: Table, section: str) -> str:
    entries = table.get(section)
    return str(
        entries.get("kind", _DEFAULT_KINDS[section]) if isinstance(entries, dict) else _DEFAULT_KINDS[section]
    ).lower()


def _merged(base: Table, layer: Table) -> Table:
    result = dict(base)
    for key, value in layer.items():
        old = result.get(key)
        if isinstance(value, dict) and isinstance(old, dict) and (value or key != "learning_rates"):
            if key in _DEFAULT_KINDS and "kind" in value and _kind(layer, key) != _kind(base, key):
                old = {name: old[name] for name in old.keys() & _SHARED_KEYS}
                if _kind(layer, key) == "custom":
                    old = {}
                if key == "agent":
                    fields = getattr(KINDS.get(_kind(layer, key)), "options_class", AgentOptions).model_fields
                    old = {name: entry for name, entry in old.items() if name in fields and name != "learning_rate"}
            elif key == "model" and bare_name(value.get("factory", old.get("factory"))) != bare_name(
                old.get("factory")
            ):
                old = {"kind": "custom"}
            elif key == "env" and bare_name(value.get("id", old.get("id"))) != bare_name(old.get("id")):
                old = {}
            if value.keys() & set(pair := _ALTERNATIVES.get(key, ())):
                old = {name: entry for name, entry in old.items() if name not in pair}
            value = _merged(old, value)
        result[key] = value
    return result
