"""Runs a study's jobs on a process pool or on Dask, through `concurrent.futures`."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import islice
from typing import Any, NamedTuple

import loky
import psutil

from tfq_vqdqn.common.settings import Count, Settings
from tfq_vqdqn.experiments.studies.worker import Job, failure_files, run_job

# The runs already fill the cores.
_ONE_THREAD = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "TF_NUM_INTRAOP_THREADS",
        "TF_NUM_INTEROP_THREADS",
        "RAYON_NUM_THREADS",
    ),
    "1",
)


_MOST_CANCELLATIONS = 10


class _Attempt[Key](NamedTuple):
    key: Key
    job: Job
    alone: bool = False
    cancelled: int = 0


class Workers(NamedTuple):
    """`executor` gives a working executor, also after a crash. `size` may change, as on a growing cluster.

    `crash` is the error of a job that was on a worker which died, whether or not it was to blame.
    """

    executor: Callable[[], Executor]
    size: Callable[[], int]
    crash: type[BaseException]


class _Pool(Settings):
    workers: Count | None


def workers_for(count: int | None, scheduler: Any) -> AbstractContextManager[Workers]:
    count = _Pool(workers=count).workers
    if count and scheduler is not None:
        raise ValueError("workers sets the local pool's size; with a scheduler, the cluster sets it")
    return local_workers(count) if scheduler is None else dask_workers(scheduler)


@contextmanager
def local_workers(count: int | None) -> Iterator[Workers]:
    """Loky, unlike multiprocessing, works from notebooks and from scripts with no `__main__` guard."""
    size = count or loky.cpu_count()
    pools: list[Any] = []

    def executor() -> Executor:
        pools[:] = [loky.get_reusable_executor(size, timeout=600, env=_ONE_THREAD, initializer=_follow_parent)]
        return pools[0]

    interrupted = True
    try:
        yield Workers(executor, lambda: size, BrokenExecutor)
        interrupted = False
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=interrupted)


def _follow_parent() -> None:
    """Ctrl-C reaches the whole process group; the study ends its workers itself, unless it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = psutil.Process().parent()

    def leave_with_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            while parent and parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(1)
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()


@contextmanager
def dask_workers(scheduler: Any) -> Iterator[Workers]:
    """`scheduler` is an address, a cluster or a Client. A Client is left open."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise ValueError("a scheduler needs Dask: install the package with its extra, as '.[dask]'") from None
    with ExitStack() as stack:
        client = scheduler
        if not isinstance(scheduler, Client):
            try:
                client = stack.enter_context(Client(scheduler, timeout=10, set_as_default=False))
            except OSError:
                raise ValueError(f"no Dask scheduler answers at {scheduler}") from None
        executor = client.get_executor(pure=False)
        stack.callback(executor.shutdown, wait=False)
        yield Workers(lambda: executor, lambda: max(1, sum(client.nthreads().values())), KilledWorker)


def run_jobs[Key](
    jobs: Callable[[], Iterable[tuple[Key, Job]]],
    workers: Workers,
    run: Callable[[Job], dict[str, bytes]] = run_job,
    ahead: int = 4,
) -> Iterator[tuple[Key, dict[str, bytes]]]:
    """Yields each job's files as it ends. `jobs()` gives those not yet sent, which may depend on the results so far.

    Only `ahead` jobs for each worker are out at once, so memory does not grow with their number.
    A crash takes other jobs down with it. Those then run one at a time, so only the culprit fails. Jobs that a
    cluster's restart cancels are sent again.
    """
    running: dict[Future[dict[str, bytes]], _Attempt[Key]] = {}
    suspects: list[_Attempt[Key]] = []

    def submit(attempt: _Attempt[Key]) -> None:
        try:
            running[workers.executor().submit(run, attempt.job)] = attempt
        except BrokenExecutor:
            suspects.append(attempt)

    while True:
        if suspects and not running:
            submit(suspects.pop()._replace(alone=True))
        elif not suspects and not any(attempt.alone for attempt in running.values()):
            for key, job in islice(jobs(), max(0, ahead * workers.size() - len(running))):
                submit(_Attempt(key, job))
        if not running and not suspects:
            return
        for future in wait(running, timeout=5, return_when=FIRST_COMPLETED).done:
            attempt = running.pop(future)
            error = CancelledError("the cluster cancelled it") if future.cancelled() else future.exception()
            if isinstance(error, CancelledError) and attempt.cancelled < _MOST_CANCELLATIONS:
                submit(attempt._replace(cancelled=attempt.cancelled + 1))
            elif isinstance(error, workers.crash) and not attempt.alone:
                suspects.append(attempt)
            else:
                yield attempt.key, failure_files(error) if error else future.result()
