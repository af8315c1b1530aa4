"""The DQN loss in TensorFlow, for any model, loss and optimizer. One graph call makes an update."""

import json
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.circuit_layer import circuit_layers, takes_shots
from tfq_vqdqn.models.encoded import EncodedModel
from tfq_vqdqn.models.keras_internals import Graph
from tfq_vqdqn.models.model_inputs import call_on_features, copy_of
from tfq_vqdqn.models.training.learner import Learner, guarded
from tfq_vqdqn.rl.buffers.replay import ReplayBuffer
from tfq_vqdqn.rl.envs.masks import Mask, best_allowed

_MAX_KNOWN_TARGETS = 4096


def td_goals(
    rewards: tf.Tensor, discounts: tf.Tensor, next_q: tf.Tensor, choosing_q: tf.Tensor, blocked: tf.Tensor
) -> tf.Tensor:
    """r + γ Q(s′, a′), where a′ is the best allowed action by `choosing_q`: `next_q` itself, but in double DQN."""
    return rewards + discounts * _entries(next_q, tf.argmax(tf.where(blocked > 0, -np.inf, choosing_q), 1))


def td_loss(loss: Any, goals: tf.Tensor, q: tf.Tensor, actions: tf.Tensor, blocked: tf.Tensor, gap: float) -> tf.Tensor:
    """Each goal is first lowered by `gap` times its action's distance from the best allowed one."""
    taken = _entries(q, actions)
    if gap:
        goals -= gap * tf.stop_gradient(tf.reduce_max(tf.where(blocked > 0, -np.inf, q), 1) - taken)
    return tf.reduce_mean(loss(goals[:, None], taken[:, None]))


def _entries(table: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(table * tf.one_hot(columns, table.shape[1]), 1)


class GraphUpdate:
    """Keeps the target network, and trains the model towards it."""

    def __init__(self, learner: Learner, actions: int, double: bool, gap: float) -> None:
        self._learner, self._actions, self._double, self._gap = learner, actions, double, gap
        self._loss, self._features = learner.check_ready().loss, tf.TensorSpec([None, learner.width])
        self._blocked = tf.TensorSpec([None, actions], tf.uint8)

    def best_action(self, state: np.ndarray, mask: Mask) -> int:
        return best_allowed(self._predict(state[None])[0][0], mask)

    def update(self, memory: ReplayBuffer, upcoming: np.ndarray | None) -> float:
        """Trains on the memory's current batch and returns the loss. If that is not finite, changes nothing.

        `upcoming` is the state that `best_action` will be asked about next, if any.
        """
        return float(guarded(self._train, *memory.transitions())[0])

    def refresh_target(self, tau: float) -> None:
        """Moves the target weights a share `tau` of the way to the trained ones."""
        self._blend(np.array(tau, np.float32))

    def get_target(self) -> list[np.ndarray]:
        return list(self._target.get_weights())

    def set_target(self, weights: list[np.ndarray]) -> None:
        self._target.set_weights(weights)

    def forget_weights(self) -> None:
        """Someone may be about to change the model's weights."""

    def seed_shots(self, seed: int) -> None:
        self.shot_state = json.dumps(np.random.PCG64(seed).state)

    @property
    def shot_state(self) -> str:
        """Where the training device's shots have got to."""
        return json.dumps(self._learner.device.generator.bit_generator.state)  # type: ignore[union-attr]

    @shot_state.setter
    def shot_state(self, state: str) -> None:
        self._learner.device.generator.bit_generator.state = json.loads(state)  # type: ignore[union-attr]

    @cached_property
    def _target(self) -> keras.Model:
        model = self._learner.model
        target = copy_of(model, self._learner.width)
        for ours, theirs in zip(circuit_layers(target), circuit_layers(model), strict=True):
            ours.device = theirs.device  # one stream of shots, not two equal ones
        return target

    @cached_property
    def _predict(self) -> Graph:
        return self._learner.graph(lambda features: [self._learner.outputs(features)], [self._features])

    @cached_property
    def _blend(self) -> Graph:
        pairs = list(zip(self._target.weights, self._learner.model.weights, strict=True))

        def blend(tau: tf.Tensor) -> list[tf.Tensor]:
            for target, trained in pairs:
                share = tf.cast(tau, trained.dtype)
                target.assign((1 - share) * target + share * trained if trained.dtype.is_floating else trained)
            return [tau]

        return Graph(blend, [tf.TensorSpec([])])

    @cached_property
    def _train(self) -> Graph:
        learner, target = self._learner, self._target

        def train(
            states: Any, actions: Any, rewards: Any, discounts: Any, next_states: Any, blocked: Any, own_blocked: Any
        ) -> list[tf.Tensor]:
            next_q = call_on_features(target, next_states)
            goals = td_goals(
                rewards, discounts, next_q, learner.outputs(next_states) if self._double else next_q, blocked
            )

            def loss() -> tf.Tensor:
                return td_loss(self._loss, goals, learner.outputs(states, True), actions, own_blocked, self._gap)

            return [learner.minimise(loss)]

        features, numbers, masks = self._features, tf.TensorSpec([None]), self._blocked
        return learner.graph(
            train, [features, tf.TensorSpec([None], tf.int64), numbers, numbers, features, masks, masks]
        )


class _Batch(NamedTuple):
    """Each `*_rows` says, for each transition, which row of the array before it applies."""

    states: Any
    state_rows: Any
    actions: Any
    rewards: Any
    discounts: Any
    blocked: Any
    own_blocked: Any
    next_states: Any  # for double DQN
    next_rows: Any
    known_next_q: Any  # the target's values where they are known, and else 0
    unknown_states: Any
    unknown_rows: Any  # counted from 1, with 0 for none
    upcoming: Any


class ThriftyUpdate(GraphUpdate):
    """For where a circuit is dear: on TensorFlow Quantum, and by parameter shift.

    Equal states in a batch run once, the target's values are reused until it is refreshed, and the update's call
    also gives the next action.
    """

    def __init__(self, learner: Learner, actions: int, double: bool, gap: float) -> None:
        super().__init__(learner, actions, double, gap)
        self._sampled = takes_shots(learner.model, learner.device)
        # A built-in network gives equal states equal values.
        self._repeatable = isinstance(learner.model, EncodedModel) and not self._sampled
        self._known_targets: dict[bytes, np.ndarray] = {}
        self._foreseen: tuple[np.ndarray | None, Any] = None, 0

    def best_action(self, state: np.ndarray, mask: Mask) -> int:
        (foreseen, q), self._foreseen = self._foreseen, (None, 0)
        return best_allowed(q, mask) if state is foreseen else super().best_action(state, mask)

    def update(self, memory: ReplayBuffer, upcoming: np.ndarray | None) -> float:
        upcoming = None if self._sampled else upcoming  # a foreseen action is sometimes dropped, and shots cost
        states, actions, rewards, discounts, next_states, blocked, own_blocked = memory.transitions()
        if not self._repeatable or len(self._known_targets) > _MAX_KNOWN_TARGETS:
            self._known_targets.clear()
        next_keys, known = self._keys(next_states), np.zeros((len(states), self._actions), np.float32)
        unknown: dict[Any, int] = {}
        for row in np.flatnonzero(discounts):
            if next_keys[row] in self._known_targets:
                known[row] = self._known_targets[next_keys[row]]
            else:
                unknown.setdefault(next_keys[row], int(row))
        places = {key: 1 + place for place, key in enumerate(unknown)}
        (distinct, state_rows), (to_choose, next_rows) = _distinct(self._keys(states)), _distinct(next_keys)
        batch = _Batch(
            states=states[distinct],
            state_rows=state_rows,
            actions=actions,
            rewards=rewards,
            discounts=discounts,
            blocked=blocked,
            own_blocked=own_blocked,
            next_states=next_states[to_choose],
            next_rows=next_rows,
            known_next_q=known,
            unknown_states=next_states[list(unknown.values())],
            unknown_rows=np.array([places.get(key, 0) for key in next_keys], np.int64),
            upcoming=states[:0] if upcoming is None else upcoming[None],
        )
        loss, *values = guarded(self._train, *batch)
        if values:
            self._known_targets.update(zip(unknown, values[0], strict=True))
            self._foreseen = (None, 0) if upcoming is None else (upcoming, values[1][0])
        return float(loss)

    def refresh_target(self, tau: float) -> None:
        self._known_targets.clear()
        super().refresh_target(tau)

    def set_target(self, weights: list[np.ndarray]) -> None:
        self._known_targets.clear()
        super().set_target(weights)

    def forget_weights(self) -> None:
        self._foreseen = None, 0

    def _keys(self, states: np.ndarray) -> list[Any]:
        return [state.tobytes() for state in states] if self._repeatable else list(range(len(states)))

    @cached_property
    def _train(self) -> Graph:
        learner, target = self._learner, self._target

        def q_if_any(model: keras.Model, features: tf.Tensor) -> tf.Tensor:
            none = tf.zeros([0, self._actions])
            return tf.cond(tf.size(features) > 0, lambda: call_on_features(model, features), lambda: none)

        def train(*tensors: tf.Tensor) -> list[tf.Tensor]:
            batch = _Batch(*tensors)
            fresh = q_if_any(target, batch.unknown_states)
            next_q = batch.known_next_q + tf.gather(tf.pad(fresh, [[1, 0], [0, 0]]), batch.unknown_rows)
            choosing_q = next_q
            if self._double:
                choosing_q = tf.gather(learner.outputs(_after(next_q, batch.next_states)), batch.next_rows)
            goals = td_goals(batch.rewards, batch.discounts, next_q, choosing_q, batch.blocked)

            def loss() -> tf.Tensor:
                q = tf.gather(learner.outputs(_after(goals, batch.states), training=True), batch.state_rows)
                return td_loss(self._loss, goals, q, batch.actions, batch.own_blocked, self._gap)

            return [learner.minimise(loss), fresh, q_if_any(learner.model, batch.upcoming)]

        features, rows, numbers = self._features, tf.TensorSpec([None], tf.int64), tf.TensorSpec([None])
        q, masks = tf.TensorSpec([None, self._actions]), self._blocked
        signature = _Batch(
            features, rows, rows, numbers, numbers, masks, masks, features, rows, q, features, rows, features
        )
        return learner.graph(train, signature)


def _after(earlier: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """Fixes the order of two circuit runs, and so which of a device's shots each one gets."""
    with tf.control_dependencies([earlier]):
        return tf.identity(value)


def _distinct(keys: list[Any]) -> tuple[list[int], np.ndarray]:
    """One row with each key, and each row's place among those."""
    places: dict[Any, int] = {}
    inverse = [places.setdefault(key, len(places)) for key in keys]
    return list({place: row for row, place in enumerate(inverse)}.values()), np.array(inverse, np.int64)
