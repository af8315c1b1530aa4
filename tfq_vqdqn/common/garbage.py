"""Garbage collection in the processes that this package starts itself."""

import atexit
import gc

_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000


def collect_garbage_less_often() -> None:
    """Python's default walks TensorFlow's objects again and again while they are imported, and once more at exit."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
