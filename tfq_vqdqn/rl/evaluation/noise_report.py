"""What a device's noise does to an agent's choices."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.circuit_layer import Executor, circuit_layers
from tfq_vqdqn.models.model_inputs import call_on_features, copy_of
from tfq_vqdqn.models.training.learner import Learner
from tfq_vqdqn.rl.envs.masks import Mask, best_allowed
from tfq_vqdqn.rl.spaces.encoding import Encoding

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device

MAX_REPORTED_STATES = 64

# Between the action distributions of two rows of outputs, under a mask.
Distance = Callable[[np.ndarray, np.ndarray, Mask], float]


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

    The states are worked out when first read. On hardware they rest on the counts that the evaluation `measured`.
    """

    def __init__(
        self,
        learner: Learner,
        encoding: Encoding,
        device: "Device",
        rows: np.ndarray,
        masks: Sequence[Mask],
        visited: list[bool],
        measured: Sequence[np.ndarray] | None,
        distance: Distance | None,
        has_margins: bool,
    ) -> None:
        self.device, self._rows, self._visited, self._measured = device, rows, visited, measured
        self._learner, self._weights, self._features = learner, learner.get_weights(), encoding(rows)
        self._runners = [device.runner(layer.variational) for layer in circuit_layers(learner.actor)]
        self._masks, self._ideal = masks, learner.predictor(None).outputs(self._features)
        self._distance, self._has_margins = distance, has_margins
        self._actor_weights = len(learner.actor.weights)
        self.placement = max((runner.placement for runner in self._runners), key=lambda placement: placement.depth)

    @cached_property
    def states(self) -> list[StateMargin]:
        """Empty unless the actions are Discrete and the model has one circuit."""
        if not self._has_margins or len(self._runners) > 1:
            return []
        ideal, (q, covariances) = map(best_allowed, self._ideal, self._masks), self._noisy
        shots = [self.device.shots] * len(self._rows)
        return list(map(_margin, self._rows.tolist(), self._visited, self._masks, ideal, q, covariances, shots))

    @property
    def changed_share(self) -> float | None:
        """The share of the states whose greedy action differs from the noiseless one."""
        changed = [state.noisy_action != state.ideal_action for state in self.states]
        return float(np.mean(changed)) if changed else None

    @property
    def policy_shift(self) -> float | None:
        """For a policy: the mean, over visited states, of the total variation that noise makes in its distribution."""
        if not self._distance or len(self._runners) > 1:
            return None
        distances = list(map(self._distance, self._ideal, self._noisy[0], self._masks))
        return float(np.mean(distances, where=self._visited))

    def to_dict(self) -> dict[str, Any]:
        return {
            "device": self.device.options.label,
            "shots": self.device.shots,
            "simulator": self.device.simulator,
            **asdict(self.placement),
            "changed_share": self.changed_share,
            "policy_shift": self.policy_shift,
            "states": [asdict(state) for state in self.states],
        }

    @cached_property
    def _noisy(self) -> tuple[np.ndarray, np.ndarray]:
        with self._learner.lock:
            self._learner.release()
            network, weights = self._learner.actor, self._weights[: self._actor_weights]
            if not all(map(np.array_equal, weights, network.get_weights())):  # training has gone on
                network = copy_of(network, self._features.shape[1])
                network.set_weights(weights)
            return self._q_with_covariance(network)

    def _q_with_covariance(self, network: keras.Model) -> tuple[np.ndarray, np.ndarray]:
        """One shot's covariance of the circuit's outputs, carried through the layers after it."""
        seen: dict[str, Any] = {}
        with tf.GradientTape(persistent=True) as tape:

            def execute(angles: tf.Tensor) -> tf.Tensor:
                means, seen["covariance"] = self._runners[0].moments(angles.numpy(), self._measured)
                seen["means"] = tf.constant(means, tf.float32)
                tape.watch(seen["means"])
                return seen["means"]

            with Executor(stand_in=execute).in_use():
                q = call_on_features(network, tf.constant(self._features))
            columns = tf.unstack(q, axis=1)
        slopes = np.stack([tape.gradient(column, seen["means"]) for column in columns], 1)
        return q.numpy(), slopes @ seen["covariance"] @ slopes.transpose(0, 2, 1)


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
    spreads, nearest = np.sqrt(np.maximum(variances, 1e-24)), gaps.argmin()
    shot_noise = float(spreads[nearest]) / math.sqrt(shots) if shots else 0.0
    needed = shots_needed(gaps / spreads) if gaps[nearest] > 0 else None
    return StateMargin(observation, visited, ideal, best_allowed(q, mask), float(gaps[nearest]), shot_noise, needed)


def shots_needed(ratios: np.ndarray) -> int:
    """The least n at which, by the normal approximation, the rivals' chances of winning sum to 5%."""
    root = brentq(lambda root: ndtr(-ratios * root).sum() - 0.05, 0, 10 / ratios.min())
    return max(1, math.ceil(root**2))
