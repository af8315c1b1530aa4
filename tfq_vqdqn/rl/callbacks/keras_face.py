"""What Keras's stock callbacks expect of `self.model`, which is the agent."""

import functools
from pathlib import Path
from typing import Any


class KerasModelFace:
    train_tf_function = None
    _is_graph_network = False

    @property
    def layers(self) -> list[Any]:
        return list(self.network.layers) if hasattr(self, "network") else []

    @property
    def distribute_strategy(self) -> Any:
        from tfq_vqdqn.models.backend import tf

        return tf.distribute.get_strategy()

    def save_weights(self, filepath: str | Path, overwrite: bool = True, options: None = None) -> None:
        """The same as `save`; `ModelCheckpoint(save_weights_only=True)` calls it."""
        self.save(filepath, overwrite)  # type: ignore[attr-defined]

    @functools.cached_property
    def _train_counter(self) -> Any:
        from tfq_vqdqn.models.backend import tf

        return tf.Variable(0, dtype=tf.int64, trainable=False)

    @property
    def _test_counter(self) -> Any:
        return self._train_counter
