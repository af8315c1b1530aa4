"""Reads a config from a preset, a TOML file, a dict or an environment, with overrides on top.

Each source is read once into layers, which `merging` makes into one table, which the schema then checks.
"""

import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tfq_vqdqn.common.files import VERSIONS
from tfq_vqdqn.common.settings import suggest
from tfq_vqdqn.experiments.configs.algorithms import imported
from tfq_vqdqn.experiments.configs.environments import how_to_name, known_env_id, registered_env_ids
from tfq_vqdqn.experiments.configs.general import general_settings
from tfq_vqdqn.experiments.configs.merging import merged
from tfq_vqdqn.experiments.configs.preset_files import preset, preset_names
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.configs.tables import Table, normalised, section

# A preset, an environment's id or maker, a TOML file, or that file's content.
Source = str | Path | Mapping[str, Any] | Callable[..., Any]

MAX_FILE_BYTES = 2**20
# Holds the place of `preset = "default"` among the layers, until the environment and the algorithm are known.
_GENERAL: Table = {}


def load_config(source: Source, *overrides: Mapping[str, Any]) -> Config:
    """The source with each of the overrides on top, checked against the schema."""
    return Config(**load_table(source, *overrides))


def load_table(source: Source, *overrides: Mapping[str, Any]) -> Table:
    """As `load_config`, but not yet checked, and without defaults."""
    layers = [layer for table in (read_table(source), *overrides) for layer in _layers(table)]
    table = merged(layers)
    if any(layer is _GENERAL for layer in layers):
        general = general_settings(table) if "env" in table else preset("default")
        table = merged(general if layer is _GENERAL else layer for layer in layers)
    table.pop("search", None)  # only `tune` reads it
    return table


def _layers(table: Mapping[str, Any]) -> Iterator[Table]:
    """What the table's `preset` stands for, and then the table itself."""
    layer = normalised(table)
    if "kind" in (agent := section(layer, "agent")):
        agent["kind"] = imported(agent["kind"])
    if "preset" in layer:
        name = layer.pop("preset")
        if _is_file(name):
            yield from _layers(_starting_file(Path(name)))
        else:
            yield _GENERAL if str(name).lower() == "default" else preset(name)
    yield layer


def _starting_file(path: Path) -> Table:
    table = normalised(read_toml(path))
    if _is_file(table.get("preset")):
        raise ValueError(f"preset: {path} starts from a file itself, which cannot be followed further")
    if path.with_name(VERSIONS).exists():
        raise ValueError(f"preset: {path} belongs to a stored run: copy it elsewhere")
    table.pop("seed", None)
    return table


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
        return _with_paths_from(Path(name).parent, read_toml(Path(name)))
    if ":" in name or known_env_id(name):
        return {"preset": "default", "description": "", "env": {"id": name}}
    hint = suggest(name, [*preset_names(), *registered_env_ids()], fallback="`vqdqn presets` lists the presets.")
    raise ValueError(f"{name!r} is not a preset, a .toml file or a registered environment; {hint} {how_to_name(name)}")


def _with_paths_from(folder: Path, value: Any, key: str = "") -> Any:
    """Makes each `preset` that is a file relative to the config's folder, also in variants and axes."""
    if isinstance(value, dict):
        return {name: _with_paths_from(folder, entry, name.lower()) for name, entry in value.items()}
    if isinstance(value, list):
        return [_with_paths_from(folder, entry, key) for entry in value]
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


def _is_file(name: object) -> bool:
    return str(name).lower().endswith(".toml")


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
