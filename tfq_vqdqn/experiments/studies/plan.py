"""A study file as variants and seeds, all checked before anything runs."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from tfq_vqdqn.common.settings import Count, Settings, Whole
from tfq_vqdqn.common.user_code import place_in_user_code
from tfq_vqdqn.experiments.configs.code_identity import CodeIdentity
from tfq_vqdqn.experiments.configs.environments import EnvMaker, env_maker
from tfq_vqdqn.experiments.configs.references import as_reference, code_of
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.configs.sources import Source, load_config, read_table
from tfq_vqdqn.experiments.configs.tables import Table, dotted_key, normalised
from tfq_vqdqn.experiments.runs.folder import is_stored_config

MAX_VARIANTS = 1000


class _StudyKeys(Settings):
    seeds: Annotated[Count, Field(le=100_000)] = 10
    first_seed: Whole = 0
    axes: dict[str, Any] = Field(default_factory=dict)
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)


STUDY_KEYS = tuple(_StudyKeys.model_fields)


@dataclass(frozen=True)
class Variant:
    """`group` is its name in the study's file, and `axes` has its value on each axis, as a number or as text."""

    name: str
    config: Config
    make_env: EnvMaker
    code: CodeIdentity
    group: str = ""
    axes: Table = field(default_factory=dict)


class VariantMaker:
    """Reads each piece of the user's code only once."""

    def __init__(self) -> None:
        self._identities: dict[tuple[int, ...], tuple[list[Any], CodeIdentity]] = {}

    def __call__(self, name: str, config: Config) -> Variant:
        maker = env_maker(config.env)
        code = [maker.source, *maker.wrappers]
        if config.has_network and config.model.kind == "custom":
            code.append(code_of(config.model.factory, "model.factory"))
        if (key := tuple(map(id, code))) not in self._identities:
            self._identities[key] = code, CodeIdentity(*code)
        return Variant(name, config, maker, self._identities[key][1])


@dataclass(frozen=True)
class Plan:
    title: str
    variants: list[Variant]
    seeds: range


def plan_study(source: Source, overrides: Mapping[str, Any], earlier: range | None) -> Plan:
    """Later layers win: the file's preset, a variant's preset, the file, the variant, the axes, `overrides`.

    The seeds of an `earlier` call on the same folder stay in the study, unless `overrides` gives their number.
    """
    if is_stored_config(source):
        raise ValueError(f"{source} belongs to a stored run: copy it elsewhere, without its seed, to study it")
    base, overrides = normalised(read_table(source)), normalised(overrides)
    counted = "seeds" in overrides
    given = {key: layer.pop(key) for layer in (base, overrides) for key in STUDY_KEYS if key in layer}
    keys = _StudyKeys(**{"first_seed": earlier.start, "seeds": len(earlier), **given} if earlier else given)
    if earlier and not counted and keys.first_seed == earlier.start:
        keys = keys.replace(seeds=max(keys.seeds, len(earlier)))
    axes = dict(_axes(keys.axes))
    if max(1, len(keys.variants)) * math.prod(map(len, axes.values())) > MAX_VARIANTS:
        raise ValueError(f"the study has more than {MAX_VARIANTS} variants")
    own_name = Path(source).name.removesuffix(".toml") if isinstance(source, str | Path) else "study"

    configs: dict[str, Config] = {}
    places: dict[str, Table] = {}
    for label, variant in (keys.variants or {"": {}}).items():
        variant = normalised(variant)
        start = {**base, "preset": variant.pop("preset")} if "preset" in variant else base
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            name = (
                ", ".join(filter(None, [label, *(f"{key}={value_text(value)}" for key, value in point.items())]))
                or own_name
            )
            if name in configs:
                raise ValueError(f"the variant {name!r} appears twice")
            places[name] = {"group": label, "axes": {key: cell(value) for key, value in point.items()}}
            layers = [{"engine": "auto"}, start, variant, point, overrides]
            if "preset" in point:
                layers[1] = {**start, "preset": point.pop("preset")}
            if any("seed" in layer for layer in layers):
                raise ValueError("seed: a study takes seeds (how many) and first_seed, not seed")
            configs[name] = _naming(name, load_config, *layers)

    from tfq_vqdqn.experiments.configs.checking import checked

    make = VariantMaker()
    variants = [
        replace(make(name, _naming(name, checked, config, len(configs) > 1)), **places[name])
        for name, config in configs.items()
    ]
    return Plan(
        str(base.get("description") or own_name), variants, range(keys.first_seed, keys.first_seed + keys.seeds)
    )


def _naming(variant: str, function: Any, *arguments: Any) -> Config:
    try:
        config: Config = function(*arguments)
    except ValueError as cause:
        if place_in_user_code(cause):
            raise
        raise ValueError(f"in the variant {variant!r}: {cause}") from None
    return config


def _axes(table: Table, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """TOML reads an unquoted dotted key as nested tables."""
    for key, values in table.items():
        if isinstance(values, Mapping):
            yield from _axes(dict(values), f"{prefix}{key}.")
        elif isinstance(values, list | tuple | range) and values:
            yield dotted_key(f"{prefix}{key}"), list(values)
        else:
            raise ValueError(f"axes.{prefix}{key}: an axis is a list of values, got {values!r}")


def cell(value: Any) -> Any:
    """A setting's value for a table: a number, or else text."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if type(value) in (int, float) else value_text(value)


def value_text(value: Any) -> str:
    value = as_reference(value) if callable(value) else value
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str).replace('"', "")
