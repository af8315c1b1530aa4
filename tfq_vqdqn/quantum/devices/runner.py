"""Expectation values and their gradients, for one circuit on one device."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from tfq_vqdqn.common.forks import reentrant_lock, uses_threads_of
from tfq_vqdqn.quantum.circuits.variational import AngleTable, VariationalCircuit
from tfq_vqdqn.quantum.devices.device_circuit import DeviceCircuit
from tfq_vqdqn.quantum.devices.hardware import Calibration, Hardware
from tfq_vqdqn.quantum.devices.lowering import noisy_circuit
from tfq_vqdqn.quantum.devices.machines import HardwareMachine, Machine
from tfq_vqdqn.quantum.devices.options import DeviceOptions
from tfq_vqdqn.quantum.devices.placement import place
from tfq_vqdqn.quantum.simulator.density import NoisyCircuit
from tfq_vqdqn.quantum.simulator.simulation import Simulation
from tfq_vqdqn.quantum.simulator.stages import Circuit

_MAX_REMEMBERED_NUMBERS = 2**20


@lru_cache(maxsize=32)
def _device_circuits(
    circuit: VariationalCircuit, machine: Machine, name: str, scale: float, mitigate: bool
) -> list[DeviceCircuit]:
    outputs, placed = len(circuit.measured), zip(place(circuit, machine, name)[0], circuit.settings, strict=True)
    return [DeviceCircuit(physical, setting, outputs, machine, scale, mitigate) for physical, setting in placed]


@lru_cache(maxsize=32)
def _noisy_circuit(placed: DeviceCircuit, circuit: VariationalCircuit) -> NoisyCircuit:
    return noisy_circuit(placed, circuit.angles.select(circuit.symbolic_steps))


@lru_cache(maxsize=8)
def _outcome_simulation(placed: DeviceCircuit, angles: int) -> Simulation:
    """From a row of angles to the probability of each outcome, on the kernels."""
    table = AngleTable(np.zeros(angles), np.ones(angles), np.zeros(angles, int), np.arange(1, angles + 1))
    noisy = noisy_circuit(placed, table)
    stage = Circuit(None, np.zeros(1, int), [noisy._replace(values=np.eye(len(noisy.confusion)))])
    return Simulation([stage], max(1, angles), np.ones(1, np.float32))


class Runner:
    """Takes angles as an array (samples, the circuit's symbolic steps).

    A simulator gives each row's exact outcome probabilities once. Shots are then drawn from them afresh at every
    call, which has the same distribution as running them one by one.

    Attributes:
        circuits: One for each measurement setting.
        latest: On hardware, the outcome frequencies of the latest call.
    """

    def __init__(
        self,
        circuit: VariationalCircuit,
        machine: Machine,
        options: DeviceOptions,
        generator: np.random.Generator,
        hardware: Hardware | None,
    ) -> None:
        uses_threads_of("Qiskit")
        self._circuit, self._options, self._generator, self._hardware = circuit, options, generator, hardware
        self.outputs = len(circuit.measured)
        self.placement = place(circuit, machine, options.name)[1]
        self.circuits = _device_circuits(circuit, machine, options.name, options.scale, options.mitigate)
        must_measure = options.mitigate and isinstance(machine, HardwareMachine) and not machine.knows_readout
        self._calibration: Calibration = "due" if must_measure else "unneeded"
        self.latest: list[np.ndarray] = []
        self._known: dict[tuple[int, bytes], np.ndarray] = {}
        self._lock = reentrant_lock()

    def check_can_evaluate(self) -> None:
        if self._options.simulator == "fused":
            self.noisy_circuits  # noqa: B018
        elif not self._hardware and not self._options.shots:
            for placed in self.circuits:
                placed.check_exact_form()

    def expectations(self, angles: np.ndarray) -> np.ndarray:
        frequencies = self._frequencies(angles, self._options.shots, self._generator)
        return np.sum([f @ placed.values.T for f, placed in zip(frequencies, self.circuits, strict=True)], 0)

    def jacobian(self, angles: np.ndarray, steps: Sequence[int]) -> np.ndarray:
        """[sample, step, output] by parameter shift, which is exact because each step is one Pauli rotation."""
        shifts = np.pi / 2 * np.eye(angles.shape[1])[list(steps)]
        shifted = (angles[:, None, None] + np.stack([shifts, -shifts], 1)).reshape(
            2 * len(angles) * len(steps), angles.shape[1]
        )
        values = self.expectations(shifted).reshape(len(angles), len(steps), 2, self.outputs)
        jacobian = np.zeros((*angles.shape, self.outputs))
        jacobian[:, list(steps)] = (values[:, :, 0] - values[:, :, 1]) / 2
        return jacobian

    def moments(self, angles: np.ndarray, measured: Sequence[np.ndarray] | None) -> tuple[np.ndarray, np.ndarray]:
        """The outputs' means and one shot's covariance: from `measured` frequencies, else exact where possible."""
        shots = self._options.shots
        exact = all(placed.has_exact_form(shots) for placed in self.circuits)
        generator = np.random.default_rng(self._options.seed)
        frequencies = measured or self._frequencies(angles, None if exact else shots, generator)
        means, covariance = np.zeros((len(angles), self.outputs)), np.zeros((len(angles), self.outputs, self.outputs))
        for weights, placed in zip(frequencies, self.circuits, strict=True):
            mean = weights @ placed.values.T
            covariance += (weights[:, None] * placed.values) @ placed.values.T - mean[:, None] * mean[..., None]
            means += mean
        return means, covariance

    @cached_property
    def noisy_circuits(self) -> list[NoisyCircuit]:
        """For the kernels, with angles that follow from the circuit's weights and features."""
        if self._hardware:
            raise ValueError(f'the fused engine cannot run the backend {self._options.name}; use engine="tfq"')
        return [_noisy_circuit(placed, self._circuit) for placed in self.circuits]

    def _frequencies(self, angles: np.ndarray, shots: int | None, generator: np.random.Generator) -> list[np.ndarray]:
        if not len(angles):
            return [np.zeros((0, placed.values.shape[1])) for placed in self.circuits]
        if not np.isfinite(angles).all():
            raise ValueError(
                "a gate's angle is not finite, so nothing was run: check the inputs, the weights and the formulas"
            )
        uses_threads_of("Qiskit")
        with self._lock:
            if self._hardware:
                assert shots
                self.latest = self._hardware.frequencies(
                    self._circuit.json, self.circuits, angles, self._options, generator, self._calibration
                )
                if self._calibration == "due":
                    self._calibration = "done"
                return self.latest
            frequencies = []
            for number, placed in enumerate(self.circuits):
                if shots and not placed.has_exact_form(shots):
                    frequencies.append(placed.sampled_frequencies(angles, shots, generator))
                else:
                    probabilities = self._probabilities(number, angles)
                    frequencies.append(generator.multinomial(shots, probabilities) / shots if shots else probabilities)
            return frequencies

    def _probabilities(self, number: int, angles: np.ndarray) -> np.ndarray:
        placed = self.circuits[number]
        if self._options.simulator == "fused":
            simulation = _outcome_simulation(placed, angles.shape[1])
            with simulation.lock:
                outputs = simulation.outputs(angles if angles.size else np.zeros((len(angles), 1)))
            probabilities = np.clip(outputs, 0, None, dtype=float)
            return probabilities / probabilities.sum(1, keepdims=True)
        if len(self._known) * (angles.shape[1] + placed.values.shape[1]) > _MAX_REMEMBERED_NUMBERS:
            self._known.clear()
        keys = [(number, row.tobytes()) for row in angles]
        new = {key: row for key, row in zip(keys, angles, strict=True) if key not in self._known}
        if new:
            self._known.update(zip(new, placed.probabilities(np.array(list(new.values()))), strict=True))
        return np.array([self._known[key] for key in keys])
