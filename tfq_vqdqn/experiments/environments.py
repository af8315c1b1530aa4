"""Makes the environment that a config names."""

import importlib
import warnings

import gymnasium as gym

from tfq_vqdqn.experiments.config import EnvConfig
from tfq_vqdqn.settings import suggest


def registered_env_ids() -> list[str]:
    return list(gym.registry)


def known_env_id(name: str) -> str | None:
    """The registered id, whatever the letter case of `name`."""
    return name if name in gym.registry else next((key for key in gym.registry if key.lower() == name.lower()), None)


def make_env(config: EnvConfig) -> gym.Env:
    """The id is a registered one, "module:Id-v0" for one that the module registers, or "module:Class"."""
    module_name, _, name = config.id.rpartition(":")
    try:
        module = importlib.import_module(module_name) if module_name else None
    except ImportError as cause:
        raise ValueError(f"env.id: cannot import {module_name!r}: {cause}") from None
    own_class = getattr(module, name, None) if module else None
    is_class = isinstance(own_class, type) and issubclass(own_class, gym.Env)
    if not is_class and not known_env_id(name):
        hint = suggest(name, registered_env_ids(), fallback="name your own as 'module:Class'")
        raise ValueError(f"env.id: there is no environment {config.id!r}; {hint}")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # a study would repeat it for every seed
            return (
                own_class(**config.options)
                if own_class and is_class
                else gym.make(str(known_env_id(name)), **config.options)
            )
    except (TypeError, ValueError, KeyError, AssertionError, gym.error.Error) as cause:
        reason = str(cause).partition(" was raised from the environment creator")[0]
        raise ValueError(f"env.options: cannot make {config.id}: {reason}") from None
