"""The one place that uses private names of Keras and TensorFlow. A test fails plainly when one moves."""

import functools
import inspect
from typing import Any

from tfq_vqdqn.models.backend import keras, tf


class KerasModelFace:
    """What stock callbacks expect of `self.model`, which is the agent."""

    stop_training = False
    train_tf_function = None
    _is_graph_network = False

    @property
    def distribute_strategy(self) -> tf.distribute.Strategy:
        return tf.distribute.get_strategy()

    @functools.cached_property
    def _train_counter(self) -> tf.Variable:
        return tf.Variable(0, dtype=tf.int64, trainable=False)

    @property
    def _test_counter(self) -> tf.Variable:
        return self._train_counter


def listens_to_steps(callback: keras.callbacks.Callback) -> bool:
    return bool(callback._implements_train_batch_hooks())


def has_rate_schedule(optimizer: Any) -> bool:
    rate = optimizer._hyper["learning_rate"] if hasattr(optimizer, "_hyper") else optimizer._learning_rate
    return isinstance(rate, keras.optimizers.schedules.LearningRateSchedule)


def forget_custom_gradients(graph: tf.Graph) -> None:
    """For a graph that nobody will differentiate again. TensorFlow's registry would keep it alive for good."""
    from tensorflow.python.framework.ops import gradient_registry

    definition = graph.as_graph_def()
    for nodes in (definition.node, *(function.node_def for function in definition.library.function)):
        for node in nodes:
            name = node.attr["_gradient_op_type"].s.decode()
            if name.startswith("CustomGradient-"):
                gradient_registry._registry.pop(name, None)


def _keep_mode(callback_class: type) -> None:
    """These callbacks forget whether `mode` was "min" or "auto", and only "auto" may be turned to maximising."""
    construct = callback_class.__init__  # type: ignore[misc]

    @functools.wraps(construct)
    def construct_and_keep(self: Any, *arguments: Any, **options: Any) -> None:
        construct(self, *arguments, **options)
        self.mode = inspect.signature(construct).bind(self, *arguments, **options).arguments.get("mode", "auto")

    callback_class.__init__ = construct_and_keep  # type: ignore[misc]


_keep_mode(keras.callbacks.EarlyStopping)
_keep_mode(keras.callbacks.ModelCheckpoint)
