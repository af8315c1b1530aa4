"""RMSprop as the paper's authors ran it."""

from typing import Any

from tfq_vqdqn.models.backend import keras, register, tf
from tfq_vqdqn.models.either_keras import as_keras2_schedule
from tfq_vqdqn.models.keras_internals import slot_number


@register
class RMSprop(keras.optimizers.Optimizer):
    """The paper's rule, with its settings as defaults: w -= rate * g / (sqrt(v) + epsilon).

        agent.compile(vq.RMSprop(learning_rate=0.01))

    Keras's own RMSprop puts epsilon inside the root, which damps small gradients far more.

    Args:
        learning_rate: A number or a Keras schedule.
        rho: The decay of v, the moving average of the squared gradient.
        epsilon: Keeps the step finite where v is 0.
        **options: Those of every Keras optimizer, such as `clipnorm`.
    """

    def __init__(
        self,
        learning_rate: Any = 0.01,
        rho: float = 0.99,
        epsilon: float = 1e-8,
        name: str = "PaperRMSprop",
        **options: Any,
    ) -> None:
        if "lr" in options:
            raise ValueError("Keras ignores lr=; write learning_rate=")
        super().__init__(name=name, **options)
        self._learning_rate = self._build_learning_rate(as_keras2_schedule(learning_rate))
        self.rho = rho
        self.epsilon = epsilon

    def build(self, var_list: list[tf.Variable]) -> None:
        super().build(var_list)
        if not getattr(self, "_built", False):
            self._velocities = [self.add_variable_from_reference(variable, "velocity") for variable in var_list]
            self._built = True

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable) -> None:
        gradient = tf.convert_to_tensor(gradient)
        velocity = self._velocities[slot_number(self, variable)]
        velocity.assign(self.rho * velocity + (1 - self.rho) * tf.square(gradient))
        rate = tf.cast(self.learning_rate, variable.dtype)
        variable.assign_sub(rate * gradient / (tf.sqrt(velocity) + self.epsilon))

    def get_config(self) -> dict[str, Any]:
        rate = self._serialize_hyperparameter(self._learning_rate)
        return {**super().get_config(), "learning_rate": rate, "rho": self.rho, "epsilon": self.epsilon}
