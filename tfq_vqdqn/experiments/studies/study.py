"""Runs every variant of a study on every seed, and only those that are missing."""

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from tfq_vqdqn.common.display import Rows, Summarised
from tfq_vqdqn.common.files import is_empty, locked, replacing, write_text
from tfq_vqdqn.common.progress import progress_bar
from tfq_vqdqn.experiments.configs.sources import Source
from tfq_vqdqn.experiments.runs import folder
from tfq_vqdqn.experiments.studies.homes import find_homes
from tfq_vqdqn.experiments.studies.plan import Plan, Variant, plan_study
from tfq_vqdqn.experiments.studies.pools import Workers, run_jobs, workers_for
from tfq_vqdqn.experiments.studies.worker import FAILURE, Job

MANIFEST = "study.json"


@dataclass(frozen=True, repr=False)
class Study(Summarised):
    """What a call of `study` did: runs that it finished, that failed, and that were already there."""

    folder: Path
    finished: int
    failed: int
    reused: int

    @property
    def results(self) -> Any:
        """A pandas table with a row for each variant and seed."""
        from tfq_vqdqn.experiments.studies.results import read_results

        return read_results(self.folder).runs

    def described(self) -> tuple[str, Rows]:
        rows = [("variant", "seeds", "solved", "median return")]
        for name, runs in self.results.groupby("variant", sort=False):
            solved = runs["solved"].sum() if runs["solved"].count() else ""
            rows.append((name, str(len(runs)), solved, f"{runs['mean_return'].median():.4g}"))
        return (
            f"Study in {self.folder}: {self.finished} runs finished, {self.failed} failed, {self.reused} reused",
            rows,
        )


def study(
    source: Source,
    out: str | Path,
    seeds: int | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    overrides: Mapping[str, Any] | None = None,
    verbose: int = 1,
) -> Study:
    """Runs a preset, a study file or the same content as a dict, over many seeds.

        vq.study({"preset": "frozen-lake", "axes": {"model.layers": [2, 3, 4]}}, out="depth", seeds=30)

    Args:
        out: The study's folder. Calling again runs only what is missing or failed there.
        seeds: How many. By default the source's number, or as many as the folder has if that is more.
        workers: Local processes; the default is one for each core.
        scheduler: A Dask Client, cluster or scheduler address, to use in place of local processes.
        overrides: Keys to change in every variant.
    """
    pool, out = workers_for(workers, scheduler), Path(out)
    earlier = None
    if not is_empty(out):
        if not (out / MANIFEST).exists():
            raise ValueError(f"{out} holds other files than a study: choose another folder")
        manifest = folder.read_json(out / MANIFEST)
        earlier = range(manifest["first_seed"], manifest["first_seed"] + manifest["seeds"])
    plan = plan_study(source, {**(overrides or {}), **({} if seeds is None else {"seeds": seeds})}, earlier)

    with pool as running, locked(out):
        return run_plan(plan, out, running, verbose)


def run_plan(plan: Plan, out: Path, workers: Workers, verbose: int) -> Study:
    """The caller holds the folder's lock."""
    homes = _write_manifest(out, plan)
    total, jobs = len(homes) * len(plan.seeds), _missing_jobs(homes, plan.seeds)
    missing, finished, failed = sum(1 for _ in _missing_jobs(homes, plan.seeds)), 0, 0
    with progress_bar(hidden=not (verbose and missing)) as bar:
        task = bar.add_task("runs", total=missing, status="")
        for path, files in run_jobs(lambda: jobs, workers):
            _store(path, files)
            failed += FAILURE in files
            finished += FAILURE not in files
            bar.update(task, advance=1, status=f"{failed} failed" if failed else "")
    return Study(out, finished, failed, total - missing)


def _write_manifest(out: Path, plan: Plan) -> dict[Path, Variant]:
    places = find_homes(out / "runs", plan)
    homes = dict(zip(places, plan.variants, strict=True))
    entries = [
        {
            "name": variant.name,
            "folder": f"runs/{home.name}",
            "config": variant.config.to_table(),
            "group": variant.group,
            "axes": variant.axes,
        }
        for home, variant in zip(places, plan.variants, strict=True)
    ]
    manifest = {"title": plan.title, "first_seed": plan.seeds.start, "seeds": len(plan.seeds), "variants": entries}
    write_text(out / MANIFEST, folder.as_json(manifest))
    return homes


def _missing_jobs(homes: dict[Path, Variant], seeds: range) -> Iterator[tuple[Path, Job]]:
    for home, variant in homes.items():
        work = cloudpickle.dumps((variant.config, variant.make_env))
        for seed in seeds:
            if not folder.is_finished(path := home / f"seed-{seed}"):
                yield path, Job(work, seed, variant.code.digest, variant.code.modules)


def _store(path: Path, files: dict[str, bytes]) -> None:
    with replacing(path) as draft:
        draft.mkdir()
        for name, content in files.items():
            (draft / name).write_bytes(content)
        shutil.rmtree(path, ignore_errors=True)  # an earlier failure, or a damaged run
