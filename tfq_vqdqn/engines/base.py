"""What an engine is given, and what it must supply."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.settings import suggest

if TYPE_CHECKING:
    from tfq_vqdqn.devices.device import Device
    from tfq_vqdqn.engines.replay import ReplayMemory


@dataclass(frozen=True)
class Training:
    """The arguments of `DQN.compile`. `rate_factors` multiply the optimizer's rate for named weight groups."""

    optimizer: keras.optimizers.Optimizer
    loss: Any
    engine: str = "tfq"
    rate_factors: Mapping[str, float] = field(default_factory=dict)
    device: "Device | None" = None

    @staticmethod
    def factors_from_rates(optimizer: keras.optimizers.Optimizer, rates: Mapping[str, float]) -> dict[str, float]:
        if not rates:
            return {}
        base = optimizer.learning_rate
        base = float(base(optimizer.iterations) if callable(base) else base)
        if base <= 0:
            raise ValueError("learning_rates are kept in ratio to the optimizer's rate, which must start above 0")
        return {group: rate / base for group, rate in rates.items()}

    def factors_for(self, variables: list[tf.Variable]) -> list[float]:
        """A group is any part of a variable's name: a layer, or a weight such as "output_scale"."""
        # "parameters" is what TFQ's PQC calls its angles.
        groups = [v.name.removesuffix(":0").replace("parameters", "angles").split("/") for v in variables]
        known = {group for names in groups for group in names}
        for name in self.rate_factors.keys() - known:
            raise ValueError(f"learning_rates: the model has no weight group {name!r}; {suggest(name, known)}")
        named = ([self.rate_factors[name] for name in names if name in self.rate_factors] for names in groups)
        return [factors[-1] if factors else 1.0 for factors in named]


class Engine(ABC):
    """Runs one network. It knows nothing of episodes, exploration or when the target is due."""

    # Where the device's shot noise has got to, in a form that JSON can hold.
    shot_state: Any

    @abstractmethod
    def q_values(self, features: np.ndarray) -> np.ndarray:
        """(batch, features) to (batch, actions)."""

    @abstractmethod
    def best_action(self, state: np.ndarray) -> int: ...

    @abstractmethod
    def update(self, memory: "ReplayMemory", upcoming: np.ndarray | None) -> float:
        """Trains on the memory's current batch and returns the loss. If that is not finite, changes nothing.

        `upcoming` is the state that `best_action` will be asked about next, if any.
        """

    @abstractmethod
    def refresh_target(self, tau: float) -> None:
        """Moves the target weights a share `tau` of the way to the trained ones."""

    @abstractmethod
    def get_weights(self) -> list[np.ndarray]: ...

    @abstractmethod
    def get_target(self) -> list[np.ndarray]: ...

    @abstractmethod
    def set_target(self, weights: list[np.ndarray]) -> None: ...

    @abstractmethod
    def seed_shots(self, seed: int) -> None:
        """Restarts the device's shot noise."""

    @abstractmethod
    def release(self) -> None:
        """Makes the Keras variables current, and expects that someone may change them."""

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """A promise that nobody changes the Keras variables while this is open."""
        yield


def build_optimizer(optimizer: keras.optimizers.Optimizer, variables: list[tf.Variable]) -> None:
    if isinstance(optimizer, keras.optimizers.legacy.Optimizer):
        optimizer._create_all_weights(variables)
        return
    optimizer.build(variables)
    if any(optimizer._var_key(variable) not in optimizer._index_dict for variable in variables):
        raise ValueError("this optimizer already belongs to other weights: give each agent a new one")
