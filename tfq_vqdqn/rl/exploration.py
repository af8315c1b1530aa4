"""How an agent that learns Q-values picks its actions in training."""

import random
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from tfq_vqdqn.common.seeding import derive_seed
from tfq_vqdqn.rl.envs.masks import Mask

if TYPE_CHECKING:
    from tfq_vqdqn.rl.value_agent import ValueAgent


class Explorer(ABC):
    """Subclass this for another way of exploring, and return it from the agent's `make_explorer`.

        class Uniform(vq.Explorer):
            def choose(self, agent, observation, mask, state):
                return self.random.randrange(len(agent.actions)), state

    Attributes:
        random: A seeded `random.Random`, which is saved with the agent. It is quicker than NumPy for single numbers.
    """

    def __init__(self, seed: int) -> None:
        self.random = random.Random(derive_seed(seed, "exploration"))

    @abstractmethod
    def choose(self, agent: "ValueAgent", observation: Any, mask: Mask, state: Any) -> tuple[int, Any]:
        """An action, counted from 0, and what to be given as `state` at the episode's next step (at its first, None).

        `agent.q_values(observation)` and `agent.best_action(observation, mask)` ask the model.
        """

    def metrics(self, agent: "ValueAgent") -> dict[str, float]:
        """Columns for the history, as they are at an episode's start."""
        return {}

    def next_is_random(self, state: Any) -> bool:
        """Whether the action after the one that gave this state is already known to be a random one."""
        return False

    def get_state(self) -> dict[str, Any]:
        return {"random": list(self.random.getstate()[1])}

    def set_state(self, state: dict[str, Any]) -> None:
        self.random.setstate((3, tuple(state["random"]), None))


class EpsilonGreedy(Explorer):
    """Takes a uniformly random allowed action with probability ε, which follows the agent's `exploration` schedule.

    With the agent's `longest_run` above 1, a random action is repeated: for n steps or more with probability 1 / n.
    """

    def choose(self, agent: "ValueAgent", observation: Any, mask: Mask, state: Any) -> tuple[int, Any]:
        """Whether to explore is drawn a step ahead, so that n-step returns can stop before a random action."""
        uniform, schedule = self.random.random, agent.options.exploration
        if state is None:
            epsilon = schedule(agent.steps, agent.episodes)
            state = uniform() < epsilon, 0, 0, epsilon
        explores, repeats_left, previous, epsilon = state
        if not explores:
            action = agent.best_action(observation, mask)
        elif repeats_left and (mask is None or mask[previous]):
            action, repeats_left = previous, repeats_left - 1
        else:
            allowed = range(len(agent.actions)) if mask is None else mask.nonzero()[0]
            action = int(allowed[int(uniform() * len(allowed))])
            if (longest_run := getattr(agent, "longest_run", 1)) > 1:
                repeats_left = min(int(1 / (1 - uniform())), longest_run) - 1
        if schedule.per == "step":
            epsilon = schedule(agent.steps + 1, agent.episodes)
        return action, (repeats_left > 0 or uniform() < epsilon, repeats_left, action, epsilon)

    def metrics(self, agent: "ValueAgent") -> dict[str, float]:
        return {"epsilon": agent.options.exploration(agent.steps, agent.episodes)}

    def next_is_random(self, state: Any) -> bool:
        return bool(state and state[0])
