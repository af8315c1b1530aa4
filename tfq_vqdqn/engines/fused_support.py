"""What the fused engine can run, and how Keras objects map onto it. The rest is refused by name."""

from numbers import Real
from typing import Any, NoReturn

from tfq_vqdqn.engines.base import Training
from tfq_vqdqn.engines.fused_optimizer import RULES, SETTINGS
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.mlp import MLP
from tfq_vqdqn.models.qnetwork import QNetwork
from tfq_vqdqn.simulator.dense import ACTIVATIONS
from tfq_vqdqn.simulator.statevector import StateVector


def refuse(what: str) -> NoReturn:
    raise ValueError(f'the fused engine cannot run {what}; use engine="tfq"')


def check_supported(model: keras.Model, training: Training) -> None:
    if type(model) is QNetwork:
        StateVector.check_fits(len(model.quantum.variational.qubits))
    else:
        dense_layers(model)
    check_trainable(model, training)
    loss_shape(training.loss)


def check_trainable(model: keras.Model, training: Training) -> None:
    """The settings that a callback could change in the middle of a run."""
    optimizer = training.optimizer
    if type(optimizer) not in RULES:
        name = f"{type(optimizer).__module__}.{type(optimizer).__name__}"
        refuse(f"the optimizer {name} (it has Keras RMSprop, Adam and SGD, and vq.RMSprop)")
    if optimizer.use_ema:
        refuse("an optimizer with use_ema")
    for name in SETTINGS:
        if not isinstance(getattr(optimizer, name, None), Real | None):
            refuse(f"an optimizer whose {name} is not a plain number")
    for layer in model._flatten_layers():
        if not layer.trainable:
            refuse(f"the frozen layer {layer.name!r}")
        if layer._callable_losses or layer.activity_regularizer:
            refuse(f"the regularizer or added loss of {layer.name!r}")
        if layer.compute_dtype != "float32":
            refuse(f"the {layer.compute_dtype} layer {layer.name!r}")
        if any(weight.constraint for weight in layer._trainable_weights):
            refuse(f"the weight constraint of {layer.name!r}")


def dense_layers(model: keras.Model) -> list[keras.layers.Dense]:
    if type(model) not in (MLP, keras.Sequential):
        refuse(f"a {type(model).__name__} model (it has QNetwork, MLP, and Sequential models of Dense layers)")
    for layer in model.layers:
        if type(layer) is not keras.layers.Dense:
            refuse(f"the layer {type(layer).__name__} in a Sequential model")
        if layer.activation not in map(keras.activations.get, ACTIVATIONS):
            refuse(f"the activation {getattr(layer.activation, '__name__', layer.activation)}")
        if layer.kernel_regularizer or layer.bias_regularizer or layer.kernel_constraint or layer.bias_constraint:
            refuse(f"the regularizer or constraint of {layer.name!r}")
    return list(model.layers)


def loss_shape(loss: Any) -> tuple[float, bool]:
    """Huber's delta (0 for the squared error), and whether the batch is summed and not averaged."""
    summed = getattr(loss, "reduction", None) == keras.losses.Reduction.SUM
    if loss is keras.losses.mean_squared_error or type(loss) is keras.losses.MeanSquaredError:
        return 0.0, summed
    if loss is keras.losses.huber:
        return 1.0, summed
    if type(loss) is keras.losses.Huber and loss.get_config()["delta"] > 0:
        return float(loss.get_config()["delta"]), summed
    refuse(f"the loss {getattr(loss, '__name__', type(loss).__name__)} (it has mean squared error and Huber)")
