"""Greedy play and its result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
import numpy as np

from tfq_vqdqn.envs.resets import episode_starter
from tfq_vqdqn.envs.wrappers import checked_reward
from tfq_vqdqn.intervals import mean_interval

if TYPE_CHECKING:
    from tfq_vqdqn.evaluation.noise_report import NoiseReport


class Policy(NamedTuple):
    """`choose` maps observations, one from each episode under way, to actions counted from 0.

    `report` describes a device's effect afterwards.
    """

    choose: Callable[[list[Any]], Sequence[int]]
    report: "Callable[[], NoiseReport | None]" = lambda: None


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`.

    Attributes:
        returns: Each episode's undiscounted return.
        lengths: Each episode's steps.
        cut: How many episodes the step limit ended before the environment did.
        noise: With a device, how it changes the agent's choices.
    """

    returns: list[float]
    lengths: list[int]
    cut: int
    noise: "NoiseReport | None" = None

    @property
    def mean_return(self) -> float:
        return math.fsum(self.returns) / len(self.returns)

    @property
    def interval(self) -> tuple[float, float] | None:
        """A 95% interval for the mean return; None if every episode had the same return."""
        return mean_interval(self.returns)

    def to_dict(self) -> dict[str, Any]:
        return {
            "mean_return": self.mean_return,
            "interval": self.interval,
            "episodes": len(self.returns),
            "mean_length": float(np.mean(self.lengths)),
            "cut": self.cut,
            **(self.noise.to_dict() if self.noise else {}),
        }


def play(
    envs: Sequence[gym.Env], policy: Policy, actions: range, episodes: int, first_seed: int, limit: int
) -> Evaluation:
    """Each environment starts the next episode when its own ends. An episode depends on its number alone."""
    starters = [episode_starter(env, first_seed) for env in envs]
    rewards: list[list[float]] = [[] for _ in range(episodes)]
    waiting, cut = iter(range(len(envs), episodes)), 0
    playing = [
        (env.step, start, rewards[number]) for number, (env, start) in enumerate(zip(envs, starters, strict=True))
    ]
    observations = [start(number)[0] for number, start in enumerate(starters)]
    while playing:
        choices = policy.choose(observations)
        for seat in range(len(playing) - 1, -1, -1):
            step, start, own = playing[seat]
            observations[seat], reward, terminated, truncated, _ = step(actions[choices[seat]])
            own.append(checked_reward(reward))
            if terminated or truncated or len(own) >= limit:
                cut += not (terminated or truncated)
                if (number := next(waiting, None)) is None:
                    del playing[seat], observations[seat]
                else:
                    playing[seat], observations[seat] = (step, start, rewards[number]), start(number)[0]
    return Evaluation(list(map(math.fsum, rewards)), list(map(len, rewards)), cut, policy.report())
