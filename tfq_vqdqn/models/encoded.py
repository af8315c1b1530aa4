"""What the built-in networks share: they take raw observations and carry their own encoding."""

from typing import Any

from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.observations.encoding import Encoding


class EncodedModel(keras.Model):
    """Calling it encodes observations. Engines encode each one once, and call `from_features`."""

    def __init__(self, encoding: Encoding, action_count: int, **options: Any) -> None:
        super().__init__(**options)
        self.encoding = encoding
        self.action_count = action_count

    def from_features(self, features: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def initialize(self, seed: int | None) -> None:
        """Draws new starting weights."""
        raise NotImplementedError

    def call(self, observations: Any) -> tf.Tensor:
        rows = tf.convert_to_tensor(observations)
        if tf.executing_eagerly():
            return self.from_features(tf.constant(self.encoding(rows.numpy())))
        features = tf.numpy_function(self.encoding.__call__, [rows], tf.float32, stateful=False)
        return self.from_features(tf.ensure_shape(features, [None, self.encoding.width]))

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "trainable": self.trainable, "encoding": self.encoding.get_config()}

    def get_build_config(self) -> None:
        """The constructor makes every weight, so loading has nothing to trace."""
