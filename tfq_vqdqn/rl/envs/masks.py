"""Which actions a step allows, in each of the three usual forms."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

KEY = "action_mask"

# True for each allowed action, or None where the environment gives no mask.
Mask = np.ndarray | None


def mask_reader(env: gym.Env, count: int, obeyed: bool) -> Callable[[Any, dict[str, Any]], Mask]:
    """A function of the latest observation and info. It looks in the observation, `action_masks()` and the info."""
    space = env.observation_space
    if not obeyed or isinstance(env.action_space, gym.spaces.Box):
        return lambda observation, info: None
    if isinstance(space, gym.spaces.Dict) and KEY in space.spaces:
        return lambda observation, info: as_mask(observation[KEY], count)
    if env.has_wrapper_attr("action_masks"):
        masks = env.get_wrapper_attr("action_masks")
        return lambda observation, info: as_mask(masks(), count)
    return lambda observation, info: as_mask(info[KEY], count) if info and KEY in info else None


def is_masked(env: gym.Env, count: int, obeyed: bool) -> bool:
    """Whether its first step has a mask. This resets the environment."""
    return obeyed and mask_reader(env, count, obeyed)(*env.reset(seed=0)) is not None


def as_mask(given: Any, actions: int) -> Mask:
    """A copy, since an environment may reuse its array."""
    mask = None if given is None else np.array(np.concatenate(given) if _is_in_parts(given) else given, bool)
    if mask is not None and mask.shape != (actions,):
        raise ValueError(
            f"an action mask needs one entry for each of the {actions} actions, got {given!r:.80}; "
            "masks=False in the agent's options ignores masks"
        )
    return mask


def _is_in_parts(given: Any) -> bool:
    """As gymnasium writes the mask of a MultiDiscrete space."""
    return isinstance(given, tuple) and bool(given) and np.ndim(given[0]) == 1


def check_allows_any(mask: Mask) -> None:
    if mask is not None and not np.count_nonzero(mask):
        raise ValueError("the action mask allows no action, but the episode has not terminated")


def best_allowed(values: np.ndarray, mask: Mask) -> int:
    return int(values.argmax() if mask is None else np.where(mask, values, -np.inf).argmax())
