"""Checks what an environment's `reset` and `step` return."""

from collections.abc import Mapping
from typing import Any

import numpy as np

LARGEST_REWARD = 3e38  # what float32 holds
RESET_RULE = "an environment's reset(self, *, seed=None, options=None) must return (observation, info)"


def checked_reset(result: Any) -> tuple[Any, Any]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | None)):
        raise ValueError(f"{RESET_RULE}, got {result!r:.80}")
    return result


def checked_step(result: Any) -> tuple[Any, float, bool, bool, Any]:
    """With the reward as a float and the flags as bools, also if they came as arrays of one entry."""
    if not isinstance(result, tuple | list) or len(result) != 5:
        raise ValueError(
            f"an environment's step must return (observation, reward, terminated, truncated, info), got {result!r:.80}"
        )
    observation, reward, terminated, truncated, info = result
    value = _number("reward", reward)
    if not -LARGEST_REWARD < value < LARGEST_REWARD:
        raise ValueError(f"the environment gave a reward of {value}; rewards must be finite, not NaN")
    return observation, value, bool(_number("terminated", terminated)), bool(_number("truncated", truncated)), info


def _number(name: str, value: Any) -> float:
    if isinstance(value, float | int | np.number | np.bool_):
        return float(value)
    try:
        return float(np.asarray(value).item())
    except (TypeError, ValueError):
        raise ValueError(f"an environment's step must return one number as `{name}`, got {value!r:.80}") from None
