"""Feeds features to any Keras model, and works out the encoding of one that does not carry its own."""

import math

import numpy as np

from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.circuit_layer import CircuitLayer
from tfq_vqdqn.models.encoded import EncodedModel
from tfq_vqdqn.models.unrolling import call_on_episode, is_recurrent, recurrent_layers
from tfq_vqdqn.rl.spaces.encoding import MAX_ONE_HOT, Encoding
from tfq_vqdqn.rl.spaces.layout import Layout


def call_on_features(model: keras.Model, features: tf.Tensor, training: bool = False) -> tf.Tensor:
    """A recurrent model takes the rows as the steps of one episode."""
    if is_recurrent(model):
        return call_on_episode(model, features)
    if isinstance(model, EncodedModel):
        return model.from_features(features)
    if (shape := declared_shape(model)) and shape[1:] != features.shape[1:]:
        features = tf.reshape(features, [-1, *shape[1:]])
    return tf.cast(model(features, training=training), tf.float32)


def declared_shape(model: keras.Model) -> list[int] | None:
    """The input shape, batch axis first, of a model that has one."""
    inputs = getattr(model, "inputs", None)
    if inputs and len(inputs) > 1:
        raise ValueError(f"an agent's model takes one input, but this one has {len(inputs)}")
    return list(inputs[0].shape) if inputs else None


def copy_of(model: keras.Model, width: int) -> keras.Model:
    """With equal weights of its own."""
    try:
        copy = keras.models.clone_model(model)
    except (NotImplementedError, TypeError, ValueError) as cause:
        raise ValueError(f"the model cannot be cloned ({cause!s:.120}): give it and its layers a get_config") from None
    if not copy.built:
        count_outputs(copy, width)
    copy.set_weights(model.get_weights())
    return copy


def encoding_for(model: keras.Model, layout: Layout) -> Encoding:
    """One-hot, plain numbers or bits: the first whose width the model declares. Without one, one-hot."""
    choices = [Encoding(layout, "angle")]
    if sum(layout.sizes) <= MAX_ONE_HOT:
        choices.insert(0, Encoding(layout, "onehot"))
    if layout.finite:
        choices.append(Encoding(layout, "basis", bits=Encoding.needed_bits(layout)))
    first = next(iter(model.layers), None)
    if shape := declared_shape(model):
        width = math.prod(shape[2:] if is_recurrent(model) else shape[1:])
    elif isinstance(model, keras.Sequential) and isinstance(first, CircuitLayer):
        width = first.variational.feature_count
    else:
        return choices[0]
    for encoding in choices:
        if encoding.width == width:
            return encoding
    widths = sorted({encoding.width for encoding in choices})
    mistake = f"the model takes {width} inputs, but these observations can give {' or '.join(map(str, widths))}"
    if recurrent_layers(model) and not is_recurrent(model):
        mistake += f"; {_how_to_remember(widths[-1])}"
    raise ValueError(mistake)


def count_outputs(model: keras.Model, width: int) -> int:
    """Also builds the model, if it has not been called yet."""
    try:
        shape = call_on_features(model, tf.constant(np.zeros((1, width), np.float32))).shape
    except ValueError as cause:
        if is_recurrent(model) or not recurrent_layers(model):
            raise
        raise ValueError(
            f"the model does not take a batch of single observations; {_how_to_remember(width)}"
        ) from cause
    if len(shape) != 2:
        raise ValueError(f"a Q-network must give (batch, actions), but this model gives the shape {shape}")
    return int(shape[1])


def _how_to_remember(width: int) -> str:
    return f"to give the agent memory, make it a Sequential or functional model that starts with Input((None, {width}))"
