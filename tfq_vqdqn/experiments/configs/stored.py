"""A stored config never imports or calls code by itself: the user names each piece that it needs."""

import sys
from collections.abc import Sequence
from typing import Any

import gymnasium as gym

from tfq_vqdqn.experiments.configs.environments import known_env_id
from tfq_vqdqn.experiments.configs.references import as_reference
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.configs.sources import preset, preset_names


class NeedsUserCode(ValueError):
    def __init__(self, names: list[str]) -> None:
        self.names = [name if ":" in name else f"MODULE:{name}" for name in names]
        self.reason = f"this run needs code of yours ({', '.join(names)}), and a stored folder imports nothing"
        super().__init__(f"{self.reason}. If you trust it, pass code={self.names!r}")


def code_in(config: Config, trains: bool) -> list[str]:
    """The references that may be the user's. Only training needs the model's factory."""
    factory = [config.model.factory] if trains and config.has_network and config.model.kind == "custom" else []
    return [config.env.id, *(wrapper.name for wrapper in config.env.wrappers if ":" in wrapper.name), *factory]


def with_named_code(config: Config, named: Sequence[Any], trains: bool) -> Config:
    """Raises unless `named` has all the code that the config needs.

    A name that the config lacks takes the place of the factory, if that has the same last part, or else of `env.id`.
    """
    names = list(map(as_reference, named))
    for name in names:
        custom = config.has_network and config.model.kind == "custom"
        if custom and name.rpartition(":")[2] == config.model.factory.rpartition(":")[2]:
            config = config.replace(model=config.model.replace(factory=name))
        elif name not in [wrapper.name for wrapper in config.env.wrappers]:
            config = config.replace(env=config.env.replace(id=name))
    if missing := [name for name in code_in(config, trains) if name not in names and not _is_at_hand(name, config)]:
        raise NeedsUserCode(missing)
    return config


def _is_at_hand(reference: str, config: Config) -> bool:
    """A registered environment, an environment or wrapper class that is already loaded, or a preset's own factory."""
    module, _, name = reference.rpartition(":")
    if reference is not config.env.id and any(
        preset(p).get("model", {}).get("factory") == reference for p in preset_names()
    ):
        return True
    if module and module not in sys.modules:
        return False
    found = vars(sys.modules[module]).get(name) if module else None
    if found is None:
        return reference is config.env.id and bool(known_env_id(name))
    return isinstance(found, type) and issubclass(found, gym.Env)
