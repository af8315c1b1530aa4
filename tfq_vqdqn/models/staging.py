"""Restates a Keras model as stages for the kernels, where they compute exactly what Keras would."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.circuit_layer import CircuitLayer
from tfq_vqdqn.models.heads import ScaleAndBias, SharedScale
from tfq_vqdqn.models.hybrid import Hybrid
from tfq_vqdqn.models.keras_internals import all_layers, has_own_losses, layers_in_a_chain
from tfq_vqdqn.models.mlp import MLP
from tfq_vqdqn.models.model_inputs import declared_shape
from tfq_vqdqn.models.on_kernels import circuit_stage
from tfq_vqdqn.models.qnetwork import QNetwork
from tfq_vqdqn.quantum.simulator.dense import ACTIVATIONS
from tfq_vqdqn.quantum.simulator.stages import Dense, ScaleAndShift, SharedFactor, Stage

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device


class Staged(NamedTuple):
    """The flat weights are the constant 1 and then `variables`: the trainable ones, then the frozen."""

    stages: list[Stage]
    variables: list[tf.Variable]
    device: "Device | None"

    @property
    def size(self) -> int:
        return 1 + sum(variable.shape.num_elements() for variable in self.variables)


def chain_of(model: Any) -> list[keras.layers.Layer] | None:
    """The layers of a model that is one chain of Dense layers and at most one circuit; else None."""
    if type(model) in (QNetwork, MLP, Hybrid):
        layers = model.chain
    elif (layers := layers_in_a_chain(model)) is None or (
        (shape := declared_shape(model)) and (len(shape) != 2 or model.inputs[0].dtype != tf.float32)
    ):
        return None
    plain = all(_is_plain(layer) for layer in layers)
    return layers if plain and sum(isinstance(layer, CircuitLayer) for layer in layers) <= 1 else None


def _is_plain(layer: keras.layers.Layer) -> bool:
    if type(layer) is keras.layers.Dense and layer.activation not in map(keras.activations.get, ACTIVATIONS):
        return False
    return (
        type(layer) in (keras.layers.Dense, CircuitLayer, ScaleAndBias, SharedScale)
        and layer.compute_dtype == "float32"
    )


def has_penalties(model: keras.Model) -> bool:
    """Whether training it takes more than the gradient of a loss."""
    return any(map(has_own_losses, all_layers(model))) or any(weight.constraint for weight in model.weights)


def staged(model: keras.Model, device: "Device | None", whole: keras.Model) -> Staged | None:
    """The flat weights are those of `whole`, which is the model or holds it."""
    if (layers := chain_of(model)) is None:
        return None
    trainable = {id(variable): variable for variable in whole.trainable_variables}
    variables = list(
        (trainable | {id(weight): weight for weight in whole.weights if weight.dtype == tf.float32}).values()
    )
    starts = np.cumsum([1, *(variable.shape.num_elements() for variable in variables)]).tolist()
    at = {id(None): 0} | {id(variable): start for variable, start in zip(variables, starts, strict=False)}
    stages: list[Stage] = []
    noise = None
    for layer in layers:
        if isinstance(layer, CircuitLayer):
            own = [weight for weight in (layer.angles, layer.input_scales) if weight is not None]
            places = np.concatenate([[0], *(at[id(weight)] + np.arange(weight.shape[0]) for weight in own)])
            stages.append(circuit_stage(layer.variational, places, noise := device or layer.device))
        elif isinstance(layer, ScaleAndBias):
            stages.append(ScaleAndShift(at[id(layer.scale)], at[id(layer.bias)]))
        elif isinstance(layer, SharedScale):
            stages.append(SharedFactor(layer.actions, at[id(layer.scale)], at[id(layer.bias)]))
        else:
            stages.append(Dense(layer.units, layer.activation.__name__, at[id(layer.kernel)], at[id(layer.bias)]))
    return Staged(stages, variables, noise)
