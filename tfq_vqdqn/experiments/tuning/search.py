"""Chooses trials, prunes them and picks the winner.

A trial's settings rest only on the trials that are `window` or more before it, and whether it is pruned rests on all
that are before it. So the outcome does not depend on which run ends first, and a search that was killed resumes by
making the same choices from the stored scores.
"""

import math
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from statistics import fmean
from typing import Any

import optuna
from optuna.trial import TrialState

from tfq_vqdqn.experiments.tuning.scores import Candidate, Scores, TrialRun
from tfq_vqdqn.experiments.tuning.space import Space

# Past any study's seeds, so that none of those is ever tuned on.
FIRST_SEED = 1_000_000
_FINALISTS = 4
_FEWEST_TO_PRUNE_BY = 3
# Trials that cannot run are not counted, up to this many for each that is asked for.
_MOST_REFUSED = 20


@dataclass
class Trial:
    """One point of the space.

    Attributes:
        thresholds: For a number of seeds, the mean score below which the trial is pruned after that many.
        results: Those of its seeds so far.
        status: "running", then "complete", "pruned", "failed" or "refused". The best complete ones become "finalist".
    """

    point: dict[str, Any]
    candidate: Candidate | None
    proposal: optuna.Trial | None = None
    thresholds: dict[int, float] = field(default_factory=dict)
    results: list[dict[str, Any]] = field(default_factory=list)
    status: str = "running"
    reason: str = ""

    def mean(self, key: str = "score", seeds: int | None = None) -> float:
        """A failed run counts as worse than any other."""
        return fmean(result.get(key, -math.inf) for result in self.results[:seeds])


class Search:
    """`make` turns a point of the space into a candidate, or raises ValueError. The empty point is the start."""

    def __init__(
        self,
        space: Space,
        make: Callable[[dict[str, Any]], Candidate],
        scores: Scores,
        trials: int,
        seeds: int,
        window: int,
        seed: int,
    ) -> None:
        self.space, self._make, self._scores = space, make, scores
        self._budget, self._seeds, self._window = trials, seeds, window
        # The numbers of seeds after which a trial is judged: 1, 3, 9 and so on, and all.
        self._rungs = sorted({min(seeds, 3**power) for power in range(seeds.bit_length() + 1)})
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with warnings.catch_warnings(action="ignore"):  # that these options are experimental
            sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, constant_liar=True)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self.start = Trial({}, make({}))
        self._open = deque([self.start])
        self.trials: list[Trial] = []
        self.refused: list[Trial] = []

    def run(self, on_progress: Callable[[], None]) -> Trial:
        """The winner: the best few get as many seeds again, since the very best score is partly luck."""

        def wanted() -> list[TrialRun]:
            runs = self._advance()
            on_progress()
            return runs

        self._scores.complete(wanted)
        complete = [trial for trial in self.trials if trial.status == "complete"]
        if not complete:
            raise ValueError(f"no trial ran to its end: {(self.trials or self.refused)[-1].reason}")
        distinct: dict[str, Trial] = {}
        for trial in complete:  # in order, so that of equal scores the earliest wins, as in the ranked table
            assert trial.candidate
            distinct.setdefault(trial.candidate.key, trial)
        finalists = sorted(distinct.values(), key=Trial.mean, reverse=True)[:_FINALISTS]
        self._scores.complete(lambda: [run for trial in finalists for run in self._missing(trial, 2 * self._seeds)])
        for trial in finalists:
            trial.status = "finalist"
        return max((trial for trial in complete if trial.status == "finalist"), key=Trial.mean)

    def _advance(self) -> list[TrialRun]:
        """Goes as far as the known scores allow, and returns the runs that it waits for."""
        while True:
            while len(self._open) < self._window and self._may_ask():
                self._open.append(self._ask())
            if not self._open:
                return []
            if waiting := self._follow(self._open[0]):
                return [*waiting, *(run for trial in list(self._open)[1:] for run in self._follow(trial))]
            self._tell(self._open.popleft())

    def _may_ask(self) -> bool:
        return len(self.trials) + len(self._open) < self._budget and len(self.refused) < _MOST_REFUSED * self._budget

    def _ask(self) -> Trial:
        proposal = self._study.ask({key: dimension.distribution for key, dimension in self.space.items()})
        point = {key: self.space[key].value(chosen) for key, chosen in proposal.params.items()}
        try:
            return Trial(point, self._make(point), proposal)
        except ValueError as obstacle:
            return Trial(point, None, proposal, status="refused", reason=str(obstacle))

    def _follow(self, trial: Trial) -> list[TrialRun]:
        """Moves an open trial on as far as the known scores allow, and returns the runs that it needs next."""
        if trial.status != "running":
            return []
        for rung in self._rungs:
            if missing := list(self._missing(trial, rung)):
                return missing
            if unscored := [result for result in trial.results if "score" not in result]:
                trial.status = "refused" if "refused" in unscored[0] else "failed"
                trial.reason = unscored[0].get("refused") or unscored[0]["error"]
                return []
            if rung < self._seeds:
                if (threshold := self._threshold(trial, rung)) is None:
                    return []
                if trial.mean(seeds=rung) < threshold:
                    trial.status = "pruned"
                    return []
        trial.status = "complete"
        return []

    def _threshold(self, trial: Trial, rung: int) -> float | None:
        """The score that the best third of the earlier trials had after `rung` seeds; None until all are known."""
        if rung not in trial.thresholds:
            earlier = [*self.trials, *takewhile(lambda other: other is not trial, self._open)]
            if any(other.status == "running" and len(other.results) < rung for other in earlier):
                return None
            scores = sorted(
                other.mean(seeds=rung) for other in earlier if other.status != "refused" and len(other.results) >= rung
            )
            trial.thresholds[rung] = scores[2 * len(scores) // 3] if len(scores) >= _FEWEST_TO_PRUNE_BY else -math.inf
        return trial.thresholds[rung]

    def _missing(self, trial: Trial, seeds: int) -> Iterator[TrialRun]:
        """Yields the runs of its first `seeds` that have no result yet, and adds those that have to the trial."""
        assert trial.candidate
        for number in range(len(trial.results), seeds):
            run = TrialRun(trial.candidate, FIRST_SEED + number)
            if not (result := self._scores.get(run)):
                yield run
            elif number == len(trial.results):
                trial.results.append(result)

    def _tell(self, trial: Trial) -> None:
        (self.refused if trial.status == "refused" else self.trials).append(trial)
        if not trial.proposal:
            return
        if trial.status == "complete":
            self._study.tell(trial.proposal, trial.mean())
            return
        if trial.status == "pruned":
            trial.proposal.report(trial.mean(), len(trial.results))
        self._study.tell(trial.proposal, state=TrialState.PRUNED)  # with no score, it ranks last
