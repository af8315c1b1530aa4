"""Schedules for ε, the probability of a uniformly random action. Each is a function of (steps, episodes) so far."""

import math
from typing import Annotated, ClassVar, Literal

from tfq_vqdqn.common.settings import Count, Settings, Share, one_of


class ExponentialEpsilon(Settings):
    """Multiplied by `decay` after each episode or step, down to `end`. The paper's radio is per step, to 0."""

    kind: Literal["exponential"] = "exponential"
    start: Share = 1.0
    end: Share = 0.01
    decay: Share = 0.99
    per: Literal["episode", "step"] = "episode"

    def __call__(self, steps: int, episodes: int) -> float:
        return max(self.end, self.start * self.decay ** (steps if self.per == "step" else episodes))


class LinearEpsilon(Settings):
    """From `start` to `end` over `duration` steps or episodes."""

    kind: Literal["linear"] = "linear"
    start: Share = 1.0
    end: Share = 0.01
    duration: Count = 10_000
    per: Literal["episode", "step"] = "step"

    def __call__(self, steps: int, episodes: int) -> float:
        done = (steps if self.per == "step" else episodes) / self.duration
        return self.end if done >= 1 else self.start + (self.end - self.start) * done


class ConstantEpsilon(Settings):
    kind: Literal["constant"] = "constant"
    epsilon: Share = 0.1
    per: ClassVar[str] = "episode"

    def __call__(self, steps: int, episodes: int) -> float:
        return self.epsilon


class PaperLakeEpsilon(Settings):
    """The paper's rule on the lake: from 1, ε ← ε / (episode / 100 + 1) after each episode, counted from 0."""

    kind: Literal["paper-lake"] = "paper-lake"
    per: ClassVar[str] = "episode"

    def __call__(self, steps: int, episodes: int) -> float:
        return min(1.0, math.exp(math.lgamma(100) + episodes * math.log(100) - math.lgamma(100 + episodes)))


EpsilonSchedule = Annotated[
    ExponentialEpsilon | LinearEpsilon | ConstantEpsilon | PaperLakeEpsilon,
    one_of(ExponentialEpsilon, LinearEpsilon, ConstantEpsilon, PaperLakeEpsilon),
]
