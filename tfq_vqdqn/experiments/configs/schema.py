"""The schema of a run. Presets, users' files and a run folder's config.toml all follow it."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tfq_vqdqn.algorithms import ALGORITHMS
from tfq_vqdqn.common.settings import Count, NonNegative, Number, Positive, Settings, Share, Whole, one_of
from tfq_vqdqn.experiments.configs.algorithms import DEFAULT_KIND, UncheckedOptions, agent_options
from tfq_vqdqn.experiments.configs.fingerprints import fingerprint
from tfq_vqdqn.experiments.configs.references import Reference, bare_name
from tfq_vqdqn.experiments.configs.tables import deep_merge
from tfq_vqdqn.models.engines import default_engine
from tfq_vqdqn.models.options import CircuitOptions, HybridOptions, MLPOptions, RecurrentOptions
from tfq_vqdqn.quantum.devices.options import MAX_SHOTS, DeviceOptions
from tfq_vqdqn.rl.evaluation.options import EvaluationOptions

Decay = Annotated[Share, Field(lt=1)]
DeviceEntry = Annotated[
    DeviceOptions, BeforeValidator(lambda value: {"name": value} if isinstance(value, str) else value)
]


class WrapperConfig(Settings):
    """`name` is a class in `gymnasium.wrappers`, or "module:Class"."""

    name: Reference
    options: dict[str, Any] = Field(default_factory=dict)


def _wrapper_table(value: Any) -> Any:
    """Writes out the short forms: a name alone, or a table with the options beside the name."""
    if isinstance(value, Mapping) and "options" not in value:
        options = {key: entry for key, entry in value.items() if key != "name"}
        return {"name": value["name"], "options": options} if "name" in value else {"options": options}
    return value if isinstance(value, Mapping | WrapperConfig) else {"name": value}


Wrappers = tuple[Annotated[WrapperConfig, BeforeValidator(_wrapper_table)], ...]


class EnvChanges(Settings):
    """How the environment of the evaluations or of the final test differs from the training environment.

    Attributes:
        id: Another environment. It inherits the wrappers, but none of the options.
        options: Merged into the training environment's.
        wrappers: In place of the training environment's.
    """

    id: Reference | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    wrappers: Wrappers | None = None


class EnvConfig(Settings):
    id: Reference
    options: dict[str, Any] = Field(default_factory=dict)
    wrappers: Wrappers = ()

    def changed(self, changes: EnvChanges | None) -> "EnvConfig":
        if changes is None:
            return self
        env_id = changes.id or self.id
        inherited = self.options if bare_name(env_id) == bare_name(self.id) else {}
        wrappers = self.wrappers if changes.wrappers is None else changes.wrappers
        return EnvConfig(id=env_id, options=deep_merge(inherited, changes.options), wrappers=wrappers)


class CustomModelConfig(Settings):
    """`factory(env, seed, **options)` returns a Keras model."""

    kind: Literal["custom"] = "custom"
    factory: Reference
    options: dict[str, Any] = Field(default_factory=dict)


class OptimizerConfig(Settings):
    """Keys left out keep the Keras defaults."""

    learning_rate: Positive = 0.01
    learning_rates: dict[str, Positive] = Field(default_factory=dict)
    loss: Literal["mse", "huber"] = "mse"
    weight_decay: Positive | None = None
    clipnorm: Positive | None = None
    clipvalue: Positive | None = None
    global_clipnorm: Positive | None = None

    @model_validator(mode="after")
    def _one_clip(self) -> Self:
        if sum(limit is not None for limit in (self.clipnorm, self.clipvalue, self.global_clipnorm)) > 1:
            raise ValueError("give only one of clipnorm, clipvalue and global_clipnorm")
        return self


class RMSpropConfig(OptimizerConfig):
    kind: Literal["rmsprop"] = "rmsprop"
    rho: Decay | None = None
    momentum: Decay | None = None
    epsilon: Positive | None = None
    centered: bool | None = None


class PaperRMSpropConfig(OptimizerConfig):
    kind: Literal["paper-rmsprop"] = "paper-rmsprop"
    rho: Decay | None = None
    epsilon: Positive | None = None


class AdamConfig(OptimizerConfig):
    kind: Literal["adam"] = "adam"
    beta_1: Decay | None = None
    beta_2: Decay | None = None
    epsilon: Positive | None = None
    amsgrad: bool | None = None


class SGDConfig(OptimizerConfig):
    kind: Literal["sgd"] = "sgd"
    momentum: Decay | None = None
    nesterov: bool | None = None


class TrainConfig(Settings):
    episodes: Count | None = None
    steps: Count | None = None
    decay_rates_to: Share = 1.0
    analyze_every: Count | None = None
    checkpoint_seconds: NonNegative = 10.0

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        if self.episodes is None and self.steps is None:
            raise ValueError("needs episodes or steps")
        return self

    def share_used(self, steps: int, episodes: int) -> float:
        """The fraction of the budget that training has used."""
        return min(1, max(steps / (self.steps or math.inf), episodes / (self.episodes or math.inf)))


class EvaluationConfig(EvaluationOptions):
    """Greedy play during training."""

    env: EnvChanges | None = None


class FinalTestConfig(Settings):
    """The returned agent's greedy play: once as it was trained, then on each device at each shot count."""

    env: EnvChanges | None = None
    episodes: Count = 10
    steps: Whole = 0
    target: Number | None = None
    devices: tuple[DeviceEntry, ...] = ()
    shots: tuple[Annotated[Whole, Field(le=MAX_SHOTS)], ...] = ()

    @model_validator(mode="after")
    def _shots_need_a_device(self) -> Self:
        if self.shots and not self.devices:
            raise ValueError('shots needs devices; for shot noise alone, write devices = ["ideal"]')
        return self

    def device_grid(self) -> list[DeviceOptions]:
        return [device.replace(shots=shots) for device in self.devices for shots in self.shots or [device.shots]]


_OPTIMIZERS = RMSpropConfig, PaperRMSpropConfig, AdamConfig, SGDConfig
_NETWORK_KEYS = "model", "optimizer", "classical_twin"


def unused_keys(algorithm: Any) -> list[str]:
    """The top-level keys that mean nothing to this algorithm."""
    keys = [] if algorithm.takes_model else list(_NETWORK_KEYS)
    return keys if algorithm.takes_device else [*keys, "device"]


class Config(Settings):
    description: str = ""
    seed: Whole = 0
    engine: Literal["tfq", "fused", "auto"] = Field(default_factory=default_engine)
    classical_twin: bool = False
    env: EnvConfig
    agent: Annotated[Any, BeforeValidator(agent_options)] = Field(
        default_factory=lambda: ALGORITHMS[DEFAULT_KIND].Options()
    )
    model: Annotated[Any, one_of(CircuitOptions, HybridOptions, MLPOptions, RecurrentOptions, CustomModelConfig)] = (
        CircuitOptions()
    )
    optimizer: Annotated[Any, one_of(*_OPTIMIZERS)] = RMSpropConfig()
    device: DeviceEntry | None = None
    train: TrainConfig = TrainConfig(episodes=300)
    evaluation: EvaluationConfig | None = None
    test: FinalTestConfig = FinalTestConfig()

    @model_validator(mode="after")
    def _every_key_is_read(self) -> Self:
        if isinstance(self.agent, UncheckedOptions):
            return self
        if unread := [key for key in unused_keys(self.algorithm) if key in self.model_fields_set]:
            lacks = "runs no circuit (or lacks takes_device = True)" if unread == ["device"] else "has no network"
            raise ValueError(f"a {self.agent.kind} agent {lacks}, so it cannot take {', '.join(unread)}")
        if self.classical_twin and self.model.kind == "mlp":
            raise ValueError("classical_twin matches a neural network to a circuit, but the model has none")
        if self.model.kind == "recurrent" and not self.algorithm.takes_memory:
            raise ValueError(f"model.kind: a {self.agent.kind} agent cannot train a recurrent model; use ppo or dqn")
        if not self.algorithm.takes_loss and self.optimizer.loss != "mse":
            raise ValueError(f"optimizer.loss: a {self.agent.kind} agent has a loss of its own")
        if self.device and self.has_network and not self.quantum:
            raise ValueError("device: a device runs quantum circuits, and this agent has none")
        return self

    @property
    def algorithm(self) -> Any:
        """The agent's class. A stored config has that of a user's algorithm only once the user has named it."""
        if isinstance(self.agent, UncheckedOptions):
            raise ValueError(f"agent.kind: {self.agent.kind} is code of yours, and a stored config imports nothing")
        return self.agent.algorithm

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """The keyword arguments of the agent's class."""
        return {name: value for name, value in self.agent if name != "kind"}

    @property
    def has_network(self) -> bool:
        """Whether the algorithm takes a Keras model. A stored config has a model only if it does."""
        if isinstance(self.agent, UncheckedOptions):
            return "model" in self.model_fields_set
        return bool(self.algorithm.takes_model)

    @property
    def quantum(self) -> bool:
        """Whether it trains a Keras model with a circuit."""
        return self.has_network and self.model.kind != "mlp" and not self.classical_twin

    @property
    def evaluation_env(self) -> EnvConfig:
        return self.env.changed(self.evaluation.env if self.evaluation else None)

    @property
    def test_env(self) -> EnvConfig:
        return self.env.changed(self.test.env)

    @property
    def envs(self) -> dict[str, EnvConfig]:
        """The environments of training, evaluation and the final test, by their keys."""
        return {"env": self.env, "evaluation.env": self.evaluation_env, "test.env": self.test_env}

    @property
    def test_is_unsized(self) -> bool:
        """Whether the final test may be made longer: its length was not given, and no device makes it slow."""
        return not (self.test.model_fields_set & {"episodes", "steps"} or self.device)

    @property
    def target(self) -> float | None:
        """The mean return at which the returned agent counts as having solved the task."""
        return self.evaluation.target if self.test.target is None and self.evaluation else self.test.target

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**{key: getattr(self, key) for key in self.model_fields_set}, **changes})

    def to_table(self) -> dict[str, Any]:
        """Every value that is in force, as TOML can hold it."""
        return self.model_dump(mode="json", exclude_none=True, exclude=None if self.has_network else set(_NETWORK_KEYS))

    def fingerprint(self) -> str:
        """Equal for configs that, on equal seeds, give equal results."""
        table = self.to_table()
        del table["description"], table["seed"], table["train"]["checkpoint_seconds"]
        return fingerprint(table)
