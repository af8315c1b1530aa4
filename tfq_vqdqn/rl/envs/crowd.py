"""Several environments that step together, with the true last observation of each episode."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from tfq_vqdqn.rl.envs.masks import KEY, Mask, as_mask, mask_reader
from tfq_vqdqn.rl.envs.resets import episode_starter
from tfq_vqdqn.rl.envs.wrappers import checked_reward


class Outcome(NamedTuple):
    observation: Any
    mask: Mask
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False


class OwnCrowd:
    """Separate environments. Each episode follows from its number, so a seat can be put back into one."""

    repeats_episodes = True

    def __init__(self, envs: Sequence[gym.Env], first_seed: int, outputs: int, obeys_masks: bool) -> None:
        self.size, self._steps = len(envs), [env.step for env in envs]
        self._starters = [episode_starter(env, first_seed) for env in envs]
        self._masks = [mask_reader(env, outputs, obeys_masks) for env in envs]

    def begin(self, seat: int, number: int) -> Outcome | None:
        """The first observation of a new episode, or None if that comes only with the next step."""
        observation, info = self._starters[seat](number)
        return Outcome(observation, self._masks[seat](observation, info))

    def step(self, actions: Sequence[Any]) -> list[Outcome | None]:
        """A seat whose action is None stays still."""
        return [None if action is None else self.step_one(seat, action) for seat, action in enumerate(actions)]

    def step_one(self, seat: int, action: Any) -> Outcome:
        observation, reward, terminated, truncated, info = self._steps[seat](action)
        mask = None if terminated or truncated else self._masks[seat](observation, info)
        return Outcome(observation, mask, checked_reward(reward), terminated, truncated)


class VectorCrowd:
    """One of gymnasium's vector environments, in any of its modes of resetting. The methods are those of `OwnCrowd`."""

    repeats_episodes = False

    def __init__(self, env: gym.vector.VectorEnv, first_seed: int, outputs: int, obeys_masks: bool) -> None:
        self._env, self.size, self._outputs, self._obeys_masks = env, env.num_envs, outputs, obeys_masks
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._idle_action = create_empty_array(env.single_action_space, 1)[0]  # type: ignore[index]
        if isinstance(env.single_action_space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
            self._idle_action = env.single_action_space.start
        asks = (
            obeys_masks
            and hasattr(env.unwrapped, "call")
            and all(env.unwrapped.call("has_wrapper_attr", "action_masks"))
        )
        self._ask_masks = env.unwrapped.call if asks else None  # type: ignore[attr-defined]
        self._fresh: list[Outcome | None] = list(self._seen(*env.reset(seed=first_seed)))

    def begin(self, seat: int, number: int) -> Outcome | None:
        if self._fresh[seat] is None and self._mode is AutoresetMode.DISABLED:
            self._fresh[seat] = self._seen(*self._env.reset(options={"reset_mask": np.arange(self.size) == seat}))[seat]
        fresh, self._fresh[seat] = self._fresh[seat], None
        return fresh

    def step(self, actions: Sequence[Any]) -> list[Outcome | None]:
        space, given = self._env.single_action_space, [self._idle_action if one is None else one for one in actions]
        empty: Any = create_empty_array(space, self.size)
        batch = concatenate(space, given, empty)
        observations, rewards, terminated, truncated, info = self._env.step(batch)
        outcomes: list[Outcome | None] = []
        for seat, seen in enumerate(self._seen(observations, info)):
            ends = bool(terminated[seat]), bool(truncated[seat])
            if actions[seat] is None:  # this step was its reset
                self._fresh[seat] = seen
                outcomes.append(None)
                continue
            if any(ends) and self._mode is AutoresetMode.SAME_STEP:
                self._fresh[seat], seen = seen, Outcome(info["final_obs"][seat], None)
            outcomes.append(
                Outcome(seen.observation, None if any(ends) else seen.mask, checked_reward(rewards[seat]), *ends)
            )
        return outcomes

    def _seen(self, observations: Any, info: dict[str, Any]) -> list[Outcome]:
        masks: Any = [None] * self.size
        if self._obeys_masks and isinstance(observations, dict) and KEY in observations:
            masks = observations[KEY]
        elif self._ask_masks:
            masks = self._ask_masks("action_masks")
        elif self._obeys_masks and KEY in info:
            masks = [mask if given else None for mask, given in zip(info[KEY], info[f"_{KEY}"], strict=True)]
        pairs = zip(iterate(self._env.observation_space, copy.deepcopy(observations)), masks, strict=True)
        return [Outcome(observation, as_mask(mask, self._outputs)) for observation, mask in pairs]


Crowd = OwnCrowd | VectorCrowd
