"""Plays on a device, and describes what its noise does to the agent's choices."""

import math
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from tfq_vqdqn.engines.base import Engine
from tfq_vqdqn.engines.tfq import call_on_features
from tfq_vqdqn.evaluation.play import Policy
from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.circuit_layer import circuit_layer_of
from tfq_vqdqn.observations.remembering import remembering

if TYPE_CHECKING:
    from tfq_vqdqn.agents.dqn import DQN
    from tfq_vqdqn.devices.device import Device

MAX_REPORTED_STATES = 64


@dataclass(frozen=True)
class StateMargin:
    """How safely one state keeps its noiseless greedy action. Actions count from 0.

    Attributes:
        observation: The observation, flattened.
        visited: Whether the evaluation came here.
        ideal_action: The greedy action without noise.
        noisy_action: The greedy action on the device, without shot noise.
        gap: On the device, the ideal action's lead over the best other one. Negative if it lost.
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
    """Covers every state if there are at most 64 and the device is simulated; else the first 64 visited.

    On a simulated device the states are worked out when first read. Hardware figures rest on sampled values.
    """

    def __init__(self, agent: "DQN", device: "Device", rows: np.ndarray, visited: list[bool]) -> None:
        assert agent.encoding
        self.device, self._rows, self._visited = device, rows, visited
        self._network, self._features = agent.network, agent.encoding(rows)
        self._weights, self._agent = agent.get_weights(), agent
        self._runner = device.runner(circuit_layer_of(self._network).variational)
        self.placement = self._runner.placement

    @cached_property
    def states(self) -> list[StateMargin]:
        current = self._agent.get_weights()
        self._agent.set_weights(self._weights)  # training may have gone on since the evaluation
        try:
            ideal = self._agent.predict(self._rows).argmax(1)
            q, covariances = self._q_with_covariance(self._network)
        finally:
            self._agent.set_weights(current)
        columns = self._rows.tolist(), self._visited, ideal.tolist(), q, covariances
        return [_margin(*state, self.device.shots) for state in zip(*columns, strict=True)]

    @property
    def changed_share(self) -> float:
        """The share of the states whose greedy action differs from the noiseless one."""
        return float(np.mean([state.noisy_action != state.ideal_action for state in self.states]))

    def to_dict(self) -> dict[str, Any]:
        return {
            "device": self.device.options.label,
            "shots": self.device.shots,
            **asdict(self.placement),
            "changed_share": self.changed_share,
            "states": [asdict(state) for state in self.states],
        }

    def _q_with_covariance(self, network: keras.Model) -> tuple[np.ndarray, np.ndarray]:
        """One shot's covariance of the circuit's outputs, carried through the layers after it."""
        seen: dict[str, Any] = {}
        with tf.GradientTape(persistent=True) as tape:

            def execute(angles: tf.Tensor) -> tf.Tensor:
                means, seen["covariance"] = self._runner.moments(angles.numpy())
                seen["means"] = tf.constant(means, tf.float32)
                tape.watch(seen["means"])
                return seen["means"]

            with circuit_layer_of(network).running_on(execute):
                q = call_on_features(network, tf.constant(self._features))
            columns = tf.unstack(q, axis=1)
        slopes = np.stack([tape.gradient(column, seen["means"]) for column in columns], 1)
        return q.numpy(), slopes @ seen["covariance"] @ slopes.transpose(0, 2, 1)


def device_policy(agent: "DQN", player: Engine, device: "Device") -> Policy:
    encoding = agent.encoding
    assert encoding
    encode = remembering(lambda observation: encoding([observation])[0], encoding.layout)
    visited: dict[bytes, np.ndarray] = {}
    visits: Counter[bytes] = Counter()
    ahead: defaultdict[bytes, list[int]] = defaultdict(list)

    def choose(observations: list[Any]) -> list[int]:
        return [choose_one(observation) for observation in observations]

    def choose_one(observation: Any) -> int:
        state = encode(observation)
        if (key := state.tobytes()) not in visited and len(visited) < MAX_REPORTED_STATES:
            visited[key] = encoding.layout.rows([observation])[0]
        if not (device.simulated and encoding.layout.finite):
            return player.best_action(state)
        # One call draws the shots of a state's next visits too, as many as it has had so far.
        if not ahead[key]:
            ahead[key] = player.q_values(np.tile(state, (1 + visits[key], 1))).argmax(1).tolist()
        visits[key] += 1
        return ahead[key].pop()

    def report() -> NoiseReport:
        listable = device.simulated and 0 < encoding.layout.state_count <= MAX_REPORTED_STATES
        rows = encoding.all_rows() if listable else np.array(list(visited.values()))
        return NoiseReport(agent, device, rows, [state.tobytes() in visited for state in encoding(rows)])

    return Policy(choose, report)


def _margin(
    observation: list[float], visited: bool, ideal: int, q: np.ndarray, covariance: np.ndarray, shots: int | None
) -> StateMargin:
    rivals = np.arange(len(q)) != ideal
    if not rivals.any():
        return StateMargin(observation, visited, ideal, ideal, 0.0, 0.0, 1)
    gaps = (q[ideal] - q)[rivals].astype(float)
    variances = (covariance[ideal, ideal] + covariance.diagonal() - 2 * covariance[ideal])[rivals]
    spreads, nearest = np.sqrt(np.maximum(variances, 1e-24)), gaps.argmin()
    shot_noise = float(spreads[nearest]) / math.sqrt(shots) if shots else 0.0
    needed = shots_needed(gaps / spreads) if gaps[nearest] > 0 else None
    return StateMargin(observation, visited, ideal, int(q.argmax()), float(gaps[nearest]), shot_noise, needed)


def shots_needed(ratios: np.ndarray) -> int:
    """The least n at which, by the normal approximation, the rivals' chances of winning sum to 5%."""
    root = brentq(lambda root: ndtr(-ratios * root).sum() - 0.05, 0, 10 / ratios.min())
    return max(1, math.ceil(root**2))
