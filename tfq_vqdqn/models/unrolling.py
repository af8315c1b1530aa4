"""Runs a recurrent Keras model one step at a time, from a memory that is given to it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.call_graph import follow_calls, inputs_of, is_graph
from tfq_vqdqn.models.circuit_layer import Executor, circuit_layers
from tfq_vqdqn.models.either_keras import users_model
from tfq_vqdqn.models.keras_internals import all_layers
from tfq_vqdqn.models.lstm import RecurrentModel
from tfq_vqdqn.rl.spaces.window import Window

# These make a sequence out of one flat observation, such as stacked frames.
_MAKE_SEQUENCES = "Reshape", "RepeatVector", "Embedding", "Lambda"


class Unrolling(NamedTuple):
    """How a model reads a window. Its outputs are those of the window's last step.

    Attributes:
        uses_memory: Whether the memory in the window is this model's. Any other model starts from a blank one.
        gives_memory: Whether the memory after the last step follows the outputs.
    """

    window: Window
    uses_memory: bool = True
    gives_memory: bool = False


def recurrent_layers(model: keras.layers.Layer) -> list[Any]:
    return [layer for layer in all_layers(users_model(model)) if _derives_from(layer, "RNN")]


def is_recurrent(model: keras.Model) -> bool:
    """Whether it takes an episode's steps along an axis of any length. A fixed length is that of stacked frames."""
    if isinstance(model, RecurrentModel):
        return True
    if not (layers := recurrent_layers(model)):
        return False
    if inputs := getattr(model, "inputs", None):
        return inputs[0].shape.rank > 2 and (inputs[0].shape[1] is None or any(layer.stateful for layer in layers))
    own = users_model(model)
    return _derives_from(own, "Sequential") and not any(_derives_from(one, *_MAKE_SEQUENCES) for one in all_layers(own))


def _derives_from(layer: Any, *names: str) -> bool:
    """By name, so that it holds for either version of Keras."""
    return any(base.__name__ in names for base in type(layer).__mro__)


class Unroller(ABC):
    """Steps through a window. A subclass does the arithmetic: on tensors, or as stages for the kernels."""

    def unroll(self, model: keras.Model, unrolling: Unrolling, rows: Any) -> Any:
        window = unrolling.window
        memory, *steps = self.split(rows, [window.memory, *[1, window.features] * window.steps])
        memory = memory if unrolling.uses_memory else None
        for flag, features in zip(steps[::2], steps[1::2], strict=True):
            outputs, memory = self.step(model, features, None if memory is None else self.multiply(memory, flag))
        return self.concatenate([outputs, memory]) if unrolling.gives_memory else outputs

    def step(self, model: keras.Model, features: Any, memory: Any) -> tuple[Any, Any]:
        """The outputs and the next memory: the states of all cells, in the order of their calls. None is all zeros."""
        self._features, self._memory, self._used = features, memory, 0
        self._next_states: list[Any] = []
        if isinstance(model, RecurrentModel):
            outputs = self.call(model.head, self.call(model.dense, self._advance(model.recurrent.cell, features)[0]))
        else:
            outputs = self.without_time(self._apply(model, self.with_time(features, model)))
        return outputs, self.concatenate(self._next_states)

    def _apply(self, layer: keras.layers.Layer, *arguments: Any, **options: Any) -> Any:
        """Every other layer is given a sequence of one step."""
        layer = getattr(layer, "keras2_twin", None) or layer
        if isinstance(layer, keras.layers.RNN):
            given = inputs_of(arguments, options)
            if isinstance(given, list | tuple) or options.get("initial_state") is not None:
                raise ValueError(f"an agent starts each episode from zeros, so {layer.name} takes no initial_state")
            outputs, states = self._advance(layer.cell, self.without_time(given))
            outputs = self.with_time(outputs) if layer.return_sequences else outputs
            return [outputs, *states] if layer.return_state else outputs
        if is_graph(layer) and recurrent_layers(layer):
            return follow_calls(layer, inputs_of(arguments, options), self._apply)
        if users_model(layer) is not layer:
            raise ValueError(
                "a recurrent Keras 3 model may hold LSTM, GRU and SimpleRNN layers without dropout, and Dense, "
                "activation and circuit layers: build any other with vq.keras"
            )
        if recurrent_layers(layer):
            raise ValueError(
                f"{type(layer).__name__} cannot be run one step at a time: "
                "call each recurrent layer directly, in a Sequential or functional model"
            )
        return self.call(layer, *arguments, **options)

    def _advance(self, cell: keras.layers.Layer, inputs: Any) -> tuple[Any, list[Any]]:
        if isinstance(cell, keras.layers.StackedRNNCells):
            all_states = []
            for inner in cell.cells:
                inputs, states = self._advance(inner, inputs)
                all_states += states
            return inputs, all_states
        states = [self._next_given_state(size) for size in state_sizes(cell)]
        outputs, states = self.call_cell(cell, inputs, states)
        self._next_states += states
        return outputs, states

    def _next_given_state(self, size: int) -> Any:
        start, self._used = self._used, self._used + size
        return self.zeros(self._features, size) if self._memory is None else self.columns(self._memory, start, size)

    def split(self, rows: Any, sizes: Sequence[int]) -> list[Any]:
        starts = np.cumsum([0, *sizes[:-1]]).tolist()
        return [self.columns(rows, start, size) for start, size in zip(starts, sizes, strict=True)]

    def with_time(self, values: Any, model: keras.Model | None = None) -> Any:
        """As a sequence of one step, in the shape that `model` declares if it is given."""
        return values

    def without_time(self, values: Any) -> Any:
        return values

    @abstractmethod
    def call(self, layer: keras.layers.Layer, *arguments: Any, **options: Any) -> Any: ...

    @abstractmethod
    def call_cell(self, cell: keras.layers.Layer, inputs: Any, states: list[Any]) -> tuple[Any, list[Any]]: ...

    @abstractmethod
    def columns(self, rows: Any, start: int, count: int) -> Any: ...

    @abstractmethod
    def concatenate(self, parts: Sequence[Any]) -> Any: ...

    @abstractmethod
    def multiply(self, x: Any, y: Any) -> Any: ...

    @abstractmethod
    def zeros(self, rows: Any, count: int) -> Any:
        """`count` of them for each of the rows."""


class TensorUnroller(Unroller):
    def __init__(self, training: bool = False) -> None:
        self._training = training

    def with_time(self, values: tf.Tensor, model: keras.Model | None = None) -> tf.Tensor:
        return as_sequences(model, values[:, None])

    def without_time(self, values: tf.Tensor) -> tf.Tensor:
        return values[:, 0] if values.shape.rank > 2 else values

    def call(self, layer: keras.layers.Layer, *arguments: Any, **options: Any) -> Any:
        return layer(*arguments, **{"training": self._training, **options})

    def call_cell(self, cell: keras.layers.Layer, inputs: tf.Tensor, states: list[Any]) -> tuple[Any, list[Any]]:
        states = [tf.cast(state, cell.compute_dtype) for state in states]
        outputs, states = self.call(cell, inputs, nested_states(cell, states))
        return outputs, tf.nest.flatten(states)

    def columns(self, rows: tf.Tensor, start: int, count: int) -> tf.Tensor:
        return rows[:, start : start + count]

    def concatenate(self, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.concat([tf.cast(part, tf.float32) for part in parts], 1)

    def multiply(self, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return x * y

    def zeros(self, rows: tf.Tensor, count: int) -> tf.Tensor:
        return tf.zeros([tf.shape(rows)[0], count])


def call_unrolled(model: keras.Model, unrolling: Unrolling, rows: tf.Tensor, training: bool = False) -> tf.Tensor:
    """The model's outputs for a batch of windows."""
    for layer in all_layers(model):
        if hasattr(layer, "reset_dropout_mask") and hasattr(layer, "state_size"):  # a cell keeps its masks until told
            layer.reset_dropout_mask()
            layer.reset_recurrent_dropout_mask()
    return tf.cast(TensorUnroller(training).unroll(model, unrolling, rows), tf.float32)


def call_on_episode(model: keras.Model, features: tf.Tensor) -> tf.Tensor:
    """The outputs at each step of one episode, from the features of its steps."""
    _build(model, features.shape[1])
    unroller, memory, found = TensorUnroller(), None, []
    for one in tf.split(features, len(features)):
        outputs, memory = unroller.step(model, one, memory)
        found.append(tf.cast(outputs, tf.float32))
    return tf.concat(found, 0)


def count_memory(model: keras.Model, width: int) -> int:
    """How many numbers the model carries between steps. Raises unless stepping gives what the model itself does."""
    if isinstance(model, RecurrentModel):
        return sum(state_sizes(model.recurrent.cell))
    _build(model, width)
    features = tf.constant(np.random.default_rng(0).uniform(0, 1, (3, width)), tf.float32)
    noisy = next((layer.device for layer in circuit_layers(model) if layer.device), None)
    with Executor("fused", noisy and noisy.replace(shots=None)).in_use():
        memory = TensorUnroller().step(model, features[:1], None)[1]
        stepped = call_on_episode(model, features).numpy()
        if not any(layer.stateful for layer in recurrent_layers(model)):  # whose own states would enter the comparison
            whole = np.asarray(model(as_sequences(model, features[None])), np.float32).reshape(-1, stepped.shape[1])
            tolerance = 1e-4 if all(layer.compute_dtype.endswith(("32", "64")) for layer in all_layers(model)) else 0.05
            if not np.allclose(whole, stepped[-len(whole) :], tolerance, tolerance / 10, equal_nan=True):
                raise ValueError(
                    "this model gives other outputs one step at a time than on a whole sequence: only its recurrent "
                    "layers may look across steps, forwards and from a state of zeros"
                )
    return int(memory.shape[1])


def state_sizes(cell: keras.layers.Layer) -> list[int]:
    shapes = [tf.TensorShape(size) for size in tf.nest.flatten(cell.state_size)]
    if any(shape.rank != 1 for shape in shapes):
        raise ValueError(f"an agent's recurrent cell must have flat states, but {type(cell).__name__} has {shapes}")
    return [int(shape[0]) for shape in shapes]


def nested_states(cell: keras.layers.Layer, states: list[Any]) -> Any:
    """In the form in which Keras's RNN layer passes them: a list, even of one."""
    return tf.nest.pack_sequence_as(cell.state_size, states) if tf.nest.is_nested(cell.state_size) else states


def as_sequences(model: keras.Model | None, features: tf.Tensor) -> tf.Tensor:
    """Features of the shape (episodes, steps, width), with each step in the shape that the model declares."""
    inputs = getattr(model, "inputs", None)
    if not inputs or inputs[0].shape.rank == 3:
        return features
    return tf.reshape(features, [-1, features.shape[1], *inputs[0].shape[2:]])


def _build(model: keras.Model, width: int) -> None:
    """For sequences of any length. A first call would tie a Sequential to the length of that call."""
    if not model.built:
        model.build((None, None, width))
