"""Works out something only once for each of finitely many observations."""

from collections.abc import Callable
from typing import Any

from tfq_vqdqn.rl.spaces.layout import Layout

_MOST_CACHED = 2**16


def cached(compute: Callable[[list[Any]], Any], layout: Layout) -> Callable[[list[Any]], Any]:
    """`compute` maps a list of observations to a result for each. On a continuous space it is returned as it is."""
    if not layout.finite:
        return compute
    known: dict[Any, Any] = {}

    def look_up(observation: Any) -> Any:
        try:
            key, result = observation, known.get(observation)
        except TypeError:  # arrays and dicts cannot be keys
            key = layout.rows([observation]).tobytes()
            result = known.get(key)
        if result is None:
            result = compute([observation])[0]
            if len(known) < _MOST_CACHED:
                known[key] = result
        return result

    def look_up_all(observations: list[Any]) -> list[Any]:
        try:
            return [known[observation] for observation in observations]
        except (KeyError, TypeError):
            return [look_up(observation) for observation in observations]

    return look_up_all
