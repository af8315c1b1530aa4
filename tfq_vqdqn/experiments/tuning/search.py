"""Chooses trials, prunes them and picks the winner.

Every choice rests only on the trials that are `window` or more before it. So the outcome does not depend on which
run ends first, and a search that was killed finds its way back by making the same choices from the stored scores.
"""

import math
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import optuna
from optuna.trial import TrialState

from tfq_vqdqn.experiments.tuning.scores import Candidate, Scores, Wanted
from tfq_vqdqn.experiments.tuning.space import Space

# Past any study's seeds, so that none of those is ever tuned on.
FIRST_SEED = 1_000_000
_FINALISTS = 4
# Trials that cannot run are not counted, up to this many for each that is asked for.
_MOST_REFUSED = 20


@dataclass
class Trial:
    """`results` are those of its seeds so far. `bars` has the score to reach after each number of them."""

    point: dict[str, Any]
    candidate: Candidate | None
    proposal: optuna.Trial | None = None
    bars: dict[int, float] = field(default_factory=dict)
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

        def wanted() -> list[Wanted]:
            runs = self._advance()
            on_progress()
            return runs

        self._scores.complete(wanted)
        complete = [trial for trial in self.trials if trial.status == "complete"]
        if not complete:
            raise ValueError(f"no trial ran to its end: {(self.trials or self.refused)[-1].reason}")
        distinct = {trial.candidate.key: trial for trial in reversed(complete) if trial.candidate}
        finalists = sorted(distinct.values(), key=Trial.mean, reverse=True)[:_FINALISTS]
        self._scores.complete(lambda: [run for trial in finalists for run in self._missing(trial, 2 * self._seeds)])
        for trial in finalists:
            trial.status = "finalist"
        return max(finalists, key=Trial.mean)

    def _advance(self) -> list[Wanted]:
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
            return Trial(point, self._make(point), proposal, self._bars())
        except ValueError as obstacle:
            return Trial(point, None, proposal, status="refused", reason=str(obstacle))

    def _bars(self) -> dict[int, float]:
        """A trial goes on if it is as good as the best third of the earlier ones were at that point."""
        earlier = {rung: [t.mean(seeds=rung) for t in self.trials if len(t.results) >= rung] for rung in self._rungs}
        enough = {rung: sorted(scores) for rung, scores in earlier.items() if len(scores) >= 3 and rung < self._seeds}
        return {rung: scores[2 * len(scores) // 3] for rung, scores in enough.items()}

    def _follow(self, trial: Trial) -> list[Wanted]:
        for rung in self._rungs:
            if trial.status != "running":
                return []
            if missing := list(self._missing(trial, rung)):
                return missing
            for result in trial.results:
                if "score" not in result:
                    trial.status = "refused" if "refused" in result else "failed"
                    trial.reason = result.get("refused") or result["error"]
            if trial.status == "running" and trial.mean(seeds=rung) < trial.bars.get(rung, -math.inf):
                trial.status = "pruned"
        trial.status = "complete" if trial.status == "running" else trial.status
        return []

    def _missing(self, trial: Trial, seeds: int) -> Iterator[Wanted]:
        """Takes in those results of its first seeds that have come."""
        assert trial.candidate
        for number in range(len(trial.results), seeds):
            if not (result := self._scores.get(run := Wanted(trial.candidate, FIRST_SEED + number))):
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
