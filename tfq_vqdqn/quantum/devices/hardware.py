"""Runs circuits on a Qiskit backend: announced, within a budget, and kept in a journal."""

import hashlib
import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.providers import BackendV2
from qiskit_ibm_runtime.exceptions import RuntimeJobNotFound

from tfq_vqdqn.common.forks import reentrant_lock
from tfq_vqdqn.quantum.devices.device_circuit import DeviceCircuit
from tfq_vqdqn.quantum.devices.journal import Journal, has_unfinished
from tfq_vqdqn.quantum.devices.options import DeviceOptions, Estimate
from tfq_vqdqn.quantum.devices.submission import (
    Counts,
    JobFailure,
    Rows,
    connection,
    estimated_seconds,
    has_failed,
    is_lost,
)

_CALIBRATION_SHOTS, _MOST_CALIBRATION_CIRCUITS = 4096, 16


# Whether the readout error must be measured, because mitigation needs it and the backend does not publish it.
Calibration = Literal["unneeded", "due", "done"]


class _Piece(NamedTuple):
    """One job: the circuits `first` onwards of a request, with some or all of their shots. The journal knows `name`."""

    name: str
    first: int
    work: list[Rows]
    shots: int

    @property
    def circuit_count(self) -> int:
        return sum(len(rows.values) for rows in self.work)

    @property
    def cost(self) -> int:
        return self.shots * self.circuit_count

    def is_answered_by(self, counts: list[Counts]) -> bool:
        return len(counts) == self.circuit_count and all(any(one.values()) for one in counts)


class _Started(NamedTuple):
    """A piece, its entry in the journal, and the backend's job unless that entry already has the counts."""

    piece: _Piece
    record: dict[str, Any]
    job: Any


class Hardware:
    """A backend with its budget and journal. It holds no credentials."""

    def __init__(self, backend: BackendV2, session: Any, budget: int, folder: Path) -> None:
        self.backend, self.budget, self._sent = backend, budget, 0
        self._connection, self._folder, self._lock = connection(backend, session), folder, reentrant_lock()
        self._journal: Journal | None = None
        self._unannounced: tuple[Estimate, int] | None = None
        self._calls, self._kind_of_call = 0, ""

    @property
    def spent(self) -> int:
        """The shots of every job that the backend took, failed or not, and a session's idle time as shots."""
        return self._sent + self._connection.idle_shots()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Device on a backend cannot be pickled or copied: each copy would spend the whole budget")

    @contextmanager
    def one_call(self, estimate: Estimate | None, shots: int) -> Iterator[None]:
        """A call within another shares its journal."""
        with self._lock:
            if estimate and not self._calls:
                self._kind_of_call = "one reading" if estimate.jobs == 1 and not estimate.bound else "many readings"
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
        calibration: Calibration,
    ) -> list[np.ndarray]:
        """For each circuit, [row of angles, outcome]. A calibration that is due goes into the same job."""
        shots = options.shots or 0
        work = [Rows(placed.physical, placed.parameter_values(angles)) for placed in circuits]
        repeats = np.zeros((min(math.ceil(_CALIBRATION_SHOTS / shots), _MOST_CALIBRATION_CIRCUITS), 0))
        calibrated = [] if calibration == "unneeded" else circuits
        probes = [Rows(self._preparing(bit, placed), repeats) for placed in calibrated for bit in (0, 1)]

        def plans(work: list[Rows], calibrates: bool, angles: np.ndarray) -> list[list[_Piece]]:
            # A request names the model, not the transpiled circuit, which a new calibration may move to other
            # qubits. Only mitigation depends on those.
            qubits = options.mitigate and [placed.physical_qubits for placed in circuits]
            backend = type(self.backend).__name__, self.backend.name
            return self._plans(repr((*backend, model, qubits, calibrates, angles.tobytes())), work, shots)

        # An earlier call may have sent these circuits with a calibration or without one, whatever is due now.
        plain, with_probes = plans(work, False, angles), plans(work + probes, True, angles) if probes else []
        choices = with_probes + plain if calibration == "due" else plain + with_probes
        with self.one_call(None if self._calls else Estimate(1, len(circuits) * len(angles)), shots):
            results = self._run(choices, generator)
            if calibration == "due" and len(results) == len(circuits) * len(angles):
                results += self._run(plans(probes, True, angles[:0]), generator)
        counts = iter(results)
        found = [np.array([_tally(next(counts), placed.bits) for _ in angles]) for placed in circuits]
        if len(results) > len(circuits) * len(angles):
            for placed in circuits:
                zeros, ones = (np.mean([_tally(next(counts), placed.bits) for _ in repeats], 0) for _ in range(2))
                placed.use_confusions(_confusions(zeros, ones, len(placed.bits)))
        return found

    def _preparing(self, bit: int, placed: DeviceCircuit) -> QuantumCircuit:
        """A circuit that sets every measured qubit to this bit, and reads them."""
        circuit = QuantumCircuit(len(placed.bits), placed.physical.num_clbits)
        if bit:
            circuit.x(circuit.qubits)
        circuit.measure(circuit.qubits, placed.bits)
        return transpile(
            circuit, target=self.backend.target, initial_layout=placed.physical_qubits, optimization_level=0
        )

    def _run(self, plans: list[list[_Piece]], generator: np.random.Generator) -> list[list[Counts]]:
        """Runs the plan that the journal has jobs of, or else the first. Gives each circuit's counts from each job."""
        journal = self._journal or Journal(self._folder, [plan[0].name for plan in plans], self._kind_of_call)
        self._journal = journal
        self._announce(journal)
        pieces = next((plan for plan in plans if any(journal.holds(piece.name) for piece in plan)), plans[0])
        earlier = [self._collect(piece, journal) for piece in pieces]
        self._check_budget(sum(piece.cost for piece, kept in zip(pieces, earlier, strict=True) if not kept), journal)
        found: list[list[Counts]] = [[] for _ in range(pieces[-1].first + pieces[-1].circuit_count)]
        started = [kept for kept in earlier if kept]
        try:
            for piece, kept in zip(pieces, earlier, strict=True):
                seed = int(generator.integers(2**31))  # also for a kept job, so that later ones get the same seeds
                if not kept:
                    started.append(self._send(piece, journal, seed))
            for piece, record, job in started:
                if job:
                    self._wait(piece, record, job, journal)
                for circuit, counts in zip(found[piece.first :], record["counts"], strict=False):
                    circuit.append(counts)
        except KeyboardInterrupt:
            for _, record, job in started:
                if job and "counts" not in record:
                    with suppress(Exception):  # too late to cancel, so it stays to be collected
                        if job.cancel() is not False:
                            journal.add_outcome(record, failure="cancelled")
                            _say(f"cancelled job {record['job']}")
            raise
        return found

    def _plans(self, request: str, work: list[Rows], shots: int) -> list[list[_Piece]]:
        """The ways to split a request into jobs, best first.

        Older journals hold jobs that were split at the published limit on shots, even where a backend takes more.
        """
        allowed, published = (min(shots, n) for n in (self._connection.most_shots, self._connection.published_shots))
        at_published = list(self._split(request, work, shots, published))
        if allowed == published:
            return [at_published]
        return [list(self._split(f"{request} in parts of {allowed}", work, shots, allowed)), at_published]

    def _split(self, request: str, work: list[Rows], shots: int, most_shots: int) -> Iterator[_Piece]:
        starts = np.cumsum([0, *(len(rows.values) for rows in work)]).tolist()
        numbers = itertools.count()
        for sent in range(0, shots, most_shots):
            part = min(most_shots, shots - sent)
            size = self._connection.most_circuits(part)
            for first in range(0, starts[-1], size):
                cuts = [slice(max(0, first - start), max(0, first + size - start)) for start in starts]
                chosen = [Rows(rows.circuit, rows.values[cut]) for rows, cut in zip(work, cuts, strict=False)]
                name = _digest((request, shots, next(numbers)))
                yield _Piece(name, first, [rows for rows in chosen if len(rows.values)], part)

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
        if self._connection.billed_session():
            plan += ", and the session's idle time counts against the budget too"
        spent = self.spent
        if total > kept and spent + total - kept > self.budget:
            raise ValueError(
                f"this takes {plan}. That is past the budget of {self.budget:,} shots ({spent:,} spent), "
                f"so nothing was sent: raise Device(..., budget=). {estimate.tip}".rstrip()
            )
        _say(f"This takes {plan}. Jobs and counts are kept in {self._folder}. {estimate.tip}".rstrip())

    def _check_budget(self, cost: int, journal: Journal) -> None:
        spent = self.spent
        if cost and spent + cost > self.budget:
            idle = f", {spent - self._sent:,} of them as a session's idle time" if spent > self._sent else ""
            raise ValueError(
                f"{cost:,} more shots would pass the budget of {self.budget:,} ({spent:,} spent{idle}), so they were "
                f"not sent. What was measured is kept in {journal.path}: repeat the call with a larger "
                "Device(..., budget=) to go on without paying for it again"
            )

    def _collect(self, piece: _Piece, journal: Journal) -> _Started | None:
        """An earlier call's job for this piece. One that cannot give its counts is struck off, to be sent again."""
        record = journal.collect(piece.name)
        if record is None:
            return None
        job = None
        if "counts" not in record:
            try:
                job = self._connection.find(record["job"])
            except Exception as error:
                if not is_lost(error):
                    raise
        if (job and not has_failed(job)) or piece.is_answered_by(record.get("counts", [])):
            _say(f"collecting job {record['job']} from an earlier call")
            return _Started(piece, record, job)
        _say(f"job {record['job']} from an earlier call has no counts on {self.backend.name}: it must be sent again")
        journal.add_outcome(record, failure="lost")
        return None

    def _send(self, piece: _Piece, journal: Journal, seed: int) -> _Started:
        job = self._connection.send(piece.work, piece.shots, seed)
        self._sent += piece.cost
        record = journal.add_job(piece.name, job.job_id(), self.backend.name, piece.cost)
        _say(
            f"job {job.job_id()}: sent {piece.circuit_count:,} circuit(s) × {piece.shots:,} shots to "
            f"{self.backend.name}; {self.spent:,} of {self.budget:,} budgeted"
        )
        return _Started(piece, record, job)

    def _wait(self, piece: _Piece, record: dict[str, Any], job: Any, journal: Journal) -> None:
        try:
            counts = self._connection.counts(job)
            if not piece.is_answered_by(counts):
                raise JobFailure(f"its result does not hold counts for its {piece.circuit_count} circuit(s)")
        except Exception as error:
            if not (isinstance(error, JobFailure | RuntimeJobNotFound) or has_failed(job)):
                error.add_note(f"Job {record['job']} may still be running: repeat the call to collect it.")
                raise
            journal.add_outcome(record, failure=str(error))
            raise ValueError(
                f"job {record['job']} failed on {self.backend.name}: {error}. Repeating the call sends it again"
            ) from error
        journal.add_outcome(record, counts=[{key: int(count) for key, count in one.items()} for one in counts])


def _confusions(zeros: np.ndarray, ones: np.ndarray, bit_count: int) -> list[np.ndarray]:
    """Each bit's probabilities [seen, true], from the outcomes' frequencies with all qubits at 0 and all at 1."""
    is_set = (np.arange(len(zeros)) >> np.arange(bit_count)[:, None]) & 1
    seen_as_one = np.column_stack([is_set @ zeros, is_set @ ones])
    return [np.stack([1 - row, row]) for row in seen_as_one]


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
