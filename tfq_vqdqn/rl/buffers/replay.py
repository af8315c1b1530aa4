"""The replay buffer, laid out so that a kernel can read a batch in place."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tfq_vqdqn.quantum.simulator.native import Struct, entry_kernel, specialised
from tfq_vqdqn.quantum.simulator.randomness import uniform
from tfq_vqdqn.rl.envs.masks import Mask

MAX_BYTES = 8 * 2**30
_MASKS = ("blocked", "own_blocked")
_COLUMNS = ("states", "actions", "rewards", "discounts", "next_states", *_MASKS)


@entry_kernel
def _store(
    memory: "ReplayBuffer", row: int, state: np.ndarray, reward: float, discount: float, after: np.ndarray
) -> None:
    if len(state) != memory.width or len(after) != memory.width:
        raise ValueError("this transition does not fit the agent's observations")
    for k in range(memory.width):
        memory.states[row * memory.width + k] = state[k]
        memory.next_states[row * memory.width + k] = after[k]
    memory.rewards[row], memory.discounts[row] = reward, discount


@entry_kernel
def _draw(memory: "ReplayBuffer", size: int) -> None:
    """Floyd's algorithm: distinct rows, in time that does not depend on the memory's size."""
    if size < memory.batch_size:
        raise ValueError("the replay memory holds less than a batch")
    for k in range(memory.batch_size):
        last = size - memory.batch_size + k
        row = int(uniform(memory.random) * (last + 1))
        memory.batch[k] = last if memory.taken[row] else row
        memory.taken[memory.batch[k]] = 1
    for k in range(memory.batch_size):
        memory.taken[memory.batch[k]] = 0


class Batch(NamedTuple):
    """Transitions from a replay buffer, as arrays with a row for each.

    Attributes:
        discounts: What the next observation's value counts for: γ, γⁿ for an n-step return, or 0 at a terminal state.
        masks, next_masks: True for each allowed action.
        weights: Importance weights, by which each transition's gradient is multiplied. All 1 under uniform replay.
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    next_observations: np.ndarray
    next_masks: np.ndarray
    masks: np.ndarray
    weights: np.ndarray


class ReplayBuffer(Struct):
    """The latest transitions, from which batches are drawn uniformly and without replacement.

        buffer = vq.ReplayBuffer(10_000, agent.encoding.width, len(agent.actions), batch_size=32, seed=0)
        buffer.add(step.observation, step.action, step.reward, discount, step.next_observation)
        batch = buffer.sample()

    A subclass that samples in another way overrides `draw`.

    Args:
        width: The number of features in an observation.
        continuous: Whether an action is `action_count` real numbers, and not one of that many choices.

    Attributes:
        batch, weights: The rows that the latest `draw` chose, and their importance weights.
        td_errors: Where an update in a kernel leaves those of the batch.
        added: How many transitions it has ever been given.
        blocked, own_blocked: 1 for each action that a row's next observation, or its own, does not allow.
    """

    def __init__(
        self, capacity: int, width: int, action_count: int, batch_size: int, seed: int, continuous: bool = False
    ) -> None:
        needed = capacity * (8 * width + (6 if continuous else 2) * action_count + 17)
        if needed > MAX_BYTES:
            raise ValueError(f"memory={capacity} needs {needed / 2**30:.0f} GiB; the limit is {MAX_BYTES >> 30} GiB")
        super().__init__(
            width=width,
            action_count=action_count,
            batch_size=batch_size,
            states=np.zeros((capacity, width), np.float32),
            actions=np.zeros((capacity, action_count), np.float32) if continuous else np.zeros(capacity, np.int64),
            rewards=np.zeros(capacity, np.float32),
            discounts=np.zeros(capacity, np.float32),
            next_states=np.zeros((capacity, width), np.float32),
            blocked=np.zeros((capacity, action_count), np.uint8),
            own_blocked=np.zeros((capacity, action_count), np.uint8),
            batch=np.zeros(batch_size, np.int64),
            weights=np.ones(batch_size, np.float32),
            td_errors=np.zeros(batch_size, np.float32),
            taken=np.zeros(capacity, np.uint8),
            random=np.array([seed], np.uint64),
        )
        self.capacity, self.continuous = capacity, continuous
        self.added = 0
        self._has_masks = False

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(
        self,
        state: np.ndarray,
        action: Any,
        reward: float,
        discount: float,
        next_state: np.ndarray,
        next_mask: Mask = None,
        own_mask: Mask = None,
    ) -> None:
        if not (self.continuous or 0 <= action < self.action_count):  # kernels index by it
            raise ValueError("this transition does not fit the agent's actions")
        row = self.added % self.capacity
        self._store(self, row, state, reward, discount, next_state)
        self.actions[row] = action
        if next_mask is not None or own_mask is not None or self._has_masks:
            self._has_masks = True
            self.blocked[row] = 0 if next_mask is None else ~next_mask
            self.own_blocked[row] = 0 if own_mask is None else ~own_mask
        self.added += 1

    def draw(self) -> None:
        """Chooses the rows of a new batch."""
        self._draw(self, self.added if self.added < self.capacity else self.capacity)

    def sample(self) -> Batch:
        """Draws a new batch."""
        self.draw()
        *columns, blocked, own_blocked = (getattr(self, name).take(self.batch, 0) for name in _COLUMNS)
        return Batch(*columns, blocked == 0, own_blocked == 0, self.weights.copy())  # type: ignore[call-arg]

    def set_priorities(self, td_errors: np.ndarray) -> None:
        """Takes those of the latest batch. Uniform replay has no use for them."""

    def map_observations(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        for column in (self.states, self.next_states):
            column[: len(self)] = function(column[: len(self)])

    @cached_property
    def _store(self) -> Any:
        return specialised(_store, self, 0, self.states[0], 0.0, 0.0, self.states[0])

    @cached_property
    def _draw(self) -> Any:
        return specialised(_draw, self, 0)

    def get_state(self) -> dict[str, np.ndarray]:
        columns = {name: getattr(self, name)[: len(self)] for name in _COLUMNS if name not in _MASKS or self._has_masks}
        return {**columns, "random": self.random, "added": np.array(self.added)}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        """Takes the columns out of `state` one by one, so that a large memory is never held twice."""
        if not self.continuous and ((state["actions"] < 0) | (state["actions"] >= self.action_count)).any():
            raise ValueError("the replay memory holds impossible actions")
        self.added, self.random[:] = max(0, int(state["added"])), state["random"]
        self._has_masks = "blocked" in state
        for name in state.keys() & _COLUMNS:
            stored, column = state.pop(name), getattr(self, name)
            if (stored.shape, stored.dtype) == (column.shape, column.dtype) and stored.flags.carray:
                self.update(**{name: stored})
            else:
                column[: len(self)] = stored

    def fill_from(self, other: "ReplayBuffer") -> np.ndarray:
        """For a new buffer: takes as many of the other's latest transitions as fit, and returns their rows there."""
        rows = np.arange(other.added - min(len(other), self.capacity), other.added) % other.capacity
        for name in _COLUMNS:
            getattr(self, name)[: len(rows)] = getattr(other, name)[rows]
        self.added, self._has_masks, self.random[:] = len(rows), other._has_masks, other.random
        return rows
