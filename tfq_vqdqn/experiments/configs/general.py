"""The general settings for an environment. They follow from its spaces, and never from its name."""

import math
from collections.abc import Callable

from tfq_vqdqn.algorithms.kinds import KINDS
from tfq_vqdqn.experiments.configs.environments import make_env
from tfq_vqdqn.experiments.configs.merging import kind_of, merged
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.configs.tables import Table, section
from tfq_vqdqn.rl.spaces.actions import actions_of
from tfq_vqdqn.rl.spaces.encoding import Encoding, bits_for
from tfq_vqdqn.rl.spaces.layout import Layout

_FEWEST_QUBITS, _MOST_QUBITS = 4, 6
# Each qubit past this many doubles the cost of an update, so updates are then made less often.
_QUBITS_AT_FULL_RATE = 6
_FEWEST_EVALUATION_STEPS = 1000


def general_settings(own: Table, preset: Callable[[str], Table]) -> Table:
    """What `preset = "default"` stands for, given the rest of the user's config as `own`."""
    with make_env(Config(env=own["env"]).env) as env:
        layout, actions = Layout.of(env.observation_space), actions_of(env)
    kind = kind_of(own, "agent") if "kind" in section(own, "agent") or isinstance(actions, range) else "ppo"
    if kind in KINDS.keys() - {"dqn"}:
        settings = preset(f"default-{kind}")
    else:
        start = preset("default-labels" if Encoding.suits_basis(layout) else "default")
        settings = merged([start, _dqn_changes(own, layout, len(actions))])
    return merged([settings, _scaled_to_budget(settings, section(own, "train"))])


def _dqn_changes(own: Table, layout: Layout, actions: int) -> Table:
    # In a discrete task, one random action often decides the return.
    agent: Table = {"cut_returns": True} if layout.finite else {}
    if kind_of(own, "model") != "circuit" or "encoding" in section(own, "model"):
        return {"agent": agent}
    if Encoding.suits_basis(layout):
        for_observations = Encoding.needed_bits(layout)
    else:
        for_observations = min(math.ceil(layout.width / 2), _MOST_QUBITS)  # a qubit takes a number on each of two axes
    for_readouts = bits_for(actions + 2)  # a Z string for each action and one for the value, the identity aside
    qubits = max(for_observations, for_readouts, _FEWEST_QUBITS)
    if qubits > _QUBITS_AT_FULL_RATE:
        agent["update_every"] = 2 ** min(2 + qubits - _QUBITS_AT_FULL_RATE, 6)
    return {"agent": agent, "model": {"qubits": qubits}}


def _scaled_to_budget(settings: Table, train: Table) -> Table:
    """Changes by which exploration and evaluation take the same share of the user's budget as of the preset's."""
    unit = "step" if "steps" in train else "episode"
    budget = train.get(f"{unit}s")
    if type(budget) is not int or budget < 1:
        return {}
    factor = budget / settings["train"]["steps"]
    changes: Table = {}
    if exploration := section(settings, "agent").get("exploration"):
        duration = max(1, round(exploration["duration"] * factor))
        changes["agent"] = {"exploration": {"duration": duration, "per": unit}}
    if unit == "step":
        changes["evaluation"] = evaluation = dict(settings["evaluation"])
        for key in evaluation.keys() & {"every", "steps"}:
            evaluation[key] = max(_FEWEST_EVALUATION_STEPS, round(evaluation[key] * factor))
    return changes
