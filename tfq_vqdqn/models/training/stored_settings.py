"""Saves and restores what `compile` was given, with the optimizer's state."""

from typing import Any

import numpy as np

from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.engines import has_tfq
from tfq_vqdqn.models.keras_internals import build_optimizer, decays, slot_number
from tfq_vqdqn.models.safe_config import rebuild
from tfq_vqdqn.models.training.compile_settings import CompileSettings
from tfq_vqdqn.models.training.learner import Learner


def describe(learner: Learner) -> tuple[dict[str, Any] | None, list[np.ndarray]]:
    """The settings as JSON can hold them, and the optimizer's variables."""
    if not (settings := learner.settings):
        return None, []
    optimizer, loss, device = settings.optimizer, settings.loss, settings.device
    trainable, weights = (learner.model.trainable_variables, learner.model.weights) if learner.is_built else ([], [])
    numbers = {place: slot_number(optimizer, weight) for place, weight in enumerate(weights)}
    stored = {
        "engine": settings.engine,
        "optimizer": keras.saving.serialize_keras_object(optimizer),
        # A layer that was frozen after the optimizer was built still has its slots.
        "slots_for": [place for _, place in sorted((n, place) for place, n in numbers.items() if n is not None)],
        "without_decay": [index for index, variable in enumerate(trainable) if not decays(optimizer, variable)],
        # Keras would store a lambda's bytecode; a name is safe to load.
        "loss": keras.saving.serialize_keras_object(loss) if hasattr(loss, "get_config") else _name_of(loss),
        "rate_factors": dict(settings.rate_factors),
        "device": device and device.get_config(),
        "missing_device": learner.missing_device or (device.name if device and not device.get_config() else None),
    }
    return stored, [variable.numpy() for variable in optimizer.variables()] if trainable else []


def restored(stored: dict[str, Any], slots: list[np.ndarray], model: keras.Model) -> CompileSettings:
    try:
        optimizer, loss = rebuild(stored["optimizer"]), rebuild(stored["loss"])
    except (ValueError, TypeError) as cause:
        raise ValueError(
            f"its optimizer or loss is not known here ({str(cause).splitlines()[0]}); "
            "pass it in custom_objects, or load with compile=False"
        ) from None
    device = None
    if stored["device"]:
        from tfq_vqdqn.quantum.devices.device import Device

        device = Device.from_config(stored["device"])
    if stored["without_decay"]:
        optimizer.exclude_from_weight_decay([model.trainable_variables[i] for i in stored["without_decay"]])
    if slots:
        build_optimizer(optimizer, [model.weights[i] for i in stored.get("slots_for", ())] or model.trainable_variables)
        for variable, value in zip(optimizer.variables(), slots, strict=True):
            variable.assign(value)
    engine: Any = stored["engine"] if has_tfq() or device else "fused"
    return CompileSettings(optimizer, loss, engine, stored["rate_factors"], device)


def _name_of(function: Any) -> str:
    return str(keras.saving.get_registered_name(function) if hasattr(function, "__name__") else type(function).__name__)
