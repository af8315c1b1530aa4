"""The general settings for an environment. They follow from its spaces, and never from its name."""

import math
from typing import Any

from tfq_vqdqn.algorithms import ALGORITHMS
from tfq_vqdqn.experiments.configs.algorithms import built_in_ancestor
from tfq_vqdqn.experiments.configs.environments import make_env
from tfq_vqdqn.experiments.configs.merging import algorithm_in, kind_of, merged
from tfq_vqdqn.experiments.configs.preset_files import preset, preset_names
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.configs.tables import Table, section
from tfq_vqdqn.models.options import HybridOptions
from tfq_vqdqn.rl.spaces.actions import Actions, ContinuousActions, actions_of
from tfq_vqdqn.rl.spaces.encoding import Encoding, bits_for
from tfq_vqdqn.rl.spaces.layout import Layout

_FEWEST_QUBITS, _MOST_QUBITS = 4, 6
# Each qubit past this many doubles the cost of an update, so updates are then made less often.
_QUBITS_AT_FULL_RATE = 6
_FEWEST_EVALUATION_STEPS = 1000


def general_settings(own: Table) -> Table:
    """What `preset = "default"` stands for, given the rest of the user's config as `own`."""
    with make_env(Config(env=own["env"]).env) as env:
        layout, actions = Layout.of(env.observation_space), actions_of(env)
    agent = section(own, "agent")
    is_large = _is_large(layout) and not _asks_for_circuit(section(own, "model"))
    if "kind" not in agent:
        agent = {"kind": _default_kind(own, layout, actions, is_large)}
    algorithm = algorithm_in(agent)
    ancestor = built_in_ancestor(algorithm)
    name = _preset_for(ancestor, layout)
    if is_large and f"{name}-large" in preset_names():
        settings = preset(f"{name}-large")
    elif ancestor and ancestor.kind == "dqn":
        settings = merged([preset(name), _dqn_changes(own, layout, len(actions))])
    else:
        settings = preset(name)
    settings = merged([settings, _scaled_to_budget(settings, section(own, "train"))])
    if algorithm and algorithm.kind != kind_of(settings, "agent"):
        overridden = _options_with_own_defaults(algorithm, ancestor)
        inherited = {key: value for key, value in section(settings, "agent").items() if key not in overridden}
        settings["agent"] = inherited | {"kind": agent["kind"]}
    return settings


def _is_large(layout: Layout) -> bool:
    """Whether an observation would take more qubits than a circuit alone learns well on. A hybrid then takes over."""
    return (Encoding.needed_bits(layout) if Encoding.suits_basis(layout) else layout.width) > _MOST_QUBITS


def _asks_for_circuit(model: Table) -> bool:
    """By its kind, or by an option that a hybrid lacks."""
    if "kind" in model:
        return kind_of({"model": model}, "model") == "circuit"
    return "encoding" in model or not model.keys() <= HybridOptions.model_fields.keys()


def _default_kind(own: Table, layout: Layout, actions: Actions, is_large: bool) -> str:
    """The algorithm that suits the spaces best; or the next best, if only that one has the user's options."""
    if kind_of(own, "model") == "recurrent":  # what a replay buffer holds of the memory goes stale
        kinds = ["ppo", "dqn"] if isinstance(actions, range) else ["ppo"]
    elif isinstance(actions, range):
        kinds = ["ppo", "dqn"] if is_large and not layout.finite else ["dqn"]
    else:
        kinds = ["sac", "ppo"] if isinstance(actions, ContinuousActions) and actions.is_bounded else ["ppo"]
    for kind in kinds:
        algorithm = ALGORITHMS[kind]
        takes_loss = algorithm.takes_loss or "loss" not in section(own, "optimizer")
        if takes_loss and section(own, "agent").keys() <= algorithm.Options.model_fields.keys():
            return kind
    return kinds[0]


def _preset_for(ancestor: Any, layout: Layout) -> str:
    if ancestor and ancestor.kind == "dqn":
        return "default-labels" if Encoding.suits_basis(layout) else "default"
    return name if ancestor and (name := f"default-{ancestor.kind}") in preset_names() else "default-custom"


def _options_with_own_defaults(algorithm: Any, ancestor: Any) -> set[str]:
    """A default that a subclass gives is a choice of its author, which the general settings leave alone."""
    own_classes = algorithm.__mro__[: algorithm.__mro__.index(ancestor)] if ancestor else ()
    return {name for base in own_classes for name in vars(base).get("_own_options", ())}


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
        if warmup := section(settings, "agent").get("warmup"):
            changes["agent"] = changes.get("agent", {}) | {"warmup": min(warmup, round(warmup * factor))}
        changes["evaluation"] = evaluation = dict(settings["evaluation"])
        for key in evaluation.keys() & {"every", "steps"}:
            evaluation[key] = max(_FEWEST_EVALUATION_STEPS, round(evaluation[key] * factor))
    return changes
