"""The base of algorithms that learn Q-values, and leave exploration to a part that can be swapped."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from tfq_vqdqn.rl.agent import Agent
from tfq_vqdqn.rl.envs.masks import Mask, best_allowed
from tfq_vqdqn.rl.epsilon import EpsilonSchedule, ExponentialEpsilon
from tfq_vqdqn.rl.exploration import EpsilonGreedy, Explorer


class ValueAgent(Agent):
    """A subclass supplies `q_values`, `outputs` and `learn`.

    Args:
        exploration: The schedule of ε, such as `vq.LinearEpsilon(duration=5000)`.

    Attributes:
        explorer: Picks the actions in training; see `make_explorer`.
    """

    exploration: EpsilonSchedule = ExponentialEpsilon()

    action_kinds = ("discrete",)
    gives_q_values = True
    search_space: ClassVar = {"gamma": [0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995]}

    def setup(self) -> None:
        self.explorer = self.make_explorer()

    def make_explorer(self) -> Explorer:
        """Override this to explore in another way."""
        return EpsilonGreedy(self.seed)

    @abstractmethod
    def q_values(self, observation: Any) -> np.ndarray:
        """Each action's value for one encoded observation, in training."""

    def best_action(self, observation: Any, mask: Mask) -> int:
        """The greedy action for one encoded observation, in training."""
        return best_allowed(self.q_values(observation), mask)

    def act(self, observations: list[Any], masks: list[Mask], states: list[Any]) -> tuple[Any, Any]:
        actions, next_states = [], []
        for k, observation in enumerate(observations):
            action, state = self.explorer.choose(self, observation, masks[k], states[k])
            actions.append(action)
            next_states.append(state)
        return actions, next_states

    def metrics(self) -> dict[str, float]:
        return self.explorer.metrics(self)
