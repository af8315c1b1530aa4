"""Threads that take on tiles of a large state, when there are too few samples to give each thread its own."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any

import numpy as np

from tfq_vqdqn.quantum.simulator.lanes import vectors_like
from tfq_vqdqn.quantum.simulator.native import Struct, entry_kernel, specialised
from tfq_vqdqn.quantum.simulator.statevector import StateVector, take_tasks
from tfq_vqdqn.quantum.simulator.task_board import load, yield_core

# With a smaller share of the state, a thread would spend longer waiting for the others than computing.
_AMPLITUDES_PER_THREAD = 2**12
# A thread polls for some 0.2 ms after a call. The next call often comes sooner, and waking it would take 0.05 ms.
_IDLE_POLLS = 100_000


@entry_kernel
def _assist(member: Struct) -> int:
    """Takes tasks until calls stop coming, and returns how many it did."""
    done = idle_polls = 0
    while idle_polls < _IDLE_POLLS:
        for k in range(member.state_count):
            done += take_tasks(member.states[k], member.room)
        if load(member.in_call, 0):
            idle_polls = 0
            yield_core()
        else:
            idle_polls += member.state_count
    return done


class Team:
    """Up to `cores` - 1 threads from `pool()`, which assist the one that runs these states."""

    def __init__(self, states: Sequence[StateVector], cores: int, pool: Callable[[], Executor]) -> None:
        self._pool, self._in_call = pool, np.zeros(1, np.int64)
        threads = min(cores, max((state.size for state in states), default=0) // _AMPLITUDES_PER_THREAD)
        shared = {"states": list(states), "state_count": len(states), "in_call": self._in_call}
        self._members = [Struct(**shared, room=vectors_like(states[0].state_tile)) for _ in range(threads - 1)]
        self._assist: Any = specialised(_assist, self._members[0]) if self._members else None
        self.shifts: dict[int, Future[int]] = {}  # each member's latest run of `_assist`

    def assisting(self, run: Callable[..., Any]) -> Callable[..., Any]:
        """`run`, with the team at work during each call."""
        if not self._members:
            return run

        def assisted(*arguments: Any) -> Any:
            try:
                self._in_call[0] = 1
                for number, member in enumerate(self._members):
                    if number not in self.shifts or self.shifts[number].done():
                        self.shifts[number] = self._pool().submit(self._assist, member)
                return run(*arguments)
            finally:
                self._in_call[0] = 0

        return assisted
