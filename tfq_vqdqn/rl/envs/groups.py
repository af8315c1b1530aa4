"""Several environments behind one interface, whether they are separate or one of gymnasium's vector environments."""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from gymnasium.wrappers import vector

from tfq_vqdqn.rl.envs import masks
from tfq_vqdqn.rl.envs.resets import seeded_reset
from tfq_vqdqn.rl.envs.wrappers import layers_of, layers_within, step_limit


class EnvList:
    """Separate environments. An episode follows from its number and its actions, so it can be played again.

    Attributes:
        limit: The most steps that an episode may take.
        mask_readers: For each environment, the function that finds the mask in an observation and its info.
    """

    are_separate = True

    def __init__(self, envs: Sequence[gym.Env], first_seed: int, limit: int | None) -> None:
        self.size = len(envs)
        self.limit: float = limit or step_limit(envs[0])
        self.mask_readers = [masks.mask_reader(env) for env in envs]
        self._steps = [env.step for env in envs]
        self._resets = [seeded_reset(env, first_seed) for env in envs]

    def reset(self, index: int, episode: int) -> tuple[Any, Any] | None:
        """The first observation and info of an episode, or None if this environment needs another step first."""
        return self._resets[index](episode)

    def step(self, actions: dict[int, Any]) -> list[Any]:
        """What `step` returns in each of these environments."""
        steps = self._steps
        return [steps[index](action) for index, action in actions.items()]


class VectorEnvGroup:
    """A vector environment, in any of its modes of resetting, with the attributes and methods of `EnvList`."""

    are_separate = False

    def __init__(self, env: VectorEnv, first_seed: int, limit: int | None) -> None:
        self._env, self.size = env, env.num_envs
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.limit = _vector_limit(env, limit)
        in_observations = masks.mask_is_in_observations(env.single_observation_space)
        self.mask_readers = [_mask_in_observation if in_observations else masks.mask_in_info] * self.size
        inner = layers_within(env)
        self._has_mask_method = bool(inner) and not in_observations and inner[0].has_wrapper_attr("action_masks")
        # A sub-environment that is resetting ignores its action, but the batch needs one.
        space = copy.deepcopy(env.single_action_space)
        space.seed(0)
        self._idle_action = space.sample()
        # By sub-environment: the start of an episode that has not been handed out yet.
        self._starts = dict(enumerate(self._split(*env.reset(seed=first_seed))))
        self._resetting: set[int] = set()

    def reset(self, index: int, episode: int) -> tuple[Any, Any] | None:
        if index in self._resetting:
            return None
        if index not in self._starts:
            return self._split(*self._env.reset(options={"reset_mask": np.arange(self.size) == index}))[index]
        return self._starts.pop(index)

    def step(self, actions: dict[int, Any]) -> list[Any]:
        space = self._env.single_action_space
        batch: Any = create_empty_array(space, self.size)
        batch = concatenate(space, [actions.get(index, self._idle_action) for index in range(self.size)], batch)
        observations, rewards, terminated, truncated, infos = self._env.step(batch)
        seen = self._split(observations, infos)
        self._starts |= {index: seen[index] for index in self._resetting}
        self._resetting.clear()
        results = []
        for index in actions:
            observation, info = seen[index]
            if terminated[index] or truncated[index]:
                if self._mode is AutoresetMode.NEXT_STEP:
                    self._resetting.add(index)
                elif self._mode is AutoresetMode.SAME_STEP:
                    self._starts[index] = observation, info
                    observation, info = info["final_obs"], info.get("final_info", {})
            results.append((observation, rewards[index], terminated[index], truncated[index], info))
        return results

    def _split(self, observations: Any, infos: Any) -> list[tuple[Any, dict[str, Any]]]:
        """Each sub-environment's observation and info. `DictInfoToList` has split the infos already."""
        if not isinstance(infos, list):
            infos = [_info_of(index, infos) for index in range(self.size)]
        if self._has_mask_method:
            for info, mask in zip(infos, self._env.unwrapped.call("action_masks"), strict=True):  # type: ignore[attr-defined]
                info[masks.KEY] = mask
        return list(zip(iterate(self._env.observation_space, copy.deepcopy(observations)), infos, strict=True))


type EnvGroup = EnvList | VectorEnvGroup


def _mask_in_observation(observation: Any, info: Any) -> Any:
    return observation[masks.KEY]


def _info_of(index: int, infos: dict[str, Any]) -> dict[str, Any]:
    """The entries that the collector reads, from gymnasium's layout of an array and a `_key` of flags for each."""
    keys = [key for key in (masks.KEY, "final_obs", "final_info") if key in infos]
    given = [key for key in keys if f"_{key}" not in infos or infos[f"_{key}"][index]]
    return {key: _info_of(index, infos[key]) if key == "final_info" else infos[key][index] for key in given}


def _vector_limit(env: VectorEnv, limit: int | None) -> float:
    layers = layers_of(env)
    resets_singly = isinstance(layers[-1], SyncVectorEnv | AsyncVectorEnv) and not any(
        isinstance(layer, vector.NormalizeObservation) for layer in layers
    )
    if resets_singly:
        return limit or step_limit(env)
    if limit and limit < step_limit(env):
        raise ValueError(
            f"max_episode_steps={limit} cannot be applied, because this vector environment cannot reset one "
            "sub-environment alone: give the limit to gym.make_vec, or wrap each sub-environment in TimeLimit"
        )
    return float("inf")
