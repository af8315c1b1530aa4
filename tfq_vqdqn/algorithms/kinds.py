"""The one table of the kinds of agent. Loads without TensorFlow."""

import importlib
from typing import Any, NamedTuple

from tfq_vqdqn.algorithms import options


class Kind(NamedTuple):
    """`home` is the class's module in this package. `has_network` says whether it takes a model and an optimizer."""

    options_class: type[options.AgentOptions]
    home: str
    class_name: str
    has_network: bool

    @property
    def on_policy(self) -> bool:
        return issubclass(self.options_class, options.PolicyOptions)

    @property
    def agent_class(self) -> Any:
        return getattr(importlib.import_module(f"{__package__}.{self.home}"), self.class_name)


# The first is the default.
KINDS = {
    "dqn": Kind(options.DQNOptions, "dqn", "DQN", has_network=True),
    "ppo": Kind(options.PPOOptions, "ppo", "PPO", has_network=True),
    "reinforce": Kind(options.REINFORCEOptions, "reinforce", "REINFORCE", has_network=True),
    "q-learning": Kind(options.QLearningOptions, "tabular", "QLearning", has_network=False),
    "sarsa": Kind(options.SARSAOptions, "tabular", "SARSA", has_network=False),
    "monte-carlo": Kind(options.MonteCarloOptions, "tabular", "MonteCarlo", has_network=False),
}
