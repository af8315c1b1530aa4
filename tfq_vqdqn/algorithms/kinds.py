"""The kinds of agent, as configs ask about them."""

from typing import Any, NamedTuple

from tfq_vqdqn.algorithms import ALGORITHMS


class Kind(NamedTuple):
    agent_class: Any

    @property
    def options_class(self) -> Any:
        return self.agent_class.Options

    @property
    def has_network(self) -> bool:
        return self.agent_class.takes_model

    @property
    def on_policy(self) -> bool:
        return not self.agent_class.gives_q_values


KINDS = {kind: Kind(algorithm) for kind, algorithm in ALGORITHMS.items()}
POLICY_GROUPS = ("critic", "log_std")
