"""Greedy choices from a model's outputs, without noise or on a device."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfq_vqdqn.models.circuit_layer import circuit_layers
from tfq_vqdqn.models.training.learner import Learner
from tfq_vqdqn.models.training.predictor import Predictor
from tfq_vqdqn.rl.envs.masks import Mask, best_allowed
from tfq_vqdqn.rl.evaluation.noise_report import MAX_REPORTED_STATES, Distance, NoiseReport
from tfq_vqdqn.rl.evaluation.play import Policy
from tfq_vqdqn.rl.spaces.encoding import Encoding
from tfq_vqdqn.rl.spaces.remembering import remembering

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device

MAX_TABLE_STATES = 4096


class Rule(NamedTuple):
    """What a policy adds to Q-values' rule: a choice other than the best output, and a measure of what noise does."""

    choose: Callable[[np.ndarray, Mask], Any] | None = None
    distance: Distance | None = None


def greedy_policy(
    learner: Learner, encoding: Encoding, device: "Device | None", table: bool, rule: Rule | None = None
) -> Policy:
    """On the learner's current weights, whose lock the caller holds. With `table`, every state is read just once."""
    predictor, rule = learner.predictor(device), rule or Rule()
    if table and not 0 < encoding.layout.state_count <= MAX_TABLE_STATES:
        raise ValueError(f"table=True needs a discrete task of at most {MAX_TABLE_STATES:,} states")
    if device:
        player = _DevicePlayer(learner, encoding, predictor, device, table, rule)
        return Policy(player.choose, player.report)

    def best(observation: Any) -> int:
        return predictor.best(encoding([observation])[0])

    def values(observation: Any) -> np.ndarray:
        return predictor.outputs(encoding([observation]))[0]

    plain = remembering(best, encoding.layout) if predictor.repeatable else best
    q = remembering(values, encoding.layout) if predictor.repeatable else values

    own = rule.choose

    def choose(observation: Any, mask: Mask) -> Any:
        return plain(observation) if mask is None and not own else (own or best_allowed)(q(observation), mask)

    return Policy(lambda observations, masks: list(map(choose, observations, masks)))


class _DevicePlayer:
    """Makes one call of the device for a step of all episodes, and notes the states for the report."""

    def __init__(
        self, learner: Learner, encoding: Encoding, predictor: Predictor, device: "Device", table: bool, rule: Rule
    ) -> None:
        self._learner, self._encoding, self._predictor, self._device = learner, encoding, predictor, device
        self._runners = [device.runner(layer.variational) for layer in circuit_layers(learner.actor)]
        self._rule = rule
        # By features and mask, for the first few.
        self._visited: dict[tuple[bytes, bytes], tuple[np.ndarray, Mask]] = {}
        # On hardware, the outcome frequencies of each reading of a reported state, by measurement setting.
        self._measured: defaultdict[bytes, list[list[np.ndarray]]] = defaultdict(list)
        self._visits: Counter[bytes] = Counter()
        self._ahead: defaultdict[bytes, list[np.ndarray]] = defaultdict(list)
        self._table: dict[bytes, np.ndarray] = {}
        self._values: Callable[[np.ndarray], Any] = self._read
        if table:
            self._values = self._look_up
        elif device.simulated and encoding.layout.finite:
            self._values = self._read_ahead

    def choose(self, observations: list[Any], masks: list[Mask]) -> list[Any]:
        rows = self._encoding.layout.rows(observations)
        states = self._encoding(rows)
        for row, state, mask in zip(rows, states, masks, strict=True):
            if len(self._visited) == MAX_REPORTED_STATES:
                break
            self._visited.setdefault((state.tobytes(), b"" if mask is None else mask.tobytes()), (row.copy(), mask))
        return list(map(self._rule.choose or best_allowed, self._values(states), masks))

    def report(self) -> NoiseReport:
        """The masks of states that were not visited are unknown, so with masks those are left out."""
        encoding, visited = self._encoding, {state for state, _ in self._visited}
        rows, masks = np.array([row for row, _ in self._visited.values()]), [mask for _, mask in self._visited.values()]
        all_read = (self._device.simulated or self._table) and all(mask is None for mask in masks)
        if all_read and 0 < encoding.layout.state_count <= MAX_REPORTED_STATES:
            rows = encoding.all_rows()
            masks = [None] * len(rows)
        keys, measured = [state.tobytes() for state in encoding(rows)], None
        if not self._device.simulated:
            by_state = [[np.mean(setting, 0) for setting in zip(*self._measured[key], strict=True)] for key in keys]
            measured = [np.array(setting) for setting in zip(*by_state, strict=True)]
        return NoiseReport(
            self._learner,
            encoding,
            self._device,
            rows,
            masks,
            [key in visited for key in keys],
            measured,
            self._rule.distance,
            not self._rule.choose,
        )

    def _read(self, states: np.ndarray) -> np.ndarray:
        values = self._predictor.outputs(states)
        if not self._device.simulated:
            reported = {state for state, _ in self._visited}
            for row, key in enumerate(state.tobytes() for state in states):
                if key in reported or self._values == self._look_up:
                    self._measured[key].append([setting[row] for setting in self._runners[-1].latest])
        return values

    def _read_ahead(self, states: np.ndarray) -> list[np.ndarray]:
        """One call draws the shots of a state's next visits too, as many as it has had so far."""
        values = []
        for state in states:
            if not self._ahead[key := state.tobytes()]:
                self._ahead[key] = list(self._read(np.tile(state, (1 + self._visits[key], 1))))
            self._visits[key] += 1
            values.append(self._ahead[key].pop())
        return values

    def _look_up(self, states: np.ndarray) -> list[np.ndarray]:
        if not self._table:
            every = self._encoding(self._encoding.all_rows())
            self._table = dict(zip((state.tobytes() for state in every), self._read(every), strict=True))
        return [self._table[state.tobytes()] for state in states]
