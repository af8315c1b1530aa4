"""The one place that uses private names of Keras and TensorFlow. A test fails plainly when one moves."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tfq_vqdqn.common.forks import uses_threads_of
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


def all_layers(model: keras.Model) -> list[keras.layers.Layer]:
    """With those inside other layers."""
    return list(model._flatten_layers())


def has_own_losses(layer: keras.layers.Layer) -> bool:
    return bool(layer._callable_losses or layer._losses or layer.activity_regularizer)


def layers_in_a_chain(model: keras.Model) -> list[keras.layers.Layer] | None:
    """In order, for a Sequential or functional model in which each layer feeds only the next."""
    if type(model) is keras.Sequential:
        layers = model.layers
    elif type(model).__name__ == "Functional" and all(len(nodes) == 1 for nodes in model._nodes_by_depth.values()):
        layers = [nodes[0].layer for _, nodes in sorted(model._nodes_by_depth.items(), reverse=True)]
        layers = layers[1:] if len(model.outputs) == 1 else [model.layers[0]]
    else:
        return None
    return [inner for layer in layers for inner in layers_in_a_chain(layer) or [layer]]


def rate_source(optimizer: Any) -> Any:
    """The learning rate's variable or schedule."""
    return optimizer._hyper["learning_rate"] if hasattr(optimizer, "_hyper") else optimizer._learning_rate


def build_optimizer(optimizer: Any, variables: list[tf.Variable]) -> None:
    if isinstance(optimizer, keras.optimizers.legacy.Optimizer):
        optimizer._create_all_weights(variables)
        return
    optimizer.build(variables)
    if any(slot_number(optimizer, variable) is None for variable in variables):
        raise ValueError("this optimizer already belongs to other weights: compile with a new one")


def slot_number(optimizer: Any, variable: tf.Variable) -> Any:
    """The variable's place among those for which a new-style optimizer was built, or None."""
    numbers = getattr(optimizer, "_index_dict", None)
    return numbers.get(optimizer._var_key(variable)) if numbers else None


def slots(optimizer: Any) -> list[list[tf.Variable]]:
    """The momenta, velocities and further slots of SGD, RMSprop or Adam. Each list is empty where it has none."""
    names = [("momentums", "_momentums"), ("_velocities",), ("_average_gradients", "_velocity_hats")]
    return [[slot for name in group for slot in getattr(optimizer, name, ())] for group in names]


def decays(optimizer: Any, variable: tf.Variable) -> bool:
    return not hasattr(optimizer, "_use_weight_decay") or bool(optimizer._use_weight_decay(variable))


@contextmanager
def drawing_from(model: keras.Model, generator: tf.random.Generator) -> Iterator[None]:
    """Dropout and noise layers that are called meanwhile use this generator. The state of their own cannot be saved."""
    shared = keras.src.backend.RandomGenerator(rng_type="stateful")
    shared._generator, shared._built = generator, True
    own = {layer: layer._random_generator for layer in all_layers(model) if hasattr(layer, "_random_generator")}
    for layer in own:
        vars(layer)["_random_generator"] = shared
    try:
        yield
    finally:
        for layer, original in own.items():
            vars(layer)["_random_generator"] = original


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Keras would bury an error's message under a list of each layer's arguments."""
    filtering = tf.debugging.is_traceback_filtering_enabled()
    tf.debugging.disable_traceback_filtering()
    try:
        yield
    finally:
        if filtering:
            tf.debugging.enable_traceback_filtering()


class Graph:
    """A TensorFlow function from arrays to arrays, called at a third of the usual cost. `eager` does not trace it."""

    def __init__(
        self, function: Callable[..., list[tf.Tensor]], signature: Sequence[tf.TensorSpec], eager: bool = False
    ) -> None:
        from tensorflow.python.eager import context, execute
        from tensorflow.python.framework import ops

        self._function, self._eager = function, eager
        if eager:
            return
        uses_threads_of("TensorFlow")
        with _plain_errors():
            self.traced = tf.function(function, autograph=False).get_concrete_function(*signature)
        definition = self.traced.graph.as_graph_def()
        # TensorFlow's registry of gradients would keep the graph alive for good, and nobody differentiates it again.
        for nodes in (definition.node, *(inner.node_def for inner in definition.library.function)):
            for name in (node.attr["_gradient_op_type"].s.decode() for node in nodes):
                if name.startswith("CustomGradient-"):
                    ops.gradient_registry._registry.pop(name, None)
        # The executor without threads is quicker, but can hang on a graph that calls others.
        with tf.experimental.function_executor_type("" if definition.library.function else "SINGLE_THREADED_EXECUTOR"):
            options = context.context().function_call_options.as_attrs()
        self._attributes = tuple(part for pair in options.items() for part in pair)
        self._name, self._captured, self._outputs = (
            self.traced.name,
            self.traced.captured_inputs,
            len(self.traced.outputs),
        )
        self._tensor, self._execute, self._context = ops.EagerTensor, execute.quick_execute, context.context

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        uses_threads_of("TensorFlow")
        if self._eager:
            with _plain_errors():
                return [tensor.numpy() for tensor in self._function(*map(tf.constant, arrays))]
        inputs = [*(self._tensor(array, "") for array in arrays), *self._captured]
        results = self._execute(self._name, self._outputs, inputs, self._attributes, self._context())
        return [tensor.numpy() for tensor in results]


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
