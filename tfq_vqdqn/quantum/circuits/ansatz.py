"""The built-in layered circuits."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations, count, pairwise

import cirq
import sympy

from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit, check_qubit_count

_ROTATIONS = {"x": cirq.rx, "y": cirq.ry, "z": cirq.rz}


@lru_cache(maxsize=32)
def layered_circuit(
    *,
    encoding: str,
    qubit_count: int,
    features: int,
    layers: int,
    rotations: str,
    entanglement: str,
    entangler: str,
    input_scale: bool,
    readouts: tuple[str, ...],
    reupload: bool = True,
    arctan: bool = False,
) -> VariationalCircuit:
    """Layers of entanglers and trainable rotations, with angles numbered by (layer, qubit, rotation).

    Basis and amplitude encodings go first, and a layer entangles and then rotates, as in the paper. Angle
    encoding uploads the features again in every layer, which then rotates and entangles. Without `reupload`
    only the first layer does. With `arctan` each upload is the arctan of its (scaled) feature.
    """
    check_qubit_count(qubit_count)
    qubits = cirq.GridQubit.rect(1, qubit_count)
    angles = (sympy.Symbol(f"θ{index}") for index in count())
    inputs: dict[sympy.Symbol, int] = {}

    def upload(feature: int) -> sympy.Expr:
        symbol = sympy.Symbol(f"x{feature}_{len(inputs)}")
        inputs[symbol] = feature
        return sympy.atan(symbol) if arctan else symbol

    gate = {"cnot": cirq.CNOT, "cz": cirq.CZ}[entangler]
    entangle = cirq.Circuit(gate(*pair) for pair in _pairs(qubits, entanglement))
    body = cirq.Circuit()
    if encoding == "amplitude":
        body += cirq.Circuit(amplitude_preparation(qubits, [upload(index) for index in range(features)]))
    for layer in range(layers):
        if encoding == "angle" and (reupload or not layer):
            # Features wrap around the qubits on alternating axes; spare qubits repeat them.
            body += cirq.Circuit(
                _ROTATIONS["xyz"[slot // qubit_count % 3]](upload(slot % features))(qubits[slot % qubit_count])
                for slot in range(max(features, qubit_count))
            )
        rotate = cirq.Circuit(_ROTATIONS[axis](next(angles))(qubit) for qubit in qubits for axis in rotations)
        body += rotate + entangle if encoding == "angle" else entangle + rotate
    return VariationalCircuit(body, readouts, inputs, input_scale, qubits)


def amplitude_preparation(qubits: Sequence[cirq.Qid], angles: Sequence[sympy.Symbol]) -> Iterator[cirq.Operation]:
    """RY and CNOT gates that prepare any real state from its `preparation_angles`."""
    remaining = iter(angles)
    for level, target in enumerate(qubits):
        for step in range(1, 2**level + 1):
            yield cirq.ry(next(remaining))(target)
            if level:
                gray_code_change = min((step & -step).bit_length(), level)
                yield cirq.CNOT(qubits[level - gray_code_change], target)


def _pairs(qubits: Sequence[cirq.Qid], entanglement: str) -> list[tuple[cirq.Qid, cirq.Qid]]:
    if entanglement == "full":
        return list(combinations(qubits, 2))
    closing = [(qubits[-1], qubits[0])] if entanglement == "ring" and len(qubits) > 2 else []
    return [*pairwise(qubits), *closing]
