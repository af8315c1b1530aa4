"""Keeps one call's jobs on disk, so that repeating a call which broke off pays for nothing twice.

A journal has a line of JSON for each job that is sent, and another when its counts arrive or it fails. Only an
unfinished journal is taken up again: a call that came to its end is never answered from old counts.
"""

import json
import os
import time
import uuid
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

_UNFINISHED = ".unfinished.jsonl"


def has_unfinished(folder: Path) -> bool:
    return any(folder.glob(f"*{_UNFINISHED}"))


class Journal:
    """Takes up the unfinished journal that began with the same request, if no living process holds it."""

    def __init__(self, folder: Path, first_request: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        new = folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}-{first_request}{_UNFINISHED}"
        for self.path in [*sorted(folder.glob(f"*-{first_request}{_UNFINISHED}"), reverse=True), new]:
            self._lock = FileLock(self.path.with_suffix(".lock"), timeout=0, thread_local=False)
            with suppress(Timeout):
                self._lock.acquire()
                break
        jobs: dict[int, dict[str, Any]] = defaultdict(dict)
        self.path.touch()
        for line in self.path.read_text(encoding="utf-8").splitlines():
            with suppress(json.JSONDecodeError):  # a crash cut this line short
                entry = json.loads(line)
                jobs[entry["number"]] |= entry
        self._numbered = max(jobs, default=0)
        self._earlier: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for job in jobs.values():
            if "failure" not in job:
                self._earlier[job["request"]].append(job)

    @property
    def shots_to_collect(self) -> int:
        return sum(job["shots"] for jobs in self._earlier.values() for job in jobs)

    def collect(self, request: str) -> dict[str, Any] | None:
        """The next earlier job for this request. Each is handed out once."""
        return self._earlier[request].pop(0) if self._earlier.get(request) else None

    def add_job(self, request: str, job_id: str, backend: str, shots: int) -> dict[str, Any]:
        self._numbered += 1
        job = {"number": self._numbered, "request": request, "job": job_id, "backend": backend, "shots": shots}
        self._write(job)
        return job

    def add_outcome(self, job: dict[str, Any], **outcome: Any) -> None:
        job |= outcome
        self._write({"number": job["number"], **outcome})

    def close(self, finished: bool) -> None:
        if not self._numbered:
            self.path.unlink()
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
