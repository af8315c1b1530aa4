"""Reads a study's folder, or a single run's, into tables."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from tfq_vqdqn.experiments import folder
from tfq_vqdqn.experiments.config import Config
from tfq_vqdqn.experiments.studies import MANIFEST
from tfq_vqdqn.experiments.study_worker import FAILURE

_NUMBERS = [
    "parameters",
    "mean_return",
    "steps_to_solve",
    "episodes_to_solve",
    "steps",
    "episodes",
    "evaluation_steps",
    "circuit_evaluations",
    "fit_seconds",
]
_RUN_COLUMNS = ["variant", "seed", "status", "engine", "solved", *_NUMBERS, "error", "folder"]
_DEVICE_COLUMNS = ["variant", "seed", "device", "shots", "mean_return", "changed_share", "depth", "two_qubit_gates"]


@dataclass(frozen=True)
class Results:
    """A run's `status` is "finished", "failed" or "missing". In `devices`, 0 shots means exact values."""

    folder: Path
    title: str
    configs: dict[str, Config]
    runs: pd.DataFrame
    devices: pd.DataFrame

    def of(self, variant: str) -> pd.DataFrame:
        """The variant's runs that were attempted. Those that failed count as unsolved."""
        return self.runs[(self.runs["variant"] == variant) & (self.runs["status"] != "missing")]


def read_results(path: Path) -> Results:
    if (path / MANIFEST).exists():
        manifest = folder.read_json(path / MANIFEST)
        seeds = range(manifest["first_seed"], manifest["first_seed"] + manifest["seeds"])
        title, configs = (
            manifest["title"],
            {entry["name"]: Config(**entry["config"]) for entry in manifest["variants"]},
        )
        places = [(e["name"], seed, f"{e['folder']}/seed-{seed}") for e in manifest["variants"] for seed in seeds]
    elif (path / folder.CONFIG).exists():
        title = path.resolve().name
        configs = {title: folder.read_config(path)}
        places = [(title, configs[title].seed, ".")]
    else:
        raise ValueError(f"{path} is neither a study nor a run: it has no {MANIFEST} or {folder.CONFIG}")

    runs, devices = [], []
    for variant, seed, place in places:
        row: dict[str, Any] = {"variant": variant, "seed": seed, "folder": place, "status": "missing"}
        if (path / place / folder.RESULT).exists():
            row |= {**folder.read_json(path / place / folder.RESULT), "status": "finished"}
            devices += [{**row, **tested, "shots": tested["shots"] or 0} for tested in row["devices"]]
        elif (path / place / FAILURE).exists():
            row |= {"status": "failed", "error": folder.read_json(path / place / FAILURE)["error"]}
        runs.append({**row, "solved": bool(row.get("solved"))})
    table = pd.DataFrame(runs, columns=_RUN_COLUMNS).astype(dict.fromkeys(_NUMBERS, float))
    return Results(path, title, configs, table, pd.DataFrame(devices, columns=_DEVICE_COLUMNS))
