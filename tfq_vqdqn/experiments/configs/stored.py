"""A stored config never imports or calls code by itself: the user names each piece that it needs."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium as gym

from tfq_vqdqn.experiments.configs.environments import known_env_id
from tfq_vqdqn.experiments.configs.preset_files import preset, preset_names
from tfq_vqdqn.experiments.configs.references import as_reference, bare_name
from tfq_vqdqn.experiments.configs.tables import Table, section


class NeedsUserCode(ValueError):
    """`names` is what the user must pass as `code`. `algorithm` is the config's `agent.kind`."""

    def __init__(self, names: list[str], algorithm: str = "") -> None:
        self.algorithm = algorithm
        self.names = [name if ":" in name else f"MODULE:{name}" for name in names]
        self.reason = f"this run needs code of yours ({', '.join(names)}), and a stored folder imports nothing"
        super().__init__(f"{self.reason}. If you trust it, pass code={self.names!r}")


class CodeEntry(NamedTuple):
    """A place in a config's table that names code: `table[key]`."""

    table: Table
    key: str

    @property
    def name(self) -> str:
        return as_reference(self.table[self.key])


def code_entries(table: Table) -> Iterator[CodeEntry]:
    """Every entry that can lead to an import. A new key of that sort must be added here."""
    for holder in (table, section(table, "evaluation"), section(table, "test")):
        env = section(holder, "env")
        if "id" in env:
            yield CodeEntry(env, "id")
        wrappers = env.get("wrappers")
        for wrapper in wrappers if isinstance(wrappers, list) else []:
            if isinstance(wrapper, dict) and ":" in str(wrapper.get("name")):
                yield CodeEntry(wrapper, "name")
    if "factory" in (model := section(table, "model")):
        yield CodeEntry(model, "factory")
    agent = section(table, "agent")
    if callable(agent.get("kind")) or ":" in str(agent.get("kind")):
        yield CodeEntry(agent, "kind")


def code_names(table: Table) -> list[str]:
    return list(dict.fromkeys(entry.name for entry in code_entries(table)))


def put_in_code(table: Table, code: Sequence[Any]) -> list[str]:
    """Writes the code that the user names into a stored config's table, and returns the names that match no entry.

    Code that has moved to another module is matched by the rest of its name.
    """
    names, stored = [as_reference(each) for each in code], code_names(table)
    by_name = {name: name for name in names}
    moved = {bare_name(name): name for name in names if name not in stored}
    for entry in code_entries(table):
        entry.table[entry.key] = by_name.get(entry.name) or moved.get(bare_name(entry.name), entry.name)
    return [name for name in names if name not in code_names(table)]


def refuse_unnamed_code(table: Table, code: Sequence[Any]) -> None:
    """Raises unless the user has named, in `code`, all that running the table would import or call."""
    named = {as_reference(each) for each in code}
    unnamed = [entry for entry in code_entries(table) if entry.name not in named]
    missing = [entry.name for entry in unnamed if not _NEEDS_NO_NAMING[entry.key](entry.name)]
    if missing:
        raise NeedsUserCode(list(dict.fromkeys(missing)), str(section(table, "agent").get("kind")))


def _loaded(reference: str) -> Any:
    """What the reference names, if its module is already imported."""
    module, _, name = reference.rpartition(":")
    return vars(sys.modules[module]).get(name) if module in sys.modules else None


def _is_loaded_env_class(reference: str) -> bool:
    """Wrappers count too."""
    found = _loaded(reference)
    return isinstance(found, type) and issubclass(found, gym.Env)


def _is_known_env(reference: str) -> bool:
    if _loaded(reference) is not None:
        return _is_loaded_env_class(reference)
    module, _, name = reference.rpartition(":")
    return (not module or module in sys.modules) and known_env_id(name) is not None


def _is_factory_of_a_preset(reference: str) -> bool:
    return any(section(preset(name), "model").get("factory") == reference for name in preset_names())


_NEEDS_NO_NAMING: dict[str, Callable[[str], bool]] = {
    "id": _is_known_env,
    "name": _is_loaded_env_class,
    "factory": _is_factory_of_a_preset,
    "kind": lambda reference: False,
}
