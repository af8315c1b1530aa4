"""The Keras weights and optimizer slots, mirrored in the flat arrays that the kernels train."""

import numpy as np

from tfq_vqdqn.common.forks import uses_threads_of
from tfq_vqdqn.models.backend import keras, tf, value_of
from tfq_vqdqn.models.keras_internals import rate_source
from tfq_vqdqn.models.staging import Staged
from tfq_vqdqn.models.training.compile_settings import CompileSettings
from tfq_vqdqn.models.training.flat_optimizer import FlatOptimizer, split_like

_SCHEDULE_CHUNK = 4096


class FlatWeights:
    """Converts between a staged model's flat weights and Keras's list, which may hold further arrays."""

    def __init__(self, model: keras.Model, staged: Staged) -> None:
        self.array, self._all = np.ones(staged.size, np.float32), model.weights
        places = {id(variable): place for place, variable in enumerate(self._all)}
        ends = np.cumsum([1, *(variable.shape.num_elements() for variable in staged.variables)]).tolist()
        self._parts = {
            places[id(variable)]: (slice(start, end), tuple(variable.shape))
            for variable, start, end in zip(staged.variables, ends, ends[1:], strict=False)
        }

    def as_list(self, flat: np.ndarray) -> list[np.ndarray]:
        parts = map(self._parts.get, range(len(self._all)))
        pairs = zip(parts, self._all, strict=True)
        return [(flat[part[0]].reshape(part[1]) if part else value_of(variable)).copy() for part, variable in pairs]

    def place_of(self, variable: tf.Variable) -> slice:
        return self._parts[[id(one) for one in self._all].index(id(variable))][0]

    def fill(self, flat: np.ndarray, weights: list[np.ndarray]) -> None:
        for place, (rows, _) in self._parts.items():
            flat[rows] = weights[place].ravel()


class Mirror:
    """Either this or Keras holds the current state; it changes hands only when the other needs it."""

    def __init__(self, model: keras.Model, staged: Staged, settings: CompileSettings) -> None:
        self.staged, self.flat, self._keras = staged, FlatWeights(model, staged), settings.optimizer
        self.weights = self.flat.array
        self.optimizer = FlatOptimizer(settings.optimizer, model.trainable_variables, settings.factors_for(model))
        own = zip(staged.variables, split_like(self.weights[1:], staged.variables), strict=True)
        self._pairs = [*own, *self.optimizer.mirrors()]
        self._rates: tuple[object, int, np.ndarray] = None, 0, np.zeros(0)
        self.holding = self.trained = False
        self.schedule: keras.optimizers.schedules.LearningRateSchedule | None = None

    def take_over(self) -> None:
        if self.holding:
            return
        for variable, mirror in self._pairs:
            mirror[...] = value_of(variable)
        self.optimizer.read_settings()
        rate = rate_source(self._keras)
        self.schedule = rate if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule) else None
        if not self.schedule:
            self.optimizer.update(rate=float(value_of(rate)))
        self.holding = True

    def release(self) -> None:
        """Makes the Keras variables current, and expects that someone may change them."""
        if self.trained:
            for variable, mirror in self._pairs:
                tf.raw_ops.AssignVariableOp(resource=variable.handle, value=mirror.copy())
            if self.schedule:
                self._keras.learning_rate.assign(self.optimizer.rate)
        self.holding = self.trained = False

    def follow_schedule(self) -> None:
        """Asks Keras for many steps' rates at once, since one call costs more than an update."""
        schedule, start, rates = self._rates
        now = int(self.optimizer.iterations[0])
        if schedule is not self.schedule or not start <= now < start + len(rates):
            uses_threads_of("TensorFlow")
            schedule, start = self.schedule, now
            rates = _rates_at(schedule, tf.range(now, now + _SCHEDULE_CHUNK, dtype=tf.int64)).numpy()
            self._rates = schedule, start, rates
        self.optimizer.update(rate=float(rates[now - start]))


def _rates_at(schedule: keras.optimizers.schedules.LearningRateSchedule, steps: tf.Tensor) -> tf.Tensor:
    def rates() -> tf.Tensor:
        return tf.map_fn(lambda step: tf.cast(schedule(step), tf.float32), steps, fn_output_signature=tf.float32)

    return tf.function(rates, autograph=False)()
