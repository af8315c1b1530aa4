"""Runs a list of stages on a block of samples, and differentiates it.

All values lie in one table: the constant 1, the inputs, then each stage's results. The second half of the table holds
their cotangents, the gradient of the loss for each value. A value may feed several stages, so each adds to those.
"""

from collections.abc import Sequence

import numpy as np

from tfq_vqdqn.quantum.circuits.formulas import Formulas
from tfq_vqdqn.quantum.simulator.angles import Wiring
from tfq_vqdqn.quantum.simulator.dense import dense_backward, dense_forward, untiled_entries
from tfq_vqdqn.quantum.simulator.density import DensityMatrix
from tfq_vqdqn.quantum.simulator.elementwise import (
    FUNCTIONS,
    elementwise_backward,
    elementwise_forward,
    merge_backward,
    merge_forward,
)
from tfq_vqdqn.quantum.simulator.formulas import OPERATION, Table, formulas_backward, formulas_forward
from tfq_vqdqn.quantum.simulator.heads import scale_backward, scale_forward, shared_backward, shared_forward
from tfq_vqdqn.quantum.simulator.lanes import (
    LANES,
    WIDE_LANES,
    Pointer,
    advance,
    floats,
    has_wide_vectors,
    lane_sum,
    lanes_of,
    splat,
    vectors,
)
from tfq_vqdqn.quantum.simulator.native import Struct, dispatch, fill, inline_kernel, kernel, record
from tfq_vqdqn.quantum.simulator.normalization import normalize_backward, normalize_forward
from tfq_vqdqn.quantum.simulator.program import NO_PROGRAM, lower
from tfq_vqdqn.quantum.simulator.stages import (
    Add,
    Circuit,
    Dense,
    Elementwise,
    Multiply,
    Normalize,
    ScaleAndShift,
    Select,
    SharedFactor,
    Stage,
    count_results,
)
from tfq_vqdqn.quantum.simulator.statevector import StateVector, program_for

_DENSE, _ELEMENTWISE, _ADD, _MULTIPLY, _NORMALIZE, _SCALE_AND_SHIFT, _SHARED_FACTOR, _CIRCUIT, _FORMULAS = range(9)
# A stage reads `inputs` values at `source`, and writes `units` at `target`; for formulas, those two are the range of
# their operations. `passes_back` says whether its inputs need cotangents. `variant` numbers a function or a circuit.
_WHOLE_FIELDS = record("kind", "source", "inputs", "target", "units", "passes_back", "variant", "kernel_at", "bias_at")
_STAGE = np.dtype([*_WHOLE_FIELDS.descr, ("constant", np.float32)], align=True)
_circuit_forward, _circuit_backward = dispatch("forward"), dispatch("backward")
# Wide vectors repay their compilation from this many amplitudes, or multiply-adds in Dense layers, for each sample.
_FEWEST_WIDE_AMPLITUDES, _FEWEST_WIDE_PRODUCTS = 2**6, 2**12
# For larger states memory is the limit, and twice as many samples in a block would only take twice the room.
_MOST_WIDE_AMPLITUDES = 2**18
# From this size a single sample's state has a tile for each wide lane.
_FILLS_WIDE_LANES_ALONE = 2**11


class Network(Struct):
    """One thread's simulators and buffers. Several may share `weights`.

    Args:
        width: The number of inputs.
        input_gradients: Whether `backward` goes all the way to the inputs.
        batch: The usual number of samples, which decides how a state is laid out.
        lanes: The number of samples in a block, 8 or 16. By default it suits the processor, model and batch.

    Attributes:
        gradient: The gradient for each weight, from `clear_gradient` to `sum_gradients`.
        gradients: Where `backward` keeps part of it meanwhile, lane by lane, for the weights in `lane_weights`.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        width: int,
        weights: np.ndarray,
        input_gradients: bool,
        batch: int = LANES,
        lanes: int | None = None,
    ) -> None:
        layout = _Layout(stages, width, input_gradients)
        table, random = layout.table, np.zeros(1, np.uint64)
        if lanes is None:
            lanes = lanes_for(layout.sized_stages, batch)
        by_stage = [_lane_weights(stage, inputs, lanes) for stage, inputs in layout.sized_stages]
        lane_weights = np.unique(np.concatenate([[0], *by_stage]))
        values = vectors(2 * table.size, lanes)
        values["lanes"][list(table.constants)] = np.array(list(table.constants.values()))[:, None]
        simulators = [
            _simulator(stage, wiring._replace(cotangents_at=table.size), random, batch, lanes)
            for stage, wiring in layout.circuits
        ]
        super().__init__(
            simulators=simulators or [_idle_simulator(lanes)],
            random=random,
            lanes=lanes,
            operations=np.array(table.operations, OPERATION),
            derivatives=vectors(len(table.operations), lanes),
            stages=np.array(layout.rows, _STAGE),
            stage_count=len(layout.rows),
            width=width,
            outputs=layout.inputs,
            outputs_at=layout.source,
            cotangents_at=table.size,
            values=values,
            size=len(weights),
            weights=weights,
            gradients=vectors(len(weights), lanes),
            gradient=np.zeros(len(weights), np.float32),
            lane_weights=lane_weights.astype(np.int64),
            lane_weight_count=len(lane_weights),
            transposed=vectors(max((stage.units for stage in stages if isinstance(stage, Dense)), default=0), lanes),
        )


def lanes_for(sized_stages: Sequence[tuple[Stage, int]], batch: int) -> int:
    """Wide vectors where the processor has them, they can be nearly filled, and they repay a second compilation.

    The number of cores plays no part, since the width changes how sums are rounded.
    """
    circuits = [stage for stage, _ in sized_stages if isinstance(stage, Circuit)]
    if not has_wide_vectors() or any(stage.noisy for stage in circuits):
        return LANES
    sizes = [2 ** lower(stage.circuit).bits for stage in circuits if stage.circuit]
    products = sum(inputs * stage.units for stage, inputs in sized_stages if isinstance(stage, Dense))
    narrow_room, wide_room = batch + -batch % LANES, batch + -batch % WIDE_LANES
    fills_lanes = wide_room <= 1.25 * narrow_room or max(sizes, default=0) >= _FILLS_WIDE_LANES_ALONE
    is_large = sum(sizes) >= _FEWEST_WIDE_AMPLITUDES or products >= _FEWEST_WIDE_PRODUCTS
    return WIDE_LANES if fills_lanes and is_large and sum(sizes) <= _MOST_WIDE_AMPLITUDES else LANES


def _lane_weights(stage: Stage, inputs: int, lanes: int) -> np.ndarray:
    """The positions of the stage's weights whose gradients it keeps lane by lane."""

    def run(start: int, count: int) -> np.ndarray:
        return np.arange(start, start + count if start else start)

    match stage:
        case Circuit():
            return stage.weights
        case Dense():
            edges = stage.kernel_at + untiled_entries(inputs, stage.units, lanes)
            return np.concatenate([edges, run(stage.bias_at, stage.units)])
        case ScaleAndShift():
            return np.concatenate([run(stage.scale_at, inputs), run(stage.bias_at, inputs)])
        case SharedFactor():
            factors = 2 if inputs > stage.units else 1
            return np.concatenate([run(stage.scale_at, factors), run(stage.bias_at, stage.units + 1)])
    return run(0, 0)


class _Layout:
    """Gives each stage its places in the table of values, and its rows of `_STAGE`.

    The next stage reads `inputs` values at `source`. After the last stage, those are the network's outputs.
    """

    def __init__(self, stages: Sequence[Stage], width: int, input_gradients: bool) -> None:
        self.table = Table(1 + width)
        self.rows: list[tuple[float, ...]] = []
        self.circuits: list[tuple[Circuit, Wiring]] = []
        self.sized_stages: list[tuple[Stage, int]] = []  # each with its number of inputs
        self.source, self.inputs, self._passes_back = 1, width, input_gradients
        places = list(range(1, 1 + width))  # of the values as `Select` numbers them
        for stage in stages:
            self.sized_stages.append((stage, self.inputs))
            units = count_results(stage, self.inputs)
            if isinstance(stage, Select):
                self.source = self._side_by_side([places[number] for number in stage.numbers])
                self._passes_back = input_gradients or max(stage.numbers) >= width
            else:
                self.source = self._add_stage(stage, units)
                self._passes_back = True
                places += range(self.source, self.source + units)
            self.inputs = units

    def _add_stage(self, stage: Stage, units: int) -> int:
        """Returns where its results start."""
        match stage:
            case Circuit():
                return self._add_circuit(stage, units)
            case Dense():
                return self._add_row(_DENSE, units, kernel_at=stage.kernel_at, bias_at=stage.bias_at)
            case Elementwise():
                return self._add_row(_ELEMENTWISE, units, FUNCTIONS.index(stage.function), constant=stage.constant)
            case Add():
                return self._add_row(_ADD, units)
            case Multiply():
                return self._add_row(_MULTIPLY, units)
            case Normalize():
                target = self._add_row(_NORMALIZE, units, constant=stage.epsilon)
                self.table.take(1)  # for 1 / std
                return target
            case ScaleAndShift():
                return self._add_row(_SCALE_AND_SHIFT, units, kernel_at=stage.scale_at, bias_at=stage.bias_at)
            case SharedFactor():
                return self._add_row(_SHARED_FACTOR, units, kernel_at=stage.scale_at, bias_at=stage.bias_at)
        raise TypeError(f"{stage!r} is not a stage")

    def _add_row(
        self, kind: int, units: int, variant: int = 0, kernel_at: int = 0, bias_at: int = 0, constant: float = 0.0
    ) -> int:
        target = self.table.take(units)
        places = self.source, self.inputs, target, units
        self.rows.append((kind, *places, self._passes_back, variant, kernel_at, bias_at, constant))
        return target

    def _add_operations(self, first: int) -> None:
        """Adds a row that runs the table's operations from `first` on."""
        if first < len(self.table.operations):
            self.rows.append((_FORMULAS, first, 0, len(self.table.operations), 0, 0, 0, 0, 0, 0))

    def _side_by_side(self, places: list[int]) -> int:
        """Where these values start as one run. They are copied unless they already lie so."""
        if places == list(range(places[0], places[0] + len(places))):
            return places[0]
        first, start = len(self.table.operations), self.table.gather(places)
        self._add_operations(first)
        return start

    def _add_circuit(self, stage: Circuit, units: int) -> int:
        """Adds the formulas of its angles, the circuit, and the formulas of its outputs."""
        circuit, weights = stage.circuit, stage.weights.tolist()
        features = [0, *range(self.source, self.source + self.inputs)]
        differentiated = [False] + [self._passes_back] * self.inputs

        def add_formulas(formulas: Formulas, known: list[int], flags: list[bool]) -> tuple[list[int], list[bool]]:
            first, results = len(self.table.operations), self.table.add_formulas(formulas, weights, known, flags)
            self._add_operations(first)
            return results

        derived, derived_flags = add_formulas(circuit.angle_formulas, features, differentiated) if circuit else ([], [])
        measured = len(circuit.measured) if circuit else units
        target = self._add_row(_CIRCUIT, measured, len(self.circuits))
        wiring = Wiring(stage.weights, np.array(features + derived), np.array(differentiated + derived_flags), 0)
        self.circuits.append((stage, wiring))
        if not circuit or not circuit.output_formulas:
            return target
        known = [*features, *range(target, target + measured)]
        outputs, _ = add_formulas(circuit.output_formulas, known, differentiated + [True] * measured)
        return self._side_by_side(outputs)


def _simulator(stage: Circuit, wiring: Wiring, random: np.ndarray, batch: int, lanes: int) -> Struct:
    if stage.noisy:
        if lanes != LANES:
            raise ValueError(f"noisy circuits run on {LANES} lanes only")
        return DensityMatrix(stage.noisy, stage.shots, random, wiring)
    assert stage.circuit
    return StateVector(program_for(stage.circuit, batch, lanes), wiring, lanes)


def _idle_simulator(lanes: int) -> Struct:
    """For a network with no circuit, so that it has the same type, and so the same compiled kernels, as one with."""
    return StateVector(NO_PROGRAM, Wiring(np.zeros(1, int), np.zeros(1, int), np.zeros(1, bool), 0), lanes)


@inline_kernel
def load_input(network: Network, lane: int, source: Pointer, start: int) -> None:
    for k in range(network.width):
        floats(network.values)[(1 + k) * lanes_of(network.values) + lane] = source[start + k]


@inline_kernel
def results(network: Network) -> Pointer:
    return advance(network.values, network.outputs_at)


@inline_kernel
def cleared_cotangents(network: Network) -> Pointer:
    """Zeroes all cotangents, and returns where those of the outputs go before `backward`."""
    fill(advance(network.values, network.cotangents_at), network.cotangents_at, 0)
    return advance(network.values, network.cotangents_at + network.outputs_at)


@kernel
def forward(network: Network, weights: Pointer, samples: int) -> None:
    for number in range(network.stage_count):
        stage = network.stages[number]
        if stage.kind == _CIRCUIT:
            simulator = network.simulators[stage.variant]
            _circuit_forward(simulator, weights, network.values, samples, advance(network.values, stage.target))
        elif stage.kind == _DENSE:
            dense_forward(stage, weights, network.values)
        elif stage.kind == _ELEMENTWISE:
            elementwise_forward(stage, network.values)
        elif stage.kind in (_ADD, _MULTIPLY):
            merge_forward(stage, stage.kind == _MULTIPLY, network.values)
        elif stage.kind == _NORMALIZE:
            normalize_forward(stage, network.values)
        elif stage.kind == _FORMULAS:
            formulas_forward(network, stage.source, stage.target, weights)
        elif stage.kind == _SHARED_FACTOR:
            shared_forward(stage, weights, network.values)
        else:
            scale_forward(stage, weights, network.values)


@kernel
def backward(network: Network, samples: int) -> None:
    """Adds to the gradient, for the latest `forward` on the network's own weights."""
    weights, values, cotangents = network.weights, network.values, advance(network.values, network.cotangents_at)
    for number in range(network.stage_count - 1, -1, -1):
        stage = network.stages[number]
        if stage.kind == _CIRCUIT:
            own = advance(cotangents, stage.target)
            _circuit_backward(network.simulators[stage.variant], weights, values, samples, own, network.gradients)
        elif stage.kind == _DENSE:
            dense_backward(network, stage, cotangents)
        elif stage.kind == _ELEMENTWISE:
            elementwise_backward(stage, values, cotangents)
        elif stage.kind in (_ADD, _MULTIPLY):
            merge_backward(stage, stage.kind == _MULTIPLY, values, cotangents)
        elif stage.kind == _NORMALIZE:
            normalize_backward(stage, values, cotangents)
        elif stage.kind == _FORMULAS:
            formulas_backward(network, stage.source, stage.target, cotangents)
        elif stage.kind == _SHARED_FACTOR:
            shared_backward(stage, weights, values, cotangents, network.gradients)
        else:
            scale_backward(stage, weights, values, cotangents, network.gradients)


@inline_kernel
def clear_gradient(network: Network) -> None:
    """Comes before a batch's first `backward`."""
    for k in range(network.size):
        network.gradient[k] = 0


@kernel
def sum_gradients(network: Network) -> None:
    """Completes `gradient` after a batch's last `backward`, by moving the sum over the lanes of `gradients` to it."""
    for k in range(network.lane_weight_count):
        at = network.lane_weights[k]
        network.gradient[at] += lane_sum(network.gradients[at])
        network.gradients[at] = splat(0)
