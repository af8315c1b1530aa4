"""Builds the model of a user's factory, and tries it before any long work."""

import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym

from tfq_vqdqn.algorithms.reinforce import REINFORCE
from tfq_vqdqn.common.seeding import derive_seed
from tfq_vqdqn.common.user_code import place_in_user_code
from tfq_vqdqn.experiments.configs.references import code_of
from tfq_vqdqn.experiments.loading import load
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.circuit_layer import circuit_layers
from tfq_vqdqn.models.either_keras import as_keras2_model
from tfq_vqdqn.models.training.compile_settings import weight_groups
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit


def custom_model(options: Any, env: gym.Env, seed: int) -> keras.Model:
    """The factory's model, built. Keras's own initializers are seeded before the factory is called."""
    keras.utils.set_random_seed(derive_seed(seed, "keras"))
    try:
        model = code_of(options.factory, "model.factory")(env, seed, **options.options)
    except TypeError as cause:
        if place_in_user_code(cause):
            raise
        raise ValueError(f"model.options: {options.factory} must take (env, seed, **options): {cause}") from None
    model = as_keras2_model(model)
    if not isinstance(model, keras.Model):
        raise ValueError(f"model.factory: {options.factory} must return a Keras model, got {model!r:.80}")
    _bound(model, env)
    return model


def _bound(model: keras.Model, env: gym.Env) -> REINFORCE:
    """Builds the model and checks its outputs. REINFORCE does so for any kind of action, and needs no critic."""
    agent = REINFORCE(model, critic="none")
    agent.bind(env)
    return agent


def try_out(options: Any, env: gym.Env) -> tuple[list[str], list[VariationalCircuit]]:
    """The model's weight groups and circuits. Raises if it does not fit the environment, or cannot be stored."""
    model = custom_model(options, env, seed=0)
    agent = _bound(model, env)
    with tempfile.TemporaryDirectory() as scratch:
        agent.save(path := Path(scratch, "model.keras"))
        try:
            load(path)
        except ValueError as cause:
            reason = str(cause).removeprefix(f"cannot load {path}: ")
            raise ValueError(f"model.factory: a saved copy of its model would not load: {reason}") from None
    groups = {group for variable in model.weights for group in weight_groups(model, variable)}
    return sorted(groups), [layer.variational for layer in circuit_layers(model)]
