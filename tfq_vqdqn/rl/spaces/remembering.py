"""Encodes each of finitely many observations only once."""

from collections.abc import Callable
from typing import Any

from tfq_vqdqn.rl.spaces.layout import Layout

_MOST_REMEMBERED = 2**16


def remembering(encode: Callable[[Any], Any], layout: Layout) -> Callable[[Any], Any]:
    if not layout.finite:
        return encode
    states: dict[Any, Any] = {}

    def remembered(observation: Any) -> Any:
        try:
            key, state = observation, states.get(observation)
        except TypeError:  # arrays and dicts cannot be keys
            state = states.get(key := layout.rows([observation]).tobytes())
        if state is None:
            state = encode(observation)
            if len(states) < _MOST_REMEMBERED:
                states[key] = state
        return state

    return remembered
