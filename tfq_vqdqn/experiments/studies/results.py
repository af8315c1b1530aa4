"""Reads a study's folder, or a single run's, into tables."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.runs import folder
from tfq_vqdqn.experiments.studies.study import MANIFEST, seeds_in
from tfq_vqdqn.experiments.studies.worker import FAILURE

_NUMBERS = [
    "parameters",
    "circuit_parameters",
    "classical_parameters",
    "critic_parameters",
    "trained_parameters",
    "mean_return",
    "sampled_return",
    "steps_to_solve",
    "all_steps_to_solve",
    "episodes_to_solve",
    "steps",
    "episodes",
    "evaluation_steps",
    "circuit_evaluations",
    "fit_seconds",
    "q_error",
    "optimal_share",
]
_RUN_COLUMNS = ["variant", "seed", "status", "engine", "path", "solved", *_NUMBERS, "error", "folder"]
_DEVICE_COLUMNS = [
    "variant",
    "seed",
    "device",
    "shots",
    "simulator",
    "mean_return",
    "changed_share",
    "policy_shift",
    "depth",
    "two_qubit_gates",
]


@dataclass(frozen=True)
class Results:
    """A run's `status` is "finished", "failed" or "missing". In `devices`, 0 shots means exact values.

    Where runs differ in library versions, each set of versions makes variants of its own, and `libraries` names
    each variant's. `axes` has a row for each variant, and `groups` gives each one's name without its axes.
    """

    folder: Path
    title: str
    configs: dict[str, Config]
    runs: pd.DataFrame
    devices: pd.DataFrame
    libraries: dict[str, str]
    axes: pd.DataFrame
    groups: dict[str, str]

    def with_axes(self, table: pd.DataFrame) -> pd.DataFrame:
        return _with_axes(table, self.axes)

    def of(self, variant: str) -> pd.DataFrame:
        """The variant's runs that were attempted. Those that failed count as unsolved."""
        return self._by_variant.get(variant, self.runs.iloc[:0])

    @cached_property
    def attempted(self) -> pd.DataFrame:
        return self.runs[self.runs["status"] != "missing"]

    @cached_property
    def _by_variant(self) -> dict[Any, pd.DataFrame]:
        return dict(list(self.attempted.groupby("variant")))


def read_results(path: Path) -> Results:
    if (path / MANIFEST).exists():
        manifest = folder.read_json(path / MANIFEST)
        title, seeds = manifest["title"], seeds_in(manifest)
        configs = {entry["name"]: Config(**entry["config"]) for entry in manifest["variants"]}
        entries = {entry["name"]: entry for entry in manifest["variants"]}
        places = [(e["name"], seed, f"{e['folder']}/seed-{seed}") for e in manifest["variants"] for seed in seeds]
    elif (path / folder.CONFIG).exists():
        title = path.resolve().name
        configs = {title: folder.read_config(path)}
        entries, places = {title: {}}, [(title, configs[title].seed, ".")]
    else:
        raise ValueError(f"{path} is neither a study nor a run: it has no {MANIFEST} or {folder.CONFIG}")

    runs = [_read_run(path, *place) for place in places]
    configs, libraries = _split_by_versions(runs, configs)
    entries = {run["variant"]: entries[place[0]] for run, place in zip(runs, places, strict=True)}
    axes = pd.DataFrame([entry.get("axes", {}) for entry in entries.values()], index=list(entries))
    axes = axes.rename(columns=lambda key: f"axes.{key}" if key in (*_RUN_COLUMNS, *_DEVICE_COLUMNS) else key)
    groups = {
        name: " ".join(filter(None, [entry.get("group"), libraries.get(name)])) for name, entry in entries.items()
    }
    devices = [row for run in runs if run.get("devices") for row in _device_rows(run, configs[run["variant"]])]
    for run in runs:  # a failed run is unsolved, and without a target a run is neither
        is_judged = configs[run["variant"]].target is not None and run["status"] != "missing"
        run["solved"] = bool(run.get("solved")) if is_judged else None
    table = pd.DataFrame(runs, columns=_RUN_COLUMNS).astype({**dict.fromkeys(_NUMBERS, float), "solved": "boolean"})
    tested = pd.DataFrame(devices, columns=_DEVICE_COLUMNS).astype({"changed_share": float, "policy_shift": float})
    return Results(path, title, configs, _with_axes(table, axes), _with_axes(tested, axes), libraries, axes, groups)


def _with_axes(table: pd.DataFrame, axes: pd.DataFrame) -> pd.DataFrame:
    """Puts a column for each axis after the first column, which names the variant."""
    if axes.columns.empty:
        return table
    return table.join(axes, on="variant")[["variant", *axes.columns, *table.columns[1:]]]


def _read_run(path: Path, variant: str, seed: int, place: str) -> dict[str, Any]:
    row = {"variant": variant, "seed": seed, "folder": place, "status": "missing"}
    if (path / place / folder.RESULT).exists():
        versions = folder.read_versions(path / place)
        return row | folder.read_result(path / place) | {"status": "finished", "versions": versions}
    if (path / place / FAILURE).exists():
        return row | {"status": "failed", "error": folder.read_json(path / place / FAILURE)["error"]}
    return row


def _split_by_versions(
    runs: list[dict[str, Any]], configs: dict[str, Config]
) -> tuple[dict[str, Config], dict[str, str]]:
    """Renames the runs' variants. Failed and missing runs go with the first finished one of their variant."""
    versions = pd.DataFrame([run["versions"] for run in runs if "versions" in run])
    differing = [name for name in versions if versions[name].nunique(dropna=False) > 1]
    if not differing:
        return configs, {}
    labels = [
        ", ".join(f"{name} {run['versions'].get(name, 'absent')}" for name in differing) if "versions" in run else ""
        for run in runs
    ]
    first: dict[str, str] = {}
    for run, label in zip(runs, labels, strict=True):
        if label:
            first.setdefault(run["variant"], label)
    split, libraries = {}, {}
    for run, own in zip(runs, labels, strict=True):
        label = own or first.get(run["variant"], "not run")
        config, run["variant"] = configs[run["variant"]], f"{run['variant']} ({label})"
        split[run["variant"]], libraries[run["variant"]] = config, label
    return split, libraries


def _device_rows(run: dict[str, Any], config: Config) -> list[dict[str, Any]]:
    """A device's name has all that tells it from the others, and one that is listed twice counts once."""
    rows, grid = {}, config.test.device_grid()
    for options, tested in zip(grid, run["devices"], strict=True):
        name = tested["device"]
        if options.seed is not None:
            name += f", seed {options.seed}"
        if len({other.simulator for other in grid}) > 1:
            name += f", {options.simulator}"
        tested["simulator"] = options.simulator
        rows[name, tested["shots"]] = {**run, **tested, "device": name, "shots": tested["shots"] or 0}
    return list(rows.values())
