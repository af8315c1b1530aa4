"""The keys that a search varies, and their ranges."""

import math
import tomllib
from collections.abc import Iterator, Mapping
from importlib import resources
from numbers import Real
from typing import Any, NamedTuple, Self

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import model_validator

from tfq_vqdqn.common.settings import Count, Number, Settings, suggest
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.configs.tables import dotted_key
from tfq_vqdqn.rl.value_agent import ValueAgent

# A trial cannot choose how it is judged.
_FIXED = ("seed", "preset", "engine", "description", "test", "evaluation.env")


class SearchOptions(Settings):
    """The keys of a [search] table that are not ranges.

    Attributes:
        max_parameters: Larger models are not trained, and do not count as trials.
        defaults: Whether to search the usual keys too.
        sampled: Whether to score a policy with its actions sampled, for a task whose best play is random.
    """

    max_parameters: Count | None = None
    defaults: bool = True
    sampled: bool = False


class _Range(Settings):
    low: Number
    high: Number
    log: bool = False

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            order = "0 < low < high" if self.log else "low < high"
            raise ValueError(f"needs {order}, got {self.low:g} and {self.high:g}")
        return self


class Dimension(NamedTuple):
    """One key's range. Optuna chooses a number, which is an index into `choices` if there are any."""

    distribution: BaseDistribution
    choices: list[Any] | None = None

    def value(self, chosen: Any) -> Any:
        if self.choices:
            return self.choices[chosen]
        if isinstance(self.distribution, FloatDistribution):
            return _rounded(chosen, self.distribution)
        return chosen

    def examples(self) -> list[Any]:
        return self.choices or [self.distribution.low, self.distribution.high]  # type: ignore[attr-defined]


Space = dict[str, Dimension]


def _rounded(value: float, bounds: FloatDistribution) -> float:
    """To three significant digits, or as many more as leave the range a hundred different values."""
    width = value * math.log(bounds.high / bounds.low) if bounds.log else bounds.high - bounds.low
    scale = min(abs(value), width) or width
    decimals = 2 - math.floor(math.log10(scale))
    return min(max(round(value, decimals), bounds.low), bounds.high)


def given_space(table: Mapping[str, Any]) -> Space:
    space = {key: _dimension(key, entry) for key, entry in _entries(table)}
    for key in space:
        if any(f"{key}.".startswith(f"{fixed}.") for fixed in _FIXED):
            raise ValueError(f"search.{key}: this cannot be searched; set it in the config")
    return space


def usual_space(config: Config, held: list[str]) -> Space:
    """For a checked config. Keys that are `held`, or lie in or above one that is, are left out."""
    tables = tomllib.loads((resources.files(__package__) / "spaces.toml").read_text(encoding="utf-8"))
    ranges = _algorithm_ranges(config.algorithm)
    if config.has_network:
        ranges |= dict(_entries(tables["with_network" if config.algorithm.needs_gradients else "without_gradients"]))
    if config.has_network or getattr(config.algorithm, "optimizer", None):
        ranges |= dict(_entries(tables["with_optimizer"]))
    if issubclass(config.algorithm, ValueAgent):
        ranges |= _exploration(config, held)
    if config.has_network:
        groups = config.optimizer.learning_rates
        ranges |= {
            f"optimizer.learning_rates.{group}": {"low": rate / 10, "high": rate * 10, "log": True}
            for group, rate in groups.items()
            if group == "critic" or not config.classical_twin
        }
    if config.has_network and config.model.kind == "recurrent":
        ranges |= dict(_entries(tables["with_memory"]))
    if config.has_network and not config.classical_twin:
        ranges |= dict(_entries(tables["model"].get(config.model.kind, {})))
        if layers := getattr(config.model, "layers", None):
            ranges["model.layers"] = {"low": max(1, layers // 2), "high": max(4, layers + layers // 2)}
        if config.model.kind == "circuit" and not config.model.output_scale:
            ranges["model.output_scale"] = [False, True]
    free = (key for key in ranges if not any(_overlap(key, other) for other in held))
    return {key: _dimension(key, ranges[key]) for key in free}


def _algorithm_ranges(algorithm: Any) -> dict[str, Any]:
    """The `search_space` of the class, on top of those of its bases."""
    ranges: dict[str, Any] = {}
    for base in reversed(algorithm.__mro__):
        ranges |= vars(base).get("search_space", {})
    for name in ranges.keys() - algorithm.Options.model_fields.keys():
        hint = suggest(name, algorithm.Options.model_fields)
        raise ValueError(f"{algorithm.__name__}.search_space names {name!r}, which is not a hyperparameter; {hint}")
    return {f"agent.{name}": entry for name, entry in ranges.items() if entry is not None}


def _exploration(config: Config, held: list[str]) -> dict[str, Any]:
    """A linear schedule over a share of the budget; or the user's own, if they name any part of it."""
    if any(key.startswith("agent.exploration") for key in held):
        return {}
    budget, per = (config.train.steps, "step") if config.train.steps else (config.train.episodes, "episode")
    durations = sorted({max(1, round((budget or 1) * share)) for share in (0.03, 0.1, 0.3, 0.6)})
    ranges = {"kind": ["linear"], "per": [per], "duration": durations, "end": [0.01, 0.05, 0.2]}
    return {f"agent.exploration.{key}": values for key, values in ranges.items()}


def _overlap(key: str, other: str) -> bool:
    """Whether the dotted keys are equal, or one lies within the other."""
    return f"{key}.".startswith(f"{other}.") or other.startswith(f"{key}.")


def _entries(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, entry in table.items():
        if isinstance(entry, Mapping) and not {"low", "high"} & {str(name).lower() for name in entry}:
            yield from _entries(entry, f"{prefix}{key}.")
        else:
            yield dotted_key(f"{prefix}{key}"), entry


def _dimension(key: str, entry: Any) -> Dimension:
    if isinstance(entry, Mapping):
        entry = {name.lower(): value for name, value in entry.items()}
        try:
            bounds = _Range(**entry)
        except ValueError as cause:
            raise ValueError(f"search.{key}: {cause}") from None
        if isinstance(entry["low"], int) and isinstance(entry["high"], int):
            return Dimension(IntDistribution(entry["low"], entry["high"], bounds.log))
        return Dimension(FloatDistribution(bounds.low, bounds.high, bounds.log))
    if not isinstance(entry, list | tuple | range) or not entry:
        raise ValueError(f"search.{key}: give a list of values, or a range as {{ low = 1, high = 8 }}, got {entry!r}")
    if all(isinstance(value, Real) and not isinstance(value, bool) for value in entry):
        return Dimension(IntDistribution(0, len(entry) - 1), sorted(entry))  # so that neighbours count as alike
    return Dimension(CategoricalDistribution(range(len(entry))), list(entry))
