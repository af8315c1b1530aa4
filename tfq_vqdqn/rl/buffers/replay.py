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
    memory: "ReplayBuffer", row: int, state: np.ndarray, action: int, reward: float, discount: float, after: np.ndarray
) -> None:
    if len(state) != memory.width or len(after) != memory.width or not 0 <= action < memory.action_count:
        raise ValueError("this transition does not fit the agent's observations and actions")
    for k in range(memory.width):
        memory.states[row * memory.width + k] = state[k]
        memory.next_states[row * memory.width + k] = after[k]
    memory.actions[row], memory.rewards[row], memory.discounts[row] = action, reward, discount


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
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    next_observations: np.ndarray
    next_masks: np.ndarray
    masks: np.ndarray


class ReplayBuffer(Struct):
    """The latest transitions, from which batches are drawn uniformly and without replacement.

        buffer = vq.ReplayBuffer(10_000, agent.encoding.width, len(agent.actions), batch_size=32, seed=0)
        buffer.add(step.observation, step.action, step.reward, discount, step.next_observation)
        batch = buffer.sample()

    A subclass that samples in another way overrides `draw`.

    Attributes:
        batch: The rows that the latest `draw` chose.
        added: How many transitions it has ever been given.
        blocked, own_blocked: 1 for each action that a row's next observation, or its own, does not allow.
    """

    def __init__(self, capacity: int, width: int, action_count: int, batch_size: int, seed: int) -> None:
        needed = capacity * (8 * width + 2 * action_count + 17)
        if needed > MAX_BYTES:
            raise ValueError(f"memory={capacity} needs {needed / 2**30:.0f} GiB; the limit is {MAX_BYTES >> 30} GiB")
        super().__init__(
            width=width,
            action_count=action_count,
            batch_size=batch_size,
            states=np.zeros((capacity, width), np.float32),
            actions=np.zeros(capacity, np.int64),
            rewards=np.zeros(capacity, np.float32),
            discounts=np.zeros(capacity, np.float32),
            next_states=np.zeros((capacity, width), np.float32),
            blocked=np.zeros((capacity, action_count), np.uint8),
            own_blocked=np.zeros((capacity, action_count), np.uint8),
            batch=np.zeros(batch_size, np.int64),
            taken=np.zeros(capacity, np.uint8),
            random=np.array([seed], np.uint64),
        )
        self.capacity = capacity
        self.added = 0
        self._has_masks = False

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(
        self,
        state: np.ndarray,
        action: int,
        reward: float,
        discount: float,
        next_state: np.ndarray,
        next_mask: Mask = None,
        own_mask: Mask = None,
    ) -> None:
        if next_mask is not None or own_mask is not None or self._has_masks:
            self._has_masks, row = True, self.added % self.capacity
            self.blocked[row] = 0 if next_mask is None else ~next_mask
            self.own_blocked[row] = 0 if own_mask is None else ~own_mask
        self._store(self, self.added % self.capacity, state, action, reward, discount, next_state)
        self.added += 1

    def draw(self) -> None:
        """Chooses the rows of a new batch."""
        self._draw(self, self.added if self.added < self.capacity else self.capacity)

    def sample(self) -> Batch:
        """Draws a new batch."""
        self.draw()
        *columns, blocked, own_blocked = (getattr(self, name).take(self.batch, 0) for name in _COLUMNS)
        return Batch(*columns, blocked == 0, own_blocked == 0)  # type: ignore[call-arg]

    def map_observations(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        for column in (self.states, self.next_states):
            column[: len(self)] = function(column[: len(self)])

    @cached_property
    def _store(self) -> Any:
        return specialised(_store, self, 0, self.states[0], 0, 0.0, 0.0, self.states[0])

    @cached_property
    def _draw(self) -> Any:
        return specialised(_draw, self, 0)

    def get_state(self) -> dict[str, np.ndarray]:
        columns = {name: getattr(self, name)[: len(self)] for name in _COLUMNS if name not in _MASKS or self._has_masks}
        return {**columns, "random": self.random, "added": np.array(self.added)}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        """Takes the columns out of `state` one by one, so that a large memory is never held twice."""
        if ((state["actions"] < 0) | (state["actions"] >= self.action_count)).any():  # kernels index by them
            raise ValueError("the replay memory holds impossible actions")
        self.added, self.random[:] = max(0, int(state["added"])), state["random"]
        self._has_masks = "blocked" in state
        for name in state.keys() & _COLUMNS:
            stored, column = state.pop(name), getattr(self, name)
            if (stored.shape, stored.dtype) == (column.shape, column.dtype) and stored.flags.carray:
                self.update(**{name: stored})
            else:
                column[: len(self)] = stored

    def resized(self, capacity: int, batch_size: int) -> "ReplayBuffer":
        """A memory of other sizes, with as many of the latest transitions as fit."""
        other = type(self)(capacity, self.width, self.action_count, batch_size, int(self.random[0]))
        rows = np.arange(self.added - min(len(self), capacity), self.added) % self.capacity
        for name in _COLUMNS:
            getattr(other, name)[: len(rows)] = getattr(self, name)[rows]
        other.added, other._has_masks = len(rows), self._has_masks
        return other
