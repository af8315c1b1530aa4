"""A fork loses every thread but its own. What would wait for the others says so, or starts afresh."""

import os
import threading
from typing import Any
from weakref import WeakSet

_started_in: dict[str, int] = {}
_locks: WeakSet[Any] = WeakSet()


def uses_threads_of(library: str) -> None:
    """Call before each use of the library's threads. Raises in a process forked since the first use."""
    if _started_in.setdefault(library, os.getpid()) != os.getpid():
        raise RuntimeError(
            f"this process was forked after {library} started its threads, so it would hang: start processes with "
            'multiprocessing.get_context("spawn"), or use vq.study'
        )


def reentrant_lock() -> Any:
    """A lock that a forked process finds open."""
    _locks.add(lock := threading.RLock())
    return lock


def _open_locks() -> None:
    for lock in _locks:
        lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open_locks)
