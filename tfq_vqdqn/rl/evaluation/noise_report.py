"""What a device's noise does to an agent's choices."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.rl.envs.masks import Mask, best_allowed

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device
    from tfq_vqdqn.rl.agent import Agent

MAX_REPORTED_STATES = 64


@dataclass(frozen=True)
class StateMargin:
    """How safely one state keeps its noiseless greedy action. Actions count from 0.

    Attributes:
        observation: The observation, flattened.
        visited: Whether the evaluation came here.
        ideal_action: The greedy action without noise.
        noisy_action: The greedy action on the device, without shot noise.
        gap: On the device, the ideal action's lead over the best other, in the network's outputs. Negative if it lost.
        shot_noise: The standard deviation of that gap at the device's shot count; 0 for exact values.
        shots_needed: Shots that keep the ideal action 95% of the time, or None if no number does.
    """

    observation: list[float]
    visited: bool
    ideal_action: int
    noisy_action: int
    gap: float
    shot_noise: float
    shots_needed: int | None


class NoiseReport:
    """Covers the first 64 visited states; or all, if there are no more, none has a mask, and that costs no job.

    Its figures are worked out when first read. On hardware they rest on the counts that the evaluation `measured`.
    """

    def __init__(
        self,
        agent: "Agent",
        device: "Device",
        rows: np.ndarray,
        masks: Sequence[Mask],
        visited: list[bool],
        measured: Sequence[np.ndarray] | None,
        features: np.ndarray | None = None,
    ) -> None:
        self.device, self._rows, self._masks, self._visited = device, rows, masks, visited
        features = agent._known_encoding()(rows) if features is None else features
        self._ideal = agent._predictor(None)[0](features)
        self._find_noisy = agent._noisy_outputs(features, device, measured)
        self._is_discrete = isinstance(agent.actions, range)
        self._distribution = agent.distribution if agent.samples_actions else None
        placements = [device.runner(circuit).placement for circuit in agent._circuits()]
        self.placement = max(placements, key=lambda placement: placement.depth, default=None)

    @cached_property
    def states(self) -> list[StateMargin]:
        """Empty unless the actions are Discrete and the model is a Keras model with one circuit."""
        outputs, covariances = self._noisy
        if not self._is_discrete or covariances is None:
            return []
        ideal, shots = map(best_allowed, self._ideal, self._masks), [self.device.shots] * len(self._rows)
        return list(map(_margin, self._rows.tolist(), self._visited, self._masks, ideal, outputs, covariances, shots))

    @property
    def changed_share(self) -> float | None:
        """The share of the states whose greedy action differs from the noiseless one."""
        if not self._is_discrete or (noisy := self._noisy[0]) is None:
            return None
        ideal_actions, noisy_actions = (list(map(best_allowed, rows, self._masks)) for rows in (self._ideal, noisy))
        return float(np.mean(np.not_equal(ideal_actions, noisy_actions)))

    @property
    def policy_shift(self) -> float | None:
        """For a policy: the mean, over visited states, of the total variation that noise makes in its distribution."""
        if not self._distribution or (noisy := self._noisy[0]) is None:
            return None
        distances = list(map(self._distribution.distance, self._ideal, noisy, self._masks))
        return float(np.mean(distances, where=self._visited))

    def to_dict(self) -> dict[str, Any]:
        return {
            "device": self.device.options.label,
            "shots": self.device.shots,
            "simulator": self.device.simulator,
            **(asdict(self.placement) if self.placement else {}),
            "changed_share": self.changed_share,
            "policy_shift": self.policy_shift,
            "states": [asdict(state) for state in self.states],
        }

    @cached_property
    def _noisy(self) -> tuple[Any, Any]:
        return self._find_noisy()


def _margin(
    observation: list[float],
    visited: bool,
    mask: Mask,
    ideal: int,
    q: np.ndarray,
    covariance: np.ndarray,
    shots: int | None,
) -> StateMargin:
    rivals = (np.arange(len(q)) != ideal) & (True if mask is None else mask)
    if not rivals.any():
        return StateMargin(observation, visited, ideal, ideal, 0.0, 0.0, 1)
    gaps = (q[ideal] - q)[rivals].astype(float)
    variances = (covariance[ideal, ideal] + covariance.diagonal() - 2 * covariance[ideal])[rivals]
    stds, nearest = np.sqrt(np.maximum(variances, 1e-24)), gaps.argmin()
    shot_noise = float(stds[nearest]) / math.sqrt(shots) if shots else 0.0
    needed = shots_needed(gaps / stds) if gaps[nearest] > 0 else None
    return StateMargin(observation, visited, ideal, best_allowed(q, mask), float(gaps[nearest]), shot_noise, needed)


def shots_needed(ratios: np.ndarray) -> int:
    """The least n at which, by the normal approximation, the other actions' probabilities of winning sum to 5%."""
    from scipy.optimize import brentq
    from scipy.special import ndtr

    root = brentq(lambda root: ndtr(-ratios * root).sum() - 0.05, 0, 10 / ratios.min())
    return max(1, math.ceil(root**2))
