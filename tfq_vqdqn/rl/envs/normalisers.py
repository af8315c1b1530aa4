"""gymnasium's normalising wrappers: their running statistics belong to the agent that trained on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, vector

from tfq_vqdqn.rl.envs.wrappers import layers_of, layers_within

# Keys such as "observation-0.mean". Wrappers of one kind count outwards.
type Statistics = dict[str, np.ndarray]

_KINDS: dict[str, Any] = {
    "observation": (NormalizeObservation, vector.NormalizeObservation),
    "reward": (NormalizeReward, vector.NormalizeReward),
}
_MOMENTS = {"observation": "obs_rms", "reward": "return_rms"}


def wrapper_stacks(env: Any) -> list[list[Any]]:
    """For each environment that `env` steps, all the layers from the outermost to the task itself."""
    outer = layers_of(env)
    if isinstance(outer[-1], gym.vector.SyncVectorEnv):
        return [outer + layers_of(inner) for inner in outer[-1].envs]
    if any(isinstance(layer, NormalizeObservation | NormalizeReward) for layer in layers_within(env)):
        raise ValueError(
            "the statistics of a normalising wrapper inside an AsyncVectorEnv stay in other processes, where the agent "
            "cannot save them: put the one from gymnasium.wrappers.vector around it, or use SyncVectorEnv"
        )
    return [outer] * getattr(env, "num_envs", 1)


class Normalisers:
    """The `NormalizeObservation` and `NormalizeReward` wrappers of some environments, which then share statistics."""

    def __init__(self, *envs: Any) -> None:
        self._wrappers: list[Any] = []
        self._places: dict[str, tuple[Any, str]] = {}
        stacks = [stack for env in envs for stack in wrapper_stacks(env)]
        for kind, classes in _KINDS.items():
            found = [[layer for layer in reversed(stack) if isinstance(layer, classes)] for stack in stacks]
            if len(set(map(len, found))) > 1:
                raise ValueError(f"only some of these environments have {classes[0].__name__}: wrap them all alike")
            for number, wrappers in enumerate(zip(*found, strict=True)):
                self._add(f"{kind}-{number}", _MOMENTS[kind], wrappers)

    def _add(self, name: str, moments_attribute: str, wrappers: tuple[Any, ...]) -> None:
        moments = getattr(wrappers[0], moments_attribute)
        self._places |= {f"{name}.{key}": (moments, key) for key in ("mean", "var", "count")}
        self._places[f"{name}.epsilon"] = wrappers[0], "epsilon"
        for index, wrapper in enumerate(dict.fromkeys(wrappers)):
            setattr(wrapper, moments_attribute, moments)
            self._wrappers.append((wrapper, moments))
            if isinstance(wrapper, NormalizeReward):  # each environment has a running return of its own
                suffix = f"-{index}" if index else ""
                self._places[f"{name}.discounted_reward{suffix}"] = wrapper, "discounted_reward"

    def __bool__(self) -> bool:
        return bool(self._wrappers)

    @property
    def change_observations(self) -> bool:
        return any(key.startswith("observation") for key in self._places)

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
        updating = {wrapper: wrapper.update_running_mean for wrapper, _ in self._wrappers}
        for wrapper, moments in self._wrappers:
            if moments.count >= 1:  # one that has seen nothing would not normalise at all
                wrapper.update_running_mean = False
        try:
            yield
        finally:
            self.write(before)
            for wrapper, was_updating in updating.items():
                wrapper.update_running_mean = was_updating


class RewardMeter:
    """Recovers the rewards that one environment's task gives, from underneath `NormalizeReward`."""

    def __init__(self, stack: list[Any]) -> None:
        places = [place for place, layer in enumerate(stack) if isinstance(layer, _KINDS["reward"])]
        self._normalisers = [stack[place] for place in places]
        # The innermost normaliser's running return shows the exact reward, even if that is clipped further out. But it
        # shows only one step's, and a wrapper of the user's may take several.
        self._reads_running_return = (
            bool(places)
            and isinstance(self._normalisers[-1], NormalizeReward)
            and all(layer.step.__module__.startswith(("gymnasium.", "tfq_vqdqn.")) for layer in stack[: places[-1]])
        )
        self._return_before = 0.0

    def __bool__(self) -> bool:
        return bool(self._normalisers)

    def before_step(self) -> None:
        if self._reads_running_return:
            self._return_before = self._normalisers[-1].discounted_reward.item()

    def task_reward(self, normalised: float, terminated: bool) -> float:
        if self._reads_running_return:
            wrapper = self._normalisers[-1]
            reward = wrapper.discounted_reward.item() - self._return_before * wrapper.gamma * (1 - terminated)
        else:
            reward = normalised * np.prod([np.sqrt(one.return_rms.var + one.epsilon) for one in self._normalisers])
        return float(f"{reward:.12g}")  # without the rounding error, so that a whole number stays whole
