"""Makes the environment that a config names."""

import importlib
import sys
import warnings
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from tfq_vqdqn.configs.schema import EnvConfig
from tfq_vqdqn.settings import suggest
from tfq_vqdqn.user_code import is_library, place_in_user_code


class NeedsUserCode(ValueError):
    """A stored folder names an environment that only the user may choose to import."""

    def __init__(self, env_id: str) -> None:
        self.env_id = env_id if ":" in env_id else f"MODULE:{env_id}"
        self.reason = f"this run's environment, {env_id!r}, needs code of yours, and a stored folder imports nothing"
        super().__init__(f"{self.reason}. If you trust it, pass overrides={{'env.id': {self.env_id!r}}}")


@dataclass(frozen=True)
class EnvMaker:
    """Call it for a new environment. It can be sent to a process that has not registered the environment."""

    config: EnvConfig
    source: Any  # a class, or a registered spec

    def __call__(self) -> gym.Env:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # a study would repeat it for every seed
                if isinstance(self.source, EnvSpec):
                    return gym.make(self.source, **self.config.options)
                return self.source(**self.config.options)
        except (TypeError, ValueError, KeyError, AssertionError, gym.error.Error) as cause:
            # gymnasium raises a constructor's TypeError anew, from a place of its own.
            original = cause.__context__ if "from the environment creator" in str(cause) else None
            if place_in_user_code(cause) or (original and place_in_user_code(original, inside=True)):
                raise original or cause from None
            reason = str(cause).partition(" was raised from the environment creator")[0]
            raise ValueError(f"env.options: cannot make {self.config.id}: {reason}") from None


def registered_env_ids() -> list[str]:
    return list(gym.registry)


def known_env_id(name: str) -> str | None:
    """The registered id, whatever the letter case of `name`."""
    return name if name in gym.registry else next((key for key in gym.registry if key.lower() == name.lower()), None)


def check_imports_nothing(config: EnvConfig) -> None:
    """For a config from a stored folder: its environment must be registered, or its class loaded, already."""
    module_name, _, name = config.id.rpartition(":")
    if module_name:
        loaded = module_name in sys.modules and (name in vars(sys.modules[module_name]) or known_env_id(name))
    else:
        loaded = known_env_id(name)
    if not loaded:
        raise NeedsUserCode(config.id)


def env_maker(config: EnvConfig) -> EnvMaker:
    """The id is a registered one, "module:Id-v0" for one that the module registers, or "module:Class"."""
    module_name, _, name = config.id.rpartition(":")
    try:
        module = importlib.import_module(module_name) if module_name else None
    except ImportError as cause:
        if place_in_user_code(cause):
            raise
        raise ValueError(f"env.id: cannot import {module_name!r}: {cause}") from None
    known = known_env_id(name)
    own_class = module and (vars(module).get(name) if known else getattr(module, name, None))
    if isinstance(own_class, type) and issubclass(own_class, gym.Env):
        return EnvMaker(config, own_class)
    if not known:
        hint = suggest(name, registered_env_ids(), fallback="name your own as 'module:Class'")
        raise ValueError(f"env.id: there is no environment {config.id!r}; {hint}")
    spec: Any = gym.registry[known]
    if isinstance(spec.entry_point, str) and not is_library(spec.entry_point.partition(":")[0]):
        spec = replace(spec, entry_point=load_env_creator(spec.entry_point))  # a worker has another __main__
    return EnvMaker(config, spec)


def make_env(config: EnvConfig) -> gym.Env:
    return env_maker(config)()
