"""Keras 3 optimizers and learning rate schedules under agents."""

from collections.abc import Iterable
from typing import Any, Self
from weakref import WeakKeyDictionary

import keras as keras3

from tfq_vqdqn.models import keras_internals
from tfq_vqdqn.models.backend import keras, register, tf
from tfq_vqdqn.models.keras3_adapter.configs import config_of, rebuild, require_instance

_SHARED_OPTIMIZERS = "SGD", "RMSprop", "Adam", "AdamW", "Adamax", "Nadam", "Adagrad", "Adadelta", "Lion", "Ftrl"
_twins: WeakKeyDictionary[Any, keras.optimizers.Optimizer] = WeakKeyDictionary()


def adapt_optimizer(optimizer: Any) -> keras.optimizers.Optimizer:
    """The same twin each time, so that compiling again keeps its momenta."""
    require_instance(optimizer, keras3.Optimizer, "optimizer")
    if optimizer in _twins:
        return _twins[optimizer]
    name = type(optimizer).__name__
    if name == "MultiOptimizer":
        raise ValueError("an agent has one optimizer: for several rates write compile(optimizer, learning_rates={...})")
    if name == "LossScaleOptimizer" or optimizer.loss_scale_factor:
        raise ValueError("agents do not scale their loss: use a plain optimizer, without loss_scale_factor")
    is_shared = name in _SHARED_OPTIMIZERS and type(optimizer) is getattr(keras3.optimizers, name)
    # A twin would lack the momenta of earlier steps, and Keras 2 accumulates no gradients.
    differs = optimizer.built or optimizer.gradient_accumulation_steps or keras_internals.excludes_from_decay(optimizer)
    if differs or not is_shared:
        return Keras3Optimizer(optimizer)
    config = optimizer.get_config() | {"learning_rate": _rate_of(optimizer)}
    del config["gradient_accumulation_steps"], config["loss_scale_factor"]
    _twins[optimizer] = twin = getattr(keras.optimizers, name)(**config)
    keras_internals.share_rate_and_iterations(twin, optimizer)
    return twin


def _rate_of(optimizer: Any) -> "float | Keras3Schedule":
    rate = keras_internals.rate_source(optimizer)
    if isinstance(rate, keras3.Variable):
        return float(rate)
    if not isinstance(rate, keras3.optimizers.schedules.LearningRateSchedule):
        raise ValueError(
            "give a Keras 3 optimizer a number, or a schedule from keras.optimizers.schedules, as its learning rate"
        )
    return Keras3Schedule(rate)


@register
class Keras3Optimizer(keras_internals.WrapsKeras3Optimizer):
    """An optimizer that has no twin. Keras 3 itself takes its steps."""

    def __init__(self, optimizer: Any) -> None:
        if optimizer.use_ema:
            raise ValueError(
                f"agents cannot keep moving averages with this {type(optimizer).__name__}: leave out use_ema, "
                "or use a new keras.optimizers.Adam"
            )
        super().__init__(optimizer, _rate_of(optimizer))

    def apply_gradients(self, grads_and_vars: Iterable[tuple[tf.Tensor, tf.Variable]]) -> None:
        gradients, variables = zip(*grads_and_vars, strict=True)
        self.keras3_optimizer.apply(gradients, self.keras3_variables(variables))
        for variable in variables:
            if variable.constraint:
                variable.assign(variable.constraint(variable))

    @property
    def learning_rate(self) -> Any:
        rate = self.keras3_optimizer.learning_rate
        return rate.value if isinstance(rate, keras3.Variable) else rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.keras3_optimizer.learning_rate = rate

    def variables(self) -> list[tf.Variable]:
        return [variable.value for variable in self.keras3_optimizer.variables]

    def exclude_from_weight_decay(self, var_list: Any = None, var_names: Any = None) -> None:
        self.keras3_optimizer.exclude_from_weight_decay(var_list, var_names)

    def get_config(self) -> dict[str, Any]:
        return config_of(self.keras3_optimizer)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(rebuild(config, keras3.Optimizer))


def adapt_schedule(schedule: Any) -> "Keras3Schedule":
    require_instance(schedule, keras3.optimizers.schedules.LearningRateSchedule, "learning rate schedule")
    return Keras3Schedule(schedule)


@register
class Keras3Schedule(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, schedule: Any) -> None:
        self.schedule = schedule

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.schedule(step), keras.backend.floatx())

    def get_config(self) -> dict[str, Any]:
        return config_of(self.schedule)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(rebuild(config, keras3.optimizers.schedules.LearningRateSchedule))
