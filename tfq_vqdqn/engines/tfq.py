"""The reference engine: any Keras model, loss and optimizer, in one graph call a step."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.engines.base import Engine, Training, build_optimizer
from tfq_vqdqn.engines.on_device import device_executor
from tfq_vqdqn.engines.replay import ReplayMemory
from tfq_vqdqn.forks import uses_threads_of
from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.circuit_layer import circuit_layer_of
from tfq_vqdqn.models.encoded import EncodedModel
from tfq_vqdqn.models.keras_internals import forget_custom_gradients

if TYPE_CHECKING:
    from tfq_vqdqn.devices.device import Device

_MAX_KNOWN_TARGETS = 4096


def call_on_features(model: keras.Model, features: tf.Tensor, training: bool = False) -> tf.Tensor:
    if isinstance(model, EncodedModel):
        return model.from_features(features)
    if shape := declared_shape(model):
        features = tf.reshape(features, [-1, *shape[1:]])
    return tf.cast(model(features, training=training), tf.float32)


def declared_shape(model: keras.Model) -> list[int] | None:
    """The input shape, batch axis first, of a model that has one."""
    inputs = getattr(model, "inputs", None)
    if inputs and len(inputs) > 1:
        raise ValueError(f"a Q-network takes one input, but this model has {len(inputs)}")
    return list(inputs[0].shape) if inputs else None


class TFQEngine(Engine):
    """With a device, the quantum layer runs there and is differentiated by parameter shift."""

    def __init__(
        self,
        model: keras.Model,
        width: int,
        training: Training | None = None,
        double: bool = False,
        device: "Device | None" = None,
    ) -> None:
        self._model, self._training, self._double = model, training, double
        self._features = tf.TensorSpec([None, width], tf.float32)
        self._failures: list[BaseException] = []
        # A built-in network gives equal states equal values, so they can be computed once.
        self._sampled = bool(device and device.shots)
        self._repeatable = isinstance(model, EncodedModel) and not self._sampled
        self._known_targets: dict[bytes, np.ndarray] = {}
        self._foreseen: tuple[np.ndarray | None, int] = None, 0
        self._executor = None
        if device:
            self._runner = device.runner(circuit_layer_of(model).variational)
            self._executor = device_executor(self._runner, self.shifted_steps(model), self._failures)
        if training:
            self._factors = training.factors_for(model.trainable_variables)
            build_optimizer(training.optimizer, model.trainable_variables)

    @staticmethod
    def shifted_steps(model: keras.Model) -> list[int]:
        """The angles that need a gradient: all of them if layers before the circuit make its features."""
        circuit = circuit_layer_of(model).variational
        trainable = circuit.angles.weight[circuit.symbolic_steps] > 0
        return list(np.flatnonzero(trainable | (not isinstance(model, EncodedModel))))

    def q_values(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(self._run(self._predict, features).numpy())

    def best_action(self, state: np.ndarray) -> int:
        foreseen, action = self._foreseen
        self._foreseen = None, 0
        return action if state is foreseen else int(self.q_values(state[None]).argmax())

    def update(self, memory: ReplayMemory, upcoming: np.ndarray | None) -> float:
        # A foreseen action is sometimes dropped, which must not cost shots.
        rows, upcoming = memory.batch, None if self._sampled else upcoming
        states, next_states, discounts = memory.states[rows], memory.next_states[rows], memory.discounts[rows]
        if not self._repeatable or len(self._known_targets) > _MAX_KNOWN_TARGETS:
            self._known_targets.clear()
        distinct, state_rows = _distinct(self._keys(states))
        next_keys = self._keys(next_states)
        known = np.zeros((len(rows), self._actions), np.float32)
        unknown: dict[Any, int] = {}
        for row in np.flatnonzero(discounts):
            if next_keys[row] in self._known_targets:
                known[row] = self._known_targets[next_keys[row]]
            else:
                unknown.setdefault(next_keys[row], int(row))
        places = {key: 1 + place for place, key in enumerate(unknown)}
        to_choose, next_rows = _distinct(next_keys)
        parts = [states[distinct], next_states[list(unknown.values())], next_states[to_choose * self._double]]
        sizes = [*map(len, parts), int(upcoming is not None)]
        # Few arguments, because each costs as much to convert as a small circuit does to run.
        columns = state_rows, memory.actions[rows], [places.get(key, 0) for key in next_keys], next_rows
        result = self._run(
            self._train,
            np.vstack(parts if upcoming is None else [*parts, upcoming]),
            np.concatenate([sizes, *columns], dtype=np.int32),
            np.column_stack([memory.rewards[rows], discounts, known]),
        ).numpy()
        values = result[1:].reshape(-1, self._actions)
        self._known_targets.update(zip(unknown, values, strict=False))
        self._foreseen = (None, 0) if upcoming is None else (upcoming, int(values[-1].argmax()))
        return float(result[0])

    def refresh_target(self, tau: float) -> None:
        self._known_targets.clear()
        self._run(self._blend, np.float32(tau))

    def get_weights(self) -> list[np.ndarray]:
        return list(self._model.get_weights())

    def get_target(self) -> list[np.ndarray]:
        return list(self._target.get_weights())

    def set_target(self, weights: list[np.ndarray]) -> None:
        self._known_targets.clear()
        self._target.set_weights(weights)

    def seed_shots(self, seed: int) -> None:
        self._runner.reseed(seed)

    @property
    def shot_state(self) -> Any:
        return self._runner.generator.bit_generator.state

    @shot_state.setter
    def shot_state(self, state: Any) -> None:
        self._runner.generator.bit_generator.state = state

    def release(self) -> None:
        self._foreseen = None, 0

    def _keys(self, states: np.ndarray) -> list[Any]:
        return [state.tobytes() for state in states] if self._repeatable else list(range(len(states)))

    def _run(self, function: Any, *arrays: Any) -> tf.Tensor:
        uses_threads_of("TensorFlow")
        try:
            return function(*map(tf.convert_to_tensor, arrays))
        except tf.errors.OpError:
            if self._failures:
                raise self._failures.pop() from None
            raise

    def _q(self, model: keras.Model, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not self._executor:
            return call_on_features(model, features, training)
        with circuit_layer_of(model).running_on(self._executor):
            return call_on_features(model, features, training)

    def _q_if_any(self, model: keras.Model, features: tf.Tensor) -> tf.Tensor:
        return tf.cond(tf.size(features) > 0, lambda: self._q(model, features), lambda: tf.zeros([0, self._actions]))

    @cached_property
    def _target(self) -> keras.Model:
        target = keras.models.clone_model(self._model)
        if not target.built:
            call_on_features(target, tf.zeros([1, self._features.shape[1]]))
        target.set_weights(self._model.get_weights())
        return target

    @cached_property
    def _actions(self) -> int:
        return int(self._predict.structured_outputs.shape[-1])

    @cached_property
    def _predict(self) -> Any:
        return _graph(lambda features: self._q(self._model, features), self._features)

    @cached_property
    def _blend(self) -> Any:
        pairs = list(zip(self._target.weights, self._model.weights, strict=True))

        def blend(tau: tf.Tensor) -> None:
            for target, trained in pairs:
                share = tf.cast(tau, trained.dtype)
                target.assign((1 - share) * target + share * trained if trained.dtype.is_floating else trained)

        return _graph(blend, tf.TensorSpec([], tf.float32))

    @cached_property
    def _train(self) -> Any:
        assert self._training
        model, target, training = self._model, self._target, self._training
        variables = model.trainable_variables

        def apply(gradients: list[tf.Tensor]) -> None:
            scaled = [(v, tf.identity(v), k) for v, k in zip(variables, self._factors, strict=True) if k != 1]
            training.optimizer.apply_gradients(zip(gradients, variables, strict=True))
            for variable, before, factor in scaled:
                variable.assign(before + factor * (variable - before))

        def train(features: tf.Tensor, indices: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
            states, unknown, next_states, upcoming = tf.split(features, indices[:4], num=4)
            state_rows, actions, unknown_rows, next_rows = tf.split(indices[4:], 4)
            fresh = self._q_if_any(target, unknown)
            next_q = numbers[:, 2:] + tf.gather(tf.pad(fresh, [[1, 0], [0, 0]]), unknown_rows)
            if self._double:
                choices = tf.gather(tf.argmax(self._q(model, _after(next_q, next_states)), 1), next_rows)
                next_value = tf.gather(next_q, choices, batch_dims=1)
            else:
                next_value = tf.reduce_max(next_q, 1)
            goal = numbers[:, 0] + numbers[:, 1] * next_value
            with tf.GradientTape() as tape:
                q = self._q(model, _after(goal, states), training=True)
                taken = tf.gather_nd(q, tf.stack([state_rows, actions], 1))
                loss = tf.add_n([tf.reduce_mean(training.loss(goal[:, None], taken[:, None])), *model.losses])
            gradients = tape.gradient(loss, variables)
            finite = tf.math.is_finite(loss + tf.linalg.global_norm([g for g in gradients if g is not None]))
            tf.cond(finite, lambda: apply(gradients), lambda: None)
            values = tf.concat([fresh, self._q_if_any(model, upcoming)], 0)
            return tf.concat([[tf.where(finite, loss, math.nan)], tf.reshape(values, [-1])], 0)

        numbers = tf.TensorSpec([None, 2 + self._actions], tf.float32)
        return _graph(train, self._features, tf.TensorSpec([None], tf.int32), numbers)


def _graph(function: Callable[..., Any], *signature: tf.TensorSpec) -> Any:
    uses_threads_of("TensorFlow")
    traced = tf.function(function, autograph=False).get_concrete_function(*signature)
    forget_custom_gradients(traced.graph)
    return traced


def _after(earlier: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """Fixes the order of two circuit runs, and so which of a device's shots each one gets."""
    with tf.control_dependencies([earlier]):
        return tf.identity(value)


def _distinct(keys: list[Any]) -> tuple[list[int], list[int]]:
    """One row with each key, and each row's place among those."""
    places: dict[Any, int] = {}
    inverse = [places.setdefault(key, len(places)) for key in keys]
    return list({place: row for row, place in enumerate(inverse)}.values()), inverse
