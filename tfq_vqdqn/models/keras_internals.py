"""The one place that uses private names of Keras and TensorFlow. A test fails plainly when one moves."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tfq_vqdqn.common.forks import uses_threads_of
from tfq_vqdqn.models.backend import keras, tf


class KerasModelFace:
    """The attributes that stock callbacks read from `self.model`, for an agent that stands in that place."""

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
    """Whether the callback has a hook for single training steps."""
    return bool(callback._implements_train_batch_hooks())


def all_layers(model: keras.Model) -> list[keras.layers.Layer]:
    """The model itself, and its layers at any depth."""
    return list(model._flatten_layers())


def has_own_losses(layer: keras.layers.Layer) -> bool:
    """Whether the layer adds to the loss, through a regularizer or `add_loss`."""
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


def graph_classes() -> dict[str, set[str]]:
    """The private classes that the config of a functional model names, by their modules."""
    return {
        "tf_keras.src.engine.functional": {"Functional"},
        "tf_keras.src.layers.core.tf_op_layer": {"TFOpLambda", "SlicingOpLambda"},
    }


def without_autograph[F: Callable[..., Any]](call: F) -> F:
    """Marks a layer's `call` that has no `if` on a tensor, so that tracing spends no time on rewriting it.

    TensorFlow's own `do_not_convert` hides the signature, from which Keras learns whether to pass `training`.
    """
    call.autograph_info__ = None  # type: ignore[attr-defined]
    return call


class RefusesKeras3:
    """For Keras 2 layers with weights. A Keras 3 model that holds one would train without ever changing it."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if any(type(argument).__module__.startswith("keras.") for argument in arguments) or _inside_keras3():
            raise self._keras3_error()
        return super().__call__(*arguments, **options)  # type: ignore[misc]

    @property
    def _keras_history(self) -> None:
        """`Sequential.add` asks for this before anything else, in both versions of Keras. Only tensors have it."""
        if sys._getframe(1).f_globals.get("__name__") == "keras.src.models.sequential":
            raise self._keras3_error()
        raise AttributeError("_keras_history")

    def _keras3_error(self) -> ValueError:
        return ValueError(
            f"this {type(self).__name__} belongs to Keras 2, so a Keras 3 model cannot train it: "
            "use vq.keras3.CircuitLayer, or build the whole model with vq.keras"
        )


def _inside_keras3() -> bool:
    """Whether a Keras 3 layer is among the callers."""
    frame = inspect.currentframe() if "keras" in sys.modules else None
    while frame is not None:
        if frame.f_globals.get("__name__") == "keras.src.layers.layer":
            return True
        frame = frame.f_back
    return False


def rate_source(optimizer: Any) -> Any:
    """The learning rate's variable or schedule."""
    return optimizer._hyper["learning_rate"] if hasattr(optimizer, "_hyper") else optimizer._learning_rate


def build_optimizer(optimizer: Any, variables: list[tf.Variable]) -> None:
    """Creates the optimizer's slots, such as momenta, for these variables."""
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
    """Whether the optimizer's weight decay applies to this variable."""
    return not hasattr(optimizer, "_use_weight_decay") or bool(optimizer._use_weight_decay(variable))


@contextmanager
def drawing_from(model: keras.Model, generator: tf.random.Generator) -> Iterator[None]:
    """Makes Dropout and noise layers draw from this generator, whose state can be saved, unlike that of their own."""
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


def _with_autograph_in_layers(function: Callable[..., list[tf.Tensor]]) -> Callable[..., list[tf.Tensor]]:
    """Lets Keras rewrite an `if` on a tensor in layers and losses, as its own `fit` does. The rest is traced as is."""
    from tensorflow.python.autograph.core import ag_ctx

    def traced(*tensors: tf.Tensor) -> list[tf.Tensor]:
        with ag_ctx.ControlStatusCtx(ag_ctx.Status.UNSPECIFIED):
            return function(*tensors)

    return traced


def _unregister_custom_gradients(definition: Any) -> None:
    """Works around a leak in TensorFlow, for a finished graph that is never differentiated again.

    Each traced call of a `tf.custom_gradient` leaves an entry in a global registry, which keeps the whole graph alive.
    TensorFlow Quantum's layers and users' own make such calls too. Only this graph's own entries are removed.
    """
    from tensorflow.python.framework import ops

    for nodes in (definition.node, *(inner.node_def for inner in definition.library.function)):
        for name in (node.attr["_gradient_op_type"].s.decode() for node in nodes):
            if name.startswith("CustomGradient-"):
                ops.gradient_registry._registry.pop(name, None)


class Graph:
    """A TensorFlow function from arrays to arrays, called at a third of the usual cost.

    Args:
        function: Takes tensors and returns a list of tensors.
        signature: The shape and type of each argument.
        eager: Runs the function as Python on each call, and does not trace it.
    """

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
            self.traced = tf.function(_with_autograph_in_layers(function), autograph=False).get_concrete_function(
                *signature
            )
        definition = self.traced.graph.as_graph_def()
        _unregister_custom_gradients(definition)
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
