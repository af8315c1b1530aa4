"""Tunes a config, and then measures the winner on fresh seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import tomli_w
from pydantic import Field

from tfq_vqdqn.common.display import Rows, Summarised
from tfq_vqdqn.common.files import locked, write_text
from tfq_vqdqn.common.progress import progress_bar
from tfq_vqdqn.common.settings import Count, Settings, Whole
from tfq_vqdqn.common.user_code import place_in_user_code
from tfq_vqdqn.experiments.configs.checking import checked
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.configs.sources import Source, load_config, load_table, read_table
from tfq_vqdqn.experiments.configs.tables import Table, dotted_key, dotted_keys, normalised
from tfq_vqdqn.experiments.runs import folder
from tfq_vqdqn.experiments.runs.run import load_source
from tfq_vqdqn.experiments.studies.plan import STUDY_KEYS, Plan, VariantMaker
from tfq_vqdqn.experiments.studies.pools import Workers, workers_for
from tfq_vqdqn.experiments.studies.preparing import with_data_digests
from tfq_vqdqn.experiments.studies.results import read_results
from tfq_vqdqn.experiments.studies.study import run_plan
from tfq_vqdqn.experiments.tuning import findings, manifest
from tfq_vqdqn.experiments.tuning.scores import Candidate, Scores
from tfq_vqdqn.experiments.tuning.search import Search
from tfq_vqdqn.experiments.tuning.space import SearchOptions, Space, given_space, usual_space
from tfq_vqdqn.reporting.reports.summaries import brief, summary
from tfq_vqdqn.reporting.reports.tables import as_csv

# The length of a trial's test, unless the config sets one, so that the luck of a few episodes picks no winner.
_TEST_STEPS = 10_000
_TWIN = "-twin"
# These options decide the size of a critic, which a twin matches along with the model's.
_CRITIC_OPTIONS = ("critic", "critic_hidden")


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
        table = brief(self.summary)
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
        source: The starting config. Its [search] table gives ranges, beside or in place of the usual ones.
        out: The search's folder. Calling again goes on from there, also with more trials.
        trials: Settings to try, the starting ones included.
        seeds: Runs in each trial that is not pruned.
        final_seeds: Fresh seeds on which the winner and the starting config are measured.
        twin: Then give the winner's classical twin a search of the same size.
        seed: Seeds the choice of trials.
        workers, scheduler, verbose: As for `study`.
        overrides: Keys to change in the starting config. They are not searched, unless [search] names them.
        code: As for `train`.

    Returns:
        The winning config, the ranked trials, and the winner's results on fresh seeds. Trials are scored on
        `evaluation.env` if the config has one, and never on `test.env`, which only the fresh seeds play.

    Raises:
        ValueError: Before any run starts, if a range cannot be searched or `out` holds another search.
    """
    budget, out = _Budget(trials=trials, seeds=seeds, final_seeds=final_seeds, seed=seed), Path(out)
    if code or folder.is_stored_config(source):
        source = load_source(source, code).to_table() | {"engine": "auto"}
    start, options, own, held = _read(source, overrides or {})
    if (start_config := checked(load_config(start))).test_is_unsized:
        start = load_table(start, {"test.steps": _TEST_STEPS})
    if twin and not start_config.quantum:
        raise ValueError("twin: a classical twin is matched to a circuit, and this config trains none")
    if options.sampled and not start_config.algorithm.samples_actions:
        raise ValueError(f"search.sampled: a {start_config.agent.kind} agent has no policy to sample")
    space = _space(start, own, held, options)
    manifest.check_holds_a_search(out)

    with workers_for(workers, scheduler) as pool, locked(out):
        identity = manifest.search_identity(checked(load_config(start)), space, options, budget.seed)
        tuner = _Tuner(out, pool, budget, manifest.claim_folder(out, identity, pool.size()), verbose)
        best, changes, table = tuner.search(start, space, options)
        winners, best_twin = {manifest.STARTING_CONFIG: start, "tuned": best}, None
        if twin:
            own = {key: dimension for key, dimension in own.items() if not _decides_size(key)}
            base = _twin_of(start, changes)
            # The twin may exceed max_parameters by a few, where no size of network matches exactly.
            uncapped = options.replace(max_parameters=None)
            best_twin, _, _ = tuner.search(base, _space(base, own, held, options), uncapped, _TWIN)
            winners["tuned classical twin"] = best_twin
        else:
            _remove_findings(out, _TWIN)  # an earlier call's twin was matched to that call's winner
        fresh = tuner.measure(winners)
    return Tuning(out, best, best_twin, changes, table, fresh)


class _Tuner:
    """Runs the searches of one folder, and the study of their winners."""

    def __init__(self, out: Path, workers: Workers, budget: _Budget, window: int, verbose: int) -> None:
        self._out, self._workers, self._budget, self._window, self._verbose = out, workers, budget, window, verbose
        self._scores = Scores(out / manifest.SCORES, workers)
        self._make_variant = VariantMaker()

    def search(
        self, start: Table, space: Space, options: SearchOptions, suffix: str = ""
    ) -> tuple[Table, Table, pd.DataFrame]:
        """The winning config, its values of the searched keys, and the ranked trials."""
        budget, start_config = self._budget, load_config(start)
        (sample,) = with_data_digests([self._make_variant("", _as_trial(start_config, start_config))], self._workers)

        def candidate(point: Table) -> Candidate:
            variant = self._make_variant("", _as_trial(load_config(start, point), start_config))
            return Candidate(replace(variant, data_digest=sample.data_digest), options)

        search = Search(space, candidate, self._scores, budget.trials, budget.seeds, self._window, budget.seed)
        with progress_bar(hidden=not self._verbose) as bar:
            task = bar.add_task(f"trials{suffix}", total=budget.trials, status="")
            winner = search.run(lambda: bar.update(task, completed=len(search.trials), status=_status(search)))
        best = load_table(start, winner.point)
        return best, winner.point, _write_findings(self._out, suffix, best, search)

    def measure(self, winners: Mapping[str, Table]) -> pd.DataFrame:
        """Their summary on seeds that no trial has used."""
        configs = {name: checked(load_config(table), among_variants=True) for name, table in winners.items()}
        variants = [self._make_variant(name, config) for name, config in configs.items()]
        plan = Plan("The search's winners", variants, range(self._budget.final_seeds))
        final = self._out / manifest.FINAL
        with locked(final):
            run_plan(plan, final, self._workers, self._verbose)
        fresh = summary(read_results(final))
        write_text(self._out / "summary.csv", as_csv(fresh))
        return fresh


def _as_trial(config: Config, start: Config) -> Config:
    """The config as a trial runs it: its test is on `evaluation.env`, so that `test.env` has no say in any choice.

    Raises if its episodes would be cut elsewhere than the starting config's.
    """
    _check_same_episode_length(config, start)
    validation = start.evaluation.env if start.evaluation else None
    return config.replace(test=config.test.replace(env=validation))


def _check_same_episode_length(config: Config, start: Config) -> None:
    def limits(config: Config) -> list[Any]:
        options = [dict(config.agent), config.env.options, *(wrapper.options for wrapper in config.env.wrappers)]
        return [table["max_episode_steps"] for table in options if table.get("max_episode_steps") is not None]

    if limits(config) != limits(start):
        raise ValueError(
            "max_episode_steps cuts the test's episodes too, so trials that differ in it cannot be compared: "
            "set it in the config"
        )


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
    start = load_table({"engine": "auto"}, *layers)
    # A trial that sets a key of `train` would otherwise lose the default budget.
    start.setdefault("train", Config.model_fields["train"].default.model_dump(exclude_unset=True))
    return start, options, own, [*own, *dotted_keys(layers[1])]


def _space(base: Table, own: Space, held: list[str], options: SearchOptions) -> Space:
    """Tries each value that the user gave, so that a mistake shows before any run."""
    start = load_config(base)
    for key, dimension in own.items():
        problems = [_problem(base, {key: value}) for value in dimension.examples()]
        # A value may need those of other keys, as a small memory needs a small batch.
        if all(problems) and _problem(base, {name: other.examples()[0] for name, other in own.items()}):
            raise ValueError(f"search.{key}: {problems[0]}")
        if mistaken := [problem for problem in problems if problem.startswith(f"{key}: ") and "unknown" not in problem]:
            raise ValueError(f"search.{mistaken[0]}")
        for value in [value for value, problem in zip(dimension.examples(), problems, strict=True) if not problem]:
            try:
                _check_same_episode_length(load_config(base, {key: value}), start)
            except ValueError as cause:
                raise ValueError(f"search.{key}: {cause}") from None
    space = usual_space(checked(start), held) | own if options.defaults else own
    if not space:
        raise ValueError("search: there is no key left to search. Give ranges in a [search] table")
    return space


def _problem(base: Table, point: Table) -> str:
    """Why the config cannot take these values, or nothing if it can."""
    try:
        config = load_config(base, point)
        if any(key.startswith(("env.", "model.options", "optimizer.learning_rates")) for key in point):
            checked(config, among_variants=True)
    except ValueError as problem:
        if place_in_user_code(problem):
            raise
        return str(problem)
    return ""


def _decides_size(key: str) -> bool:
    table, _, option = key.partition(".")
    return table == "model" or (table == "agent" and option in _CRITIC_OPTIONS)


def _twin_of(start: Table, winning_values: Table) -> Table:
    """The winner's size with the starting config's other settings, so that both searches start alike."""
    sizes = {key: value for key, value in winning_values.items() if _decides_size(key)}
    return load_table(start, sizes, {"classical_twin": True})


def _status(search: Search) -> str:
    returns = [trial.mean("mean_return") for trial in search.trials if trial.status == "complete"]
    return f"best return {max(returns):.4g}" if returns else ""


def _write_findings(out: Path, suffix: str, best: Table, search: Search) -> pd.DataFrame:
    given = load_config(best)
    config = checked(given, among_variants=True)
    # The model stays as it was given, so that what follows from the task still does.
    written = config.replace(**({"model": given.model} if given.has_network else {})).to_table()
    del written["seed"]
    written["description"] = "Found by vqdqn tune."
    _remove_findings(out, suffix)  # an earlier call may have had a figure that this one lacks
    write_text(out / f"best{suffix}.toml", tomli_w.dumps(written))
    table = findings.ranked_table(search)
    write_text(out / f"trials{suffix}.csv", as_csv(table))
    figures = {"progress": findings.progress_figure(table), "importance": findings.importance_figure(search)}
    for name, figure in figures.items():
        if figure:
            figure.write(out / f"{name}{suffix}.png", out / f"{name}{suffix}.pdf")
    return table


def _remove_findings(out: Path, suffix: str) -> None:
    for name in ("best.toml", "trials.csv", "progress.png", "progress.pdf", "importance.png", "importance.pdf"):
        (out / name.replace(".", f"{suffix}.")).unlink(missing_ok=True)
