"""A circuit's gradient variance, entanglement and expressibility, from samples of its angles or its inputs."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any

import cirq
import numpy as np
from pydantic import Field
from scipy.special import xlogy

from tfq_vqdqn.common.display import Rows, Summarised
from tfq_vqdqn.common.settings import Count, Settings, Whole
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.quantum.function import QuantumFunction
from tfq_vqdqn.quantum.simulator.simulation import Simulation
from tfq_vqdqn.quantum.simulator.stages import Circuit

QUANTITIES = ("gradient_variance", "entanglement", "expressibility")
_CHUNK, _RESAMPLES, _IDLE_SAMPLES = 1024, 200, 64
# As a share of the largest gradient: above float32's rounding, and far below any barren plateau that the kernels hold.
_IDLE_GRADIENT = 2e-5


class Sampling(Settings):
    samples: Annotated[Count, Field(ge=10, le=10**7)]
    seed: Whole
    bins: Annotated[Count, Field(ge=2, le=10**5)] = 75


@dataclass(frozen=True, repr=False)
class Analysis(Summarised):
    """Each `*_error` is the standard error of sampling.

    Attributes:
        gradient_variance: The variance of a readout's derivative for an angle, averaged over angles and readouts.
        entanglement: The mean Meyer-Wallach measure: 0 for product states, and at most 1.
        expressibility: The KL divergence of pairs' fidelities from those of Haar-random states. Less is more.
        idle_angles: The names of those that affect no output, whatever the other weights and the inputs.
    """

    qubits: int
    angles: int
    samples: int
    gradient_variance: float
    gradient_variance_error: float
    entanglement: float
    entanglement_error: float
    expressibility: float
    expressibility_error: float
    idle_angles: list[str]

    def described(self) -> tuple[str, Rows]:
        rows = [
            (name.replace("_", " "), f"{getattr(self, name):.4g} ± {getattr(self, f'{name}_error'):.2g}")
            for name in QUANTITIES
        ]
        idle = "idle angles", ", ".join(self.idle_angles) or "none"
        title = f"{self.angles} angles on {self.qubits} qubits, over {self.samples:,} samples"
        return title, [("quantity", "value ± standard error"), *rows, idle]


@dataclass(frozen=True, repr=False)
class CombinedAnalysis(Analysis):
    """Of a model with several circuits. The quantities are means over them, and `qubits` is that of the widest.

    Attributes:
        circuits: The analysis of each, by its layer's name.
    """

    circuits: dict[str, Analysis]

    @classmethod
    def of(cls, circuits: dict[str, Analysis]) -> "CombinedAnalysis":
        """The circuits' samples share a seed, so their errors are averaged, which holds however they correlate."""
        parts = list(circuits.values())
        names = [*QUANTITIES, *(f"{name}_error" for name in QUANTITIES)]
        return cls(
            qubits=max(part.qubits for part in parts),
            angles=sum(part.angles for part in parts),
            samples=parts[0].samples,
            idle_angles=[f"{layer}/{angle}" for layer, part in circuits.items() for angle in part.idle_angles],
            circuits=circuits,
            **{name: float(np.mean([getattr(part, name) for part in parts])) for name in names},
        )

    def described(self) -> tuple[str, Rows]:
        tables = [list(analysis.described()[1])[1:] for analysis in self.circuits.values()]
        rows = [(cells[0][0], *(cell[1] for cell in cells)) for cells in zip(*tables, strict=True)]
        title = f"{self.angles} angles in {len(self.circuits)} circuits, over {self.samples:,} samples"
        return title, [("value ± standard error", *self.circuits), *rows]


class Probe:
    """A circuit whose every symbol is a column of the samples, so that each sample has weights of its own."""

    def __init__(self, circuit: VariationalCircuit) -> None:
        in_gates = cirq.parameter_names(circuit.circuit)
        self.circuit, self.names = circuit, [*circuit.symbols, *circuit.inputs, *circuit.bits]
        self.angles = [column for column, name in enumerate(circuit.symbols) if name in in_gates]
        if not self.angles:
            raise ValueError("the circuit has no trainable angle to analyse")
        gates = map(cirq.parameter_names, circuit.circuit.all_operations())
        beside_angles = {name for names in gates if names & set(circuit.symbols) for name in names}
        in_readouts = {name for one in circuit.observables for s in one for name in cirq.parameter_names(s.coefficient)}
        # At 0, these would switch off the angles that they multiply, or a readout.
        factors = circuit.inputs.keys() & (beside_angles | in_readouts)
        self.factors = [column for column, name in enumerate(self.names) if name in factors]
        self._readouts = self._function(circuit.observables, self.names)
        self._in_gates = [column for column, name in enumerate(self.names) if name in in_gates]
        bloch = [pauli(qubit) for qubit in circuit.qubits for pauli in (cirq.X, cirq.Y, cirq.Z)]
        self._bloch = self._function(bloch, [self.names[column] for column in self._in_gates])
        # Fidelities need whole states, which a QuantumFunction does not give.
        stage = Circuit(self._bloch.circuit, np.zeros(1, int))
        self._states = Simulation([stage], len(self._in_gates), np.ones(1, np.float32))

    def columns(self, weights: np.ndarray, features: np.ndarray) -> np.ndarray:
        """From weights as `AngleTable` numbers them, and rows of features."""
        weight, feature = np.array([self.circuit.sources[name] for name in self.names]).T
        return (weights[weight] * np.pad(features, [(0, 0), (1, 0)], constant_values=1)[:, feature]).astype(np.float32)

    def gradients(self, columns: np.ndarray, readout: int) -> np.ndarray:
        """[sample, angle], for one readout."""
        cotangent = np.zeros((len(columns), self._readouts.output_count), np.float32)
        cotangent[:, readout] = 1
        return self._readouts.vjp((), columns, cotangent)[1][:, self.angles].astype(float)

    def entanglement(self, columns: np.ndarray) -> np.ndarray:
        """A qubit's purity is (1 + r²) / 2, for the length r of its Bloch vector."""
        squares = self._bloch((), columns[:, self._in_gates]).astype(float) ** 2
        return np.asarray(np.clip(1 - squares.sum(1) / len(self.circuit.qubits), 0, 1))

    def fidelities(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self._states.fidelities(first[:, self._in_gates], second[:, self._in_gates])

    def _function(self, observables: list[Any], names: list[str]) -> QuantumFunction:
        circuit = self.circuit
        return QuantumFunction(
            VariationalCircuit(circuit.circuit, observables, names, qubits=circuit.qubits, unused_symbols=names)
        )


def describe(circuit: VariationalCircuit, weights: np.ndarray, inputs: np.ndarray | None, asked: Sampling) -> Analysis:
    """Over uniform angles at fixed inputs; or, with `inputs`, over those rows at the given weights."""
    probe, generator = _probe(circuit), np.random.default_rng(asked.seed)

    def draw(count: int) -> np.ndarray:
        if inputs is not None:
            return probe.columns(weights, inputs[generator.integers(len(inputs), size=count)])
        columns = probe.columns(weights, np.zeros((count, circuit.feature_count)))
        columns[:, probe.factors] = 1
        columns[:, probe.angles] = generator.uniform(0, 2 * np.pi, (count, len(probe.angles)))
        return columns

    parts: list[tuple[np.ndarray, ...]] = []
    for start in range(0, asked.samples, _CHUNK):
        count = max(2, min(_CHUNK, asked.samples - start))  # a variance takes two
        columns = draw(count)
        gradients = (probe.gradients(columns, readout) for readout in range(len(circuit.observables)))
        squares = np.mean([((own - own.mean(0)) ** 2).mean(1) for own in gradients], 0) * count / (count - 1)
        parts.append((squares, probe.entanglement(columns), probe.fidelities(columns, draw(count))))
    squares, entanglement, fidelities = map(np.concatenate, zip(*parts, strict=True))
    if not np.isfinite(squares + fidelities).all():
        raise ValueError("a formula of the circuit is not finite at some of the sampled angles or inputs")
    return Analysis(
        len(circuit.qubits),
        len(probe.angles),
        asked.samples,
        *_mean_and_error(squares),
        *_mean_and_error(entanglement),
        *_expressibility(fidelities, len(circuit.qubits), asked.bins, generator),
        list(_idle_angles(circuit)),
    )


@lru_cache(maxsize=1)
def _probe(circuit: VariationalCircuit) -> Probe:
    return Probe(circuit)


@lru_cache(maxsize=1)
def _idle_angles(circuit: VariationalCircuit) -> list[str]:
    """A derivative is analytic, so one that is zero at random points is zero everywhere."""
    probe, generator = _probe(circuit), np.random.default_rng(0)
    columns = generator.uniform(-np.pi, np.pi, (_IDLE_SAMPLES, len(probe.names)))
    columns[::2] = np.abs(columns[::2]) / np.pi  # where roots, logarithms and inverse sines are defined
    if circuit.bits:
        columns[:, -len(circuit.bits) :] = generator.integers(2, size=(_IDLE_SAMPLES, len(circuit.bits)))
    active = np.zeros(len(probe.angles), bool)
    for readout, observable in enumerate(circuit.observables):
        gradients = np.nan_to_num(np.abs(probe.gradients(columns, readout)), posinf=0)
        size = sum(abs(s.coefficient) for s in observable if not cirq.is_parameterized(s.coefficient)) or 1
        active |= (gradients > _IDLE_GRADIENT * np.maximum(gradients.max(1, keepdims=True), size / 4)).any(0)
    return [probe.names[column] for column, used in zip(probe.angles, active, strict=True) if not used]


def _mean_and_error(values: np.ndarray) -> tuple[float, float]:
    return float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values)))


def _expressibility(fidelities: np.ndarray, qubits: int, bins: int, generator: Any) -> tuple[float, float]:
    """Under the Haar measure on N amplitudes, a fidelity passes F with the probability (1 - F) ** (N - 1)."""
    counts, edges = np.histogram(np.clip(fidelities, 0, 1), bins, (0, 1))
    with np.errstate(divide="ignore"):
        above = (2**qubits - 1) * np.log1p(-edges)
    haar = (above[:-1] + np.log(-np.expm1(np.diff(above))))[
        counts > 0
    ]  # as logarithms, since the probabilities underflow
    frequencies = counts[counts > 0] / len(fidelities)
    resampled = generator.multinomial(len(fidelities), frequencies, _RESAMPLES) / len(fidelities)
    divergence, others = ((xlogy(p, p) - p * haar).sum(-1) for p in (frequencies, resampled))
    return float(divergence), float(others.std(ddof=1))
