"""Studies, searches and their reports."""

from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option

from tfq_vqdqn.cli.arguments import (
    SOURCE_HELP,
    Assignments,
    OwnCode,
    Scheduler,
    Seeds,
    Workers,
    command,
    overrides,
)
from tfq_vqdqn.reporting.reports.terminal import print_table


def study(
    source: Annotated[str, Argument(help=SOURCE_HELP)],
    out: Annotated[Path, Option(help="The study's folder. Running again does only what is missing.")],
    seeds: Seeds = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    assignments: Assignments = None,
) -> None:
    """Run every variant of a study on many seeds."""
    from tfq_vqdqn.experiments.studies.study import study as run_study

    done = run_study(source, out, seeds, workers, scheduler, overrides(assignments))
    print(f"{done.finished} runs finished, {done.failed} failed, {done.reused} were already there.")
    print("Next:", command("report", str(out)))
    if done.failed:
        failures = done.results.query("status == 'failed'")
        raise ValueError(f"the first failure, in {out / failures['folder'].iloc[0]}: {failures['error'].iloc[0]}")


def tune(
    source: Annotated[str, Argument(help=f"{SOURCE_HELP} A [search] table sets ranges.")],
    out: Annotated[Path, Option(help="The search's folder. Running again goes on from there.")],
    trials: Annotated[int, Option(help="Settings to try, the starting ones included.")] = 60,
    seeds: Annotated[int, Option(help="Runs in each trial that is not pruned.")] = 3,
    final_seeds: Annotated[int, Option(help="Fresh seeds on which the winner is measured.")] = 10,
    twin: Annotated[bool, Option("--twin", help="Give the winner's classical twin a search of the same size.")] = False,
    seed: Annotated[int, Option(help="Seeds the choice of trials.")] = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    env: OwnCode = None,
    assignments: Assignments = None,
) -> None:
    """Search for better settings, and write them to DIR/best.toml."""
    from tfq_vqdqn.experiments.tuning.tune import tune as search

    found = search(
        source, out, trials, seeds, final_seeds, twin, seed, workers, scheduler, overrides(assignments), code=env or []
    )
    if found.changes:
        print_table(["setting", "best value"], found.changes.items())
    else:
        print("No trial beat the starting config.")
    print(f"\n{found}\nNext:", command("train", str(out / "best.toml")))


def report(
    folder: Annotated[Path, Argument(help="A study's or a run's folder.", metavar="DIR")],
    x: Annotated[str, Option(help="Draw learning curves against steps, episodes or circuits (evaluations).")] = "steps",
    scale: Annotated[str, Option(help="Of that axis: log or linear.")] = "log",
    rank: Annotated[bool, Option("--rank", help="List the variants from best to worst.")] = False,
) -> None:
    """Write a study's tables, figures and HTML page into DIR/report."""
    from tfq_vqdqn.experiments.studies.results import read_results
    from tfq_vqdqn.reporting.reports.curves import CurveAxis
    from tfq_vqdqn.reporting.reports.study_report import write_report
    from tfq_vqdqn.reporting.reports.summaries import brief

    axis = CurveAxis(x=cast(Any, x), scale=cast(Any, scale))
    page, summary = write_report(read_results(folder), axis, rank)
    table = brief(summary)
    print_table(table.columns, table.to_numpy())
    print(f"Wrote {page}")


def reproduce(
    out: Annotated[Path, Option(help="The study's folder.")],
    quick: Annotated[bool, Option("--quick", help="Only check that everything runs.")] = False,
    seeds: Seeds = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Run the paper's experiments over 20 seeds, beside the tuned settings and the classical methods."""
    from tfq_vqdqn.reporting.reports.reproduction import reproduce as run_reproduction

    verdicts, page, failed = run_reproduction(out, seeds, quick, workers=workers, scheduler=scheduler)
    print_table(verdicts.columns, verdicts.to_numpy())
    print(f"Wrote {page}")
    if failed:
        raise ValueError(f"{failed} runs failed; the page lists them")
