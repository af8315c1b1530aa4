"""The base of algorithms that learn from a replay buffer."""

from typing import Annotated, Any

from pydantic import Field

from tfq_vqdqn.common.seeding import derive_seed
from tfq_vqdqn.common.settings import Count, Share
from tfq_vqdqn.rl.agent import Agent
from tfq_vqdqn.rl.buffers.prioritized import PrioritizedReplayBuffer
from tfq_vqdqn.rl.buffers.replay import ReplayBuffer
from tfq_vqdqn.rl.spaces.actions import ContinuousActions

_BUFFER_OPTIONS = ("batch_size", "memory", "prioritized", "priority_exponent", "importance_exponent")


class ReplayAgent(Agent):
    """Gives an algorithm `self.buffer`, which follows these options and keeps its transitions when they change.

    After an update, the algorithm passes the batch's TD errors to `self.buffer.set_priorities`.

    Args:
        batch_size: Transitions in an update. 16 is from TensorFlow Quantum's tutorial.
        memory: Transitions that the replay buffer holds. 10,000 is from the same tutorial.
        prioritized: Whether transitions with large TD errors are replayed more often; see `PrioritizedReplayBuffer`.
        priority_exponent, importance_exponent: The α and β of prioritized replay.
    """

    batch_size: Count = 16
    memory: Count = 10_000
    # Left out of stored configs at their defaults, so that those from before they existed keep their identity.
    prioritized: Annotated[bool, Field(exclude_if=lambda value: not value)] = False
    priority_exponent: Annotated[Share, Field(exclude_if=lambda value: value == 0.6)] = 0.6
    importance_exponent: Annotated[Share, Field(exclude_if=lambda value: value == 0.5)] = 0.5

    @classmethod
    def check_options(cls, options: Any) -> None:
        super().check_options(options)
        if options.memory <= options.batch_size:
            raise ValueError(f"memory ({options.memory}) must be larger than batch_size ({options.batch_size})")

    def setup(self) -> None:
        super().setup()
        self.buffer, self._buffer_made_for = self.make_buffer(), self.options

    def make_buffer(self) -> ReplayBuffer:
        """Override this to replay in another way."""
        sizes = self.memory, self.feature_count, len(self.actions), self.batch_size
        seed, continuous = derive_seed(self.seed, "replay"), isinstance(self.actions, ContinuousActions)
        if self.prioritized:
            return PrioritizedReplayBuffer(*sizes, seed, continuous, self.priority_exponent, self.importance_exponent)
        return ReplayBuffer(*sizes, seed, continuous)

    def on_change(self) -> None:
        super().on_change()
        if any(getattr(self.options, name) != getattr(self._buffer_made_for, name) for name in _BUFFER_OPTIONS):
            buffer = self.make_buffer()
            buffer.fill_from(self.buffer)
            self.buffer, self._buffer_made_for = buffer, self.options
