"""Proportional prioritized replay (Schaul et al. 2016).

The priorities are the leaves of a sum tree, which is one array: node 1 is the root, and node n is the sum of nodes 2n
and 2n + 1. So drawing a row and changing its priority both take logarithmic time.
"""

from typing import Any

import numpy as np

from tfq_vqdqn.quantum.simulator.native import entry_kernel
from tfq_vqdqn.quantum.simulator.randomness import uniform
from tfq_vqdqn.rl.buffers.replay import ReplayBuffer

# Added to each TD error's size, so that every transition can still be drawn.
_SMALLEST_ERROR = 1e-6


@entry_kernel
def _set_leaves(tree: np.ndarray, rows: np.ndarray, priorities: np.ndarray) -> None:
    """Sums are worked out anew, and not adjusted, so that the leaves alone decide the tree."""
    for k in range(len(rows)):
        node = len(tree) // 2 + rows[k]
        tree[node] = priorities[k]
        while node > 1:
            node //= 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]


@entry_kernel
def _draw_rows(tree: np.ndarray, random: np.ndarray, rows: np.ndarray) -> None:
    """One row from each of as many equal slices of the total priority."""
    leaves = len(tree) // 2
    for k in range(len(rows)):
        node, mass = 1, (k + uniform(random)) / len(rows) * tree[1]
        while node < leaves:
            node *= 2
            if mass >= tree[node] and tree[node + 1] > 0:  # rounding must not lead to an empty row
                mass -= tree[node]
                node += 1
        rows[k] = node - leaves


class PrioritizedReplayBuffer(ReplayBuffer):
    """Draws each transition with a probability P in proportion to its priority, |TD error|^α, with replacement.

        buffer = vq.PrioritizedReplayBuffer(10_000, agent.encoding.width, len(agent.actions), batch_size=32, seed=0)
        batch = buffer.sample()  # multiply each transition's gradient by its entry of batch.weights
        buffer.set_priorities(td_errors)

    A new transition gets the largest priority so far, which starts at 1. The weights are P^-β, divided by the largest
    in the batch. The first arguments are those of `ReplayBuffer`.

    Args:
        priority_exponent: α. At 0 replay is uniform. 0.6 is from the paper.
        importance_exponent: β. At 1 the weights undo all the bias of the sampling. 0.5 is from Dopamine's Rainbow.
    """

    def __init__(
        self,
        capacity: int,
        width: int,
        action_count: int,
        batch_size: int,
        seed: int,
        continuous: bool = False,
        priority_exponent: float = 0.6,
        importance_exponent: float = 0.5,
    ) -> None:
        super().__init__(capacity, width, action_count, batch_size, seed, continuous)
        self.priority_exponent, self.importance_exponent = priority_exponent, importance_exponent
        self._tree = np.zeros(2 << (capacity - 1).bit_length())
        self._largest = 1.0

    @property
    def priorities(self) -> np.ndarray:
        """One for each transition held, with the exponent α already applied. Change them with `set_priorities`."""
        return self._tree[len(self._tree) // 2 :][: len(self)]

    def add(self, *transition: Any, **masks: Any) -> None:
        super().add(*transition, **masks)
        _set_leaves(self._tree, np.array([(self.added - 1) % self.capacity]), np.array([self._largest]))

    def draw(self) -> None:
        if not len(self):
            raise ValueError("the replay memory is empty")
        _draw_rows(self._tree, self.random, self.batch)
        drawn = self.priorities[self.batch]
        self.weights[:] = (drawn.min() / drawn) ** self.importance_exponent

    def set_priorities(self, td_errors: np.ndarray) -> None:
        """Takes a TD error for each transition of the latest batch."""
        sizes = np.abs(td_errors, dtype=float) + _SMALLEST_ERROR
        if sizes.shape != self.batch.shape or not np.isfinite(largest := sizes.max()):
            raise ValueError(f"expected {self.batch_size} finite TD errors, got {td_errors!r:.80}")
        self._largest = max(self._largest, float(largest**self.priority_exponent))
        _set_leaves(self._tree, self.batch, sizes**self.priority_exponent)

    def get_state(self) -> dict[str, np.ndarray]:
        return super().get_state() | {"priorities": self.priorities, "largest": np.array(self._largest)}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        super().set_state(state)
        self._start_with(state["priorities"], float(state["largest"]))

    def fill_from(self, other: ReplayBuffer) -> np.ndarray:
        """Priorities are kept if the other buffer has them under the same α. Otherwise all start equal."""
        rows = super().fill_from(other)
        if isinstance(other, PrioritizedReplayBuffer) and other.priority_exponent == self.priority_exponent:
            self._start_with(other.priorities[rows], other._largest)
        else:
            self._start_with(np.ones(len(rows)), 1.0)
        return rows

    def _start_with(self, priorities: np.ndarray, largest: float) -> None:
        both = np.append(priorities, largest)
        if priorities.shape != (len(self),) or not (np.isfinite(both) & (both > 0)).all():  # kernels check no bounds
            raise ValueError("the replay memory holds impossible priorities")
        self._tree[:], self._largest = 0, largest
        _set_leaves(self._tree, np.arange(len(self)), np.ascontiguousarray(priorities, float))
