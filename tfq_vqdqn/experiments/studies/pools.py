"""Runs a study's jobs on a process pool or on Dask, through `concurrent.futures`."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import loky
import psutil

from tfq_vqdqn.common.garbage import collect_garbage_less_often
from tfq_vqdqn.common.settings import Count, Settings
from tfq_vqdqn.experiments.studies.worker import Job, failure_files, load_libraries, run_job

_WORKER_ENVIRONMENT = {
    # The runs already fill the cores, so each gets one thread.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "RAYON_NUM_THREADS": "1",
    # Loky replaces a worker that grows by this many bytes after its first job. Loading TensorFlow exceeds its default.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1.5e9",
}
_MOST_CANCELLATIONS = 10


class _Attempt[Key](NamedTuple):
    """A job that has been sent. `alone` says that no other runs beside it, so a crash is its own."""

    key: Key
    job: Job
    alone: bool = False
    cancelled: int = 0


class Workers(NamedTuple):
    """Where jobs run.

    Attributes:
        executor: Gives an executor that works, also after a crash.
        size: Gives the number of jobs that can run at once, which may change, as on a growing cluster.
        crash: The error of a job that was on a worker which died, whether or not that job was to blame.
        are_local: Whether they are new processes on this machine.
    """

    executor: Callable[[], Executor]
    size: Callable[[], int]
    crash: type[BaseException]
    are_local: bool = False

    def warm_up(self) -> None:
        """Has local workers load their libraries now. One stays free to check the study meanwhile."""
        if self.are_local:
            for _ in range(self.size() - 1):
                self.executor().submit(load_libraries)


class _Pool(Settings):
    workers: Count | None


def workers_for(count: int | None, scheduler: Any, runs: int | None = None) -> AbstractContextManager[Workers]:
    """Dask's workers if there is a scheduler. Else `count` processes or one for each core, but no more than `runs`."""
    count = _Pool(workers=count).workers
    if scheduler is None:
        count = count or loky.cpu_count()
        return local_workers(min(count, runs or count))
    if count:
        raise ValueError("workers sets the local pool's size; with a scheduler, the cluster sets it")
    return dask_workers(scheduler)


@contextmanager
def local_workers(count: int) -> Iterator[Workers]:
    with _ProcessPool(count) as pool:
        yield Workers(lambda: pool, lambda: count, BrokenExecutor, are_local=True)


class _ProcessPool(Executor):
    """Processes of the study's own, which are replaced after a crash.

    Loky, unlike multiprocessing, works from notebooks and from scripts with no `__main__` guard. Its reusable
    executor is not used, because the caller may be using it too.
    """

    def __init__(self, size: int) -> None:
        self._start = partial(loky.ProcessPoolExecutor, size, env=_WORKER_ENVIRONMENT, initializer=_set_up_worker)
        self._pool = self._start()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        try:
            return self._pool.submit(function, *arguments, **options)
        except BrokenExecutor:
            self.shutdown()
            self._pool = self._start()
            return self._pool.submit(function, *arguments, **options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Kills the workers: they hold no results, and TensorFlow is slow to unload."""
        self._pool.shutdown(kill_workers=True)


def _set_up_worker() -> None:
    collect_garbage_less_often()
    # Ctrl-C reaches the whole process group, and the study ends its workers itself.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with, args=[psutil.Process().parent()], daemon=True).start()


def _exit_with(parent: psutil.Process | None) -> None:
    """So that a study that is killed leaves no workers behind."""
    with suppress(psutil.NoSuchProcess):
        while parent and parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)
    os._exit(1)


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
        try:
            yield Workers(lambda: executor, lambda: max(1, sum(client.nthreads().values())), KilledWorker)
        except Exception as error:
            if client.status == "running" and client.scheduler_comm and not client.scheduler_comm.closed():
                raise
            raise ValueError(
                "the Dask scheduler no longer answers. Finished runs are stored: run the same command again to go on"
            ) from error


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
