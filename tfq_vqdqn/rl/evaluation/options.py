"""The options of greedy evaluation. Loads without TensorFlow."""

from typing import Literal, Self

from pydantic import model_validator

from tfq_vqdqn.common.settings import Count, Number, Settings, Whole


def reaches(value: float, target: float | None) -> bool:
    """With a little slack, since returns are sums of floats such as -0.01."""
    return target is not None and value >= target - 1e-9


class EvaluationOptions(Settings):
    """The options of `GreedyEvaluation`.

    Attributes:
        every: Episodes or steps between evaluations.
        per: What `every` counts.
        episodes: Greedy episodes in one evaluation.
        steps: Further whole episodes are played until they add up to this many steps, so short ones get more.
        target: The mean return that counts as solved.
        window: How many successive evaluations must average the target.
        confirm: Further episodes to play when an evaluation reaches the target or the best so far. Their mean
            replaces its own, so that luck picks no weights.
        confirm_quickly: Confirm only an evaluation that reaches the target, and give up as soon as the mean of the
            further episodes falls below it. This suits a task that good weights hardly ever fail.
        same_episodes: Whether every evaluation plays the same episodes, so that small differences between weights
            show where episodes differ much.
        stop: Whether to end training once solved.
        keep_best: Whether to end with the best weights in place of the last.
    """

    every: Count = 1
    per: Literal["episode", "step"] = "episode"
    episodes: Count = 1
    steps: Whole = 0
    target: Number | None = None
    window: Count = 1
    confirm: Whole = 0
    confirm_quickly: bool = False
    same_episodes: bool = False
    stop: bool = False
    keep_best: bool = True

    @model_validator(mode="after")
    def _has_needed_target(self) -> Self:
        if self.target is None and (self.stop or self.window > 1 or self.confirm_quickly):
            raise ValueError("stop, window and confirm_quickly need a target")
        return self
