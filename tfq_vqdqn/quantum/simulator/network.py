"""Runs a chain of stages on a block of samples, and differentiates it.

All values lie in one table: the constant 1, the inputs, then each stage's results. Their slopes follow likewise.
"""

from collections.abc import Sequence

import numpy as np

from tfq_vqdqn.quantum.simulator.angles import Wiring
from tfq_vqdqn.quantum.simulator.dense import ACTIVATIONS, dense_backward, dense_forward
from tfq_vqdqn.quantum.simulator.density import DensityMatrix
from tfq_vqdqn.quantum.simulator.formulas import OPERATION, Table, formulas_backward, formulas_forward
from tfq_vqdqn.quantum.simulator.heads import scale_backward, scale_forward, shared_backward, shared_forward
from tfq_vqdqn.quantum.simulator.lanes import LANES, Pointer, advance, floats, lane_sum, splat, vectors
from tfq_vqdqn.quantum.simulator.native import Struct, dispatch, fill, inline_kernel, kernel, record
from tfq_vqdqn.quantum.simulator.program import NO_PROGRAM
from tfq_vqdqn.quantum.simulator.stages import Circuit, Dense, SharedFactor, Stage
from tfq_vqdqn.quantum.simulator.statevector import StateVector, program_for

_DENSE, _SCALE_AND_SHIFT, _SHARED_FACTOR, _CIRCUIT, _FORMULAS = range(5)
# For formulas, `source` and `target` are the range of their operations.
_STAGE = record("kind", "source", "inputs", "target", "units", "passes_back", "activation", "kernel_at", "bias_at")
_circuit_forward, _circuit_backward = dispatch("forward"), dispatch("backward")


class Network(Struct):
    """One thread's simulator and buffers. Several may share `weights`.

    Args:
        width: The number of inputs.
        input_gradients: Whether `backward` goes all the way to the inputs.
        batch: The usual number of samples, which decides how a state is laid out.
    """

    def __init__(
        self, stages: Sequence[Stage], width: int, weights: np.ndarray, input_gradients: bool, batch: int = LANES
    ) -> None:
        rows: list[tuple[int, ...]] = []
        table, source, inputs, quantum = Table(1 + width), 1, width, None
        for stage in stages:
            passes_back = input_gradients or bool(rows)
            if isinstance(stage, Circuit):
                wiring, source, inputs = _add_circuit(stage, source, inputs, passes_back, table, rows)
                quantum = stage, wiring
                continue
            if isinstance(stage, Dense):
                kind, units, details = _DENSE, stage.units, (ACTIVATIONS.index(stage.activation), *stage[2:])
            elif isinstance(stage, SharedFactor):
                kind, units, details = _SHARED_FACTOR, stage.units, (0, *stage[1:])
            else:
                kind, units, details = _SCALE_AND_SHIFT, inputs, (0, *stage)
            rows.append((kind, source, inputs, target := table.take(units), units, passes_back, *details))
            source, inputs = target, units
        values = vectors(2 * table.size)
        values["lanes"][list(table.constants)] = np.array(list(table.constants.values()))[:, None]
        super().__init__(
            simulator=_simulator(quantum, table.size, batch),
            operations=np.array(table.operations, OPERATION),
            derivatives=vectors(len(table.operations)),
            stages=np.array(rows, _STAGE),
            stage_count=len(rows),
            width=width,
            outputs=inputs,
            outputs_at=source,
            cotangents_at=table.size,
            values=values,
            size=len(weights),
            weights=weights,
            gradients=vectors(len(weights)),
            gradient=np.zeros(len(weights), np.float32),
        )


def _add_circuit(
    stage: Circuit, source: int, inputs: int, passes_back: bool, table: Table, rows: list[tuple[int, ...]]
) -> tuple[Wiring, int, int]:
    """Adds the formulas of its angles, the circuit, and those of its outputs. Gives the outputs' place and count."""
    circuit, weights = stage.circuit, stage.weights.tolist()
    features, sloped = [0, *range(source, source + inputs)], [False, *[passes_back] * inputs]
    first = len(table.operations)
    derived, need_slopes = (
        table.add_formulas(circuit.angle_formulas, weights, features, sloped) if circuit else ([], [])
    )
    rows.append((_FORMULAS, first, 0, len(table.operations), 0, 0, 0, 0, 0))
    count = len(circuit.measured if circuit else stage.noisy[0].values)
    rows.append((_CIRCUIT, source, inputs, target := table.take(count), count, passes_back, 0, 0, 0))
    if circuit and circuit.output_formulas:
        first, known = len(table.operations), [*features, *range(target, target + count)]
        outputs, _ = table.add_formulas(circuit.output_formulas, weights, known, [*sloped, *[True] * count])
        target, count = table.gather(outputs), len(outputs)
        rows.append((_FORMULAS, first, 0, len(table.operations), 0, 0, 0, 0, 0))
    return Wiring(stage.weights, np.array(features + derived), np.array(sloped + need_slopes), 0), target, count


def _simulator(quantum: tuple[Circuit, Wiring] | None, cotangents_at: int, batch: int) -> Struct:
    """A network with no circuit gets an idle one, and so shares its compiled kernels."""
    if quantum is None:
        return StateVector(NO_PROGRAM, Wiring(np.zeros(1, int), np.zeros(1, int), np.zeros(1, bool), 0))
    stage, wiring = quantum[0], quantum[1]._replace(cotangents_at=cotangents_at)
    if stage.noisy:
        return DensityMatrix(stage.noisy, stage.shots, wiring)
    assert stage.circuit
    return StateVector(program_for(stage.circuit, batch), wiring)


@inline_kernel
def load_input(network: Network, lane: int, source: Pointer, start: int) -> None:
    for k in range(network.width):
        floats(network.values)[(1 + k) * LANES + lane] = source[start + k]


@inline_kernel
def results(network: Network) -> Pointer:
    return advance(network.values, network.outputs_at)


@inline_kernel
def cleared_cotangents(network: Network) -> Pointer:
    """Where the slopes of the results go before `backward`."""
    fill(advance(network.values, network.cotangents_at), network.cotangents_at, 0)
    return advance(network.values, network.cotangents_at + network.outputs_at)


@kernel
def forward(network: Network, weights: Pointer, samples: int) -> None:
    for number in range(network.stage_count):
        stage = network.stages[number]
        if stage.kind == _CIRCUIT:
            _circuit_forward(network.simulator, weights, network.values, samples, advance(network.values, stage.target))
        elif stage.kind == _DENSE:
            dense_forward(stage, weights, network.values)
        elif stage.kind == _FORMULAS:
            formulas_forward(network, stage.source, stage.target, weights)
        elif stage.kind == _SHARED_FACTOR:
            shared_forward(stage, weights, network.values)
        else:
            scale_forward(stage, weights, network.values)


@kernel
def backward(network: Network, samples: int) -> None:
    """Adds to `gradients`, for the latest `forward` on the network's own weights."""
    weights, values, slopes = network.weights, network.values, advance(network.values, network.cotangents_at)
    for number in range(network.stage_count - 1, -1, -1):
        stage = network.stages[number]
        if stage.kind == _CIRCUIT:
            own = advance(slopes, stage.target)
            _circuit_backward(network.simulator, weights, values, samples, own, network.gradients)
        elif stage.kind == _DENSE:
            dense_backward(stage, weights, values, slopes, network.gradients)
        elif stage.kind == _FORMULAS:
            formulas_backward(network, stage.source, stage.target, slopes)
        elif stage.kind == _SHARED_FACTOR:
            shared_backward(stage, weights, values, slopes, network.gradients)
        else:
            scale_backward(stage, weights, values, slopes, network.gradients)


@kernel
def sum_gradients(network: Network) -> None:
    """Moves the sum over the lanes of `gradients` to `gradient`."""
    for k in range(network.size):
        network.gradient[k] = lane_sum(network.gradients[k])
        network.gradients[k] = splat(0)
