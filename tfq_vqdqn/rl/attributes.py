"""Finds what an algorithm keeps in its public attributes, so that it is saved without any code of the algorithm's."""

from collections.abc import Collection
from typing import Any

import numpy as np

from tfq_vqdqn.rl.archive import is_storable


def attribute_states(agent: Any, left_out: Collection[str]) -> dict[str, Any]:
    """Other objects, such as circuits, are left out: `setup` makes them again."""
    values, parts = {}, {}
    for name, value in vars(agent).items():
        if name.startswith("_") or name in left_out:
            continue
        if isinstance(value, np.random.Generator):
            parts[name] = value.bit_generator.state
        elif hasattr(value, "get_state") and hasattr(value, "set_state"):
            parts[name] = value.get_state()
        elif is_storable(value):
            values[name] = value
    return {"attributes": values, "parts": parts}


def restore_attributes(agent: Any, state: dict[str, Any]) -> None:
    for name, value in state["attributes"].items():
        if name.startswith("_") or callable(getattr(type(agent), name, None)):
            raise ValueError(f"it holds an attribute {name!r}, which no agent saves")
        vars(agent)[name] = value
    for name, part_state in state["parts"].items():
        part = vars(agent).get(name)
        if isinstance(part, np.random.Generator):
            part.bit_generator.state = part_state
        elif hasattr(part, "set_state"):
            part.set_state(part_state)
        else:
            raise ValueError(f"it holds the state of `{name}`, which {type(agent).__name__}.setup does not make")
