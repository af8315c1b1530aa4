"""What `agent.kind` may be: a built-in algorithm's name, "module:Class", or from Python the class itself."""

import inspect
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict

from tfq_vqdqn.algorithms import ALGORITHMS
from tfq_vqdqn.common.settings import SettingsError, suggest
from tfq_vqdqn.experiments.configs.references import GivenCode, as_reference, code_of
from tfq_vqdqn.rl.agent import Agent
from tfq_vqdqn.rl.hyperparameters import AgentOptions

DEFAULT_KIND = "dqn"
# These weight groups belong to the algorithm, not to its model. A preset's rate for an absent one is dropped.
AGENT_GROUPS = ("critic", "log_std", "log_temperature")


class UncheckedOptions(BaseModel):
    """The stored options of a user's algorithm whose code has not been named. They can be reported, but not run."""

    model_config = ConfigDict(frozen=True, extra="allow")
    kind: str


def is_algorithm(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, Agent)


def imported(kind: Any) -> Any:
    """The kind as a built-in name, or as a `GivenCode` that holds the user's class. Only this step imports."""
    if isinstance(kind, str) and ":" not in kind:
        return kind.lower()
    if not isinstance(kind, str | type):
        raise ValueError(f"agent.kind: must be a name, or a subclass of vq.Agent, got {kind!r:.80}")
    algorithm: Any = code_of(kind, "agent.kind") if isinstance(kind, str) else kind
    if not is_algorithm(algorithm):
        raise ValueError(f"agent.kind: {as_reference(kind)} is not a subclass of vq.Agent")
    if inspect.isabstract(algorithm):
        missing = ", ".join(sorted(algorithm.__abstractmethods__))
        raise ValueError(f"agent.kind: {as_reference(kind)} must define {missing}")
    if algorithm in ALGORITHMS.values():
        return algorithm.kind
    reference = GivenCode(as_reference(kind))
    reference.function = algorithm
    return reference


def algorithm_of(kind: Any) -> Any:
    """The class, or None if it is unknown or would have to be imported."""
    if isinstance(kind, GivenCode):
        return kind.function
    return kind if is_algorithm(kind) else ALGORITHMS.get(str(kind).lower())


def built_in_ancestor(algorithm: Any) -> Any:
    """The nearest built-in class that it derives from, which may be itself. None if there is none."""
    return next((base for base in getattr(algorithm, "__mro__", ()) if base in ALGORITHMS.values()), None)


def agent_options(table: Any) -> Any:
    """Checks a config's `agent` table against the options of the algorithm that it names."""
    if isinstance(table, AgentOptions | UncheckedOptions):
        return table
    if not isinstance(table, Mapping):
        raise ValueError(f"must be a table with a kind ({', '.join(ALGORITHMS)}), got {table!r}")
    kind = table.get("kind", DEFAULT_KIND)
    if algorithm := algorithm_of(kind):
        return algorithm.Options(**{**table, "kind": str(kind) if isinstance(kind, GivenCode) else algorithm.kind})
    if isinstance(kind, str) and ":" in kind:
        return UncheckedOptions(**table)
    hint = f"{suggest(kind, ALGORITHMS)} (name your own as 'module:Class')"
    raise SettingsError([("kind", f"{kind!r} is not possible; {hint}")])
