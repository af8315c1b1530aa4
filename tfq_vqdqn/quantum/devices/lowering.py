"""A transpiled circuit and its noise, as input for the density-matrix kernels."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
from qiskit.circuit import ParameterExpression
from qiskit.quantum_info import PTM, SuperOp

from tfq_vqdqn.quantum.circuits.variational import AngleTable
from tfq_vqdqn.quantum.devices.device_circuit import DeviceCircuit
from tfq_vqdqn.quantum.devices.placement import angle_number
from tfq_vqdqn.quantum.simulator.density import MAX_NOISY_QUBITS, Channel, NoisyCircuit, Rotation
from tfq_vqdqn.quantum.simulator.limits import check_size


def noisy_circuit(placed: DeviceCircuit, angles: AngleTable) -> NoisyCircuit:
    """`angles` has a row for each of the transpiled circuit's parameters."""
    check_size(
        placed.size, MAX_NOISY_QUBITS, 32 * 4**placed.size * int((angles.weight > 0).sum()) // 2, "a noisy circuit"
    )
    errors = {key: Channel(key[1], PTM(SuperOp(error)).data.real) for key, error in placed.errors.items()}
    operations: list[Channel | Rotation] = []
    for gate, qubits in placed.gates:
        operations += _ideal(gate, qubits, angles)
        if (gate.name, qubits) in errors:
            operations.append(errors[gate.name, qubits])
    operations += [channel for (name, _), channel in errors.items() if name == "measure"]
    confusion = reduce(np.kron, [np.eye(1), *placed.confusions[::-1]])
    return NoisyCircuit(placed.size, operations, placed.measured, confusion, placed.values)


def _ideal(gate: Any, qubits: tuple[int, ...], angles: AngleTable) -> Iterator[Channel | Rotation]:
    if not gate.is_parameterized():
        yield Channel(qubits, PTM(gate).data.real)
    elif gate.name in ("rx", "ry", "rz"):
        yield from _rotations(gate.name[1], qubits[0], gate.params[0], angles)
    elif gate.name == "u":
        theta, phi, lam = gate.params
        for axis, angle in (("z", lam), ("y", theta), ("z", phi)):
            yield from _rotations(axis, qubits[0], angle, angles)
    else:
        for step in gate.definition.data:
            inner = tuple(qubits[gate.definition.find_bit(qubit).index] for qubit in step.qubits)
            yield from _ideal(step.operation, inner, angles)


def _rotations(axis: str, qubit: int, angle: Any, angles: AngleTable) -> Iterator[Rotation]:
    """The transpiler adds parameters and constants together; each parameter becomes its own rotation."""
    parameters = sorted(angle.parameters, key=str) if isinstance(angle, ParameterExpression) else []
    offset = float(angle.bind(dict.fromkeys(parameters, 0))) if parameters else float(angle)
    if not parameters:
        yield Rotation(qubit, axis, (offset, 0.0, 0, 0))
    for parameter in parameters:
        _, factor, weight, feature = angles.select(angle_number(parameter.name))
        yield Rotation(
            qubit, axis, (offset, complex(angle.gradient(parameter)).real * float(factor), int(weight), int(feature))
        )
        offset = 0.0
