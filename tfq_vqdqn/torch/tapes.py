"""Splits a PennyLane tape into its structure, which is simulated, and its angles, which stay PyTorch tensors."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import cirq
import numpy as np
import pennylane as qml
import sympy
import torch
from scipy.linalg import block_diag, hadamard

from tfq_vqdqn.quantum.function import QuantumFunction
from tfq_vqdqn.torch.embeddings import Gate, as_mixture, preparation

# Amplitude embeddings and probabilities take a gate or a Pauli string for each basis state.
MOST_DENSE_WIRES = 12

_ROTATIONS = {"RX": cirq.rx, "RY": cirq.ry, "RZ": cirq.rz}
_FIXED_GATES = {
    "CNOT": cirq.CNOT,
    "CZ": cirq.CZ,
    "SWAP": cirq.SWAP,
    "Hadamard": cirq.H,
    "PauliX": cirq.X,
    "PauliY": cirq.Y,
    "PauliZ": cirq.Z,
    "S": cirq.S,
    "T": cirq.T,
}
_KNOWN_GATES = {getattr(qml, name): name for name in (*_ROTATIONS, *_FIXED_GATES)}
_WITHOUT_EFFECT = qml.Identity, qml.GlobalPhase, qml.Barrier, qml.WireCut, qml.Snapshot

type PauliWord = tuple[tuple[Any, str], ...]


class Measurement(NamedTuple):
    """The probabilities of `wires`; or, without wires, the expectation value of a sum of Pauli words."""

    wires: tuple[Any, ...] = ()
    terms: tuple[tuple[PauliWord, float], ...] = ()


class Structure(NamedTuple):
    """All of a circuit but its angles. Gates are given by name and wires, a rotation's controls first."""

    gates: tuple[tuple[str, tuple[Any, ...]], ...]
    measurements: tuple[Measurement, ...]


def refusal(what: str, advice: str = "call the QNode itself") -> ValueError:
    return ValueError(f"accelerate does not support {what}: {advice}")


def split_tape(tape: qml.tape.QuantumScript, device_wires: Any) -> tuple[Structure, list[torch.Tensor]]:
    """The tape's structure and its tensors.

    The first tensor holds the angles on its last axis. An amplitude embedding adds a first axis to it, and a
    second tensor with the weights by which to sum over that axis.
    """
    if device_wires is not None and (unknown := [wire for wire in tape.wires if wire not in device_wires]):
        raise qml.exceptions.WireError(f"the circuit uses the wires {unknown}, which are not on its device")
    gates: list[Gate] = []
    mixture_weights: list[torch.Tensor] = []
    with qml.QueuingManager.stop_recording():
        measurements = tuple(_measurement(measurement, device_wires) for measurement in tape.measurements)
        for operation in tape.operations:
            if isinstance(operation, qml.StatePrep):
                if mixture_weights or any(wire in operation.wires for _, wires, _ in gates for wire in wires):
                    raise refusal(f"{operation.name} after another one, or after a gate on its wires")
                vectors, weights = as_mixture(_amplitudes(operation, tape.batch_size))
                gates += preparation(vectors, list(operation.wires))
                mixture_weights.append(weights)
            else:
                gates += _gates(operation)
    angles = [angle for _, _, angle in gates if angle is not None]
    structure = Structure(tuple((name, wires) for name, wires, _ in gates), measurements)
    return structure, [_stacked(angles), *mixture_weights]


def _stacked(angles: list[torch.Tensor]) -> torch.Tensor:
    if not angles:
        return torch.zeros(0, dtype=torch.float64)
    shapes = {angle.shape for angle in angles}
    if len({shape[-1] for shape in shapes if len(shape) == 1}) > 1:
        raise ValueError(f"the gates' batch sizes differ: their angles have the shapes {sorted(map(tuple, shapes))}")
    shape = np.broadcast_shapes(*shapes)
    device = next((angle.device for angle in angles if angle.device.type != "cpu"), "cpu")
    return torch.stack([angle.to(device, torch.float64).expand(shape) for angle in angles], -1)


def _tensor(value: Any, operation: qml.operation.Operator) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, list | tuple):
        return torch.stack([_tensor(item, operation) for item in value])
    if not isinstance(value, int | float | complex | np.ndarray | np.generic):
        raise refusal(f"a {type(value).__name__} as the parameter of {operation.name}", "pass PyTorch tensors")
    return torch.tensor(np.array(value))


def _amplitudes(operation: qml.StatePrep, batch_size: int | None) -> torch.Tensor:
    if len(operation.wires) > MOST_DENSE_WIRES:
        raise refusal(f"{operation.name} on more than {MOST_DENSE_WIRES} wires")
    state = _tensor(operation.data[0], operation)
    state = state.to(torch.complex128 if state.is_complex() else torch.float64)
    return state if batch_size is None else state.expand(batch_size, -1)


def _gates(operation: Any) -> Iterator[Gate]:
    """The operation as gates that the simulator knows, up to a global phase, by PennyLane's own decompositions."""
    name = _KNOWN_GATES.get(type(operation))
    if name in _FIXED_GATES:
        yield name, tuple(operation.wires), None
    elif name in _ROTATIONS:
        angle = _tensor(operation.data[0], operation)
        if angle.ndim > 1 or angle.is_complex():
            raise ValueError(f"{name} takes a real angle or a batch of them, got {angle.dtype} {tuple(angle.shape)}")
        yield name, tuple(operation.wires), angle
    elif isinstance(operation, qml.ops.Controlled) and _KNOWN_GATES.get(type(operation.base)) in _ROTATIONS:
        controls = dict(zip(operation.control_wires, operation.control_values, strict=True))
        flips: list[Gate] = [("PauliX", (wire,), None) for wire, value in controls.items() if not value]
        ((name, wires, angle),) = _gates(operation.base)
        yield from [*flips, (name, (*controls, *wires), angle), *flips]
    elif isinstance(operation, qml.BasisState):
        angles = _tensor(operation.data[0], operation).detach().double() * math.pi
        yield from (("RX", (wire,), angle) for wire, angle in zip(operation.wires, angles.unbind(), strict=True))
    elif not isinstance(operation, _WITHOUT_EFFECT):
        _check_decomposable(operation)
        for part in operation.decomposition():
            yield from _gates(part)


def _check_decomposable(operation: Any) -> None:
    """Refuses an operation without a decomposition that has the same values and gradients."""
    if isinstance(operation, qml.operation.Channel):
        raise refusal(f"the channel {operation.name}", "for noise, give vq.torch.CircuitLayer a vq.Device")
    if isinstance(operation, qml.ops.Conditional | qml.StatePrep) or not operation.has_decomposition:
        raise refusal(f"the operation {operation.name} here")
    if isinstance(operation, qml.RandomLayers) and operation.hyperparameters["seed"] is None:
        raise refusal("RandomLayers without a seed", "give it one")
    if isinstance(operation, qml.ops.Pow) and operation.data and not isinstance(operation.z, int):
        raise refusal(f"the fractional power {operation.name}", "scale the angle instead")
    trained = _trained(operation)
    takes_arrays = isinstance(operation, qml.MottonenStatePreparation) or "Unitary" in operation.name
    if trained and (takes_arrays or any(value.is_complex() for value in trained)):
        raise refusal(f"gradients through the matrix or state of {operation.name}")


def _trained(operator: Any) -> list[torch.Tensor]:
    return [value for value in operator.data if isinstance(value, torch.Tensor) and value.requires_grad]


def _measurement(measurement: Any, device_wires: Any) -> Measurement:
    name, observable = type(measurement).__name__.removesuffix("MP"), measurement.obs
    if measurement.mv is not None:
        raise refusal("mid-circuit measurements")
    if isinstance(measurement, qml.measurements.ProbabilityMP):
        wires = measurement.wires or device_wires
        if observable is not None or not wires:
            raise refusal("probs of an observable, or of a device without wires", "write qml.probs(wires=...)")
        if len(wires) > MOST_DENSE_WIRES:
            raise refusal(f"probs of more than {MOST_DENSE_WIRES} wires")
        return Measurement(wires=tuple(wires))
    if not isinstance(measurement, qml.measurements.ExpectationMP) or observable is None:
        raise refusal(f"the measurement {name}", "it covers qml.expval and qml.probs")
    if observable.batch_size or _trained(observable):
        raise refusal(f"trainable or batched coefficients in {observable.name}", "multiply the results by them instead")
    sentence = observable.pauli_rep
    if sentence is None:
        matrix = qml.math.toarray(qml.matrix(observable, wire_order=observable.wires))
        sentence = qml.pauli_decompose(matrix, wire_order=observable.wires, pauli=True, check_hermitian=False)
    terms = tuple((tuple(word.items()), complex(coefficient).real) for word, coefficient in sentence.items())
    return Measurement(terms=terms)


class Simulated:
    """A structure as a differentiable function from angles to all its measurements' numbers, side by side.

    It is called like a `QuantumFunction` whose inputs are the angles, and which has no weights.
    """

    def __init__(self, structure: Structure) -> None:
        qubits: dict[Any, cirq.LineQubit] = {}

        def qubit(wire: Any) -> cirq.LineQubit:
            return qubits.setdefault(wire, cirq.LineQubit(len(qubits)))

        symbols: list[sympy.Symbol] = []
        operations = []
        for name, wires in structure.gates:
            if name in _ROTATIONS:
                *controls, target = map(qubit, wires)
                symbols.append(sympy.Symbol(f"angle{len(symbols)}"))
                operations.append(_ROTATIONS[name](symbols[-1]).on(target).controlled_by(*controls))
            else:
                operations.append(_FIXED_GATES[name].on(*map(qubit, wires)))

        # Each measurement is a linear function of the expectation values of some Pauli words.
        words, blocks = zip(*map(_as_pauli_words, structure.measurements), strict=True)
        strings = [cirq.PauliString({qubit(wire): axis for wire, axis in word}) for own in words for word in own]
        matrix = block_diag(*blocks).astype(np.float32)
        varies = np.array([bool(string.qubits) for string in strings], bool)
        self._matrix, self._constants = matrix[varies], matrix[~varies].sum(0)
        if not varies.any():
            raise refusal("a circuit that measures only constants")
        self._function = QuantumFunction(cirq.Circuit(operations), [s for s in strings if s.qubits], symbols)

        self.sizes = [block.shape[1] for block in blocks]
        self.is_probability = [bool(measurement.wires) for measurement in structure.measurements]

    def __call__(self, weights: np.ndarray, angles: np.ndarray) -> np.ndarray:
        return self._function(weights, angles) @ self._matrix + self._constants

    def vjp(self, weights: Any, x: Any, cotangent: Any, *, input_gradients: bool) -> tuple[np.ndarray, np.ndarray]:
        return self._function.vjp(weights, x, cotangent.astype(np.float32) @ self._matrix.T)


def _as_pauli_words(measurement: Measurement) -> tuple[list[PauliWord], np.ndarray]:
    """Pauli words, and the matrix that takes their expectation values to the measurement's numbers."""
    if not measurement.wires:
        coefficients = np.array([coefficient for _, coefficient in measurement.terms]).reshape(-1, 1)
        return [word for word, _ in measurement.terms], coefficients
    count = 2 ** len(measurement.wires)
    bits = list(enumerate(reversed(measurement.wires)))  # the first wire is the most significant bit
    words = [tuple((wire, "Z") for bit, wire in bits if subset >> bit & 1) for subset in range(count)]
    return words, hadamard(count, np.float32) / count


@lru_cache(maxsize=64)
def simulated(structure: Structure) -> Simulated:
    return Simulated(structure)
