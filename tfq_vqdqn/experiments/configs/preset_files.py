"""The presets: the TOML files in the folder `presets`."""

import tomllib
from importlib import resources

from tfq_vqdqn.common.settings import suggest
from tfq_vqdqn.experiments.configs.merging import merged
from tfq_vqdqn.experiments.configs.tables import Table

_PRESETS = resources.files(__package__) / "presets"


def preset_names() -> list[str]:
    return sorted(entry.name.removesuffix(".toml") for entry in _PRESETS.iterdir() if entry.name.endswith(".toml"))


def preset(name: object) -> Table:
    """The preset's table, on top of any preset that it starts from."""
    if str(name).lower() not in preset_names():
        raise ValueError(f"there is no preset {name!r}; {suggest(name, preset_names())}")
    table = tomllib.loads((_PRESETS / f"{str(name).lower()}.toml").read_text(encoding="utf-8"))
    start = preset(table.pop("preset")) if "preset" in table else {}
    return merged([start, table])
