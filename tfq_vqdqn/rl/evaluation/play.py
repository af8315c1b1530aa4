"""Greedy play and its result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
import numpy as np

from tfq_vqdqn.common.display import Rows, Summarised
from tfq_vqdqn.common.intervals import mean_interval, return_text
from tfq_vqdqn.rl.envs.masks import Mask, check_allows_any, mask_reader
from tfq_vqdqn.rl.envs.resets import episode_starter
from tfq_vqdqn.rl.envs.wrappers import checked_reward
from tfq_vqdqn.rl.spaces.actions import Actions

if TYPE_CHECKING:
    from tfq_vqdqn.rl.evaluation.noise_report import NoiseReport


class Policy(NamedTuple):
    """`choose` maps observations, one from each episode under way, and their masks to choices, as `Actions` takes them.

    `report` describes a device's effect afterwards.
    """

    choose: Callable[[list[Any], list[Mask]], Sequence[Any]]
    report: "Callable[[], NoiseReport | None]" = lambda: None


@dataclass(frozen=True, repr=False)
class Evaluation(Summarised):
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

    def described(self) -> tuple[str, Rows]:
        text = f"Mean return {return_text(self.mean_return, self.interval)} over {len(self.returns):,} episode"
        text += "s" * (len(self.returns) > 1)
        if self.noise:
            device = self.noise.device
            text += f" on {device.options.label}, " + (f"at {device.shots:,} shots" if device.shots else "exactly")
        return text + f", of which the step limit cut {self.cut}" * bool(self.cut), []

    def to_dict(self) -> dict[str, Any]:
        return {
            "mean_return": self.mean_return,
            "interval": self.interval,
            "episodes": len(self.returns),
            "mean_length": float(np.mean(self.lengths)),
            "cut": self.cut,
            **(self.noise.to_dict() if self.noise else {}),
        }


class _Seat:
    """One environment, and where its episode has got to."""

    def __init__(self, env: gym.Env, first_seed: int, outputs: int, obeys_masks: bool) -> None:
        self.step, self._start, self._read_mask = (
            env.step,
            episode_starter(env, first_seed),
            mask_reader(env, outputs, obeys_masks),
        )

    def begin(self, number: int, rewards: list[float]) -> tuple[Any, Mask]:
        self.rewards = rewards
        return self.with_mask(*self._start(number))

    def with_mask(self, observation: Any, info: Any) -> tuple[Any, Mask]:
        if (mask := self._read_mask(observation, info)) is not None:
            check_allows_any(mask)
        return observation, mask


def play(
    envs: Sequence[gym.Env],
    policy: Policy,
    actions: Actions,
    episodes: int,
    first_seed: int,
    limit: int,
    obeys_masks: bool,
    steps: int = 0,
) -> Evaluation:
    """Each environment starts the next episode when its own ends. An episode depends on its number alone.

    Further episodes start for as long as those that have ended took fewer than `steps` steps.
    """
    seats = [_Seat(env, first_seed, len(actions), obeys_masks) for env in envs]
    rewards: list[list[float]] = [[] for _ in seats]
    cut = 0
    observations, masks = map(list, zip(*(seat.begin(k, rewards[k]) for k, seat in enumerate(seats)), strict=True))
    while seats:
        choices = policy.choose(observations, masks)
        for k in range(len(seats) - 1, -1, -1):
            seat = seats[k]
            observation, reward, terminated, truncated, info = seat.step(actions[choices[k]])
            seat.rewards.append(checked_reward(reward))
            if not (terminated or truncated or len(seat.rewards) >= limit):
                observations[k], masks[k] = seat.with_mask(observation, info)
                continue
            cut += not (terminated or truncated)
            steps -= len(seat.rewards)
            if len(rewards) >= episodes and steps <= 0:
                del seats[k], observations[k], masks[k]
            else:
                rewards.append([])
                observations[k], masks[k] = seat.begin(len(rewards) - 1, rewards[-1])
    return Evaluation(list(map(math.fsum, rewards)), list(map(len, rewards)), cut, policy.report())
