"""An algorithm's hyperparameters are written once, as annotated class attributes, as in a dataclass.

From them follow the constructor's signature for editors and `help()`, and the `Options` class that checks them in
Python and in config files alike.
"""

import inspect
from typing import Any, ClassVar, Literal, Self, dataclass_transform, get_origin
from weakref import WeakKeyDictionary

from pydantic import create_model, model_validator

from tfq_vqdqn.common.settings import Settings, keywords_of

# What Stable-Baselines3 calls our options.
STABLE_BASELINES3_NAMES = {
    "buffer_size": "memory",
    "learning_starts": "warmup",
    "train_freq": "update_every",
    "target_update_interval": "target_update",
    "n_steps": "rollout (over all environments), or n_step in DQN",
    "n_epochs": "epochs",
    "n_envs": "environments",
    "clip_range": "clip",
    "ent_coef": "entropy",
    "vf_coef": "value_weight",
    "normalize_advantage": "standardise",
    "exploration_fraction": "exploration=vq.LinearEpsilon(duration=...)",
    "exploration_initial_eps": "exploration=vq.LinearEpsilon(start=...)",
    "exploration_final_eps": "exploration=vq.LinearEpsilon(end=...)",
    "learning_rate": "the optimizer's learning_rate, in compile() or under [optimizer]",
    "max_grad_norm": "the optimizer's global_clipnorm, in compile() or under [optimizer]",
    "policy_kwargs": "the model's own options, and critic_hidden",
    "total_timesteps": "fit(steps=...), or train.steps",
}


class AgentOptions(Settings):
    """The base of every algorithm's `Options`. `algorithm` is the class that they belong to."""

    algorithm: ClassVar[Any]
    other_names = STABLE_BASELINES3_NAMES

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        self.algorithm.check_options(self)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """The class is made on demand, so another process finds it through its algorithm."""
        return _options_from, (self.algorithm, {name: getattr(self, name) for name in self.model_fields_set})


def _options_from(algorithm: Any, values: dict[str, Any]) -> Any:
    return algorithm.Options(**values)


class _Argument:
    pass


def argument(*, default: Any = None, kw_only: bool = True) -> Any:
    """Shows type checkers an argument of the constructor that is not a hyperparameter, such as the model."""
    return _Argument()


class _OptionsClass:
    """Gives each algorithm its own `Options`, on first use."""

    def __init__(self) -> None:
        self._made: WeakKeyDictionary[type, type[AgentOptions]] = WeakKeyDictionary()

    def __get__(self, instance: Any, owner: Any) -> Any:
        if owner not in self._made:
            fields: dict[str, Any] = {"kind": (str if ":" in owner.kind else Literal[owner.kind], owner.kind)}
            for base in reversed(owner.__mro__):
                fields |= vars(base).get("_own_options", {})
            self._made[owner] = create_model(f"{owner.__name__}Options", __base__=AgentOptions, **fields)
            self._made[owner].algorithm = owner
        return self._made[owner]


class _Signature:
    """The constructor's own arguments, with the hyperparameters in place of its `**options`."""

    def __get__(self, instance: Any, owner: Any) -> inspect.Signature:
        own = list(inspect.signature(owner.__init__).parameters.values())[1:]
        if not own or own[-1].kind is not inspect.Parameter.VAR_KEYWORD:
            return inspect.Signature(own)
        taken = {parameter.name for parameter in own}
        return inspect.Signature([*own[:-1], *(one for one in keywords_of(owner.Options) if one.name not in taken)])


class Option:
    """Makes `agent.gamma` read and write `agent.options.gamma`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, agent: Any, owner: Any) -> Any:
        return owner.Options.model_fields[self._name].default if agent is None else getattr(agent.options, self._name)

    def __set__(self, agent: Any, value: Any) -> None:
        agent.options = agent.options.replace(**{self._name: value})


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(argument,))
class HasHyperparameters:
    """Each annotated class attribute with a default becomes a hyperparameter of the subclass.

    Attributes:
        kind: What configs and saved files call the class: "module:Class", unless it is built in.
    """

    kind: ClassVar[str]
    Options: ClassVar[Any] = _OptionsClass()
    __signature__: ClassVar[Any] = _Signature()
    _own_options: ClassVar[dict[str, tuple[Any, Any]]] = {}

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        cls.kind = kind or f"{cls.__module__}:{cls.__qualname__}"
        # A subclass may give a new default without repeating the type.
        types = {name: hint for base in reversed(cls.__mro__[1:]) for name, (hint, _) in _declared(base).items()}
        types |= inspect.get_annotations(cls, eval_str=True)
        cls._own_options = {}
        for name, hint in types.items():
            if name not in vars(cls) or name.startswith("_") or ClassVar in (hint, get_origin(hint)):
                continue
            default = vars(cls)[name]
            delattr(cls, name)
            if not isinstance(default, _Argument):
                cls._own_options[name] = hint, default
                if not any(name in vars(base) for base in cls.__mro__):
                    setattr(cls, name, Option(name))

    @classmethod
    def check_options(cls, options: Any) -> None:
        """Override this to raise ValueError for hyperparameters that do not fit together."""


def _declared(cls: type) -> dict[str, tuple[Any, Any]]:
    return vars(cls).get("_own_options", {})
