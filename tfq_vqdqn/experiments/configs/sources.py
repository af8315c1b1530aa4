"""Where configs come from: presets, TOML files, environment ids, and overrides on top of them."""

import tomllib
from collections.abc import Callable, Mapping
from functools import reduce
from importlib import resources
from pathlib import Path
from typing import Any

from tfq_vqdqn.algorithms.kinds import KINDS
from tfq_vqdqn.algorithms.options import POLICY_GROUPS
from tfq_vqdqn.common.files import VERSIONS
from tfq_vqdqn.common.settings import suggest
from tfq_vqdqn.experiments.configs.environments import known_env_id, make_env, registered_env_ids
from tfq_vqdqn.experiments.configs.general import dqn_settings, for_budget
from tfq_vqdqn.experiments.configs.schema import NETWORK_KEYS, Config
from tfq_vqdqn.experiments.configs.tables import Table, kind_of, normalised, overlaid
from tfq_vqdqn.rl.spaces.actions import actions_of
from tfq_vqdqn.rl.spaces.layout import Layout

# A preset, an environment's id or maker, a TOML file, or that file's content.
Source = str | Path | Mapping[str, Any] | Callable[..., Any]

MAX_FILE_BYTES = 2**20
_PRESETS = resources.files(__package__) / "presets"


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
    if isinstance(source, Path) or _is_file(name):
        return _beside(Path(name).parent, read_toml(Path(name)))
    if ":" in name or known_env_id(name):
        return {"preset": "default", "description": "", "env": {"id": name}}
    choices = [*preset_names(), *registered_env_ids()]
    hint = suggest(name, choices, fallback="see `vqdqn presets`")
    raise ValueError(f"{name!r} is not a preset, a .toml file or an environment id; {hint}")


def _beside(folder: Path, value: Any, key: str = "") -> Any:
    """Files that are named as a `preset`, also in variants and axes, are looked for beside the config."""
    if isinstance(value, dict):
        return {name: _beside(folder, entry, name.lower()) for name, entry in value.items()}
    if isinstance(value, list):
        return [_beside(folder, entry, key) for entry in value]
    return str(folder / value) if key == "preset" and _is_file(value) else value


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
    layers = [part for layer in (read_table(source), *overrides) for part in _with_its_file(normalised(layer))]
    table: Table = reduce(merge, layers, {})
    if any(layer.get("preset") == "default" for layer in layers) and "env" in table:
        general = _general_settings(reduce(merge, map(_without_default, layers), {}))
        table = {}
        for layer in layers:
            table = merge(merge(table, general) if layer.get("preset") == "default" else table, _without_default(layer))
    table.pop("search", None)  # only `tune` reads it
    return table


def _with_its_file(layer: Table) -> list[Table]:
    """A `preset` that is a file becomes a layer of its own."""
    if not _is_file(name := layer.get("preset")):
        return [layer]
    first = normalised(read_toml(path := Path(str(name))))
    if _is_file(first.get("preset")):
        raise ValueError(f"preset: {name} starts from a file itself, which cannot be followed further")
    if path.with_name(VERSIONS).exists():
        raise ValueError(f"preset: {name} belongs to a stored run: copy it elsewhere")
    first.pop("seed", None)
    return [first, {key: value for key, value in layer.items() if key != "preset"}]


def _is_file(name: object) -> bool:
    return str(name).lower().endswith(".toml")


def _without_default(layer: Table) -> Table:
    return {key: value for key, value in layer.items() if (key, value) != ("preset", "default")}


def _general_settings(own: Table) -> Table:
    """For what the user has set: the kinds of agent and model, and the environment."""
    with make_env(Config(env=own["env"]).env) as env:
        layout, actions = Layout.of(env.observation_space), actions_of(env)
    tables = {key: table for key, table in own.items() if isinstance(table, dict)}
    agent, model = tables.get("agent", {}), tables.get("model", {})
    kind = kind_of(own, "agent") if "kind" in agent or isinstance(actions, range) else "ppo"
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
        base = overlaid(base, preset(layer.pop("preset")))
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
    merged = overlaid(base, layer)
    if (kind := KINDS.get(kind_of(merged, "agent"))) and not kind.has_network:
        return {key: value for key, value in merged.items() if key not in NETWORK_KEYS or key in layer}
    if kind_of(merged, "model") != kind_of(base, "model") and isinstance(base.get("optimizer"), dict):
        inherited = {key: value for key, value in base["optimizer"].items() if key != "learning_rates"}
        rates = base["optimizer"].get("learning_rates", {})
        inherited["learning_rates"] = {name: rates[name] for name in POLICY_GROUPS if name in rates}
        return overlaid({**base, "optimizer": inherited}, layer)
    return merged
