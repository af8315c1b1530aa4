"""The classical baseline: a fully connected Q-network."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tfq_vqdqn.common.seeding import derive_seed, resolve_seed
from tfq_vqdqn.models.backend import keras, register, tf
from tfq_vqdqn.models.encoded import EncodedModel
from tfq_vqdqn.models.options import MLPArguments, takes_keywords
from tfq_vqdqn.models.plans import plan_model
from tfq_vqdqn.rl.spaces.encoding import Encoding


def dense_layers(
    inputs: int, units: Sequence[int], activation: str, last_activation: str, bias: bool = True, first: int = 0
) -> list[keras.layers.Dense]:
    """Built Dense layers of these widths. They are named dense_0, dense_1 and so on, counting from `first`."""
    layers = []
    for index, width in enumerate(units):
        function = last_activation if index == len(units) - 1 else activation
        layers.append(
            keras.layers.Dense(width, function, bias, "zeros", name=f"dense_{first + index}", dtype="float32")
        )
        with tf.name_scope(layers[-1].name):
            layers[-1].build((None, [inputs, *units][index]))
    return layers


def draw_dense_weights(layers: Sequence[keras.layers.Dense], seed: int) -> None:
    """Glorot-uniform kernels and zero biases, as Keras would choose."""
    generator = np.random.default_rng(seed)
    for weight in (weight for layer in layers for weight in layer.weights):
        limit = np.sqrt(6 / sum(weight.shape)) if len(weight.shape) == 2 else 0
        weight.assign(generator.uniform(-limit, limit, weight.shape))


@register
class MLP(EncodedModel):
    """A fully connected network that takes raw observations, as `QNetwork` does. Make one with `for_env`.

        model = vq.MLP.for_env(gym.make("CartPole-v1"), hidden=[64, 64], seed=0)

    Args:
        encoding: How observations become features.
        units: The width of each layer, the output layer included.
        activation: That of every layer but the last.
        bias: Whether layers have biases.
        seed: Seeds the starting weights.
    """

    def __init__(
        self,
        encoding: Encoding,
        units: Sequence[int],
        activation: str = "relu",
        bias: bool = True,
        seed: int | None = None,
        name: str = "mlp",
        **options: Any,
    ) -> None:
        super().__init__(encoding, units[-1], name=name, **options)
        self.dense = dense_layers(encoding.width, units, activation, "linear", bias)
        self.built = True
        self.initialize(seed)

    @classmethod
    @takes_keywords(MLPArguments)
    def for_env(cls, env: gym.Env, **arguments: Any) -> "MLP":
        """A network that suits the environment.

            vq.MLP.for_env(env, hidden=[64, 64])
            vq.MLP.for_env(env, parameters=circuit_model.count_params())

        Args:
            env: The environment whose observations the model takes, and for whose actions it has outputs.
            {options}
            seed: Seeds the starting weights.

        Returns:
            A built model, ready for an agent or for Keras's own `fit`.

        Raises:
            ValueError: If an option is unknown, or does not suit the environment.
        """
        plan = plan_model(MLPArguments(**arguments), env)
        return cls(plan.encoding, plan.dense[0], plan.options.activation, plan.options.bias, plan.options.seed)

    @property
    def chain(self) -> list[keras.layers.Layer]:
        return list(self.dense)

    def initialize(self, seed: int | None) -> None:
        super().initialize(seed)
        draw_dense_weights(self.dense, derive_seed(resolve_seed(seed), "weights"))

    def get_config(self) -> dict[str, Any]:
        first = self.dense[0]
        shape = {"units": [layer.units for layer in self.dense], "bias": first.use_bias}
        return {**super().get_config(), **shape, "activation": first.activation.__name__}
