"""Q-learning, SARSA and off-policy Monte Carlo control, on a table."""

from functools import cached_property
from typing import Annotated, Any, ClassVar

import gymnasium as gym
import numpy as np
from pydantic import Field

import tfq_vqdqn as vq
from tfq_vqdqn import Share

LearningRate = Annotated[Share, Field(gt=0)]


class TabularAgent(vq.ValueAgent):
    """`table[state, action]` starts at zero. Its size comes from `env`, or from the first `fit`."""

    env: gym.Env | None = vq.argument(default=None, kw_only=False)

    optimizer = None

    @classmethod
    def check_spaces(cls, env: Any) -> Any:
        actions = super().check_spaces(env)
        vq.Layout.of_env(env).check_tabular(len(actions))
        return actions

    def make_encoding(self, layout: "vq.Layout") -> "vq.Encoding":
        return vq.Encoding(layout, "index")

    def setup(self) -> None:
        super().setup()
        self.weights = np.zeros((self.layout.state_count, len(self.actions)))

    @property
    def table(self) -> np.ndarray:
        return self.weights if self.layout else np.zeros((0, 0))

    @property
    def engine(self) -> str:
        return "table"

    def outputs(self, observations: Any, device: "vq.Device | None" = None) -> np.ndarray:
        return self.weights[observations]

    def q_values(self, observation: int) -> np.ndarray:
        return self.weights[observation]

    def best_action(self, observation: int, mask: "vq.Mask") -> int:
        """Ties are broken at random, or a new table would always pick its first action."""
        best = self._best_actions(observation, mask)
        return best[0] if len(best) == 1 else self.explorer.random.choice(best)

    def _allowed_values(self, state: int, mask: "vq.Mask") -> list[float]:
        """Minus infinity for an action that is not allowed."""
        return (self.weights[state] if mask is None else np.where(mask, self.weights[state], -np.inf)).tolist()

    def _best_actions(self, state: int, mask: "vq.Mask") -> list[int]:
        values = self._allowed_values(state, mask)
        top = max(values)
        return [action for action, value in enumerate(values) if value == top]

    def _best_next_value(self, step: vq.Transition) -> float:
        return 0.0 if step.terminated else max(self._allowed_values(step.next_observation, step.next_mask))

    def _probability(self, state: int, action: int, mask: "vq.Mask", steps: int) -> float:
        """That of this action under the ε-greedy policy after this many steps."""
        epsilon, best = self.options.exploration(steps, self.episodes), self._best_actions(state, mask)
        explored = epsilon / len(self.actions) if mask is None else epsilon * mask[action] / np.count_nonzero(mask)
        return float(explored + (1 - epsilon) * (action in best) / len(best))


class _TemporalDifference(TabularAgent):
    learning_rate: LearningRate = 0.5

    search_space: ClassVar = {"learning_rate": {"low": 0.01, "high": 1.0, "log": True}}

    @cached_property
    def optimizer(self) -> Any:  # type: ignore[override]
        """Holds the learning rate, for callbacks that change it. It is read at each episode's start."""
        return vq.keras.optimizers.SGD(self.learning_rate)

    def on_change(self) -> None:
        self.rate = self.learning_rate
        if "optimizer" in vars(self):
            self.optimizer.learning_rate = self.rate

    def get_state(self) -> dict[str, Any]:
        self._read_rate()
        return super().get_state()

    def _read_rate(self) -> None:
        if "optimizer" in vars(self) and (rate := self.optimizer.learning_rate.numpy()) != np.float32(self.rate):
            self.rate = float(rate)

    def _move_towards(self, step: vq.Transition, next_value: float) -> float:
        """Returns the squared TD error."""
        if step.first:
            self._read_rate()
        td_error = step.reward + self.options.gamma * next_value - self.weights.item(step.observation, step.action)
        self.weights[step.observation, step.action] += self.rate * td_error
        return td_error * td_error


class QLearning(_TemporalDifference, kind="q-learning"):
    """Q(s, a) moves towards r + γ max Q(s′, ·).

        agent = vq.QLearning(env, gamma=0.9, learning_rate=0.5, seed=0)

    Args:
        learning_rate: The share of the way that each step moves a value.
    """

    def learn(self, step: vq.Transition) -> float:
        return self._move_towards(step, self._best_next_value(step))


class SARSA(_TemporalDifference, kind="sarsa"):
    """Q(s, a) moves towards r + γ Q(s′, a′), for the action a′ that is taken next.

        agent = vq.SARSA(env, gamma=0.9, learning_rate=0.1, seed=0)

    At a time limit there is no next action, so the policy's expected value stands in for it.
    """

    learning_rate: LearningRate = 0.1

    def setup(self) -> None:
        super().setup()
        self.previous_steps: dict[int, vq.Transition] = {}  # by environment, each waiting for the next action

    def learn(self, step: vq.Transition) -> float | None:
        previous, loss = self.previous_steps.pop(step.env, None), None
        if previous and not step.first:
            loss = self._move_towards(previous, self.weights.item(step.observation, step.action))
        if not step.done:
            self.previous_steps[step.env] = step
            return loss
        state, mask = step.next_observation, step.next_mask
        values = [] if step.terminated else self.weights[state].tolist()
        expected = sum(self._probability(state, action, mask, self.steps) * q for action, q in enumerate(values))
        return self._move_towards(step, expected)


class MonteCarlo(TabularAgent, kind="monte-carlo"):
    """Off-policy control with weighted importance sampling: it acts ε-greedily and learns the greedy policy.

        agent = vq.MonteCarlo(env, gamma=0.9, seed=0)

    At a time limit the return is completed with the last state's greedy value.
    """

    def setup(self) -> None:
        super().setup()
        self.weight_sums = np.zeros_like(self.weights)  # of the importance weights
        # By environment: (state, action, reward, the action's probability, mask) for each step so far.
        self.trajectories: dict[int, list[tuple[int, int, float, float, vq.Mask]]] = {}

    def learn(self, step: vq.Transition) -> float | None:
        if step.first:
            self.trajectories[step.env] = []
        probability = self._probability(step.observation, step.action, step.mask, self.steps - 1)
        self.trajectories[step.env].append((step.observation, step.action, step.reward, probability, step.mask))
        if not step.done:
            return None
        table, total, importance, errors = self.weights, self._best_next_value(step), 1.0, []
        for state, action, reward, probability, mask in reversed(self.trajectories.pop(step.env)):
            total = reward + self.options.gamma * total
            self.weight_sums[state, action] += importance
            errors.append(total - table[state, action])
            table[state, action] += importance / self.weight_sums[state, action] * errors[-1]
            importance /= probability
            if action != self._best_actions(state, mask)[0] or importance > 1e250:  # the sums would overflow
                break
        return float(np.mean(np.square(errors)))
