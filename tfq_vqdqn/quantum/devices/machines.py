"""What a device is made of: gates and couplings to transpile to, and errors for the qubits in use."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.providers import BackendV2
from qiskit.transpiler import CouplingMap, Target
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error
from qiskit_ibm_runtime.models import BackendProperties

from tfq_vqdqn.quantum.devices.aer_internals import has_joint_readout_errors, noisy_pairs, readout_error
from tfq_vqdqn.quantum.devices.snapshots import snapshot

_WRITTEN_GATES = ["rx", "ry", "rz", "cx", "cz"]
# With RZ, any one of these makes every one-qubit gate.
_MIXING_GATES = {"sx", "rx", "ry", "r", "u", "u2", "u3", "h"}
_DEAD_ERROR = 0.99


class Machine(ABC):
    """`qubits` is None where there is no limit."""

    qubits: int | None = None

    @abstractmethod
    def transpile_options(self) -> dict[str, Any]: ...

    @abstractmethod
    def noise_model(self, active: Sequence[int]) -> tuple[NoiseModel, Sequence[int]]:
        """A model that covers these physical qubits, and the number under which it knows each."""


class BackendMachine(Machine):
    """A calibration snapshot."""

    def __init__(self, backend: BackendV2) -> None:
        self.backend, self.qubits = backend, backend.num_qubits
        self._target = _without_dead_gates(backend.target)
        properties = backend.properties() if hasattr(backend, "properties") else None
        self._properties = properties.to_dict() if properties else None

    def transpile_options(self) -> dict[str, Any]:
        return {"target": self._target, "optimization_level": 2}

    def noise_model(self, active: Sequence[int]) -> tuple[NoiseModel, Sequence[int]]:
        """From the properties: `from_backend` would make readout error symmetric."""
        assert self._properties
        gates = [
            {**gate, "qubits": [active.index(qubit) for qubit in gate["qubits"]]}
            for gate in self._properties["gates"]
            if set(gate["qubits"]) <= set(active) and gate["gate"] not in ("measure", "measure_2", "reset")
        ]
        date = self._properties["last_update_date"]
        qubits = [_with_missing_figures(self._properties["qubits"][qubit], date) for qubit in active]
        cut_down = BackendProperties.from_dict({**self._properties, "qubits": qubits, "gates": gates, "general": []})
        return NoiseModel.from_backend_properties(cut_down), range(len(active))


def _with_missing_figures(figures: list[dict[str, Any]], date: Any) -> list[dict[str, Any]]:
    """A qubit with no T1 or T2 gets no such decay. Aer also asks for a frequency, which has no effect here."""
    missing = {"frequency": ("GHz", 5.0), "T1": ("us", np.inf), "T2": ("us", np.inf)}
    for figure in figures:
        missing.pop(figure["name"], None)
    return [*figures, *({"date": date, "name": key, "unit": u, "value": v} for key, (u, v) in missing.items())]


class HardwareMachine(BackendMachine):
    """A backend that runs the circuits itself, so that only its readout error matters here.

    `knows_readout` is false where it does not say how often each of the two misreadings happens.
    """

    def __init__(self, backend: BackendV2) -> None:
        super().__init__(backend)
        self._own_model = getattr(backend.options, "noise_model", None)
        published = [{entry["name"]: entry["value"] for entry in q} for q in (self._properties or {}).get("qubits", [])]
        self._misreadings: list[Any] = [
            (figures.get("prob_meas1_prep0"), figures.get("prob_meas0_prep1")) for figures in published
        ]
        known = bool(published) and all(None not in pair for pair in self._misreadings)
        self.knows_readout = known or isinstance(self._own_model, NoiseModel)

    def noise_model(self, active: Sequence[int]) -> tuple[NoiseModel, Sequence[int]]:
        model = NoiseModel()
        for qubit in active if self.knows_readout else ():
            if isinstance(self._own_model, NoiseModel):
                error = readout_error(self._own_model, qubit)
            else:
                up, down = self._misreadings[qubit]
                error = ReadoutError([[1 - up, up], [down, 1 - down]])
            if error is not None:
                model.add_readout_error(error, [qubit])
        return model, active


@lru_cache(maxsize=8)
def snapshot_machine(name: str) -> BackendMachine:
    return BackendMachine(snapshot(name))


class UniformMachine(Machine):
    """Runs the circuit as written, with the same error after every gate."""

    def __init__(self, depolarizing: float, readout: float) -> None:
        self._model = NoiseModel()
        if depolarizing:
            self._model.add_all_qubit_quantum_error(depolarizing_error(depolarizing, 1), _WRITTEN_GATES[:3])
            self._model.add_all_qubit_quantum_error(depolarizing_error(depolarizing, 2), _WRITTEN_GATES[3:])
        if readout:
            self._model.add_all_qubit_readout_error(ReadoutError(np.abs(np.eye(2) - readout)))

    def transpile_options(self) -> dict[str, Any]:
        return {"basis_gates": _WRITTEN_GATES, "optimization_level": 0}

    def noise_model(self, active: Sequence[int]) -> tuple[NoiseModel, Sequence[int]]:
        return self._model, active


class NoiseModelMachine(Machine):
    """Aer attaches noise by gate name and qubit, so the circuit is transpiled to the gates that have some."""

    def __init__(self, model: NoiseModel) -> None:
        if has_joint_readout_errors(model):
            raise ValueError("readout errors that join several qubits are not supported")
        self._model = model
        standard = get_standard_gate_name_mapping()
        noisy = [name for name in model.noise_instructions if name in standard and name not in ("measure", "reset")]
        single = {name for name in noisy if standard[name].num_qubits == 1} | {"rz"}
        double = {name for name in noisy if standard[name].num_qubits == 2 and name != "swap"}
        self._basis = sorted(single | (set() if single & _MIXING_GATES else {"sx"}) | (double or {"cx"}))
        self._pairs = noisy_pairs(model, double) or None
        if self._pairs:
            self.qubits = max(map(max, self._pairs)) + 1

    def transpile_options(self) -> dict[str, Any]:
        coupling = self._pairs and CouplingMap(self._pairs)
        return {"basis_gates": self._basis, "coupling_map": coupling, "optimization_level": 1}

    def noise_model(self, active: Sequence[int]) -> tuple[NoiseModel, Sequence[int]]:
        return self._model, active


def _without_dead_gates(target: Target) -> Target:
    """Snapshots mark a broken gate with an error of 1. Dropping those couplings makes the router avoid them."""
    gates = [name for name in target.operation_names if name in get_standard_gate_name_mapping()]
    dead = {
        qubits
        for name in gates
        for qubits, properties in target[name].items()
        if name != "reset" and properties and (properties.error or 0) >= _DEAD_ERROR
    }
    # Qiskit cannot orient gates where some couplings have CNOT and others ECR, so only the commonest is used.
    paired = [name for name in sorted(gates) if target.operation_from_name(name).num_qubits == 2]
    gates = [name for name in gates if name not in paired or name == max(paired, key=lambda name: len(target[name]))]
    dead_qubits = {qubits[0] for qubits in dead if len(qubits) == 1}
    alive = Target(num_qubits=target.num_qubits, dt=target.dt, qubit_properties=target.qubit_properties)
    for name in sorted(gates):
        kept = {
            qubits: properties
            for qubits, properties in target[name].items()
            if qubits is None or len(qubits) == 1 or not (qubits in dead or dead_qubits & set(qubits))
        }
        if kept:
            alive.add_instruction(target.operation_from_name(name), kept)
    return alive
