"""What the built-in networks share: they take raw observations and carry their own encoding."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tfq_vqdqn.common.display import Rows, Summarised
from tfq_vqdqn.common.forks import uses_threads_of
from tfq_vqdqn.models.backend import keras, tf, value_of
from tfq_vqdqn.models.circuit_layer import CircuitLayer, with_circuit_and_device
from tfq_vqdqn.rl.spaces.encoding import Encoding
from tfq_vqdqn.rl.spaces.scale import observed_scale

_ROWS_FROM_A_DATASET = 4096


class EncodedModel(Summarised, keras.Model):
    """Calling it encodes observations. Engines encode each one once, and call `from_features`.

    An observed scale is the model's last weight, [centre, spread], so that it goes wherever the weights go. It is
    not trained, and is not counted as parameters.
    """

    def __init__(self, encoding: Encoding, action_count: int, **options: Any) -> None:
        super().__init__(**{**options, "autocast": False})  # float32 would blur a reading far from zero
        self._unscaled = self._scaled = encoding
        self._scale_seen = b""
        self.action_count = action_count
        self.observation_scale = None
        if encoding.takes_scale:
            shape = 2, encoding.layout.width
            self.observation_scale = self.add_weight("observation_scale", shape, "float64", "zeros", trainable=False)

    @property
    def encoding(self) -> Encoding:
        if self.observation_scale is not None:
            scale = value_of(self.observation_scale)
            if scale.tobytes() != self._scale_seen:
                self._scaled, self._scale_seen = self._unscaled.with_scale(scale), scale.tobytes()
        return self._scaled

    @property
    def lacks_scale(self) -> bool:
        return self.observation_scale is not None and self.encoding.centre is None

    def adapt(self, observations: Any) -> None:
        """Fixes the scale from these observations, in place of the first that training sees."""
        if self.observation_scale is not None:
            layout = self._unscaled.layout
            self.observation_scale.assign(observed_scale(layout.rows(observations), layout))

    def fit(self, x: Any = None, *arguments: Any, **options: Any) -> Any:
        """Keras's `fit`. A model that has no scale yet takes it from `x`."""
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
            rows.append((layer.name, layer.count_params(), kind + ", frozen" * (not layer.trainable)))
        shape = f"{self._unscaled.kind} encoding, {self.action_count} outputs, {self.count_params()} parameters"
        return f"{type(self).__name__}: {shape}", rows

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Without a last array for the scale, that stays as it is."""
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

    def call(self, observations: Any) -> tf.Tensor:
        rows, scale = tf.convert_to_tensor(observations), self.observation_scale
        scale = tf.zeros([2, 1], tf.float64) if scale is None else tf.convert_to_tensor(scale)

        def encoding(scale: np.ndarray) -> Encoding:
            return self._unscaled.with_scale(scale)

        @tf.custom_gradient
        def encode(rows: tf.Tensor) -> Any:
            def pull_back(slopes: tf.Tensor) -> tf.Tensor:
                arguments = [scale, rows, slopes]
                found = tf.numpy_function(
                    lambda s, *a: encoding(s).pull_back(*a), arguments, tf.float64, stateful=False
                )
                return tf.reshape(tf.cast(found, rows.dtype), tf.shape(rows))

            if tf.executing_eagerly():  # so that a bad observation raises its own error
                return tf.constant(self.encoding(rows.numpy())), pull_back
            features = tf.numpy_function(lambda s, batch: encoding(s)(batch), [scale, rows], tf.float32, stateful=False)
            return tf.ensure_shape(features, [None, self._unscaled.width]), pull_back

        return self.from_features(encode(rows))

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "trainable": self.trainable, "encoding": self._unscaled.get_config()} | (
            {"frozen_layers": frozen} if (frozen := [layer.name for layer in self.chain if not layer.trainable]) else {}
        )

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
