"""The runs of a search: what a worker does for one, and where their scores are kept."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from tfq_vqdqn.common.files import write_text
from tfq_vqdqn.experiments.configs.code_identity import short_digest
from tfq_vqdqn.experiments.configs.environments import EnvMaker
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.runs import folder
from tfq_vqdqn.experiments.studies.plan import Variant
from tfq_vqdqn.experiments.studies.pools import Workers, run_jobs
from tfq_vqdqn.experiments.studies.worker import FAILURE, Job, failure_files, opened

_SCORE = "score.json"
# The share of a score that is the mean return during training. It tells apart runs that end alike.
_WEIGHT_OF_THE_WAY = 0.05
_FAILURES_TO_GIVE_UP = 10


class Candidate:
    """A config that is not yet checked, which a worker does. Those with equal `key`s give equal results."""

    def __init__(self, variant: Variant, max_parameters: int | None) -> None:
        self.variant, self._cap = variant, max_parameters
        identity = variant.config.fingerprint(), variant.code.digest, folder.library_versions(), max_parameters
        self.key = short_digest(json.dumps(identity, sort_keys=True).encode())

    def job(self, seed: int) -> Job:
        config, code = self.variant.config, self.variant.code
        config = config.replace(test=config.test.replace(devices=(), shots=()))
        return Job(cloudpickle.dumps((config, self.variant.make_env, self._cap)), seed, code.digest, code.modules)


class Wanted(NamedTuple):
    candidate: Candidate
    seed: int

    @property
    def name(self) -> str:
        return f"{self.candidate.key}-{self.seed}"


class Scores:
    """Each run's "score", "mean_return", "parameters" and "seconds"; or why it was "refused"; or its "error".

    Each is stored as it arrives, but for errors, which a later call tries again.
    """

    def __init__(self, home: Path, workers: Workers) -> None:
        self._home, self._workers = home, workers
        self._known: dict[str, dict[str, Any]] = {}
        self._failures: list[str] = []

    def get(self, run: Wanted) -> dict[str, Any] | None:
        if run.name not in self._known:
            try:
                self._known[run.name] = folder.read_json(self._home / f"{run.name}.json")
            except (FileNotFoundError, folder.Damaged):
                return None
        return self._known[run.name]

    def complete(self, wanted: Callable[[], Iterable[Wanted]]) -> None:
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
                write_text(self._home / f"{name}.json", files[_SCORE].decode())
                continue
            self._failures.append(result["error"])
            if len(self._failures) == len(self._known) == _FAILURES_TO_GIVE_UP:
                raise ValueError(f"the first {_FAILURES_TO_GIVE_UP} runs all failed: {self._failures[0]}")


def score_job(job: Job) -> dict[str, bytes]:
    try:
        with opened(job) as (config, make_env, cap):
            return {_SCORE: folder.as_json(_score(config.replace(seed=job.seed), make_env, cap, job.code)).encode()}
    except Exception as error:
        return failure_files(error)


def _score(config: Config, make_env: EnvMaker, cap: int | None, code: str) -> dict[str, Any]:
    from tfq_vqdqn.experiments.configs.checking import checked
    from tfq_vqdqn.experiments.runs.building import build_agent
    from tfq_vqdqn.experiments.runs.training import train_and_test

    try:
        config = checked(config, among_variants=True, maker=make_env)
    except ValueError as obstacle:
        return {"refused": str(obstacle)}
    with make_env() as env:
        agent = build_agent(config, env, recycle=code)
        if cap and agent.count_params() > cap:
            return {"refused": f"its {agent.count_params()} parameters are more than max_parameters"}
        log, result = train_and_test(agent, env, make_env, config)
    final = result["mean_return"]
    score = final + _WEIGHT_OF_THE_WAY * (_mean_on_the_way(log, config, final) - final)
    return {"score": score, "mean_return": final, "parameters": result["parameters"], "seconds": result["fit_seconds"]}


def _mean_on_the_way(log: dict[str, list[Any]], config: Config, final: float) -> float:
    """Of the greedy returns if there are any, over the whole budget. A run that stopped early keeps its result."""
    greedy = np.array(log.get("greedy_return", []), float)
    returns = greedy[~np.isnan(greedy)] if not np.isnan(greedy).all() else log["return"]
    used = config.train.share_used(log["steps"][-1], len(log["steps"]))
    return float(used * np.mean(returns) + (1 - used) * final)
