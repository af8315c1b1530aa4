"""A study file as variants and seeds."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import cloudpickle
import numpy as np
from pydantic import Field

from tfq_vqdqn.common.settings import Count, Settings, Whole
from tfq_vqdqn.common.user_code import is_library, place_in_user_code
from tfq_vqdqn.experiments.configs.code_identity import CodeIdentity, short_digest
from tfq_vqdqn.experiments.configs.environments import EnvMaker, env_maker
from tfq_vqdqn.experiments.configs.references import as_reference, code_of
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.configs.sources import Source, load_config, read_table
from tfq_vqdqn.experiments.configs.tables import Table, dotted_key, normalised
from tfq_vqdqn.experiments.runs.folder import is_stored_config
from tfq_vqdqn.experiments.studies.worker import Job

MAX_VARIANTS = 1000


class _StudyKeys(Settings):
    seeds: Annotated[Count, Field(le=100_000)] = 10
    first_seed: Whole = 0
    axes: dict[str, Any] = Field(default_factory=dict)
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)


STUDY_KEYS = tuple(_StudyKeys.model_fields)


@dataclass(frozen=True)
class Variant:
    """One config of a study, which runs on every seed.

    Attributes:
        group: Its name in the study's file, without the axes.
        axes: Its value on each axis, as a number or as text.
        data_digest: That of its environments' data. It is empty until a worker has played them, and for built-in ones.
    """

    name: str
    config: Config
    make_env: EnvMaker
    code: CodeIdentity
    group: str = ""
    axes: Table = field(default_factory=dict)
    data_digest: str = ""

    @property
    def may_read_data(self) -> bool:
        return self.code.has_outside_code

    @property
    def code_and_data(self) -> str:
        """One digest of both."""
        return short_digest(f"{self.code.digest}{self.data_digest}".encode()) if self.data_digest else self.code.digest

    def job(self, seed: int = 0, *arguments: Any) -> Job:
        """Its work is the config, the environment's maker, and any further `arguments`."""
        work = cloudpickle.dumps((self.config, self.make_env, *arguments))
        return Job(work, seed, self.code_and_data, self.code.modules)


class VariantMaker:
    """Makes variants from configs, and reads each piece of the user's code only once."""

    def __init__(self) -> None:
        self._identities: dict[tuple[int, ...], tuple[list[Any], CodeIdentity]] = {}

    def __call__(self, name: str, config: Config) -> Variant:
        maker = env_maker(*config.envs.values())
        code = [maker.source, *maker.wrappers]
        code += [held_out for held_out in maker.code.values() if held_out not in code]
        if config.has_network and config.model.kind == "custom":
            code.append(code_of(config.model.factory, "model.factory"))
        if not is_library(config.algorithm.__module__):
            code.append(config.algorithm)
        key = tuple(map(id, code))
        if key not in self._identities:
            self._identities[key] = code, CodeIdentity(*code)  # keeping the code keeps its ids from being reused
        return Variant(name, config, maker, self._identities[key][1])


@dataclass(frozen=True)
class Plan:
    title: str
    variants: list[Variant]
    seeds: range


def read_plan(source: Source, overrides: Mapping[str, Any], earlier: range | None) -> Plan:
    """Later layers win: the file's preset, a variant's preset, the file, the variant, the axes, `overrides`.

    The seeds of an `earlier` call on the same folder stay in the study, unless `overrides` gives their number.
    """
    if is_stored_config(source):
        raise ValueError(f"{source} belongs to a stored run: copy it elsewhere, without its seed, to study it")
    base, overrides = normalised(read_table(source)), normalised(overrides)
    seeds_are_overridden = "seeds" in overrides
    given = {key: layer.pop(key) for layer in (base, overrides) for key in STUDY_KEYS if key in layer}
    defaults: Table = {"first_seed": earlier.start, "seeds": len(earlier)} if earlier else {}
    keys = _StudyKeys(**defaults | given)
    if earlier and not seeds_are_overridden and keys.first_seed == earlier.start:
        keys = keys.replace(seeds=max(keys.seeds, len(earlier)))
    axes = dict(_axes(keys.axes))
    if max(1, len(keys.variants)) * math.prod(map(len, axes.values())) > MAX_VARIANTS:
        raise ValueError(f"the study has more than {MAX_VARIANTS} variants")
    own_name = Path(source).name.removesuffix(".toml") if isinstance(source, str | Path) else "study"

    make_variant = VariantMaker()
    variants: dict[str, Variant] = {}
    for group, changes in (keys.variants or {"": {}}).items():
        changes = normalised(changes)
        start = {**base, "preset": changes.pop("preset")} if "preset" in changes else base
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            parts = [group, *(f"{key}={value_text(value)}" for key, value in point.items())]
            name = ", ".join(filter(None, parts)) or own_name
            if name in variants:
                raise ValueError(f"the variant {name!r} appears twice")
            cells = {key: table_cell(value) for key, value in point.items()}
            first = {**start, "preset": point.pop("preset")} if "preset" in point else start
            layers: list[Table] = [{"engine": "auto"}, first, changes, point, overrides]
            if any("seed" in layer for layer in layers):
                raise ValueError("seed: a study takes seeds (how many) and first_seed, not seed")
            with _errors_naming(name):
                variants[name] = replace(make_variant(name, load_config(*layers)), group=group, axes=cells)
    seeds = range(keys.first_seed, keys.first_seed + keys.seeds)
    return Plan(str(base.get("description") or own_name), list(variants.values()), seeds)


def checked_variant(variant: Variant, among_variants: bool) -> Variant:
    from tfq_vqdqn.experiments.configs.checking import checked

    with _errors_naming(variant.name):
        return replace(variant, config=checked(variant.config, among_variants))


@contextmanager
def _errors_naming(variant: str) -> Iterator[None]:
    try:
        yield
    except ValueError as cause:
        if place_in_user_code(cause):
            raise
        raise ValueError(f"in the variant {variant!r}: {cause}") from None


def _axes(table: Table, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """TOML reads an unquoted dotted key as nested tables."""
    for key, values in table.items():
        if isinstance(values, Mapping):
            yield from _axes(dict(values), f"{prefix}{key}.")
        elif isinstance(values, list | tuple | range) and values:
            yield dotted_key(f"{prefix}{key}"), list(values)
        else:
            raise ValueError(f"axes.{prefix}{key}: an axis is a list of values, got {values!r}")


def table_cell(value: Any) -> Any:
    """A setting's value for a table: a number, or else text."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if type(value) in (int, float) else value_text(value)


def value_text(value: Any) -> str:
    value = as_reference(value) if callable(value) else value
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str).replace('"', "")
