"""An agent's policy for evaluation, on raw observations: without noise, or on a device."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.rl.envs.masks import Mask
from tfq_vqdqn.rl.evaluation.noise_report import MAX_REPORTED_STATES, NoiseReport
from tfq_vqdqn.rl.spaces.caching import cached

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device
    from tfq_vqdqn.rl.agent import Agent

MAX_TABLE_STATES = 4096


def player_for(agent: "Agent", device: "Device | None", table: bool, rng: np.random.Generator | None) -> "Player":
    """With `rng`, actions are sampled. With `table`, every state is read just once."""
    if table and (agent.has_memory or not 0 < agent.layout.state_count <= MAX_TABLE_STATES):
        raise ValueError(f"table=True needs a discrete task of at most {MAX_TABLE_STATES:,} states, and no memory")
    if agent.policy():
        return Player(agent, device, rng)
    if agent.has_memory:
        return RecurrentPlayer(agent, device, rng)
    return DevicePlayer(agent, device, rng, table) if device else Player(agent, device, rng)


class Player:
    """Plays on the weights of the moment, while the caller holds the agent's lock."""

    def __init__(self, agent: "Agent", device: "Device | None", rng: np.random.Generator | None) -> None:
        self._encoding, self._distribution, self._rng = agent._known_encoding(), agent.distribution, rng
        self._own_policy = agent.policy(device)
        if self._own_policy and rng:
            raise ValueError("sample=True does not apply to an agent with a policy() of its own")
        self._predict, repeatable = agent._predictor(device)
        self._outputs: Callable[[list[Any]], Any] = self._compute
        if repeatable:
            self._outputs = cached(self._compute, self._encoding.layout)

    def act(self, observations: list[Any], masks: list[Mask], states: list[Any]) -> tuple[Any, Any]:
        if self._own_policy:
            return self._own_policy(list(self._encoding(observations)), masks, states)
        return self._actions_from(self._outputs(observations), masks), states

    def noise_report(self) -> NoiseReport | None:
        return None

    def _actions_from(self, outputs: Any, masks: list[Mask]) -> list[Any]:
        if self._rng:
            return self._distribution.sample(np.asarray(outputs), masks, self._rng)
        mode = self._distribution.mode
        return [mode(outputs[k], mask) for k, mask in enumerate(masks)]

    def _compute(self, observations: list[Any]) -> Any:
        return self._predict(self._encoding(observations))


class RecurrentPlayer(Player):
    """Each episode's state is the model's memory. On a device, that memory is noisy too."""

    def __init__(self, agent: "Agent", device: "Device | None", rng: np.random.Generator | None) -> None:
        super().__init__(agent, device, rng)
        self._agent, self._device = agent, device
        self._read: Any = agent._memory_reader(device)
        self._first_steps: list[tuple[np.ndarray, np.ndarray, Mask]] = []  # observation, model's input and mask

    def act(self, observations: list[Any], masks: list[Mask], states: list[Any]) -> tuple[Any, Any]:
        outputs, states = self._read(self._encoding(observations), states)
        if self._device and len(self._first_steps) < MAX_REPORTED_STATES:
            self._first_steps += zip(
                self._encoding.layout.rows(observations).copy(), self._read.latest, masks, strict=True
            )
        return self._actions_from(outputs, masks), states

    def noise_report(self) -> NoiseReport | None:
        """On what the noise does to one step, from the memory that the episode had there."""
        if not self._device:
            return None
        rows, features, masks = zip(*self._first_steps[:MAX_REPORTED_STATES], strict=True)
        return NoiseReport(
            self._agent, self._device, np.array(rows), masks, [True] * len(rows), None, np.array(features)
        )


class DevicePlayer(Player):
    """Makes one call of the device for a step of all episodes, and notes the states for the noise report."""

    def __init__(self, agent: "Agent", device: "Device", rng: np.random.Generator | None, table: bool) -> None:
        super().__init__(agent, device, rng)
        self._agent, self._device, self._reads_table = agent, device, table
        self._runners = [device.runner(circuit) for circuit in agent._circuits()]
        self._outputs = self._compute
        # The first few states that were visited, by their features and mask.
        self._visited: dict[tuple[bytes, bytes], tuple[np.ndarray, Mask]] = {}
        # On hardware: for each of those states, the outcome frequencies of each reading, by measurement setting.
        self._measured: defaultdict[bytes, list[list[np.ndarray]]] = defaultdict(list)
        self._visits: Counter[bytes] = Counter()
        self._unused_readings: defaultdict[bytes, list[np.ndarray]] = defaultdict(list)
        self._table: dict[bytes, np.ndarray] = {}

    def act(self, observations: list[Any], masks: list[Mask], states: list[Any]) -> tuple[Any, Any]:
        if len(self._visited) < MAX_REPORTED_STATES:
            rows = self._encoding.layout.rows(observations)
            for row, features, mask in zip(rows, self._encoding(rows), masks, strict=True):
                if len(self._visited) < MAX_REPORTED_STATES:
                    key = features.tobytes(), b"" if mask is None else mask.tobytes()
                    self._visited.setdefault(key, (row.copy(), mask))
        return super().act(observations, masks, states)

    def noise_report(self) -> NoiseReport:
        """The masks of states that were not visited are unknown, so with masks those are left out."""
        encoding, visited = self._encoding, {features for features, _ in self._visited}
        rows, masks = np.array([row for row, _ in self._visited.values()]), [mask for _, mask in self._visited.values()]
        costs_no_job = self._device.simulated or self._reads_table
        unmasked = all(mask is None for mask in masks)
        if costs_no_job and unmasked and 0 < encoding.layout.state_count <= MAX_REPORTED_STATES:
            rows = encoding.all_rows()
            masks = [None] * len(rows)
        keys, measured = [features.tobytes() for features in encoding(rows)], None
        if self._measured:
            by_state = [[np.mean(setting, 0) for setting in zip(*self._measured[key], strict=True)] for key in keys]
            measured = [np.array(setting) for setting in zip(*by_state, strict=True)]
        return NoiseReport(self._agent, self._device, rows, masks, [key in visited for key in keys], measured)

    def _compute(self, observations: list[Any]) -> Any:
        features = self._encoding(observations)
        if self._reads_table:
            return self._look_up(features)
        if self._device.simulated and self._encoding.layout.finite:
            return [self._next_reading(one) for one in features]
        return self._read(features)

    def _read(self, features: np.ndarray) -> np.ndarray:
        outputs = self._predict(features)
        if not self._device.simulated and len(self._runners) == 1:
            reported = {key for key, _ in self._visited}
            for row, key in enumerate(one.tobytes() for one in features):
                if key in reported or self._reads_table:
                    self._measured[key].append([setting[row] for setting in self._runners[0].latest])
        return outputs

    def _next_reading(self, features: np.ndarray) -> np.ndarray:
        """A call of the simulator is dear, so it also draws the shots of as many later visits as there have been."""
        key = features.tobytes()
        if not self._unused_readings[key]:
            self._unused_readings[key] = list(self._read(np.tile(features, (1 + self._visits[key], 1))))
        self._visits[key] += 1
        return self._unused_readings[key].pop()

    def _look_up(self, features: np.ndarray) -> list[np.ndarray]:
        if not self._table:
            every = self._encoding(self._encoding.all_rows())
            self._table = dict(zip((one.tobytes() for one in every), self._read(every), strict=True))
        return [self._table[one.tobytes()] for one in features]
