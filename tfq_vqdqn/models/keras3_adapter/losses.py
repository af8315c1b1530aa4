"""Keras 3 losses under agents."""

from collections.abc import Callable
from typing import Any, Self

import keras as keras3

from tfq_vqdqn.models.backend import keras, register, tf
from tfq_vqdqn.models.keras3_adapter.configs import config_of, rebuild, require_instance


def adapt_loss(loss: Any) -> Any:
    """The squared error and Huber's loss get twins, because the kernels have those two."""
    if loss in (keras3.losses.mean_squared_error, keras3.losses.huber):
        return getattr(keras.losses, loss.__name__)
    if type(loss) in (keras3.losses.MeanSquaredError, keras3.losses.Huber):
        config = {key: value for key, value in loss.get_config().items() if key != "dtype"}
        if config["reduction"] in ("sum", "sum_over_batch_size"):
            return getattr(keras.losses, type(loss).__name__)(**config)
    require_instance(loss, Callable, "loss")
    return Keras3Loss(loss)


@register
class Keras3Loss(keras.losses.Loss):
    def __init__(self, loss: Any) -> None:
        super().__init__()
        self.loss = loss

    def __call__(self, y_true: tf.Tensor, y_pred: tf.Tensor, sample_weight: Any = None) -> tf.Tensor:
        return self.loss(y_true, y_pred) if sample_weight is None else self.loss(y_true, y_pred, sample_weight)

    def get_config(self) -> dict[str, Any]:
        return config_of(self.loss)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(rebuild(config, Callable))
