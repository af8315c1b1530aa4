"""The steps that a policy has taken since its last update."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfq_vqdqn.rl.collector import Transition


class Rollout(NamedTuple):
    """Arrays with a row for each step, in order of time within each environment, one environment after another.

    Attributes:
        done: Whether the next row does not go on from this one: its episode ended, or this is the latest step.
        masks: True for each allowed action.
        outputs, log_std: Those from which the action was drawn.
    """

    observations: Any
    actions: Any
    rewards: Any
    next_observations: Any
    terminated: Any
    done: Any
    masks: Any
    outputs: Any
    log_std: Any
    envs: Any


class RolloutBuffer:
    """`len` counts the steps that it holds, and `episodes` those among them that ended one."""

    def __init__(self, outputs: int) -> None:
        self._steps: defaultdict[int, list[Rollout]] = defaultdict(list)  # single rows, by environment
        self._all_allowed = np.ones(outputs, bool)
        self._count = self.episodes = 0

    def __len__(self) -> int:
        return self._count

    def add(self, step: Transition, outputs: np.ndarray, log_std: np.ndarray) -> None:
        own = self._steps[step.env]
        if step.first and own and not own[-1].done:  # the episode before was abandoned
            own[-1] = own[-1]._replace(done=True)
            self.episodes += 1
        mask = self._all_allowed if step.mask is None else step.mask
        row = Rollout(
            step.observation,
            step.action,
            step.reward,
            step.next_observation,
            step.terminated,
            step.done,
            mask,
            outputs,
            log_std,
            step.env,
        )
        self._add(row)

    def take(self, whole_episodes: bool = False) -> Rollout:
        """Removes and returns all steps, or only those of episodes that have ended."""
        held, taken = self._steps, []
        self._steps, self._count, self.episodes = defaultdict(list), 0, 0
        for _, rows in sorted(held.items()):
            end = len(rows)
            while whole_episodes and end and not rows[end - 1].done:
                end -= 1
            if end:
                taken += [*rows[: end - 1], rows[end - 1]._replace(done=True)]
            for row in rows[end:]:
                self._add(row)
        return _stacked(taken)

    def map_observations(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        if state := self.get_state():
            self.set_state(state | {name: function(state[name]) for name in ("observations", "next_observations")})

    def get_state(self) -> dict[str, Any]:
        rows = [row for own in self._steps.values() for row in own]
        return _stacked(rows)._asdict() if rows else {}

    def set_state(self, state: dict[str, Any]) -> None:
        self._steps, self._count, self.episodes = defaultdict(list), 0, 0
        for row in zip(*Rollout(**state), strict=True) if state else ():
            self._add(Rollout(*row))

    def _add(self, row: Rollout) -> None:
        self._steps[int(row.envs)].append(row)
        self._count += 1
        self.episodes += bool(row.done)


def _stacked(rows: list[Rollout]) -> Rollout:
    return Rollout(*map(np.array, zip(*rows, strict=True)))
