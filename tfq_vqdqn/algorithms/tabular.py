"""Q-learning, SARSA and off-policy Monte Carlo control, on a table."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from tfq_vqdqn.algorithms import archive
from tfq_vqdqn.algorithms.options import MonteCarloOptions, QLearningOptions, SARSAOptions
from tfq_vqdqn.algorithms.value_based import ValueAgent
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.rl.envs.masks import Mask, best_allowed
from tfq_vqdqn.rl.evaluation.play import Policy
from tfq_vqdqn.rl.spaces.layout import Layout
from tfq_vqdqn.rl.spaces.remembering import remembering

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device


class TabularAgent(ValueAgent):
    """`table[state, action]` starts at zero. Its size comes from `env`, or from the first `fit`."""

    optimizer: Any = None

    def __init__(self, env: gym.Env | None = None, *, seed: int | None = None, **options: Any) -> None:
        super().__init__(seed, options)
        self.table = np.zeros((0, 0))
        self._encode: Callable[[Any], int] | None = None
        if env is not None:
            self.bind(env)

    def adopt(self, layout: Layout, actions: int) -> None:
        layout.check_tabular(actions)
        self.table = np.zeros((layout.state_count, actions))

    def predict(self, observations: Any, device: "Device | None" = None) -> np.ndarray:
        _refuse_device(device)
        return self.table[self._numbers(observations)]

    def get_weights(self) -> list[np.ndarray]:
        return [self.table.copy()]

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        if len(weights) != 1 or (self.table.size and np.shape(weights[0]) != self.table.shape):
            raise ValueError(f"expected one table of shape {self.table.shape}")
        self.table = np.array(weights[0], float)

    def count_params(self) -> int:
        return self.table.size

    def encoder(self) -> Callable[[Any], int]:
        assert self.layout
        self._encode = self._encode or remembering(lambda one: int(self._numbers([one])[0]), self.layout)
        return self._encode

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_encode": None}

    def greedy_policy(self, device: "Device | None", table: bool = False) -> Policy:
        _refuse_device(device)
        encode = self.encoder()
        return Policy(lambda seen, masks: list(map(best_allowed, (self.table[encode(one)] for one in seen), masks)))

    def act(self, state: int, mask: Mask = None) -> int:
        """Ties are broken at random, or a new table would always pick its first action."""
        best = self._best_actions(state, mask)
        return best[0] if len(best) == 1 else self.random.choice(best)

    def _values(self, state: int, mask: Mask) -> list[float]:
        """Minus infinity for an action that is not allowed."""
        return (self.table[state] if mask is None else np.where(mask, self.table[state], -np.inf)).tolist()

    def _best_actions(self, state: int, mask: Mask) -> list[int]:
        values = self._values(state, mask)
        top = max(values)
        return [action for action, value in enumerate(values) if value == top]

    def _chance_of(self, state: int, action: int, steps: int, mask: Mask) -> float:
        """The ε-greedy policy's probability of this action, after this many steps."""
        epsilon, best = self.options.exploration(steps, self.episodes), self._best_actions(state, mask)
        explored = epsilon / len(self.actions) if mask is None else epsilon * mask[action] / np.count_nonzero(mask)
        return float(explored + (1 - epsilon) * (action in best) / len(best))

    def _numbers(self, observations: Any) -> np.ndarray:
        if not self.layout:
            raise ValueError("this agent has no table yet: give it an environment, or fit it")
        return self.layout.state_numbers(self.layout.rows(observations, labels=True))


class _TemporalDifference(TabularAgent):
    @cached_property
    def optimizer(self) -> keras.optimizers.SGD:
        """Holds the learning rate, for callbacks that change it."""
        return keras.optimizers.SGD(self.options.learning_rate)

    def begin_episode(self) -> None:
        self._take_rate()

    def get_state(self) -> archive.Contents:
        self._take_rate()
        return super().get_state()

    def take_options(self, options: Any) -> None:
        super().take_options(options)
        if "optimizer" in self.__dict__:
            self.optimizer.learning_rate = options.learning_rate

    def _take_rate(self) -> None:
        if "optimizer" in self.__dict__:
            rate = self.optimizer.learning_rate.numpy()
            if rate != np.float32(self.options.learning_rate):
                self._options = self.options.model_copy(update={"learning_rate": float(rate)})

    def _move(self, state: int, action: int, goal: float) -> float:
        error = goal - self.table.item(state, action)
        self.table[state, action] += self.options.learning_rate * error
        return error * error


class QLearning(_TemporalDifference):
    """Q(s, a) moves towards r + γ max Q(s′, ·).

    agent = vq.QLearning(env, gamma=0.9, learning_rate=0.5, seed=0)
    """

    options_class = QLearningOptions

    def learn(
        self,
        state: int,
        action: int,
        reward: float,
        after: int,
        terminated: bool,
        ended: bool,
        acts_next: bool,
        mask: Mask = None,
        next_mask: Mask = None,
    ) -> float:
        future = 0.0 if terminated else max(self._values(after, next_mask))
        return self._move(state, action, reward + self.options.gamma * future)


class SARSA(_TemporalDifference):
    """Q(s, a) moves towards r + γ Q(s′, a′), for the action a′ that is taken next.

    At a time limit there is no next action, so the policy's expected value stands in for it.
    """

    options_class = SARSAOptions

    def begin_episode(self) -> None:
        super().begin_episode()
        self._waiting: tuple[int, int, float] | None = None

    def episode_so_far(self) -> dict[str, np.ndarray]:
        return {"waiting": np.array(self._waiting, float)}

    def resume_episode(self, so_far: dict[str, np.ndarray]) -> None:
        state, action, reward = so_far["waiting"].tolist()
        self._waiting = int(state), int(action), reward

    def learn(
        self,
        state: int,
        action: int,
        reward: float,
        after: int,
        terminated: bool,
        ended: bool,
        acts_next: bool,
        mask: Mask = None,
        next_mask: Mask = None,
    ) -> float | None:
        gamma, loss = self.options.gamma, None
        if self._waiting:
            before, earlier_action, earlier_reward = self._waiting
            loss = self._move(before, earlier_action, earlier_reward + gamma * self.table.item(state, action))
        self._waiting = state, action, reward
        if ended:
            values = enumerate(() if terminated else self.table[after].tolist())
            future = sum(self._chance_of(after, choice, self.steps, next_mask) * value for choice, value in values)
            loss = self._move(state, action, reward + gamma * future)
        return loss


class MonteCarlo(TabularAgent):
    """Off-policy control with weighted importance sampling: it acts ε-greedily and learns the greedy policy.

    At a time limit the return is completed with the last state's greedy value.
    """

    options_class = MonteCarloOptions
    _weight_sums = np.zeros((0, 0))

    def adopt(self, layout: Layout, actions: int) -> None:
        super().adopt(layout, actions)
        self._weight_sums = np.zeros_like(self.table)

    def begin_episode(self) -> None:
        self._episode: list[tuple[int, int, float, float]] = []
        self._masks: list[Mask] = []

    def episode_so_far(self) -> dict[str, np.ndarray]:
        masks = [np.ones(len(self.actions), bool) if mask is None else mask for mask in self._masks]
        return {"steps": np.array(self._episode, float), "masks": np.array(masks)}

    def resume_episode(self, so_far: dict[str, np.ndarray]) -> None:
        self._episode = [(int(s), int(a), reward, chance) for s, a, reward, chance in so_far["steps"].tolist()]
        self._masks = list(so_far["masks"])

    def learn(
        self,
        state: int,
        action: int,
        reward: float,
        after: int,
        terminated: bool,
        ended: bool,
        acts_next: bool,
        mask: Mask = None,
        next_mask: Mask = None,
    ) -> float | None:
        self._episode.append((state, action, reward, self._chance_of(state, action, self.steps - 1, mask)))
        self._masks.append(mask)
        if not ended:
            return None
        gain, weight, errors = 0.0 if terminated else max(self._values(after, next_mask)), 1.0, []
        for (state, action, reward, chance), allowed in zip(self._episode[::-1], self._masks[::-1], strict=True):
            gain = reward + self.options.gamma * gain
            self._weight_sums[state, action] += weight
            errors.append(gain - self.table[state, action])
            self.table[state, action] += weight / self._weight_sums[state, action] * errors[-1]
            weight /= chance
            if action != best_allowed(self.table[state], allowed) or weight > 1e250:  # the sums would overflow
                break
        return float(np.mean(np.square(errors)))

    def get_state(self) -> archive.Contents:
        contents = super().get_state()
        contents.arrays["weight_sums"] = self._weight_sums
        return contents

    def set_state(self, contents: archive.Contents) -> None:
        super().set_state(contents)
        self._weight_sums = contents.arrays["weight_sums"]


def _refuse_device(device: "Device | None") -> None:
    if device is not None:
        raise ValueError("a device runs quantum circuits, and a tabular agent has none")
