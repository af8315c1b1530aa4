"""Saves and restores what `DQN.compile` was given, with the optimizer's state."""

from typing import TYPE_CHECKING, Any

from tfq_vqdqn.agents import archive
from tfq_vqdqn.engines.base import Training
from tfq_vqdqn.models.backend import keras

if TYPE_CHECKING:
    from tfq_vqdqn.agents.dqn import DQN


def store_training(agent: "DQN", contents: archive.Contents) -> None:
    training = agent.training
    if not training:
        contents.header["training"] = None
        return
    optimizer, loss, device = training.optimizer, training.loss, training.device
    variables = agent.network.trainable_variables if agent.encoding else []
    decays = getattr(optimizer, "_use_weight_decay", lambda _: True)
    contents.header["training"] = {
        "engine": training.engine,
        "optimizer": keras.saving.serialize_keras_object(optimizer),
        "without_decay": [index for index, variable in enumerate(variables) if not decays(variable)],
        # Keras would store a lambda's bytecode; a name is safe to load.
        "loss": keras.saving.serialize_keras_object(loss) if hasattr(loss, "get_config") else _name_of(loss),
        "rate_factors": dict(training.rate_factors),
        "device": device and device.get_config(),
        "missing_device": agent.missing_device or (device.name if device and not device.get_config() else None),
    }
    contents.put_group("optimizer", [variable.numpy() for variable in optimizer.variables()] if variables else [])


def restore_training(agent: "DQN", contents: archive.Contents) -> None:
    stored = contents.header["training"]
    if not stored:
        return
    try:
        optimizer, loss = archive.rebuild(stored["optimizer"]), stored["loss"]
        loss = keras.losses.get(loss) if isinstance(loss, str) else archive.rebuild(loss)
    except (ValueError, TypeError) as cause:
        raise ValueError(
            f"its optimizer or loss is not known here ({str(cause).splitlines()[0]}); "
            "pass it in custom_objects, or load with compile=False"
        ) from None
    device = None
    if stored["device"]:
        from tfq_vqdqn.devices.device import Device

        device = Device(**stored["device"])
    if stored["without_decay"]:
        optimizer.exclude_from_weight_decay([agent.network.trainable_variables[i] for i in stored["without_decay"]])
    agent.use_training(Training(optimizer, loss, stored["engine"], stored["rate_factors"], device))
    agent.missing_device = stored["missing_device"]
    if slots := contents.group("optimizer"):
        for variable, value in zip(optimizer.variables(), slots, strict=True):
            variable.assign(value)


def _name_of(function: Any) -> str:
    return str(keras.saving.get_registered_name(function) if hasattr(function, "__name__") else type(function).__name__)
