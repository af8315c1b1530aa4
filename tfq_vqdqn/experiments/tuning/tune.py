"""Tunes a config, and then measures the winner on fresh seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import tomli_w
from pydantic import Field

from tfq_vqdqn.common.display import Rows, Summarised
from tfq_vqdqn.common.files import is_empty, locked, write_text
from tfq_vqdqn.common.progress import progress_bar
from tfq_vqdqn.common.settings import Count, Settings, Whole
from tfq_vqdqn.common.user_code import place_in_user_code
from tfq_vqdqn.experiments.configs.checking import checked
from tfq_vqdqn.experiments.configs.sources import Source, load_config, load_table, read_table
from tfq_vqdqn.experiments.configs.tables import Table, dotted_key, dotted_keys, normalised
from tfq_vqdqn.experiments.runs import folder
from tfq_vqdqn.experiments.runs.run import load_source
from tfq_vqdqn.experiments.studies.plan import STUDY_KEYS, Plan, VariantMaker
from tfq_vqdqn.experiments.studies.pools import workers_for
from tfq_vqdqn.experiments.studies.results import read_results
from tfq_vqdqn.experiments.studies.study import run_plan
from tfq_vqdqn.experiments.tuning import findings
from tfq_vqdqn.experiments.tuning.scores import Candidate, Scores
from tfq_vqdqn.experiments.tuning.search import Search
from tfq_vqdqn.experiments.tuning.space import SearchOptions, Space, given_space, usual_space
from tfq_vqdqn.reporting.reports.summaries import BRIEF_HEADINGS, summary
from tfq_vqdqn.reporting.reports.tables import as_csv, readable

MANIFEST = "search.json"
_LEAST_WINDOW = 8
# So that the luck of a few episodes picks no winner.
_TEST_STEPS = 10_000


class _Budget(Settings):
    trials: Annotated[Count, Field(ge=2, le=10_000)]
    seeds: Annotated[Count, Field(le=1000)]
    final_seeds: Annotated[Count, Field(le=100_000)]
    seed: Annotated[Whole, Field(lt=2**32)]


@dataclass(frozen=True, repr=False)
class Tuning(Summarised):
    """What `tune` found.

    Attributes:
        best, best_twin: The winning configs, as sources for `train` or variants for `study`.
        changes: The winner's value of each key that was searched; none if the starting config won.
        trials: The ranked table.
        summary: The report's summary of the starting config and the winners, on fresh seeds.
    """

    folder: Path
    best: Table
    best_twin: Table | None
    changes: Table
    trials: pd.DataFrame
    summary: pd.DataFrame

    def described(self) -> tuple[str, Rows]:
        table = readable(self.summary, BRIEF_HEADINGS)
        return f"The search in {self.folder}, measured on fresh seeds", [list(table.columns), *table.to_numpy()]


def tune(
    source: Source,
    out: str | Path,
    trials: int = 60,
    seeds: int = 3,
    final_seeds: int = 10,
    twin: bool = False,
    seed: int = 0,
    workers: int | None = None,
    scheduler: Any = None,
    overrides: Mapping[str, Any] | None = None,
    verbose: int = 1,
    code: Sequence[Any] = (),
) -> Tuning:
    """Searches for better settings of a preset, an environment id, a TOML file or the same content as a dict.

        found = vq.tune({"preset": "radio-3", "search": {"model.layers": [1, 2, 3]}}, out="search", trials=30)
        vq.train(found.best)

    Args:
        out: The search's folder. Calling again goes on from there, also with more trials.
        seeds: Runs in each trial that is not pruned.
        final_seeds: Fresh seeds on which the winner and the starting config are measured.
        twin: Then give the winner's classical twin a search of the same size.
        seed: Seeds the choice of trials.
        workers, scheduler: As for `study`.
        overrides: Keys to change in the starting config. They are not searched, unless [search] names them.
        code: As for `train`.
    """
    budget, out = _Budget(trials=trials, seeds=seeds, final_seeds=final_seeds, seed=seed), Path(out)
    if code or folder.is_stored_config(source):
        source = load_source(source, code).to_table() | {"engine": "auto"}
    start, options, own, held = _read(source, overrides or {})
    if (start_config := checked(load_config(start))).test_is_unsized:
        start = load_table(start, {"test.steps": _TEST_STEPS})
    if twin and not start_config.quantum:
        raise ValueError("twin: a classical twin is matched to a circuit, and this config trains none")
    space = _space(start, own, held, options)
    if not is_empty(out) and not (out / MANIFEST).exists():
        raise ValueError(f"{out} holds other files than a search: choose another folder")

    with workers_for(workers, scheduler) as running, locked(out):
        if not (out / MANIFEST).exists():
            write_text(out / MANIFEST, folder.as_json({"window": max(_LEAST_WINDOW, 2 * running.size())}))
        window = folder.read_json(out / MANIFEST)["window"]
        scores, variant = Scores(out / "scores", running), VariantMaker()

        def search(base: Table, space: Space, cap: int | None, suffix: str) -> tuple[Table, Table, pd.DataFrame]:
            def make(point: Table) -> Candidate:
                return Candidate(variant("", load_config(base, point)), cap)

            found = Search(space, make, scores, budget.trials, budget.seeds, window, budget.seed)
            with progress_bar(hidden=not verbose) as bar:
                task = bar.add_task(f"trials{suffix}", total=budget.trials, status="")
                winner = found.run(lambda: bar.update(task, completed=len(found.trials), status=_status(found)))
            best = load_table(base, winner.point)
            return best, winner.point, _write_findings(out, suffix, best, found)

        best, changes, table = search(start, space, options.max_parameters, "")
        final, best_twin = {"starting config": start, "tuned": best}, None
        if twin:
            own = {key: dimension for key, dimension in own.items() if not key.startswith("model.")}
            base = _twin_of(start, best)
            final["tuned classical twin"] = best_twin = search(base, _space(base, own, held, options), None, "-twin")[0]
        variants = [variant(name, checked(load_config(table), among_variants=True)) for name, table in final.items()]
        with locked(out / "final"):
            run_plan(Plan("The search's winners", variants, range(budget.final_seeds)), out / "final", running, verbose)
        fresh = summary(read_results(out / "final"))
        write_text(out / "summary.csv", as_csv(fresh))
    return Tuning(out, best, best_twin, changes, table, fresh)


def _read(source: Any, overrides: Mapping[str, Any]) -> tuple[Table, SearchOptions, Space, list[str]]:
    """The starting config, the [search] table's options and ranges, and the keys that the usual space leaves alone."""
    layers, search = [normalised(read_table(source)), normalised(overrides)], Table()
    for layer in layers:
        if not isinstance(table := layer.pop("search", {}), Mapping):
            raise ValueError(f"search: must be a table of ranges, got {table!r}")
        search |= {dotted_key(key): entry for key, entry in table.items()}
        layer.pop("seed", None)
        if unread := [key for key in STUDY_KEYS if key in layer]:
            raise ValueError(f"{unread[0]}: this belongs to a study. A search starts from one config")
    options = SearchOptions(**{key: search.pop(key) for key in SearchOptions.model_fields if key in search})
    own = given_space(search)
    return load_table({"engine": "auto"}, *layers), options, own, [*own, *dotted_keys(layers[1])]


def _space(base: Table, own: Space, held: list[str], options: SearchOptions) -> Space:
    """Tries each value that the user gave, so that a mistake shows before any run."""
    for key, dimension in own.items():
        problems = [_problem(base, {key: value}) for value in dimension.examples()]
        # A value may need those of other keys, as a small memory needs a small batch.
        if all(problems) and _problem(base, {name: other.examples()[0] for name, other in own.items()}):
            raise ValueError(f"search.{key}: {problems[0]}")
        if mistaken := [problem for problem in problems if problem.startswith(f"{key}: ") and "unknown" not in problem]:
            raise ValueError(f"search.{mistaken[0]}")
    if not (space := (usual_space(checked(load_config(base)), held) if options.defaults else {}) | own):
        raise ValueError("search: there is no key left to search")
    return space


def _problem(base: Table, point: Table) -> str:
    try:
        config = load_config(base, point)
        if any(key.startswith(("env.", "model.options", "optimizer.learning_rates")) for key in point):
            checked(config, among_variants=True)
    except ValueError as problem:
        if place_in_user_code(problem):
            raise
        return str(problem)
    return ""


def _twin_of(start: Table, best: Table) -> Table:
    """The winner's size with the starting config's other settings, so that both searches start alike."""
    return {**start, **({"model": best["model"]} if "model" in best else {}), "classical_twin": True}


def _status(search: Search) -> str:
    returns = [trial.mean("mean_return") for trial in search.trials if trial.status == "complete"]
    return f"best return {max(returns):.4g}" if returns else ""


def _write_findings(out: Path, suffix: str, best: Table, search: Search) -> pd.DataFrame:
    config = checked(given := load_config(best), among_variants=True)
    # The model stays as it was given, so that what follows from the task still does.
    written = config.replace(**({"model": given.model} if given.has_network else {})).to_table()
    del written["seed"]
    written["description"] = "Found by vqdqn tune."
    write_text(out / f"best{suffix}.toml", tomli_w.dumps(written))
    write_text(out / f"trials{suffix}.csv", as_csv(table := findings.ranked_table(search)))
    figures = {"progress": findings.progress_figure(table), "importance": findings.importance_figure(search)}
    for name, figure in figures.items():
        if figure:
            figure.write(out / f"{name}{suffix}.png", out / f"{name}{suffix}.pdf")
    return table
