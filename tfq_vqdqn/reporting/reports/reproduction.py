"""Reruns the paper's results, and says from the runs which of them hold."""

import tomllib
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from tfq_vqdqn.experiments.studies.results import Results, read_results
from tfq_vqdqn.experiments.studies.study import study
from tfq_vqdqn.reporting.reports.curves import CurveAxis
from tfq_vqdqn.reporting.reports.study_report import Section, write_report
from tfq_vqdqn.reporting.reports.summaries import summary
from tfq_vqdqn.reporting.reports.tables import number

SEEDS = 20
_RELIABLE, _NEAR = 0.9, 0.95
_PAPER, _TUNED = "the paper's settings", "VQ-DQN, basis encoding"
_NOISY = "radio-2 on Valencia"


class Reproduction(NamedTuple):
    verdicts: pd.DataFrame
    page: Path
    failed: int


def reproduce(out: Path, seeds: int | None = None, quick: bool = False, **options: Any) -> Reproduction:
    """`quick` only checks that everything runs: two seeds, two episodes and two sizes of the radio."""
    methods = tomllib.loads((resources.files(__package__) / "methods.toml").read_text(encoding="utf-8"))
    tasks = ["frozen-lake", *(f"radio-{channels}" for channels in ((2, 3) if quick else (2, 3, 4, 5)))]
    variants: dict[str, Any] = {}
    for task in tasks:
        variants[f"{task}: {_PAPER}"] = {"preset": f"paper-{task}"}
        for method, settings in methods.items():
            family, _, channels = task.partition("-")
            changes = (
                {**settings["radio"], "env.options.channels": int(channels)} if family == "radio" else settings["lake"]
            )
            variants[f"{task}: {method}"] = {"preset": task, **changes}
    # Each evaluation under noise is a run of Aer, so the paper's agent is only tested at the end.
    variants[f"{_NOISY}: {_PAPER}"] = {
        "preset": "paper-radio-2",
        "device": "valencia",
        "evaluation": False,
        "test.target": 100,
    }
    variants[f"{_NOISY}: {_TUNED}"] = {"preset": "radio-2", "device": "valencia", "evaluation.confirm": 5}
    title = "A quick check of the reproduction, not a result" if quick else "The paper's results, run again"
    shortened = {"train.episodes": 2, "test.episodes": 1} if quick else {}
    done = study(
        {"description": title, "variants": variants},
        out,
        seeds or (2 if quick else SEEDS),
        overrides=shortened,
        **options,
    )

    results = read_results(out)
    table = summary(results).set_index("variant")
    verdicts = _verdicts(results, table, [*tasks, _NOISY], quick)
    sections = [
        Section(
            "verdicts",
            "What reproduces",
            "Seeds whose returned agent plays greedily to the best possible return. The paper's settings return the "
            "last weights; the tuned ones keep the best, and the lake's is deeper. A result reproduces if at "
            f"least {_RELIABLE:.0%} of seeds do so with the paper's settings, "
            f"and nearly if their return is at least {_NEAR:.0%} of the best, as the authors' own radio agent's is.",
            verdicts,
        ),
        Section(
            "methods",
            "The six methods",
            "Parameters are counted from the trained models. Every method has tuned settings, but for amplitude "
            "encoding, which borrows those of basis encoding. On N channels a table has N³ "
            "entries, the neural network 2N² + 2N weights and the basis-encoded circuit 7N. "
            "Under amplitude encoding the "
            "circuit's angles grow as log N, but its N biases and the gates that prepare its N² amplitudes do not. The "
            "authors released no amplitude-encoded model, so that one is this project's own.",
            _methods(table, tasks, list(methods)),
        ),
        Section("settings", "The paper's settings and the tuned ones", "Where they differ.", _settings(results)),
    ]
    return Reproduction(verdicts, write_report(results, CurveAxis(), leading=sections)[0], done.failed)


def _score(row: pd.Series) -> str:
    return f"{row['solved']:.0f} of {row['seeds']}"


def _verdicts(results: Results, table: pd.DataFrame, tasks: Sequence[str], quick: bool) -> pd.DataFrame:
    rows = []
    for task in tasks:
        paper, tuned = table.loc[f"{task}: {_PAPER}"], table.loc[f"{task}: {_TUNED}"]
        share = paper["solve_rate"]
        near = paper["return"] >= _NEAR * (results.configs[f"{task}: {_PAPER}"].target or 0)
        verdict = "reproduces" if share >= _RELIABLE else "nearly reproduces" if near else "does not reproduce"
        if share < _RELIABLE <= tuned["solve_rate"]:
            verdict += "; reliable when tuned"
        rows.append(
            [task, _score(paper), number(paper["return"]), _score(tuned), "too short to tell" if quick else verdict]
        )
    return pd.DataFrame(rows, columns=["task", "solved, paper's settings", "their return", "solved, tuned", "verdict"])


def _methods(table: pd.DataFrame, tasks: Sequence[str], methods: Sequence[str]) -> pd.DataFrame:
    def cell(row: pd.Series) -> str:
        return f"{number(row['parameters'])} parameters, {_score(row)}"

    return pd.DataFrame([{"method": m, **{task: cell(table.loc[f"{task}: {m}"]) for task in tasks}} for m in methods])


def _settings(results: Results) -> pd.DataFrame:
    columns = {}
    for task in ("frozen-lake", "radio-2"):
        for label, method in (("paper", _PAPER), ("tuned", _TUNED)):
            config = results.configs[f"{task}: {method}"].to_table()
            chosen = {key: config[key] for key in ("model", "agent", "optimizer", "train", "evaluation")}
            columns[f"{task}, {label}"] = pd.json_normalize(chosen).iloc[0].astype(str)
    table = pd.DataFrame(columns).fillna("").drop(["model.qubits", "model.readouts", "evaluation.target"])
    differs = (table.iloc[:, 0] != table.iloc[:, 1]) | (table.iloc[:, 2] != table.iloc[:, 3])
    return table[differs].rename_axis("setting").reset_index()
