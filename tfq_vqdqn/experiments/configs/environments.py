"""Makes the environment that a config names."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from tfq_vqdqn.common.settings import suggest
from tfq_vqdqn.common.user_code import is_library, place_in_user_code
from tfq_vqdqn.experiments.configs.references import GivenCode, code_of, module_of
from tfq_vqdqn.experiments.configs.schema import EnvConfig


@dataclass(frozen=True)
class EnvMaker:
    """Call it for a new environment. It can be sent to a process that has not registered the environment.

    Attributes:
        code: The spec, class or function behind each id and wrapper's name.
    """

    config: EnvConfig
    code: dict[str, Any]

    @property
    def source(self) -> Any:
        return self.code[self.config.id]

    @property
    def wrappers(self) -> list[Callable[..., gym.Env]]:
        return [self.code[wrapper.name] for wrapper in self.config.wrappers]

    def of(self, config: EnvConfig) -> "EnvMaker":
        """The maker of another environment of the same run. Only code that this one lacks is looked up."""
        code = dict(self.code)
        if config.id not in code:
            code[config.id] = _source(config.id)
        for wrapper in config.wrappers:
            if wrapper.name not in code:
                code[wrapper.name] = _wrapper(wrapper.name)
        return EnvMaker(config, code)

    def __call__(self) -> gym.Env:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # a study would repeat it for every seed
            make = partial(gym.make, self.source) if isinstance(self.source, EnvSpec) else self.source
            env = _made(make, self.config.options, f"env.options: cannot make {self.config.id}")
        for wrapper in self.config.wrappers:
            wrap = partial(self.code[wrapper.name], env)
            env = _made(wrap, wrapper.options, f"env.wrappers: cannot apply {wrapper.name}")
        return env


def env_maker(config: EnvConfig, *others: EnvConfig) -> EnvMaker:
    """The maker of `config`. It also carries the code of the `others`, so that `of` works for them in any process."""
    maker = EnvMaker(config, {})
    for each in (*others, config):
        maker = maker.of(each)
    return maker


def make_env(config: EnvConfig) -> gym.Env:
    return env_maker(config)()


def _made(make: Callable[..., gym.Env], options: dict[str, Any], mistake: str) -> gym.Env:
    """A wrong option becomes a ValueError that starts with `mistake`. An error in the user's code stays as it is."""
    try:
        return make(**options)
    except (TypeError, ValueError, KeyError, AssertionError, gym.error.Error) as cause:
        # gymnasium wraps a constructor's TypeError in a new one, whose traceback lacks the user's line.
        original = cause.__context__ if "from the environment creator" in str(cause) else None
        if place_in_user_code(cause) or (original and place_in_user_code(original, inside=True)):
            raise original or cause from None
        reason = str(cause).partition(" was raised from the environment creator")[0]
        raise ValueError(f"{mistake}: {reason}") from None


def registered_env_ids() -> list[str]:
    return list(gym.registry)


def known_env_id(name: str) -> str | None:
    """The registered id, whatever the letter case of `name`."""
    return name if name in gym.registry else next((key for key in gym.registry if key.lower() == name.lower()), None)


def how_to_name(env_id: str) -> str:
    """The way out for an id that is not registered, which is most often because its package is not imported."""
    name = env_id.rpartition(":")[2]
    return f"If a package registers it on import, write 'PACKAGE:{name}'. Name a class of your own as 'module:Class'."


def _source(env_id: str) -> Any:
    """The id is a registered one, "module:Id-v0" for one that the module registers, or a class or function."""
    if isinstance(env_id, GivenCode):
        return env_id.function
    module, name = module_of(env_id, "env.id"), env_id.rpartition(":")[2]
    known = known_env_id(name)
    if module:
        # For a registered id, a module's own `__getattr__` is not asked: it might import something or warn.
        own = vars(module).get(name) if known else getattr(module, name, None)
        if callable(own):
            return own
    if not known:
        hint = suggest(name, registered_env_ids(), fallback="no registered id is like it.")
        raise ValueError(f"env.id: there is no environment {env_id!r}; {hint} {how_to_name(env_id)}")
    spec: Any = gym.registry[known]
    if isinstance(spec.entry_point, str) and not is_library(spec.entry_point.partition(":")[0]):
        spec = replace(spec, entry_point=load_env_creator(spec.entry_point))  # a worker has another __main__
    return spec


def _wrapper(name: str) -> Callable[..., gym.Env]:
    if ":" in name:
        return code_of(name, "env.wrappers")
    found = {key.lower(): one for key, one in vars(gym.wrappers).items() if isinstance(one, type)}
    if name.lower() not in found:
        hint = suggest(name, (one.__name__ for one in found.values()), fallback="name your own as 'module:Class'")
        raise ValueError(f"env.wrappers: gymnasium has no wrapper {name!r}; {hint}")
    return found[name.lower()]
