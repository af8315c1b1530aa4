"""Walks the calls that a Keras model makes, and writes each as stages for the kernels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from inspect import signature
from numbers import Real
from typing import Any

import numpy as np

from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.call_graph import follow_calls, inputs_of, is_graph
from tfq_vqdqn.models.circuit_layer import CircuitLayer
from tfq_vqdqn.models.heads import ScaleAndBias, SharedScale
from tfq_vqdqn.quantum.simulator import stages
from tfq_vqdqn.quantum.simulator.stages import Elementwise, Stage

_KERAS_ACTIVATIONS = ("relu", "tanh", "sigmoid", "selu", "gelu", "swish", "softplus", "softsign", "exponential")
_TF_ACTIVATIONS = ("relu", "tanh", "sigmoid", "selu", "gelu", "swish", "softplus", "softsign")
_ACTIVATIONS = {
    **{keras.activations.get(name): Elementwise(name) for name in _KERAS_ACTIVATIONS},
    **{getattr(tf.nn, name): Elementwise(name) for name in _TF_ACTIVATIONS},
    keras.activations.elu: Elementwise("elu", 1.0),
    tf.nn.elu: Elementwise("elu", 1.0),
    tf.nn.leaky_relu: Elementwise("leaky_relu", 0.2),
    tf.exp: Elementwise("exponential"),
    tf.atan: Elementwise("atan"),
}
# The same functions by the names that Keras records when they are applied directly, as in `tf.tanh(x)`.
_SYMBOLS = {
    **{f"math.{name}": getattr(tf.math, name) for name in ("tanh", "sigmoid", "softplus", "exp", "atan")},
    **{f"nn.{name}": getattr(tf.nn, name) for name in ("relu", "elu", "selu", "gelu", "silu", "softsign")},
}


class UnsupportedError(Exception):
    """The model does something for which the kernels have no stage."""


@dataclass(frozen=True)
class Values:
    """Stands for a tensor of shape (batch, n), by the numbers that `stages.Select` gives its n columns."""

    numbers: tuple[int, ...]


class Translation:
    """Collects stages while layers are applied to `inputs` and to each other's results.

    Args:
        width: The number of inputs.
        starts: Where each variable starts in the flat weights, by its id.

    Attributes:
        stages: The stages so far. Their circuits are free of noise.
        calls: The layers in the order of their calls, once for each call, with nested models opened.
    """

    def __init__(self, width: int, starts: Mapping[int, int]) -> None:
        self.stages: list[Stage] = []
        self.calls: list[keras.layers.Layer] = []
        self.inputs = self._latest = Values(tuple(range(width)))
        self._value_count, self._starts = width, starts

    def apply(self, layer: keras.layers.Layer, *arguments: Any, **options: Any) -> Any:
        """Stands for `layer(*arguments, **options)`. Only exact types count, since a subclass may compute anything."""
        layer = getattr(layer, "keras2_twin", None) or layer  # a Keras 3 model is translated through its twin
        if is_graph(layer):
            return follow_calls(layer, inputs_of(arguments, options), self.apply)
        if layer.compute_dtype != "float32":
            raise UnsupportedError
        self.calls.append(layer)
        if type(layer).__name__ in ("TFOpLambda", "SlicingOpLambda"):
            return self._operation(layer, arguments, options)
        given = inputs_of(arguments, options)  # no supported layer heeds `training` or `mask`
        if isinstance(given, list | tuple):
            return self._merging_layer(layer, given)
        return self._layer(layer, given)

    def chain(self, layers: Sequence[keras.layers.Layer], values: Values) -> Values:
        for layer in layers:
            values = self.apply(layer, values)
        return values

    def whole_model(self, model: keras.Model, widths: list[int]) -> None:
        """Applies the model to `inputs`, cut to the widths of its own, and selects all its outputs side by side."""
        outputs = self.apply(model, _split(self.inputs, widths, axis=1))
        self.select(_concatenate(tf.nest.flatten(outputs), axis=1))

    def select(self, values: Any) -> None:
        """Makes these values the inputs of the next stage, or the outputs if none follows."""
        if not isinstance(values, Values) or not values.numbers:
            raise UnsupportedError
        if values != self._latest:
            self.stages.append(stages.Select(values.numbers))
            self._latest = values

    def _add(self, stage: Stage, values: Values) -> Values:
        self.select(values)
        self.stages.append(stage)
        first = self._value_count
        self._value_count += stages.count_results(stage, len(values.numbers))
        self._latest = Values(tuple(range(first, self._value_count)))
        return self._latest

    def _start(self, variable: tf.Variable | None) -> int:
        return 0 if variable is None else self._starts[id(variable)]

    def _layer(self, layer: keras.layers.Layer, values: Values) -> Values:
        kind, layers, start = type(layer), keras.layers, self._start
        if kind is layers.Dense:
            linear = self._add(stages.Dense(layer.units, start(layer.kernel), start(layer.bias)), values)
            return self._activation(layer.activation, linear)
        if kind is CircuitLayer:
            own = [weight for weight in (layer.angles, layer.input_scales) if weight is not None]
            places = np.concatenate([[0], *(start(weight) + np.arange(weight.shape[0]) for weight in own)])
            return self._add(stages.Circuit(layer.variational, places), values)
        if kind is ScaleAndBias:
            return self._add(stages.ScaleAndShift(start(layer.scale), start(layer.bias)), values)
        if kind is SharedScale:
            return self._add(stages.SharedFactor(layer.actions, start(layer.scale), start(layer.bias)), values)
        if kind is layers.LayerNormalization and list(layer.axis) in ([1], [-1]):
            normalized = self._add(stages.Normalize(layer.epsilon), values)
            return self._add(stages.ScaleAndShift(start(layer.gamma), start(layer.beta)), normalized)
        if kind is layers.Activation:
            return self._activation(layer.activation, values)
        if kind is layers.ReLU and layer.max_value is None and layer.threshold == 0:
            return self._add(Elementwise("leaky_relu", float(layer.negative_slope)), values)
        if kind is layers.LeakyReLU:
            return self._add(Elementwise("leaky_relu", float(layer.alpha)), values)
        if kind is layers.ELU:
            return self._add(Elementwise("elu", float(layer.alpha)), values)
        raise UnsupportedError

    def _activation(self, function: Any, values: Values) -> Values:
        if function is keras.activations.linear:
            return values
        if isinstance(function, keras.layers.Layer):
            return self._layer(function, values)
        for known, stage in _ACTIVATIONS.items():
            if function is known:
                return self._add(stage, values)
        raise UnsupportedError

    def _merging_layer(self, layer: keras.layers.Layer, parts: Sequence[Values]) -> Values:
        kind, layers = type(layer), keras.layers
        if kind is layers.Concatenate:
            return _concatenate(parts, layer.axis)
        if kind is layers.Add:
            return reduce(self._sum, parts)
        if kind is layers.Subtract:
            return self._difference(*parts)
        if kind is layers.Multiply:
            return reduce(self._product, parts)
        raise UnsupportedError

    def _operation(self, layer: keras.layers.Layer, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        """A TensorFlow function that was applied to Keras tensors, as in `x[:, :4]` or `a * b`."""
        # Their parameters have TensorFlow's names, since a loaded model passes them by name.
        functions: dict[str, Callable[..., Any]] = {
            "__operators__.getitem": _slice,
            "__operators__.add": self._sum,
            "math.add": self._sum,
            "math.subtract": self._difference,
            "math.multiply": self._product,
            "concat": _concatenate,
            "split": _split,
        }
        function = functions.get(layer.symbol, lambda x: self._activation(_SYMBOLS.get(layer.symbol), x))
        arguments, options = tf.nest.map_structure(_plain_number, (arguments, options))
        options = {name: value for name, value in options.items() if name != "name" and value is not None}
        if options.get("approximate") is False:  # gelu's default
            del options["approximate"]
        try:
            signature(function).bind(*arguments, **options)
        except TypeError:
            raise UnsupportedError from None
        return function(*arguments, **options)

    def _sum(self, x: Any, y: Any) -> Values:
        return self._combine(stages.Add(), "plus", x, y)

    def _product(self, x: Any, y: Any) -> Values:
        return self._combine(stages.Multiply(), "times", x, y)

    def _difference(self, x: Any, y: Any) -> Values:
        return self._sum(x, -float(y) if isinstance(y, Real) else self._product(y, -1))

    def _combine(self, stage: Stage, with_constant: str, x: Any, y: Any) -> Values:
        """Applies a commutative stage to two tensors, or the function `with_constant` if one is a number."""
        if isinstance(x, Real):
            x, y = y, x
        if not isinstance(x, Values) or not isinstance(y, Values | Real):
            raise UnsupportedError
        if not isinstance(y, Values):
            return self._add(Elementwise(with_constant, float(y)), x)
        both = np.concatenate(np.broadcast_arrays(x.numbers, y.numbers))
        return self._add(stage, Values(tuple(both.tolist())))


def _plain_number(argument: Any) -> Any:
    """A scalar tensor as a number. TensorFlow makes one of the 1 in `1 - x`."""
    return argument.numpy().item() if isinstance(argument, tf.Tensor) and argument.shape.rank == 0 else argument


def _check_features(parts: Sequence[Any], axis: Any) -> None:
    if not isinstance(axis, int) or axis not in (1, -1) or not all(isinstance(part, Values) for part in parts):
        raise UnsupportedError


def _concatenate(values: Sequence[Values], axis: int) -> Values:
    _check_features(values, axis)
    return Values(tuple(number for part in values for number in part.numbers))


def _split(value: Values, num_or_size_splits: Any, axis: int = 0) -> list[Values]:
    _check_features([value], axis)
    sizes = num_or_size_splits
    if isinstance(sizes, list | tuple) and all(isinstance(size, int) for size in sizes):
        rest = len(value.numbers) - sum(size for size in sizes if size != -1)
        sizes = np.cumsum([rest if size == -1 else size for size in sizes[:-1]], dtype=int)
    elif not isinstance(sizes, int):
        raise UnsupportedError
    return [Values(tuple(part.tolist())) for part in np.split(np.array(value.numbers), sizes)]


def _slice(tensor: Values, slice_spec: Any) -> Values:
    """For `tensor[:, a:b:c]` and `tensor[..., a:b:c]`. Keras stores each slice as a dict."""
    match slice_spec:
        case [rows, {"start": int() | None as start, "stop": int() | None as stop, "step": int() | None as step}]:
            if rows is Ellipsis or (isinstance(rows, dict) and all(bound is None for bound in rows.values())):
                return Values(tensor.numbers[start:stop:step])
    raise UnsupportedError
