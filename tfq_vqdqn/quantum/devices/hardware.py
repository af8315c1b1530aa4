"""Runs circuits on a Qiskit backend: announced, within a budget, and kept in a journal."""

import hashlib
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.providers import BackendV2

from tfq_vqdqn.common.forks import reentrant_lock
from tfq_vqdqn.quantum.devices.device_circuit import DeviceCircuit
from tfq_vqdqn.quantum.devices.journal import Journal, has_unfinished
from tfq_vqdqn.quantum.devices.options import DeviceOptions, Estimate
from tfq_vqdqn.quantum.devices.submission import Counts, JobFailure, Rows, connection, estimated_seconds, has_failed

_CALIBRATION_SHOTS, _MOST_CALIBRATION_CIRCUITS = 4096, 16


class _Piece(NamedTuple):
    """One job: the circuits `first` onwards of a request, with some or all of their shots."""

    first: int
    work: list[Rows]
    shots: int

    @property
    def cost(self) -> int:
        return self.shots * sum(len(rows.values) for rows in self.work)


class Hardware:
    """`spent` counts the shots of every job that the backend took and did not fail. It holds no credentials."""

    def __init__(self, backend: BackendV2, session: Any, budget: int, folder: Path) -> None:
        self.backend, self.budget, self.spent = backend, budget, 0
        self._connection, self._folder, self._lock = connection(backend, session), folder, reentrant_lock()
        self._journal: Journal | None = None
        self._unannounced: tuple[Estimate, int] | None = None
        self._calls = 0

    @contextmanager
    def one_call(self, estimate: Estimate | None, shots: int) -> Iterator[None]:
        """A call within another shares its journal."""
        with self._lock:
            self._calls, finished = self._calls + 1, False
            self._unannounced = self._unannounced or (estimate and (estimate, shots))
            try:
                if not has_unfinished(self._folder):  # else the first request tells what is already paid for
                    self._announce(self._journal)
                yield
                finished = True
            finally:
                self._calls, self._unannounced = self._calls - 1, None
                if self._journal and not self._calls:
                    self._journal.close(finished)
                    self._journal = None

    def frequencies(
        self,
        model: str,
        circuits: Sequence[DeviceCircuit],
        angles: np.ndarray,
        options: DeviceOptions,
        generator: np.random.Generator,
        calibrate: bool,
    ) -> list[np.ndarray]:
        """For each circuit, [row of angles, outcome]. `calibrate` also measures the circuits' readout error."""
        shots = options.shots or 0
        work = [Rows(placed.physical, placed.parameter_values(angles)) for placed in circuits]
        if calibrate:
            repeats = np.zeros((min(math.ceil(_CALIBRATION_SHOTS / shots), _MOST_CALIBRATION_CIRCUITS), 0))
            work += [Rows(self._preparing(bit, placed), repeats) for placed in circuits for bit in (0, 1)]
        # Not the transpiled circuit, which a new calibration may move. Only mitigation depends on its qubits.
        qubits = options.mitigate and [placed.physical_qubits for placed in circuits]
        request = repr((type(self.backend).__name__, self.backend.name, model, qubits, calibrate, angles.tobytes()))
        with self.one_call(None if self._calls else Estimate(1, len(circuits) * len(angles)), shots):
            counts = iter(self._run(request, work, shots, generator))
        found = [[_tally(next(counts), placed.bits) for _ in angles] for placed in circuits]
        for placed in circuits if calibrate else ():
            zeros, ones = (np.mean([_tally(next(counts), placed.bits) for _ in repeats], 0) for _ in range(2))
            seen_one = np.arange(len(zeros)) >> np.arange(len(placed.bits))[:, None] & 1
            chances = np.column_stack([seen_one @ zeros, seen_one @ ones])
            placed.use_confusions([np.stack([1 - chance, chance]) for chance in chances])
        return [np.array(rows) for rows in found]

    def _preparing(self, bit: int, placed: DeviceCircuit) -> QuantumCircuit:
        circuit = QuantumCircuit(len(placed.bits), placed.physical.num_clbits)
        if bit:
            circuit.x(circuit.qubits)
        circuit.measure(circuit.qubits, placed.bits)
        return transpile(
            circuit, target=self.backend.target, initial_layout=placed.physical_qubits, optimization_level=0
        )

    def _run(self, request: str, work: list[Rows], shots: int, generator: np.random.Generator) -> list[list[Counts]]:
        """For each circuit, the counts from each job that ran it."""
        pieces = list(self._split(work, shots))
        names = [_digest((request, shots, number)) for number in range(len(pieces))]
        journal = self._journal = self._journal or Journal(self._folder, names[0])
        self._announce(journal)
        records = [journal.collect(name) for name in names]
        self._check_budget(
            sum(piece.cost for piece, record in zip(pieces, records, strict=True) if not record), journal
        )
        found: list[list[Counts]] = [[] for rows in work for _ in rows.values]
        waiting: list[tuple[_Piece, dict[str, Any], Any, int]] = []
        try:
            for piece, name, record in zip(pieces, names, records, strict=True):
                waiting.append((piece, *self._start(piece, name, record, journal, int(generator.integers(2**31)))))
            for piece, record, job, paid in waiting:
                if job:
                    self._wait(job, record, paid, journal)
                for circuit, counts in zip(found[piece.first :], record["counts"], strict=False):
                    circuit.append(counts)
        except KeyboardInterrupt:
            for _, record, job, _ in waiting:
                if job and "counts" not in record:
                    with suppress(Exception):  # too late to cancel, so it stays to be collected
                        if job.cancel() is not False:
                            journal.add_outcome(record, failure="cancelled")
                            _say(f"cancelled job {record['job']}")
            raise
        return found

    def _split(self, work: list[Rows], shots: int) -> Iterator[_Piece]:
        starts = np.cumsum([0, *(len(rows.values) for rows in work)]).tolist()
        for sent in range(0, shots, self._connection.most_shots):
            part = min(self._connection.most_shots, shots - sent)
            size = self._connection.most_circuits(part)
            for first in range(0, starts[-1], size):
                cuts = [slice(max(0, first - start), max(0, first + size - start)) for start in starts]
                chosen = [Rows(rows.circuit, rows.values[cut]) for rows, cut in zip(work, cuts, strict=False)]
                yield _Piece(first, [rows for rows in chosen if len(rows.values)], part)

    def _announce(self, journal: Journal | None) -> None:
        if not self._unannounced:
            return
        (estimate, shots), self._unannounced = self._unannounced, None
        total, part = estimate.circuits * shots, min(shots, self._connection.most_shots)
        pieces = math.ceil(estimate.circuits / estimate.jobs / self._connection.most_circuits(part))
        jobs, kept = (
            estimate.jobs * pieces * math.ceil(shots / part),
            min(total, journal.shots_to_collect if journal else 0),
        )
        seconds = estimated_seconds(jobs, total)
        plan = (
            f"{estimate.bound}{jobs:,} job(s), {total:,} shots and an estimated {seconds:,.0f} s on {self.backend.name}"
        )
        plan += f", of which {kept:,} shots are already paid for" if kept else ""
        if self.spent + total - kept > self.budget:
            raise ValueError(
                f"this takes {plan}. That is past the budget of {self.budget:,} shots ({self.spent:,} spent), "
                f"so nothing was sent: raise Device(..., budget=). {estimate.tip}".rstrip()
            )
        _say(f"This takes {plan}. Jobs and counts are kept in {self._folder}. {estimate.tip}".rstrip())

    def _check_budget(self, cost: int, journal: Journal) -> None:
        if self.spent + cost > self.budget:
            raise ValueError(
                f"{cost:,} more shots would pass the budget of {self.budget:,} ({self.spent:,} spent), so they were "
                f"not sent. What was measured is kept in {journal.path}: repeat the call with a larger "
                "Device(..., budget=) to go on without paying for it again"
            )

    def _start(
        self, piece: _Piece, name: str, record: dict[str, Any] | None, journal: Journal, seed: int
    ) -> tuple[dict[str, Any], Any, int]:
        """The job's record, the job unless its counts are there, and the shots that it has just cost."""
        if record:
            job = None if "counts" in record else self._connection.find(record["job"])
            if job or "counts" in record:
                _say(f"collecting job {record['job']} from an earlier call")
                return record, job, 0
            if not self._connection.is_local:
                raise ValueError(
                    f"job {record['job']} was sent by an earlier call, and {self.backend.name} cannot look it up: "
                    f"to pay for it again, delete its line from {journal.path}"
                )
            journal.add_outcome(record, failure="ended with its process")
            self._check_budget(piece.cost, journal)
        job = self._connection.send(piece.work, piece.shots, seed)
        self.spent += piece.cost
        _say(
            f"job {job.job_id()}: sent {piece.cost // piece.shots:,} circuit(s) × {piece.shots:,} shots to "
            f"{self.backend.name}; {self.spent:,} of {self.budget:,} budgeted"
        )
        return journal.add_job(name, job.job_id(), self.backend.name, piece.cost), job, piece.cost

    def _wait(self, job: Any, record: dict[str, Any], paid: int, journal: Journal) -> None:
        try:
            counts = self._connection.counts(job)
        except Exception as error:
            if not isinstance(error, JobFailure) and not has_failed(job):
                error.add_note(f"Job {record['job']} may still be running: repeat the call to collect it.")
                raise
            self.spent -= paid
            journal.add_outcome(record, failure=str(error))
            raise ValueError(f"job {record['job']} failed on {self.backend.name}: {error}") from error
        journal.add_outcome(record, counts=[{key: int(count) for key, count in one.items()} for one in counts])


def _tally(parts: list[Counts], bits: list[int]) -> np.ndarray:
    """The frequency of each outcome on these classical bits."""
    tally = np.zeros(2 ** len(bits))
    for counts in parts:
        for key, count in counts.items():
            tally[sum(int(key[-1 - bit]) << place for place, bit in enumerate(bits))] += count
    return tally / tally.sum()


def _digest(request: Any) -> str:
    return hashlib.blake2b(repr(request).encode(), digest_size=8).hexdigest()


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
