"""Which actions a step allows, in each of the three usual forms."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

KEY = "action_mask"

# True for each allowed action, or None where the environment gives no mask.
type Mask = np.ndarray | None
type MaskReader = Callable[[Any, dict[str, Any]], Any]


def mask_reader(env: gym.Env) -> MaskReader:
    """A function of the latest observation and info, which gives the mask as the environment wrote it, or None."""
    if mask_is_in_observations(env.observation_space):
        return lambda observation, info: observation[KEY]
    if env.has_wrapper_attr("action_masks"):
        action_masks = env.get_wrapper_attr("action_masks")
        return lambda observation, info: action_masks()
    return mask_in_info


def mask_is_in_observations(space: gym.Space) -> bool:
    return isinstance(space, gym.spaces.Dict) and KEY in space.spaces


def mask_in_info(observation: Any, info: dict[str, Any] | None) -> Any:
    return info.get(KEY) if info else None


def is_masked(env: gym.Env, count: int, obeyed: bool) -> bool:
    """Whether its first step has a mask. This resets the environment."""
    return obeyed and as_mask(mask_reader(env)(*env.reset(seed=0)), count) is not None


def as_mask(given: Any, outputs: int) -> Mask:
    """A flat copy, since an environment may reuse its array. A MultiDiscrete mask may have a row for each part."""
    if given is None:
        return None
    in_parts = isinstance(given, list | tuple) and len(given) > 0 and np.ndim(given[0]) > 0
    mask = np.array(np.concatenate([np.ravel(part) for part in given]) if in_parts else given, bool).ravel()
    if mask.shape != (outputs,):
        raise ValueError(
            f"an action mask needs one entry for each of the {outputs} actions, got {given!r:.80}; "
            "masks=False in the agent's options ignores masks"
        )
    return mask


def best_allowed(values: np.ndarray, mask: Mask) -> int:
    """The place of the largest value that the mask allows."""
    best = int(values.argmax() if mask is None else np.where(mask, values, -np.inf).argmax())
    if not math.isfinite(values[best]):  # argmax picks a NaN if there is one
        raise outputs_not_finite(values)
    return best


def outputs_not_finite(values: np.ndarray) -> ValueError:
    return ValueError(
        f"the model's outputs are NaN or infinite ({values}), so no action follows from them: "
        "look for a formula or layer that is not defined on these observations"
    )
