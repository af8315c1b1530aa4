"""Expectation values and their gradients, for one circuit on one device."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from qiskit import QuantumCircuit, qasm2, qasm3

from tfq_vqdqn.circuits.variational import VariationalCircuit
from tfq_vqdqn.devices.experiment import Experiment
from tfq_vqdqn.devices.lowering import noisy_circuit
from tfq_vqdqn.devices.machines import Machine
from tfq_vqdqn.devices.placement import angle_number, place
from tfq_vqdqn.forks import uses_threads_of
from tfq_vqdqn.simulator.density import NoisyCircuit

if TYPE_CHECKING:
    from tfq_vqdqn.devices.device import Device

_MAX_REMEMBERED_NUMBERS = 2**20


@lru_cache(maxsize=32)
def _experiments(
    circuit: VariationalCircuit, machine: Machine, name: str, scale: float, mitigate: bool
) -> list[Experiment]:
    placed = zip(place(circuit, machine, name)[0], circuit.settings, strict=True)
    return [
        Experiment(physical, setting, len(circuit.observables), machine, scale, mitigate)
        for physical, setting in placed
    ]


class Runner:
    """Takes angles as an array (samples, the circuit's symbolic steps).

    Aer gives each row's exact outcome probabilities once. Shots are then drawn from them afresh at every
    call, which has the same distribution as running them one by one.
    """

    def __init__(self, circuit: VariationalCircuit, device: "Device") -> None:
        uses_threads_of("Qiskit")
        self._circuit, self._device = circuit, device
        self.generator = device.generator
        self.outputs = len(circuit.observables)
        self.placement = place(circuit, device.machine, device.name)[1]
        self.experiments = _experiments(
            circuit, device.machine, device.name, device.options.scale, device.options.mitigate
        )
        self._known: dict[tuple[int, bytes], np.ndarray] = {}

    def reseed(self, seed: int) -> None:
        """Leaves the device's own stream of shots for a private one."""
        self.generator = np.random.default_rng(seed)

    def expectations(self, angles: np.ndarray) -> np.ndarray:
        frequencies = self._frequencies(angles, self._device.shots, self.generator)
        return np.sum([f @ e.values.T for f, e in zip(frequencies, self.experiments, strict=True)], 0)

    def jacobian(self, angles: np.ndarray, steps: Sequence[int]) -> np.ndarray:
        """[sample, step, output] by parameter shift, which is exact because each step is one Pauli rotation."""
        shifts = np.pi / 2 * np.eye(angles.shape[1])[list(steps)]
        shifted = angles[:, None, None] + np.stack([shifts, -shifts], 1)
        values = self.expectations(shifted.reshape(-1, angles.shape[1])).reshape(len(angles), len(steps), 2, -1)
        jacobian = np.zeros((*angles.shape, self.outputs))
        jacobian[:, list(steps)] = (values[:, :, 0] - values[:, :, 1]) / 2
        return jacobian

    def moments(self, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The outputs' means and one shot's covariance: exact where possible, else estimated from shots."""
        shots = self._device.shots
        exact = self._device.simulated and all(e.has_exact_form(shots) for e in self.experiments)
        frequencies = self._frequencies(angles, None if exact else shots, np.random.default_rng(self._device.seed))
        means, covariance = (np.zeros((len(angles), self.outputs)), np.zeros((len(angles), self.outputs, self.outputs)))
        for chances, experiment in zip(frequencies, self.experiments, strict=True):
            mean = chances @ experiment.values.T
            covariance += (chances[:, None] * experiment.values) @ experiment.values.T - mean[:, None] * mean[..., None]
            means += mean
        return means, covariance

    def noisy_circuits(self) -> list[NoisyCircuit]:
        if not self._device.simulated:
            raise ValueError(f'the fused engine cannot run the backend {self._device.name}; use engine="tfq"')
        angles = self._circuit.angles.select(self._circuit.symbolic_steps)
        return [noisy_circuit(experiment, angles) for experiment in self.experiments]

    def transpiled_qasm(self, angles: np.ndarray, setting: int, version: int) -> str:
        """The circuit on the device's own qubits and gates, for one row of angles."""
        physical = self.experiments[setting].physical
        bound = physical.assign_parameters({p: float(angles[angle_number(p.name)]) for p in physical.parameters})
        return str(qasm3.dumps(bound)) if version == 3 else _strict_qasm2(bound)

    def _frequencies(self, angles: np.ndarray, shots: int | None, generator: np.random.Generator) -> list[np.ndarray]:
        if not len(angles):
            return [np.zeros((0, experiment.values.shape[1])) for experiment in self.experiments]
        if self._device.hardware:
            assert shots
            return self._device.hardware.frequencies(self.experiments, angles, shots, generator)
        uses_threads_of("Qiskit")
        frequencies = []
        for number, experiment in enumerate(self.experiments):
            if shots and not experiment.has_exact_form(shots):
                frequencies.append(experiment.sampled_frequencies(angles, shots, generator))
            else:
                chances = self._probabilities(number, angles)
                frequencies.append(generator.multinomial(shots, chances) / shots if shots else chances)
        return frequencies

    def _probabilities(self, number: int, angles: np.ndarray) -> np.ndarray:
        experiment = self.experiments[number]
        if len(self._known) * (angles.shape[1] + experiment.values.shape[1]) > _MAX_REMEMBERED_NUMBERS:
            self._known.clear()
        keys = [(number, row.tobytes()) for row in angles]
        if new := {key: row for key, row in zip(keys, angles, strict=True) if key not in self._known}:
            self._known.update(zip(new, experiment.probabilities(np.array(list(new.values()))), strict=True))
        return np.array([self._known[key] for key in keys])


def _strict_qasm2(circuit: QuantumCircuit) -> str:
    """Qiskit assumes a larger qelib1.inc than the standard's, so the native gates it lacks are defined here."""
    text = str(qasm2.dumps(circuit))
    definitions = {
        "sx": "gate sx a { sdg a; h a; sdg a; }",
        "p": "gate p(t) a { u1(t) a; }",
        "u": "gate u(t,f,l) a { u3(t,f,l) a; }",
        "rzz": "gate rzz(t) a,b { cx a,b; u1(t) b; cx a,b; }",
    }
    used = [
        line
        for name, line in definitions.items()
        if f"\n{name} " in text or f"\n{name}(" in text or f" {name} " in text
    ]
    include = 'include "qelib1.inc";'
    return text.replace(include, "\n".join([include, *used]), 1) + "\n"
