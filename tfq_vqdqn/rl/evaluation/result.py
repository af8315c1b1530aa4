"""The result of an evaluation."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.common.display import Rows, Summarised
from tfq_vqdqn.common.intervals import mean_interval, return_text

if TYPE_CHECKING:
    from tfq_vqdqn.rl.evaluation.noise_report import NoiseReport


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
