"""The runs of a search: what a worker does for one, and where their scores are kept."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfq_vqdqn.common.files import write_text
from tfq_vqdqn.experiments.configs.code_identity import short_digest
from tfq_vqdqn.experiments.configs.environments import EnvMaker
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.runs import folder
from tfq_vqdqn.experiments.studies.plan import Variant
from tfq_vqdqn.experiments.studies.pools import Workers, run_jobs
from tfq_vqdqn.experiments.studies.worker import FAILURE, Job, failure_files, opened
from tfq_vqdqn.experiments.tuning.space import SearchOptions

_SCORE = "score.json"
# The share of a score that is the mean return during training. It tells apart runs that end alike.
_TRAINING_RETURN_WEIGHT = 0.05
_FAILURES_TO_GIVE_UP = 10
COUNTS = ("parameters", "circuit_parameters", "critic_parameters", "trained_parameters")


class Candidate:
    """A trial's config, which a worker will check and run. Candidates with equal `key`s give equal results."""

    def __init__(self, variant: Variant, options: SearchOptions) -> None:
        self._variant, self._options = variant, options
        judging = options.max_parameters, options.sampled
        identity = variant.config.fingerprint(), variant.code_and_data, folder.library_versions(), judging
        self.key = short_digest(json.dumps(identity, sort_keys=True).encode())

    def job(self, seed: int) -> Job:
        config = self._variant.config
        without_devices = config.replace(test=config.test.replace(devices=(), shots=()))
        return replace(self._variant, config=without_devices).job(seed, self._options)


class TrialRun(NamedTuple):
    """One seed of a candidate."""

    candidate: Candidate
    seed: int

    @property
    def name(self) -> str:
        return f"{self.candidate.key}-{self.seed}"


class Scores:
    """The results of a search's runs, each stored as it arrives.

    A result has the keys "score", "mean_return", "seconds" and those in `COUNTS`. If the config cannot run it has
    only "refused", and if the run failed, "error". Errors are not stored, so that a later call tries again.
    """

    def __init__(self, path: Path, workers: Workers) -> None:
        self._path, self._workers = path, workers
        self._known: dict[str, dict[str, Any]] = {}
        self._failures: list[str] = []

    def get(self, run: TrialRun) -> dict[str, Any] | None:
        if run.name not in self._known:
            try:
                self._known[run.name] = folder.read_json(self._path / f"{run.name}.json")
            except (FileNotFoundError, folder.Damaged):
                return None
        return self._known[run.name]

    def complete(self, wanted: Callable[[], Iterable[TrialRun]]) -> None:
        """Runs what is missing of `wanted()`, in its order, and asks again after each result."""
        sent: set[str] = set()

        def jobs() -> Iterable[tuple[str, Job]]:
            for run in wanted():
                if run.name not in sent and not self.get(run):
                    sent.add(run.name)
                    yield run.name, run.candidate.job(run.seed)

        for name, files in run_jobs(jobs, self._workers, score_job, ahead=2):
            self._known[name] = result = json.loads(files.get(_SCORE) or files[FAILURE])
            if FAILURE not in files:
                write_text(self._path / f"{name}.json", files[_SCORE].decode())
                continue
            self._failures.append(result["error"])
            if len(self._failures) == len(self._known) == _FAILURES_TO_GIVE_UP:
                raise ValueError(f"the first {_FAILURES_TO_GIVE_UP} runs all failed: {self._failures[0]}")


def score_job(job: Job) -> dict[str, bytes]:
    try:
        with opened(job) as (config, make_env, options):
            result = _score(config.replace(seed=job.seed), make_env, options, job.code)
        return {_SCORE: folder.as_json(result).encode()}
    except Exception as error:
        return failure_files(error)


def _score(config: Config, make_env: EnvMaker, options: SearchOptions, code: str) -> dict[str, Any]:
    from tfq_vqdqn.experiments.configs.checking import checked
    from tfq_vqdqn.experiments.runs.building import build_agent
    from tfq_vqdqn.experiments.runs.training import train_and_test

    try:
        config = checked(config, among_variants=True, maker=make_env)
    except ValueError as obstacle:
        return {"refused": str(obstacle)}
    with make_env() as env:
        agent = build_agent(config, env, recycle=code)
        if options.max_parameters and agent.count_params() > options.max_parameters:
            return {"refused": f"its {agent.count_params()} parameters are more than max_parameters"}
        log, result = train_and_test(agent, env, make_env, config, diagnostics=options.sampled)
    final = result["sampled_return" if options.sampled else "mean_return"]
    score = final + _TRAINING_RETURN_WEIGHT * (_training_return(log, config, final, options.sampled) - final)
    counts = {key: result[key] for key in COUNTS}
    return {"score": score, "mean_return": final, "seconds": result["fit_seconds"], **counts}


def _training_return(log: dict[str, list[Any]], config: Config, final: float, sampled: bool) -> float:
    """The mean return during training: of any greedy evaluations if greedy play is scored, else of the episodes.

    A run that stopped early counts its final return for the rest of its budget.
    """
    greedy = np.array(log.get("greedy_return", []), float)
    returns = log["return"] if sampled or np.isnan(greedy).all() else greedy[~np.isnan(greedy)]
    used = config.train.share_used(log["steps"][-1], len(log["steps"]))
    return float(used * np.mean(returns) + (1 - used) * final)
