"""The files of a run folder."""

import csv
import io
import json
import platform
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tomli_w

from tfq_vqdqn.common.files import MODEL_FILE, VERSIONS
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.configs.sources import read_toml
from tfq_vqdqn.experiments.configs.tables import normalised
from tfq_vqdqn.experiments.runs.formats import FORMAT, migrated
from tfq_vqdqn.models.engines import has_tfq

CONFIG, EPISODES, CHECKPOINT = "config.toml", "episodes.csv", "checkpoint.keras"
# Written last, so it marks a finished run.
RESULT = "result.json"
_LIBRARIES = (
    "tfq_vqdqn tensorflow tensorflow-quantum tf-keras cirq-core sympy gymnasium qiskit qiskit-aer "
    "qiskit-ibm-runtime numba numpy"
)


class Damaged(ValueError):
    """A file that cannot be what the package wrote."""


def opening_files(config: Config) -> dict[str, str]:
    """The text of each file that is written before training, by name."""
    return {
        VERSIONS: as_json({"python": platform.python_version(), **library_versions()}),
        CONFIG: tomli_w.dumps(config.to_table()),
    }


def closing_files(log: Mapping[str, Sequence[Any]], result: Mapping[str, Any]) -> dict[str, str]:
    """The text of each file that is written after the final test, in the order of writing."""
    table = io.StringIO()
    rows = ((episode, *row) for episode, row in enumerate(zip(*log.values(), strict=True)))
    csv.writer(table, lineterminator="\n").writerows([("episode", *log), *rows])
    return {EPISODES: table.getvalue(), RESULT: as_json(result)}


def as_json(content: Mapping[str, Any]) -> str:
    return json.dumps({"format": FORMAT, **content}, indent=1, allow_nan=False, ensure_ascii=False) + "\n"


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        newer = content["format"] > FORMAT
    except (ValueError, KeyError, TypeError):
        raise Damaged(f"{path} is truncated, damaged, or not from tfq_vqdqn") from None
    if newer:
        raise ValueError(f"{path} has format {content['format']}, which is newer than {FORMAT}; upgrade tfq_vqdqn")
    return dict(content)


def read_result(folder: Path) -> dict[str, Any]:
    """The content of result.json, with the keys and meanings of the present format."""
    return migrated(read_json(folder / RESULT))


def is_stored_config(source: Any) -> bool:
    """Whether this is the config file of a run folder."""
    return isinstance(source, str | Path) and Path(source).name == CONFIG and Path(source).with_name(VERSIONS).exists()


def read_config(folder: Path) -> Config:
    """A stored config is complete, so reading it follows no preset, makes no environment and imports nothing."""
    if not (folder / CONFIG).is_file() or not (folder / VERSIONS).is_file():
        raise ValueError(f"{folder} is not a run folder: it lacks {CONFIG} or {VERSIONS}")
    read_json(folder / VERSIONS)
    return Config(**normalised(read_toml(folder / CONFIG)))


def is_finished(folder: Path) -> bool:
    """Whether the run's results are all there. A crash of the machine can leave empty files."""
    try:
        whole = all((folder / name).stat().st_size for name in (CONFIG, VERSIONS, EPISODES, MODEL_FILE))
        return whole and "mean_return" in read_json(folder / RESULT)
    except (FileNotFoundError, Damaged):
        return False


def read_versions(folder: Path) -> dict[str, str]:
    """The versions of the libraries with which the run was made."""
    return {name: number for name, number in read_json(folder / VERSIONS).items() if name not in ("format", "python")}


def read_finished_config(folder: Path) -> Config:
    config = read_config(folder)
    if not (folder / MODEL_FILE).exists():
        raise ValueError(f"the run in {folder} has no {MODEL_FILE}: finish it with `vqdqn train --resume --out DIR`")
    return config


def read_episodes(folder: Path) -> Any:
    """The episodes as a pandas table."""
    import pandas as pd

    try:
        table = pd.read_csv(folder / EPISODES, index_col="episode", encoding="utf-8-sig", float_precision="round_trip")
        has_every_row = len(table) == read_json(folder / RESULT)["episodes"]
        whole = has_every_row and table[["return", "steps", "finished"]].notna().all(axis=None)
    except (ValueError, KeyError):
        whole = False
    if not whole:
        raise ValueError(f"{folder / EPISODES} is truncated or damaged")
    return table


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES.split() if has_tfq() or name != "tensorflow-quantum"}
