"""The general settings for an environment. They follow from its spaces, and never from its name."""

from typing import Any

from tfq_vqdqn.rl.spaces.encoding import Encoding, bits_for
from tfq_vqdqn.rl.spaces.layout import Layout

_FEWEST_QUBITS, _MOST_QUBITS = 4, 6
# Each qubit past this many doubles the cost of an update, so that updates are then made less often.
_QUBITS_AT_FULL_RATE = 6
_FEWEST_STEPS = 1000


def dqn_settings(layout: Layout, actions: int, model: dict[str, Any]) -> dict[str, Any]:
    """A preset and the changes to it. `model` is the model's table as the user has it."""
    labels = Encoding.suits_basis(layout)
    settings: dict[str, Any] = {"preset": "default-labels" if labels else "default"}
    if layout.finite:  # in a discrete task, one random action often decides the return
        settings["agent.cut_returns"] = True
    if str(model.get("kind", "circuit")).lower() != "circuit" or "encoding" in model:
        return settings
    # Every qubit can take a number on each of two axes. Enough Z strings must exist for the actions and the value.
    needed = Encoding.needed_bits(layout) if labels else min(-(-layout.width // 2), _MOST_QUBITS)
    qubits = settings["model.qubits"] = max(needed, bits_for(actions + 2), _FEWEST_QUBITS)
    if qubits > _QUBITS_AT_FULL_RATE:
        settings["agent.update_every"] = 2 ** min(2 + qubits - _QUBITS_AT_FULL_RATE, 6)
    return settings


def for_budget(settings: dict[str, Any], train: dict[str, Any]) -> dict[str, Any]:
    """Exploration and evaluation take the same shares of a budget that the user gives as of the preset's."""
    key = "steps" if "steps" in train else "episodes"
    if type(budget := train.get(key)) is not int or budget < 1:
        return {}
    share, per, changes = budget / settings["train"]["steps"], key[:-1], dict[str, Any]()
    if exploration := settings["agent"].get("exploration"):
        changes["agent.exploration"] = {"duration": max(1, round(exploration["duration"] * share)), "per": per}
    if key == "steps":  # more frequent evaluations are shorter, so that a short run stays short
        scaled = {name: count for name, count in settings["evaluation"].items() if name in ("every", "steps")}
        scaled = {name: max(_FEWEST_STEPS, round(count * share)) for name, count in scaled.items()}
        changes["evaluation"] = settings["evaluation"] | scaled
    return changes
