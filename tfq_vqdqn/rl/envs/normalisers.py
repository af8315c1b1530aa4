"""The running statistics of gymnasium's normalising wrappers, which belong to the agent that trained on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import vector

from tfq_vqdqn.rl.envs.wrappers import layers_of

# Keys such as "observation-0.mean". Wrappers of one kind count outwards.
Statistics = dict[str, np.ndarray]

_KINDS: dict[str, Any] = {
    "observation": (gym.wrappers.NormalizeObservation, vector.NormalizeObservation),
    "reward": (gym.wrappers.NormalizeReward, vector.NormalizeReward),
}


class Normalisers:
    """An environment's `NormalizeObservation` and `NormalizeReward` wrappers."""

    def __init__(self, env: gym.Env) -> None:
        layers = layers_of(env)[::-1]
        self._wrappers: dict[str, Any] = {
            f"{kind}-{number}": wrapper
            for kind, wrapper_class in _KINDS.items()
            for number, wrapper in enumerate(layer for layer in layers if isinstance(layer, wrapper_class))
        }
        self._places: dict[str, tuple[Any, str]] = {}
        for name, wrapper in self._wrappers.items():
            self._places |= {
                f"{name}.{key}": (getattr(wrapper, _moments(name)), key) for key in ("mean", "var", "count")
            }
            own = [key for key in ("epsilon", "discounted_reward") if key in vars(wrapper)]
            self._places |= {f"{name}.{key}": (wrapper, key) for key in own}

    def share(self, other: "Normalisers") -> None:
        """Makes these wrappers use and move the other's statistics."""
        for name in self._wrappers.keys() & other._wrappers.keys():
            setattr(self._wrappers[name], _moments(name), getattr(other._wrappers[name], _moments(name)))

    def __bool__(self) -> bool:
        return bool(self._wrappers)

    def read(self) -> Statistics:
        return {key: np.array(getattr(*place)) for key, place in self._places.items()}

    def write(self, statistics: Statistics) -> None:
        if any(key.startswith("observation") for key in statistics.keys() - self._places.keys()):
            raise ValueError(
                "this agent trained on normalised observations: "
                "wrap the environment in gymnasium.wrappers.NormalizeObservation, as it was then"
            )
        for key in statistics.keys() & self._places.keys():
            value = statistics[key]
            # Plain floats, as the wrappers have them: a NumPy scalar would turn float32 moments into float64.
            setattr(*self._places[key], value.copy() if value.ndim else value.item())

    @contextmanager
    def frozen_at(self, statistics: Statistics) -> Iterator[None]:
        """The wrappers use these statistics, or else their own, and are left as they were."""
        before = self.read()
        self.write(statistics)
        updating = {name: wrapper.update_running_mean for name, wrapper in self._wrappers.items()}
        for name, wrapper in self._wrappers.items():
            if getattr(*self._places[f"{name}.count"]) >= 1:  # one that has seen nothing would not normalise at all
                wrapper.update_running_mean = False
        try:
            yield
        finally:
            self.write(before)
            for name, wrapper in self._wrappers.items():
                wrapper.update_running_mean = updating[name]


def _moments(name: str) -> str:
    return "return_rms" if name.startswith("reward") else "obs_rms"
