"""Greedy play and its result."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
import numpy as np
from scipy.special import stdtrit

from tfq_vqdqn.agents.loop import checked_reward
from tfq_vqdqn.agents.resets import episode_starter

if TYPE_CHECKING:
    from tfq_vqdqn.agents.noise_report import NoiseReport


class Policy(NamedTuple):
    """`choose` maps an observation to an action counted from 0. `report` describes a device's effect afterwards."""

    choose: Callable[[Any], int]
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
        """Student's 95% interval for the mean return; None for a single episode."""
        count = len(self.returns)
        if count < 2:
            return None
        margin = float(stdtrit(count - 1, 0.975) * np.std(self.returns, ddof=1)) / math.sqrt(count)
        return self.mean_return - margin, self.mean_return + margin

    def to_dict(self) -> dict[str, Any]:
        return {
            "mean_return": self.mean_return,
            "interval": self.interval,
            "episodes": len(self.returns),
            "mean_length": float(np.mean(self.lengths)),
            "cut": self.cut,
            **(self.noise.to_dict() if self.noise else {}),
        }


def play(env: gym.Env, policy: Policy, actions: range, episodes: int, first_seed: int, limit: int) -> Evaluation:
    returns, lengths, cut = [], [], 0
    start = episode_starter(env, first_seed)
    for episode in range(episodes):
        observation = start(episode)
        rewards: list[float] = []
        terminated = truncated = False
        while not (terminated or truncated) and len(rewards) < limit:
            observation, reward, terminated, truncated, _ = env.step(actions[policy.choose(observation)])
            rewards.append(checked_reward(reward))
        returns.append(math.fsum(rewards))
        lengths.append(len(rewards))
        cut += not (terminated or truncated)
    return Evaluation(returns, lengths, cut, policy.report())
