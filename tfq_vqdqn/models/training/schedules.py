"""A Keras optimizer's learning rate, for the kernels."""

import numpy as np

from tfq_vqdqn.common.forks import uses_threads_of
from tfq_vqdqn.models.backend import keras, tf, value_of
from tfq_vqdqn.models.keras_internals import rate_source

# One call of a schedule costs more than an update, so it is asked for this many rates at once.
_RATES_AT_ONCE = 4096


class RateSource:
    def __init__(self, optimizer: keras.optimizers.Optimizer) -> None:
        self._optimizer = optimizer
        self.schedule: keras.optimizers.schedules.LearningRateSchedule | None = None
        self._first, self._rates = 0, np.zeros(0)

    def read(self) -> float:
        """The constant rate, which a callback may have changed; or 0 if there is now a `schedule`."""
        source = rate_source(self._optimizer)
        schedule = source if isinstance(source, keras.optimizers.schedules.LearningRateSchedule) else None
        if schedule is not self.schedule:
            self.schedule, self._rates = schedule, np.zeros(0)
        return 0.0 if schedule else float(value_of(source))

    def at(self, iteration: int) -> float:
        """The schedule's rate for this update."""
        if not self._first <= iteration < self._first + len(self._rates):
            uses_threads_of("TensorFlow")
            iterations = tf.range(iteration, iteration + _RATES_AT_ONCE, dtype=tf.int64)
            self._first, self._rates = iteration, tf.function(self._rates_at, autograph=False)(iterations).numpy()
        return float(self._rates[iteration - self._first])

    def show(self, rate: float) -> None:
        """Under a schedule, Keras shows the latest update's rate as `optimizer.learning_rate`."""
        if self.schedule:
            self._optimizer.learning_rate.assign(rate)

    def _rates_at(self, iterations: tf.Tensor) -> tf.Tensor:
        schedule = self.schedule
        assert schedule
        return tf.map_fn(lambda one: tf.cast(schedule(one), tf.float32), iterations, fn_output_signature=tf.float32)
