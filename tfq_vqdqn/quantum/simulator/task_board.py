"""Lets threads share the tasks of a running kernel, within a microsecond where Python would take fifty.

The thread that runs the kernel posts a job of independent tasks, works on them itself, and waits until all are done.
Other threads may claim tasks at any time. Nothing waits for a thread that has claimed none, so a busy machine only
means less help.
"""

import os
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tfq_vqdqn.quantum.simulator.lanes import Pointer
from tfq_vqdqn.quantum.simulator.native import inline_kernel

# Tickets number the tasks of all jobs, so a late thread cannot mistake a new job's task for an old one's.
_NEXT_TICKET, _END_TICKET, _DONE, _FIRST_TICKET, _FIRST_TASK, _TASK_STEP, JOB, SAMPLE = range(8)
NO_TASK = -1
_WORD_BYTES = 8


def new_board() -> np.ndarray:
    return np.zeros(SAMPLE + 1, np.int64)


@intrinsic
def load(typing: Any, words: Any, at: Any) -> Any:
    """Reads a word that other threads write, and sees all that they wrote before it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(builder.gep(values[0], values[1:]), "acquire", _WORD_BYTES)

    return types.int64(words, types.int64), generate


@intrinsic
def _store(typing: Any, words: Any, at: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store_atomic(values[2], builder.gep(values[0], values[1:2]), "release", _WORD_BYTES)

    return types.void(words, types.int64, types.int64), generate


@intrinsic
def _increment_from(typing: Any, words: Any, at: Any, expected: Any) -> Any:
    """Adds 1 to the word if it still has the expected value, and says whether it did."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, old = builder.gep(values[0], values[1:2]), values[2]
        outcome = builder.cmpxchg(address, old, builder.add(old, old.type(1)), "acq_rel", "acquire")
        return builder.extract_value(outcome, 1)

    return types.boolean(words, types.int64, types.int64), generate


@intrinsic
def yield_core(typing: Any) -> Any:
    """Lets another thread run on this core, on systems that can."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if hasattr(os, "sched_yield"):
            declared = ir.FunctionType(ir.IntType(32), [])
            builder.call(cgutils.get_or_insert_function(builder.module, declared, "sched_yield"), [])

    return types.void(), generate


@inline_kernel
def post(board: Pointer, job: int, sample: int, tasks: range) -> None:
    """A thread that has claimed one of the tasks may read the board's `JOB` and `SAMPLE`."""
    first = load(board, _NEXT_TICKET)
    board[JOB], board[SAMPLE], board[_DONE] = job, sample, 0
    board[_FIRST_TICKET], board[_FIRST_TASK], board[_TASK_STEP] = first, tasks.start, tasks.step
    _store(board, _END_TICKET, first + len(tasks))


@inline_kernel
def claim(board: Pointer) -> int:
    """A task that is now this thread's to `finish`, or `NO_TASK`."""
    while True:
        ticket = load(board, _NEXT_TICKET)
        if ticket >= load(board, _END_TICKET):
            return NO_TASK
        if _increment_from(board, _NEXT_TICKET, ticket):
            return board[_FIRST_TASK] + (ticket - board[_FIRST_TICKET]) * board[_TASK_STEP]


@inline_kernel
def finish(board: Pointer) -> None:
    while not _increment_from(board, _DONE, load(board, _DONE)):
        pass


@inline_kernel
def wait_for(board: Pointer, tasks: range) -> None:
    while load(board, _DONE) < len(tasks):
        yield_core()
