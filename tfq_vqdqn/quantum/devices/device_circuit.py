"""One transpiled circuit with its noise, cut down to the qubits that it uses."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Instruction
from qiskit.quantum_info import Kraus, SuperOp
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, QuantumError, ReadoutError

from tfq_vqdqn.quantum.circuits.readout import Setting
from tfq_vqdqn.quantum.devices.aer_internals import gate_error, has_gate_errors, readout_error
from tfq_vqdqn.quantum.devices.machines import Machine
from tfq_vqdqn.quantum.devices.placement import angle_number

MAX_DEVICE_QUBITS = 20
MAX_EXACT_QUBITS = 12
# Past this, following each shot through a state vector is cheaper than one density matrix.
_DENSITY_QUBITS_WITH_SHOTS = 10


class DeviceCircuit:
    """Outcomes number the bits that the readouts need, with the first of them least significant.

    Attributes:
        physical: The circuit as transpiled, for a real backend.
        gates: (gate, qubits) on the cut-down qubits.
        errors: The superoperator that follows each (gate name, qubits); those of "measure" go before it.
        bits: The classical bits that the readouts need, with the cut-down qubit of each in `measured` and the
            device's own in `physical_qubits`.
        confusions: For each of those bits, the probabilities [seen, true].
        values: Each output's value for each outcome, [output, outcome].
    """

    def __init__(
        self, physical: QuantumCircuit, setting: Setting, outputs: int, machine: Machine, scale: float, mitigate: bool
    ) -> None:
        self.physical, self.bits = physical, sorted(setting.axes)
        steps = [step for step in physical.data if step.name != "barrier"]
        active = sorted({physical.find_bit(qubit).index for step in steps for qubit in step.qubits})
        self.size = len(active)
        if self.size > MAX_DEVICE_QUBITS:
            raise ValueError(f"the transpiled circuit uses {self.size} qubits; the limit is {MAX_DEVICE_QUBITS}")
        self.gates: list[tuple[Any, tuple[int, ...]]] = []
        qubit_of_bit = {}
        for step in steps:
            qubits = tuple(active.index(physical.find_bit(qubit).index) for qubit in step.qubits)
            if step.name == "measure":
                qubit_of_bit[physical.find_bit(step.clbits[0]).index] = qubits[0]
            else:
                self.gates.append((step.operation, qubits))
        self.measured = [qubit_of_bit[bit] for bit in self.bits]

        model, numbers = machine.noise_model(active)
        self.errors: dict[tuple[str, tuple[int, ...]], np.ndarray] = {}
        uses = [(gate.name, qubits) for gate, qubits in self.gates] + [("measure", (q,)) for q in self.measured]
        converted: dict[int, np.ndarray] = {}
        for name, qubits in dict.fromkeys(uses):
            error = gate_error(model, name, tuple(numbers[qubit] for qubit in qubits))
            if error is not None:
                if id(error) not in converted:
                    converted[id(error)] = _scaled(SuperOp(error).data, scale)
                self.errors[name, qubits] = converted[id(error)]
        if not self.errors and has_gate_errors(model):
            raise ValueError(
                f"the noise model's errors are on {sorted(model.noise_instructions)}, "
                f"but none is on a gate or qubit that this circuit uses: {sorted({name for name, _ in uses})}"
            )
        readouts = (readout_error(model, numbers[q]) for q in self.measured)
        self._setting, self._outputs, self._mitigate = setting, outputs, mitigate
        self.physical_qubits = [active[qubit] for qubit in self.measured]
        self.use_confusions([np.eye(2) if e is None else _scaled(np.array(e.probabilities).T, scale) for e in readouts])

    def use_confusions(self, confusions: list[np.ndarray]) -> None:
        self.confusions = confusions
        self.values = self._outcome_values(self._setting, self._outputs, self._mitigate)

    def _outcome_values(self, setting: Setting, outputs: int, mitigate: bool) -> np.ndarray:
        if mitigate and any(abs(np.linalg.det(confusion)) < 1e-6 for confusion in self.confusions):
            raise ValueError("readout cannot be mitigated: a measured bit says nothing about its qubit")
        signs = [[1, -1] @ (np.linalg.inv(confusion) if mitigate else np.eye(2)) for confusion in self.confusions]
        values = np.zeros((outputs, 2 ** len(self.bits)))
        for term in setting.terms:
            product: np.ndarray = np.ones(1)
            for bit, sign in zip(self.bits, signs, strict=True):
                product = np.kron(sign if bit in term.paulis else np.ones(2), product)
            values[term.output] += term.coefficient * product
        return values

    def has_exact_form(self, shots: int | None) -> bool:
        return not self.errors or self.size <= (_DENSITY_QUBITS_WITH_SHOTS if shots else MAX_EXACT_QUBITS)

    def check_exact_form(self) -> None:
        if not self.has_exact_form(None):
            raise ValueError(f"exact noisy values take up to {MAX_EXACT_QUBITS} qubits, not {self.size}: use shots")

    def parameter_values(self, angles: np.ndarray) -> np.ndarray:
        """Rows of angles, in the order of the transpiled circuit's parameters."""
        return angles[..., [angle_number(parameter.name) for parameter in self.physical.parameters]].astype(float)

    def bound(self, angles: np.ndarray) -> QuantumCircuit:
        return self.physical.assign_parameters(self.parameter_values(angles))

    def probabilities(self, angles: np.ndarray) -> np.ndarray:
        """Exact outcome probabilities from Aer, with readout error, for each row of angles."""
        simulator, circuit = self._exact
        result = simulator.run(circuit, shots=1, parameter_binds=self._binds(angles)).result()
        if not result.success:
            raise ValueError(f"Aer could not run the circuit: {result.status}")
        runs = [result.data(row if circuit.num_parameters else 0)["probabilities"] for row in range(len(angles))]
        probabilities = np.clip(runs, 0, None)
        for position, confusion in enumerate(self.confusions):
            probabilities = (confusion @ probabilities.reshape(-1, 2, 2**position)).reshape(len(angles), -1)
        return probabilities / probabilities.sum(1, keepdims=True)

    def sampled_frequencies(self, angles: np.ndarray, shots: int, generator: np.random.Generator) -> np.ndarray:
        """Shot by shot in Aer. Each row has its own job, since Aer's neighbouring seeds share shots."""
        circuit = self._circuit.copy()
        circuit.measure(self.measured, range(len(self.measured)))
        simulator = AerSimulator(method="statevector", noise_model=self._noise_model())
        frequencies = np.zeros((len(angles), self.values.shape[1]))
        for row, values in zip(frequencies, angles, strict=True):
            seed = int(generator.integers(2**62))
            job = simulator.run(circuit, shots=shots, parameter_binds=self._binds(values[None]), seed_simulator=seed)
            for outcome, count in job.result().get_counts().items():
                row[int(outcome, 2)] = count / shots
        return frequencies

    def _binds(self, angles: np.ndarray) -> list[dict[Any, Sequence[float]]]:
        return [{p: angles[:, angle_number(p.name)].tolist() for p in self._circuit.parameters}]

    @cached_property
    def _circuit(self) -> QuantumCircuit:
        circuit = QuantumCircuit(self.size, len(self.measured))
        for gate, qubits in self.gates:
            circuit.append(gate, qubits)
        for qubit in self.measured:
            if (error := self.errors.get(("measure", (qubit,)))) is not None:
                circuit.append(Kraus(SuperOp(error)), [qubit])
        return circuit

    @cached_property
    def _exact(self) -> tuple[AerSimulator, QuantumCircuit]:
        """Each fixed gate goes into one superoperator with its error, which Aer then need not work out for each run."""
        circuit = QuantumCircuit(self.size)
        for gate, qubits in self.gates:
            error = self.errors.get((gate.name, qubits))
            if error is None or gate.is_parameterized():
                circuit.append(gate, qubits)
            if error is not None:
                circuit.append(_superoperator(error if gate.is_parameterized() else error @ SuperOp(gate).data), qubits)
        for qubit in self.measured:
            if (error := self.errors.get(("measure", (qubit,)))) is not None:
                circuit.append(_superoperator(error), [qubit])
        circuit.save_probabilities(self.measured)
        method = "density_matrix" if self.errors else "statevector"
        return AerSimulator(method=method, enable_truncation=False, max_parallel_experiments=0), circuit

    def _noise_model(self) -> NoiseModel:
        model = NoiseModel(basis_gates=sorted({gate.name for gate, _ in self.gates}))
        for (name, qubits), error in self.errors.items():
            if name != "measure":
                model.add_quantum_error(QuantumError(Kraus(SuperOp(error))), name, qubits, warnings=False)
        for qubit, confusion in zip(self.measured, self.confusions, strict=True):
            model.add_readout_error(ReadoutError(confusion.T), [qubit])
        return model


def _superoperator(channel: np.ndarray) -> Instruction:
    return Instruction("superop", len(channel).bit_length() // 2, 0, [channel])


def _scaled(channel: np.ndarray, scale: float) -> np.ndarray:
    """Applied floor(scale) times, and once more with the remaining probability: always a valid channel."""
    whole, rest = divmod(scale, 1)
    return np.linalg.matrix_power(channel, int(whole)) @ ((1 - rest) * np.eye(len(channel)) + rest * channel)
