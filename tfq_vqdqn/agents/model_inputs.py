"""Works out how to feed observations to a Keras model that does not carry an encoding."""

import math

import numpy as np

from tfq_vqdqn.engines.tfq import call_on_features, declared_shape
from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.circuit_layer import CircuitLayer
from tfq_vqdqn.observations.encoding import MAX_ONE_HOT, Encoding
from tfq_vqdqn.observations.layout import Layout


def encoding_for(model: keras.Model, layout: Layout) -> Encoding:
    """One-hot, plain numbers or bits: the first whose width the model declares. Without one, one-hot."""
    choices = [Encoding(layout, "angle")]
    if sum(layout.sizes) <= MAX_ONE_HOT:
        choices.insert(0, Encoding(layout, "onehot"))
    if layout.finite:
        choices.append(Encoding(layout, "basis", bits=Encoding.needed_bits(layout)))
    first = next(iter(model.layers), None)
    if shape := declared_shape(model):
        width = math.prod(shape[1:])
    elif isinstance(model, keras.Sequential) and isinstance(first, CircuitLayer):
        width = first.variational.feature_count
    else:
        return choices[0]
    for encoding in choices:
        if encoding.width == width:
            return encoding
    widths = sorted({encoding.width for encoding in choices})
    raise ValueError(f"the model takes {width} inputs, but these observations can give {' or '.join(map(str, widths))}")


def count_outputs(model: keras.Model, width: int) -> int:
    """Also builds the model, if it has not been called yet."""
    shape = call_on_features(model, tf.constant(np.zeros((1, width), np.float32))).shape
    if len(shape) != 2:
        raise ValueError(f"a Q-network must give (batch, actions), but this model gives the shape {shape}")
    return int(shape[1])
