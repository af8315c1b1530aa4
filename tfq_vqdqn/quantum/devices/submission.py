"""Sends circuits to the backend that was given, and reads their counts.

IBM's runtime would simulate any other backend in Aer without a word, so those are sent to their own `run`.
"""

from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.providers import BackendV2
from qiskit_ibm_runtime import Batch, IBMBackend, SamplerV2, Session

from tfq_vqdqn.quantum.devices.aer_internals import open_session

MAX_IBM_SHOTS = 10_000_000
# IBM bills time.
_SECONDS_A_JOB, _SECONDS_A_SHOT = 2.0, 0.00035

Counts = dict[str, int]


class Rows(NamedTuple):
    """A transpiled circuit, to run once for each row of parameter values."""

    circuit: QuantumCircuit
    values: np.ndarray


def estimated_seconds(jobs: int, shots: int) -> float:
    return jobs * _SECONDS_A_JOB + shots * _SECONDS_A_SHOT


def has_failed(job: Any) -> bool:
    try:
        status = job.status()
    except Exception:  # unreachable is not failed
        return False
    return getattr(status, "name", status) in ("ERROR", "CANCELLED")


class JobFailure(Exception):
    """The job will never give its counts."""


def is_lost(error: Exception) -> bool:
    """Whether a backend's error says that it does not know a job. Vendors share no class for that."""
    return isinstance(error, KeyError) or "JobNotFound" in type(error).__name__


class AnyBackend:
    """`most_shots` is the limit for one circuit in one job, and `published_shots` what the backend says of that."""

    def __init__(self, backend: BackendV2) -> None:
        self.backend = backend
        self.is_local = "seed_simulator" in backend.options
        configuration = backend.configuration() if hasattr(backend, "configuration") else None
        allowed = backend.options.validator.get("shots")
        limits = [getattr(configuration, "max_shots", None), allowed[1] if isinstance(allowed, tuple) else None]
        self.most_shots = self.published_shots = int(min(filter(None, [*limits, MAX_IBM_SHOTS])))

    def most_circuits(self, shots: int) -> int:
        """In one job."""
        return min(self.backend.max_circuits or MAX_IBM_SHOTS, MAX_IBM_SHOTS // shots)

    def send(self, work: Sequence[Rows], shots: int, seed: int) -> Any:
        circuits = [rows.circuit.assign_parameters(values) for rows in work for values in rows.values]
        return self.backend.run(circuits, shots=shots, **({"seed_simulator": seed} if self.is_local else {}))

    def counts(self, job: Any) -> list[Counts]:
        result = job.result()
        if result is None:
            raise JobFailure("it gave no result")
        if not result.success:
            raise JobFailure(result.status)
        return [result.get_counts(number) for number in range(len(result.results))]

    def find(self, job_id: str) -> Any:
        """The job, or None if this backend cannot look one up."""
        for holder in (self.backend, self.backend.provider):
            if hasattr(holder, "retrieve_job"):
                return holder.retrieve_job(job_id)
        return None

    def billed_session(self) -> Session | None:
        """The session that jobs now join, if its idle time is charged too."""
        return None

    def idle_shots(self) -> int:
        """The time that such sessions have been charged beyond their jobs' own, as the shots that would fill it."""
        return 0


class IBM(AnyBackend):
    def __init__(self, backend: IBMBackend, session: Session | None) -> None:
        super().__init__(backend)
        self._session, self.is_local = session, False
        self.most_shots = MAX_IBM_SHOTS  # IBM still publishes max_shots, but no longer enforces it
        # For each session: the seconds that its jobs should take, and the idle seconds when it was last asked.
        self._busy_seconds: dict[Session, float] = {}
        self._idle_seconds: dict[Session, float] = {}

    def most_circuits(self, shots: int) -> int:
        return MAX_IBM_SHOTS // shots

    def send(self, work: Sequence[Rows], shots: int, seed: int) -> Any:
        """The sampler joins a session that is open in the calling thread."""
        pubs: list[tuple[QuantumCircuit, np.ndarray]] = []
        for circuit, values in work:  # a circuit without parameters would run once, however many rows it has
            pubs += [(circuit, values)] if circuit.num_parameters else [(circuit, row) for row in values]
        job = SamplerV2(mode=self._session or self.backend).run(pubs, shots=shots)
        if session := self.billed_session():
            seconds = estimated_seconds(1, shots * sum(len(rows.values) for rows in work))
            self._busy_seconds[session] = self._busy_seconds.get(session, 0) + seconds
        return job

    def counts(self, job: Any) -> list[Counts]:
        samples = [result.join_data() for result in job.result() or ()]
        return [bits.get_counts(row) for bits in samples for row in np.ndindex(bits.shape)]

    def find(self, job_id: str) -> Any:
        return self.backend.service.job(job_id)

    def billed_session(self) -> Session | None:
        session = self._session or open_session()
        return None if isinstance(session, Batch) else session

    def idle_shots(self) -> int:
        if session := self.billed_session():
            with suppress(Exception):  # out of reach, so the last figure stands
                if isinstance(charged := session.usage(), Real):
                    self._idle_seconds[session] = max(0, float(charged) - self._busy_seconds.get(session, 0))
        return round(sum(self._idle_seconds.values()) / _SECONDS_A_SHOT)


def connection(backend: BackendV2, session: Session | None) -> AnyBackend:
    return IBM(backend, session) if isinstance(backend, IBMBackend) else AnyBackend(backend)
