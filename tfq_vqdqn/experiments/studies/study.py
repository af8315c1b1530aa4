"""Runs every variant of a study on every seed, and only those that are missing."""

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tfq_vqdqn.common.display import Rows, Summarised
from tfq_vqdqn.common.files import is_empty, locked, replacing, write_text
from tfq_vqdqn.common.progress import progress_bar
from tfq_vqdqn.experiments.configs.sources import Source
from tfq_vqdqn.experiments.runs import folder
from tfq_vqdqn.experiments.studies.plan import Plan, Variant, read_plan
from tfq_vqdqn.experiments.studies.pools import Workers, run_jobs, workers_for
from tfq_vqdqn.experiments.studies.preparing import checked_plan, with_data_digests
from tfq_vqdqn.experiments.studies.run_folders import find_run_folders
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
        source: The config that all variants start from, with the keys `variants`, `axes`, `seeds` and `first_seed`.
        out: The study's folder. Calling again runs only what is missing or failed there.
        seeds: How many. By default the source's number, or as many as the folder has if that is more.
        workers: Local processes; the default is one for each core.
        scheduler: A Dask Client, cluster or scheduler address, to use in place of local processes.
        overrides: Keys to change in every variant.
        verbose: 0 hides the progress bar.

    Returns:
        How many runs finished, failed and were reused. Its `results` has a row for each run.

    Raises:
        ValueError: Before any run starts, if a variant cannot run or `out` holds something else.
    """
    out, overrides = Path(out), dict(overrides or {})
    if seeds is not None:
        overrides["seeds"] = seeds
    plan = read_plan(source, overrides, _earlier_seeds(out))
    with workers_for(workers, scheduler, runs=len(plan.variants) * len(plan.seeds)) as pool:
        pool.warm_up()
        plan = checked_plan(plan, pool)
        with locked(out):
            return run_plan(plan, out, pool, verbose)


def seeds_in(manifest: Mapping[str, Any]) -> range:
    return range(manifest["first_seed"], manifest["first_seed"] + manifest["seeds"])


def _earlier_seeds(out: Path) -> range | None:
    if is_empty(out):
        return None
    if not (out / MANIFEST).exists():
        raise ValueError(f"{out} holds other files than a study: choose another folder")
    return seeds_in(folder.read_json(out / MANIFEST))


def run_plan(plan: Plan, out: Path, workers: Workers, verbose: int) -> Study:
    """Runs what is missing of a checked plan. The caller holds the folder's lock."""
    plan = replace(plan, variants=with_data_digests(plan.variants, workers))
    run_folders = find_run_folders(out / "runs", plan)
    _write_manifest(out, plan, run_folders)
    variants = dict(zip(run_folders, plan.variants, strict=True))  # equal variants share a folder, and run once
    missing = {
        path: [seed for seed in plan.seeds if not folder.is_finished(path / f"seed-{seed}")] for path in variants
    }
    to_run, failed = sum(map(len, missing.values())), 0
    jobs = _jobs(variants, missing)
    with progress_bar(hidden=not (verbose and to_run)) as bar:
        task = bar.add_task("runs", total=to_run, status="")
        for path, files in run_jobs(lambda: jobs, workers):
            _store(path, files)
            if FAILURE in files:
                failed += 1
            bar.update(task, advance=1, status=f"{failed} failed" if failed else "")
    return Study(out, finished=to_run - failed, failed=failed, reused=len(variants) * len(plan.seeds) - to_run)


def _write_manifest(out: Path, plan: Plan, run_folders: list[Path]) -> None:
    entries = [
        {
            "name": variant.name,
            "folder": f"runs/{path.name}",
            "config": variant.config.to_table(),
            "group": variant.group,
            "axes": variant.axes,
        }
        for path, variant in zip(run_folders, plan.variants, strict=True)
    ]
    manifest = {"title": plan.title, "first_seed": plan.seeds.start, "seeds": len(plan.seeds), "variants": entries}
    write_text(out / MANIFEST, folder.as_json(manifest))


def _jobs(variants: dict[Path, Variant], seeds: dict[Path, list[int]]) -> Iterator[tuple[Path, Job]]:
    for path, variant in variants.items():
        job = variant.job()  # pickled once for all seeds
        for seed in seeds[path]:
            yield path / f"seed-{seed}", job._replace(seed=seed)


def _store(path: Path, files: dict[str, bytes]) -> None:
    with replacing(path) as draft:
        draft.mkdir()
        for name, content in files.items():
            (draft / name).write_bytes(content)
        shutil.rmtree(path, ignore_errors=True)  # an earlier failure, or a damaged run
