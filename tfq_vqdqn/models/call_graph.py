"""Repeats the calls that a Sequential or functional model makes, with other code in the place of its layers."""

from collections.abc import Callable, Sequence
from typing import Any

from tfq_vqdqn.models.backend import keras, tf


def is_graph(layer: keras.layers.Layer) -> bool:
    """Only exact types count, since a subclass may compute anything."""
    return type(layer) is keras.Sequential or type(layer).__name__ == "Functional"


def inputs_of(arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """A layer's inputs, which may have been passed by name."""
    return arguments[0] if arguments else options.get("inputs")


def follow_calls(model: keras.Model, given: Any, apply: Callable[..., Any]) -> Any:
    """The model's outputs for `given`, with `apply(layer, *arguments, **options)` standing for each call.

    It follows the calls that lead to the outputs, since `model.layers` lists a repeated layer only once.
    """
    if not model.inputs:  # a Sequential that has no graph does call each of its `layers` once
        for layer in model.layers:
            given = apply(layer, given)
        return given
    known = dict(zip(map(id, model.inputs), tf.nest.flatten(given), strict=True))

    def resolve(argument: Any) -> Any:
        return known.get(id(argument), argument)

    waiting = list(model.outputs)
    while waiting:
        if id(waiting[-1]) in known:
            waiting.pop()
            continue
        call = waiting[-1].node
        needed = [tensor for tensor in tf.nest.flatten(call.keras_inputs) if id(tensor) not in known]
        if needed:
            waiting += reversed(needed)
            continue
        arguments, options = tf.nest.map_structure(resolve, (call.call_args, call.call_kwargs))
        results = apply(call.layer, *arguments, **options)
        known.update(zip(map(id, tf.nest.flatten(call.outputs)), tf.nest.flatten(results), strict=True))
    outputs = [known[id(tensor)] for tensor in model.outputs]
    return outputs[0] if len(outputs) == 1 else outputs
