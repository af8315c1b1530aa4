"""Where agents accept objects of either version of Keras. Inside, they work with Keras 2 alone.

Each function returns unchanged whatever agents can take as it is. The adapter is loaded only when it is needed.
"""

from types import ModuleType
from typing import Any

from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.keras_internals import all_layers, repeats_a_layer
from tfq_vqdqn.models.keras_mixtures import is_keras3, refuse_foreign_layers


def as_keras2_model(model: Any) -> Any:
    """A Keras 2 model on the same variables, so that training it trains the model that was given.

    Raises:
        ValueError: If the model mixes the two versions, or Keras 3 is not on its TensorFlow backend.
    """
    if is_keras3(model):
        return _adapter().adapt_model(model)
    if not isinstance(model, keras.Model):
        return model
    for layer in all_layers(model):
        if users_model(layer) is layer:
            refuse_foreign_layers(layer)
    graph = _with_repeats_kept(model) if model.built else model
    if graph is not model:
        vars(graph)["stands_for"] = model
    return graph


def users_model(model: Any) -> Any:
    """The inverse of `as_keras2_model`."""
    return getattr(model, "stands_for", model)


def as_keras2_optimizer(optimizer: Any) -> Any:
    """A Keras 2 optimizer that takes the same steps, on the same learning rate and count of iterations.

    Raises:
        ValueError: If it has a setting that agents cannot follow, such as loss scaling.
    """
    return _adapter().adapt_optimizer(optimizer) if is_keras3(optimizer) else optimizer


def as_keras2_schedule(schedule: Any) -> Any:
    return _adapter().adapt_schedule(schedule) if is_keras3(schedule) else schedule


def as_keras2_loss(loss: Any) -> Any:
    return _adapter().adapt_loss(loss) if is_keras3(loss) else loss


def as_keras2_callback(callback: Any) -> Any:
    return _adapter().adapt_callback(callback) if is_keras3(callback) else callback


def _with_repeats_kept(model: Any) -> Any:
    """Keras copies and saves a Sequential with each layer applied once. A functional model on its layers keeps all."""
    if not any(map(repeats_a_layer, all_layers(model))):
        return model
    if not getattr(model, "inputs", None):
        raise ValueError(
            f"{model.name!r} holds a Sequential that uses a layer twice, which Keras would load as one use: "
            "build that model with vq.keras.Model(inputs, outputs)"
        )
    graph = keras.Model(model.input, model.output, name=model.name)
    return keras.models.clone_model(graph, clone_function=_with_repeats_kept)


def _adapter() -> ModuleType:
    from tfq_vqdqn.models import keras3_adapter

    return keras3_adapter
