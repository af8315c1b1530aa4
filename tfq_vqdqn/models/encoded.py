"""What the built-in networks share: they take raw observations and carry their own encoding."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tfq_vqdqn.common.display import Rows, Summarised
from tfq_vqdqn.common.forks import uses_threads_of
from tfq_vqdqn.models.backend import keras, tf, value_of
from tfq_vqdqn.models.circuit_layer import CircuitLayer, with_circuit_and_device
from tfq_vqdqn.models.either_keras import as_keras2_callback, as_keras2_loss, as_keras2_optimizer
from tfq_vqdqn.models.keras_internals import without_autograph
from tfq_vqdqn.models.keras_mixtures import RefusesOtherKeras
from tfq_vqdqn.rl.spaces.encoding import Encoding
from tfq_vqdqn.rl.spaces.scale import observed_scale

_ROWS_FROM_A_DATASET = 4096


class _ScaledEncoding:
    """Gives an encoding with a scale in place, and keeps the latest, since the scale seldom changes."""

    def __init__(self, encoding: Encoding) -> None:
        self._unscaled, self._latest = encoding, (b"", encoding)

    def __call__(self, scale: np.ndarray) -> Encoding:
        key, encoding = self._latest
        if key != scale.tobytes():
            encoding = self._unscaled.with_scale(scale)
            self._latest = scale.tobytes(), encoding
        return encoding


class EncodedModel(RefusesOtherKeras, Summarised, keras.Model):
    """A model that encodes raw observations as features, and passes those through a chain of layers.

    Agents encode each observation only once, and then call `from_features`. The layers compute in float32,
    whatever Keras's default type is.

    The observed scale, [centre, spread], is the model's last weight, so that it is saved and copied with the others.
    It is not trained, and does not count towards the parameters.
    """

    def __init__(self, encoding: Encoding, action_count: int, **options: Any) -> None:
        # Observations are not cast, because float32 would lose the digits of a reading far from zero.
        super().__init__(**{**options, "autocast": False})
        self._unscaled, self._scaled = encoding, _ScaledEncoding(encoding)
        self.action_count = action_count
        self.observation_scale = None
        if encoding.takes_scale:
            shape = 2, encoding.layout.width
            self.observation_scale = self.add_weight("observation_scale", shape, "float64", "zeros", trainable=False)

    @property
    def encoding(self) -> Encoding:
        """With the observed scale as it is now."""
        if self.observation_scale is None:
            return self._unscaled
        return self._scaled(value_of(self.observation_scale))

    @property
    def lacks_scale(self) -> bool:
        return self.observation_scale is not None and self.encoding.centre is None

    def adapt(self, observations: Any) -> None:
        """Sets the observed scale from these observations, so that training does not take it from its first ones.

            model.adapt([env.observation_space.sample() for _ in range(1000)])

        Args:
            observations: A batch of raw observations. A model that has no observed scale ignores them.
        """
        if self.observation_scale is not None:
            layout = self._unscaled.layout
            self.observation_scale.assign(observed_scale(layout.rows(observations), layout))

    def compile(self, optimizer: Any = "rmsprop", loss: Any = None, *arguments: Any, **options: Any) -> None:
        """Keras's `compile`, for supervised training. The optimizer and loss may be Keras 3's."""
        super().compile(as_keras2_optimizer(optimizer), as_keras2_loss(loss), *arguments, **options)

    def fit(self, x: Any = None, *arguments: Any, **options: Any) -> Any:
        """Keras's `fit`. A model that has no scale yet takes it from `x`. Callbacks may be Keras 3's."""
        if isinstance(callbacks := options.get("callbacks"), list | tuple):
            options["callbacks"] = [as_keras2_callback(callback) for callback in callbacks]
        uses_threads_of("TensorFlow")
        if self.lacks_scale:
            if isinstance(x, tf.data.Dataset):
                self.adapt([row.numpy() for row, *_ in x.unbatch().take(_ROWS_FROM_A_DATASET)])
            elif hasattr(x, "shape") or isinstance(x, list):
                self.adapt(x)
            else:
                raise ValueError("a generator cannot be read twice: call model.adapt(observations) before fit")
        return super().fit(x, *arguments, **options)

    def predict(self, *arguments: Any, **options: Any) -> Any:
        uses_threads_of("TensorFlow")
        return super().predict(*arguments, **options)

    def count_params(self) -> int:
        return sum(weight.shape.num_elements() for weight in self.weights if weight is not self.observation_scale)

    def described(self) -> tuple[str, Rows]:
        rows = [("layer", "parameters", "what it is")]
        for layer in self.chain:
            kind = layer.described()[0] if isinstance(layer, CircuitLayer) else type(layer).__name__
            rows.append((layer.name, layer.count_params(), kind if layer.trainable else f"{kind}, frozen"))
        shape = f"{self._unscaled.kind} encoding, {self.action_count} outputs, {self.count_params()} parameters"
        return f"{type(self).__name__}: {shape}", rows

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Keras's `set_weights`. The last array, the observed scale, may be left out to keep the present one."""
        if self.observation_scale is not None and len(weights) == len(self.weights) - 1:
            weights = [*weights, self.observation_scale.numpy()]
        super().set_weights(weights)

    @property
    def chain(self) -> list[keras.layers.Layer]:
        """The layers from features to outputs."""
        raise NotImplementedError

    def from_features(self, features: tf.Tensor) -> tf.Tensor:
        for layer in self.chain:
            features = layer(features)
        return features

    def initialize(self, seed: int | None) -> None:
        """Draws new starting weights, and forgets the scale."""
        if self.observation_scale is not None:
            self.observation_scale.assign(tf.zeros_like(self.observation_scale))

    @without_autograph
    def call(self, observations: Any) -> tf.Tensor:
        return self.from_features(self._encoded(observations))

    @without_autograph
    def _encoded(self, observations: Any) -> tf.Tensor:
        rows, scale = tf.convert_to_tensor(observations), self.observation_scale
        scale = tf.zeros([2, 1], tf.float64) if scale is None else tf.convert_to_tensor(scale)
        scaled = self._scaled

        def features_of(scale: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return scaled(scale)(rows)

        def gradient_of(scale: np.ndarray, rows: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
            return scaled(scale).pull_back(rows, cotangent)

        @tf.custom_gradient
        def encode(rows: tf.Tensor) -> Any:
            def gradient(cotangent: tf.Tensor) -> tf.Tensor:
                found = tf.numpy_function(gradient_of, [scale, rows, cotangent], tf.float64, stateful=False)
                return tf.reshape(tf.cast(found, rows.dtype), tf.shape(rows))

            if tf.executing_eagerly():  # so that a bad observation raises its own error
                return tf.constant(self.encoding(rows.numpy())), gradient
            features = tf.numpy_function(features_of, [scale, rows], tf.float32, stateful=False)
            features.set_shape([None, self._unscaled.width])
            return features, gradient

        return encode(rows)

    def get_config(self) -> dict[str, Any]:
        config = {"name": self.name, "trainable": self.trainable, "encoding": self._unscaled.get_config()}
        frozen = [layer.name for layer in self.chain if not layer.trainable]
        if frozen:
            config["frozen_layers"] = frozen
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        arguments = with_circuit_and_device({**config, "encoding": Encoding.from_config(config["encoding"])})
        frozen = arguments.pop("frozen_layers", [])
        model = cls(**arguments)
        for layer in model.chain:
            layer.trainable = layer.name not in frozen
        return model

    def get_build_config(self) -> None:
        """The constructor makes every weight, so loading has nothing to trace."""
