"""A circuit as a differentiable function of NumPy arrays: the front door of the quantum part."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.quantum.devices.parameter_shift import ParameterShift
from tfq_vqdqn.quantum.simulator.simulation import Simulation
from tfq_vqdqn.quantum.simulator.stages import Circuit
from tfq_vqdqn.quantum.simulator.statevector import StateVector

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device

_NO_INPUTS = np.zeros(0, np.float32)


class QuantumFunction:
    """A circuit's expectation values and their gradients, on NumPy arrays. It loads no TensorFlow.

        x, a = sympy.symbols("x a")
        q = cirq.LineQubit(0)
        f = vq.QuantumFunction(cirq.Circuit(cirq.rx(x)(q), cirq.ry(a)(q)), ["Z0", "X0"], inputs=[x])
        values = f([0.3], [[0.1], [0.2]])                                       # shape (2, 2)
        d_weights, d_x = f.vjp([0.3], [[0.1], [0.2]], np.ones_like(values))     # of values.sum()

    It holds no weights, so threads and copies of a model may share one. Results are float32.

    Args:
        circuit: A Cirq circuit, a Qiskit circuit or OpenQASM text. It may also be a layer's `variational`, which
            brings its own observables and inputs.
        observables: One for each output: Cirq's or Qiskit's Pauli sums, projectors, or text such as "Z0 Z1 - 0.5 X2".
        inputs: The symbols that take the entries of `x`: a list in their order, or {symbol: entry}. With none,
            the circuit has only weights and is called as `f(weights)`.
        device: A `vq.Device`, for noise and shots. On Aer and on a backend, gradients come from parameter shift.
            The "fused" simulator gives exact gradients of the noisy values, which shots do not move.
        simulator: "aer" or "fused", in place of a simulated device's own choice.

    Attributes:
        weight_names: Every symbol that is not an input, in natural order (t2 before t10). Input scales come last.
        input_count: The length of the last axis of `x`.
        output_count: The length of the last axis of the values.
        circuit: The `VariationalCircuit` that is run.

    Raises:
        ValueError: If the circuit cannot be simulated, is too large, or does not fit the device.
    """

    def __init__(
        self,
        circuit: Any,
        observables: Any = (),
        inputs: Iterable[Any] | Mapping[Any, int] = (),
        device: "Device | None" = None,
        *,
        simulator: Literal["aer", "fused"] | None = None,
    ) -> None:
        if not isinstance(circuit, VariationalCircuit):
            circuit = VariationalCircuit(circuit, observables, inputs, basis_encoding=False)
        elif observables or inputs:
            raise ValueError("a VariationalCircuit brings its own observables and inputs: leave them out")
        if device is not None and not hasattr(device, "runner"):
            raise ValueError(f'device must be a vq.Device, such as vq.Device("valencia"), got {device!r:.80}')
        if simulator not in (None, "aer", "fused"):
            raise ValueError(f'simulator must be "aer" or "fused", got {simulator!r:.80}')
        self.circuit: VariationalCircuit = circuit
        self.device, self._simulator = device, simulator
        scales = [f"input_scale[{name}]" for name in circuit.inputs] if circuit.input_scale else []
        self.weight_names = [*circuit.symbols, *scales]
        self.input_count = circuit.feature_count if circuit.inputs or circuit.bits else 0
        self.output_count = len(circuit.observables)
        self._latest_other: QuantumFunction | None = None
        self._engine: _Kernels | ParameterShift
        if device is None or (simulator or device.simulator) == "fused":
            self._engine = _Kernels(circuit, len(self.weight_names), device)
        else:
            self._engine = ParameterShift(circuit, device)

    def __call__(self, weights: ArrayLike, x: ArrayLike | None = None) -> np.ndarray:
        """The expectation values, of shape (..., observables), for `x` of shape (..., inputs)."""
        weights, rows, shape = self.checked(weights, x)
        values = self._engine.values(weights, rows)
        return values if len(shape) == 2 else values.reshape(*shape[:-1], self.output_count)

    def vjp(
        self, weights: ArrayLike, x: ArrayLike | None, cotangent: ArrayLike, *, input_gradients: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """The vector-Jacobian product: the gradients of `(cotangent * f(weights, x)).sum()`.

        Args:
            weights: One for each of `weight_names`.
            x: Of shape (..., inputs); None for a circuit without inputs.
            cotangent: The gradient of the loss for the values, in their shape.
            input_gradients: False saves parameter shift the circuits that only the gradient for `x` needs.
                That gradient is then returned as zeros.

        Returns:
            The gradients for `weights` and for `x`, in their shapes.
        """
        weights, rows, shape = self.checked(weights, x)
        cotangent = _real_array(cotangent, "cotangent")
        if cotangent.shape != (*shape[:-1], self.output_count):
            raise ValueError(
                f"cotangent must have the shape of the values, {(*shape[:-1], self.output_count)}, "
                f"got {cotangent.shape}"
            )
        cotangent = cotangent.reshape(-1, self.output_count)
        d_weights, d_rows = self._engine.gradients(weights, rows, cotangent, input_gradients)
        if input_gradients and self.input_count:
            return d_weights, d_rows.reshape(shape)
        return d_weights, np.zeros(shape, np.float32)

    def on(self, device: "Device | None") -> "QuantumFunction":
        """The same function on another device, or without noise for None. Asking again for the same one is cheap."""
        if device is self.device:
            return self
        if self._latest_other is None or self._latest_other.device is not device:
            self._latest_other = QuantumFunction(self.circuit, device=device)
        return self._latest_other

    def __repr__(self) -> str:
        counts = f"{len(self.weight_names)} weights, {self.input_count} inputs, {self.output_count} observables"
        place = f", on {self.device!r}" if self.device else ""
        return f"<QuantumFunction: {len(self.circuit.qubits)} qubits, {counts}{place}>"

    def __deepcopy__(self, memo: Any) -> "QuantumFunction":
        return self  # a target network must share the device, and with it the budget

    def __getstate__(self) -> dict[str, Any]:
        return {"circuit": self.circuit, "device": self.device, "simulator": self._simulator}

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        QuantumFunction.__init__(self, **arguments)

    def checked(self, weights: ArrayLike, x: ArrayLike | None) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
        """Checks the shapes, and gives the weights, `x` as one row for each sample, and the shape that `x` had."""
        weights = _real_array(weights, "weights")
        if weights.shape != (len(self.weight_names),):
            raise ValueError(
                f"weights must have the shape ({len(self.weight_names)},), one for each of weight_names, "
                f"got {weights.shape}"
            )
        rows = _NO_INPUTS if x is None else _real_array(x, "x")
        shape = rows.shape
        if shape[-1:] != (self.input_count,):
            advice = "" if self.input_count else ": name the symbols that take x in inputs="
            raise ValueError(
                f"x must have the shape (..., {self.input_count}), got {'no x' if x is None else shape}{advice}"
            )
        if not self.input_count:  # the engines count samples by their features, so each gets an unused one
            rows = np.zeros(shape[:-1], np.float32)
        return weights, rows.reshape(-1, self.input_count or 1), shape


def _real_array(values: ArrayLike, name: str) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{name} must hold real numbers, got {values!r:.80}")
    return array


class _Kernels:
    """Runs a circuit on the simulator's kernels, with a simulated device's noise if there is one."""

    def __init__(self, circuit: VariationalCircuit, weight_count: int, device: "Device | None") -> None:
        positions = np.arange(1 + weight_count)
        if device:
            self._stage = Circuit(circuit, positions, device.runner(circuit).noisy_circuits, device.shots)
        else:
            StateVector.check_fits(len(circuit.qubits))
            self._stage = Circuit(circuit, positions)
        self._width, self._device = circuit.feature_count, device

    def values(self, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        simulation = self._for_one if len(rows) == 1 else self._for_many
        with simulation.lock:
            simulation.weights[1:] = weights
            if self._device and self._device.shots:
                simulation.shot_seed = int(self._device.generator.integers(2**63))
            return simulation.outputs(rows)

    def gradients(
        self, weights: np.ndarray, rows: np.ndarray, cotangent: np.ndarray, input_gradients: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        simulation = self._for_one if len(rows) == 1 else self._for_many
        with simulation.lock:
            simulation.weights[1:] = weights
            d_weights, d_rows = simulation.gradients(rows, cotangent)
        return d_weights[1:], d_rows

    @cached_property
    def _for_many(self) -> Simulation:
        return self._simulation(batch=32)  # enough to fill the widest vectors

    @cached_property
    def _for_one(self) -> Simulation:
        """A single state vector has a faster layout of its own."""
        return self._for_many if self._device else self._simulation(batch=1)

    def _simulation(self, **layout: int) -> Simulation:
        weights = np.ones(len(self._stage.weights), np.float32)
        return Simulation([self._stage], self._width, weights, input_gradients=True, **layout)
