"""The classical baseline: a fully connected Q-network."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tfq_vqdqn.models.backend import keras, register, tf
from tfq_vqdqn.models.defaults import mlp_encoding
from tfq_vqdqn.models.encoded import EncodedModel
from tfq_vqdqn.models.options import MLPOptions
from tfq_vqdqn.observations.encoding import Encoding
from tfq_vqdqn.observations.layout import Layout, discrete_actions
from tfq_vqdqn.seeding import derive_seed, resolve_seed


@register
class MLP(EncodedModel):
    """A neural Q-network that takes observations as `QNetwork` does, and runs on both engines.

    vq.MLP.for_env(env, hidden=[64, 64])
    vq.MLP.for_env(env, parameters=circuit_model.count_params())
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
        activations = [activation] * (len(units) - 1) + ["linear"]
        self.dense = [
            keras.layers.Dense(width, function, bias, kernel_initializer="zeros", name=f"dense_{index}")
            for index, (width, function) in enumerate(zip(units, activations, strict=True))
        ]
        for layer, inputs in zip(self.dense, [encoding.width, *units], strict=False):
            with tf.name_scope(layer.name):
                layer.build((None, inputs))
        self.built = True
        self.initialize(seed)

    @classmethod
    def for_env(cls, env: gym.Env, *, seed: int | None = None, **options: Any) -> "MLP":
        """A network for this environment. The options are those of `MLPOptions`."""
        chosen = MLPOptions(**options)
        actions, layout = len(discrete_actions(env)), Layout.of(env.observation_space)
        encoding = mlp_encoding(chosen, layout)
        hidden = (64, 64) if chosen.hidden is None else chosen.hidden
        if chosen.parameters:
            per_unit = encoding.width + chosen.bias + actions
            hidden = (max(1, round((chosen.parameters - chosen.bias * actions) / per_unit)),)
        return cls(encoding, [*hidden, actions], chosen.activation, chosen.bias, seed)

    def initialize(self, seed: int | None) -> None:
        """Glorot-uniform kernels and zero biases, as Keras would choose."""
        generator = np.random.default_rng(derive_seed(resolve_seed(seed), "weights"))
        super().initialize(seed)
        for weight in (weight for layer in self.dense for weight in layer.weights):
            limit = np.sqrt(6 / sum(weight.shape)) if len(weight.shape) == 2 else 0
            weight.assign(generator.uniform(-limit, limit, weight.shape))

    def from_features(self, features: tf.Tensor) -> tf.Tensor:
        for layer in self.dense:
            features = layer(features)
        return features

    def get_config(self) -> dict[str, Any]:
        first = self.dense[0]
        shape = {"units": [layer.units for layer in self.dense], "bias": first.use_bias}
        return {**super().get_config(), **shape, "activation": first.activation.__name__}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "MLP":
        return cls(**{**config, "encoding": Encoding.from_config(config["encoding"])})
