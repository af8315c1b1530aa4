"""The one place that uses private names of Keras and TensorFlow. A test fails plainly when one moves."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from tfq_vqdqn.common.forks import uses_threads_of
from tfq_vqdqn.models.backend import keras, tf


def listens_to_steps(callback: keras.callbacks.Callback) -> bool:
    """Whether the callback has a hook for single training steps."""
    return bool(callback._implements_train_batch_hooks())


def all_layers(model: keras.Model) -> list[keras.layers.Layer]:
    """The model itself, and its layers at any depth."""
    return list(model._flatten_layers())


def repeats_a_layer(model: keras.layers.Layer) -> bool:
    """Whether it is a Sequential that applies some layer twice. Its `layers` lists that one only once."""
    if type(model) is not keras.Sequential:
        return False
    if model.inputs:
        applied = [node.layer for nodes in model._nodes_by_depth.values() for node in nodes]
    else:
        applied = model._self_tracked_trackables
    return len(set(map(id, applied))) < len(applied)


def has_own_losses(layer: keras.layers.Layer) -> bool:
    """Whether the layer adds to the loss, through a regularizer or `add_loss`."""
    return bool(layer._callable_losses or layer._losses or layer.activity_regularizer)


def weight_penalties(model: keras.Model) -> list[tf.Tensor]:
    """The part of `model.losses` that rests on the weights alone, and so needs no call of the model."""
    penalties = (penalty() for layer in all_layers(model) for penalty in layer._callable_losses)
    return [penalty for penalty in penalties if penalty is not None]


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


def keras3_graph(model: Any) -> Any:
    """The functional model that a Keras 3 model is, or that a built Sequential holds. None for anything else."""
    import keras as keras3

    if type(model) is keras3.Sequential:
        return model._functional
    return model if type(model).__module__ == "keras.src.models.functional" else None


def keras3_calls(graph: Any) -> list[Any]:
    """The nodes of a Keras 3 functional model, each after those whose results it takes."""
    by_depth = sorted(graph._nodes_by_depth.items(), reverse=True)
    return [node for _, nodes in by_depth for node in nodes if not node.is_input]


def keras3_graph_modules() -> list[ModuleType]:
    """The private modules whose classes the config of a Keras 3 functional model names."""
    names = "models.functional", "ops.numpy", "ops.nn", "ops.math", "ops.linalg", "ops.core"
    return [importlib.import_module(f"keras.src.{name}") for name in names]


@contextmanager
def evaluated_by(twins: Sequence[tuple[Any, keras.layers.Layer]]) -> Iterator[None]:
    """Meanwhile each `vq.keras3.CircuitLayer` leaves its circuit to the Keras 2 layer that it is paired with."""
    originals = [layer._evaluate for layer, _ in twins]
    for layer, twin in twins:
        vars(layer)["_evaluate"] = lambda angles, features, twin=twin: twin.call(features)
    try:
        yield
    finally:
        for (layer, _), original in zip(twins, originals, strict=True):
            vars(layer)["_evaluate"] = original


def set_constraint(variable: tf.Variable, constraint: Callable[[tf.Tensor], tf.Tensor]) -> None:
    """Keras 2's optimizers look for it on the TensorFlow variable, where Keras 3 does not put it."""
    variable._constraint = constraint


def rate_source(optimizer: Any) -> Any:
    """The learning rate's variable or schedule."""
    return optimizer._hyper["learning_rate"] if hasattr(optimizer, "_hyper") else optimizer._learning_rate


def share_rate_and_iterations(optimizer: keras.optimizers.Optimizer, keras3_optimizer: Any) -> None:
    """Puts a new Keras 2 optimizer on the other's variables, so that either shows and sets both numbers."""
    optimizer._iterations = optimizer._variables[0] = keras3_optimizer._iterations.value
    if not callable(rate := rate_source(keras3_optimizer)):
        optimizer._learning_rate = rate.value


class WrapsKeras3Optimizer(keras.optimizers.Optimizer):
    """Answers this module's questions about an optimizer from the Keras 3 one that it holds."""

    def __init__(self, optimizer: Any, rate: Any) -> None:
        super().__init__(name=optimizer.name, jit_compile=False)
        self.__dict__.update(keras3_optimizer=optimizer, _keras3_variables={})  # hidden from Keras 2's tracking
        self._learning_rate = rate
        share_rate_and_iterations(self, optimizer)

    def build(self, var_list: list[tf.Variable]) -> None:
        if not self.keras3_optimizer.built:
            self.keras3_optimizer.build(self.keras3_variables(var_list))
        self._index_dict = dict(self.keras3_optimizer._trainable_variables_indices)

    def keras3_variables(self, variables: Sequence[tf.Variable]) -> list[Any]:
        """A Keras 3 variable on each of these. Some optimizers, such as Muon, take no others."""
        import keras as keras3

        for variable in variables:
            if id(variable) not in self._keras3_variables:
                path = variable.name.removesuffix(":0")
                with tf.init_scope():
                    new = keras3.Variable("zeros", variable.shape, variable.dtype.name, name=path.rpartition("/")[2])
                new._value, new._path = variable, path
                self._keras3_variables[id(variable)] = new
        return [self._keras3_variables[id(variable)] for variable in variables]

    def _use_weight_decay(self, variable: tf.Variable) -> bool:
        return bool(self.keras3_optimizer._use_weight_decay(*self.keras3_variables([variable])))


def excludes_from_decay(optimizer: Any) -> bool:
    """Whether a Keras 3 optimizer has been told to exclude any variable from weight decay."""
    names = "_exclude_from_weight_decay", "_exclude_from_weight_decay_pattern"
    return any(getattr(optimizer, name, None) for name in names)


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
            try:
                with _plain_errors():
                    return [tensor.numpy() for tensor in self._function(*map(tf.constant, arrays))]
            except Exception as error:
                # Keras replaces an error from within a layer, such as a backend's, by a copy that lacks its notes.
                if not hasattr(error, "_keras_call_info_injected") or error.__context__ is None:
                    raise
                raise error.__context__ from error.__context__.__cause__
        inputs = [*(self._tensor(array, None) for array in arrays), *self._captured]
        results = self._execute(self._name, self._outputs, inputs, self._attributes, self._context())
        return [tensor.numpy() for tensor in results]
