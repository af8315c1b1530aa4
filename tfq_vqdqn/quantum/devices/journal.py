"""Keeps one call's jobs on disk, so that repeating a call which broke off pays for nothing twice.

A journal has a line of JSON for each job that is sent, and another when its counts arrive or it fails. A call that
comes to its end uses up its jobs, so no later call is answered from their counts. The journal is then finished, unless
it still holds jobs that another call has paid for.
"""

import json
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

_UNFINISHED = ".unfinished.jsonl"


def has_unfinished(folder: Path) -> bool:
    return any(folder.glob(f"*{_UNFINISHED}"))


def _read(path: Path) -> list[dict[str, Any]]:
    """Each job, with its lines merged."""
    jobs: dict[int, dict[str, Any]] = defaultdict(dict)
    with suppress(FileNotFoundError):  # another process has just finished it
        for line in path.read_text(encoding="utf-8").splitlines():
            with suppress(json.JSONDecodeError):  # a crash cut this line short
                entry = json.loads(line)
                jobs[entry["number"]] |= entry
    return list(jobs.values())


class Journal:
    """Takes up an unfinished journal of a like call, if no living process holds it, or else starts a new one.

    Args:
        first_requests: The names under which the call's first job may have been sent. A new journal takes the first.
        kind: Tells apart calls that can begin with the same job, such as a prediction and an evaluation.
    """

    def __init__(self, folder: Path, first_requests: Sequence[str], kind: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        new = folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}-{first_requests[0]}{_UNFINISHED}"
        earlier = {path for request in first_requests for path in folder.glob(f"*-{request}{_UNFINISHED}")}
        alike = [path for path in earlier if all(job.get("call", kind) == kind for job in _read(path))]
        for self.path in [*sorted(alike, reverse=True), new]:
            self._lock = FileLock(self.path.with_suffix(".lock"), timeout=0, thread_local=False)
            with suppress(Timeout):
                self._lock.acquire()
                break
        self.path.touch()
        jobs = _read(self.path)
        self._kind, self._last_number = kind, max((job["number"] for job in jobs), default=0)
        self._used: list[dict[str, Any]] = []
        self._earlier: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for job in jobs:
            if "request" in job and "failure" not in job and "used" not in job:
                self._earlier[job["request"]].append(job)

    @property
    def shots_to_collect(self) -> int:
        return sum(job["shots"] for jobs in self._earlier.values() for job in jobs)

    def holds(self, request: str) -> bool:
        return bool(self._earlier.get(request))

    def collect(self, request: str) -> dict[str, Any] | None:
        """The next earlier job for this request. Each is handed out once."""
        if not self.holds(request):
            return None
        self._used.append(self._earlier[request].pop(0))
        return self._used[-1]

    def add_job(self, request: str, job_id: str, backend: str, shots: int) -> dict[str, Any]:
        self._last_number += 1
        job = {"number": self._last_number, "request": request, "job": job_id, "backend": backend, "shots": shots}
        self._write(job | {"call": self._kind})
        self._used.append(job)
        return job

    def add_outcome(self, job: dict[str, Any], **outcome: Any) -> None:
        job |= outcome
        self._write({"number": job["number"], **outcome})

    def close(self, finished: bool) -> None:
        if not self._last_number:
            self.path.unlink()
        elif finished and self.shots_to_collect:
            for job in self._used:
                self.add_outcome(job, used=True)
        elif finished:
            self.path.rename(self.path.with_name(self.path.name.replace(_UNFINISHED, ".jsonl")))
        self._lock.release()
        with suppress(OSError):
            os.unlink(self._lock.lock_file)

    def _write(self, entry: dict[str, Any]) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(f"\n{json.dumps(entry)}")
            file.flush()
            os.fsync(file.fileno())
