"""A circuit's values and gradients on Aer or a backend, from weights and features. Loads without Qiskit."""

from typing import TYPE_CHECKING

import numpy as np

from tfq_vqdqn.quantum.circuits.numpy_formulas import EvaluatedFormulas
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.quantum.devices.options import Estimate

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device


def shifted_steps(circuit: VariationalCircuit, input_gradients: bool) -> list[int]:
    """The symbolic steps whose angles need a gradient."""
    return list(np.flatnonzero(circuit.trained_steps | input_gradients))


class ParameterShift:
    """The device sees only gate angles. The chain rule through the formulas before and after it is applied here."""

    def __init__(self, circuit: VariationalCircuit, device: "Device") -> None:
        self._circuit, self._device, self._runner = circuit, device, device.runner(circuit)
        self._runner.check_can_evaluate()

    def values(self, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        angles = _StepAngles(self._circuit, weights, rows)
        values = self._runner.expectations(angles.values)
        if self._circuit.output_formulas:
            values = self._outputs(angles, values).results
        return values.astype(np.float32)

    def gradients(
        self, weights: np.ndarray, rows: np.ndarray, cotangent: np.ndarray, input_gradients: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        circuit, angles = self._circuit, _StepAngles(self._circuit, weights, rows)
        steps = shifted_steps(circuit, input_gradients)
        d_weights, d_features = np.zeros_like(angles.weights), np.zeros_like(angles.features)
        extra = 1 if circuit.output_formulas else 0
        circuits = len(rows) * (2 * len(steps) + extra) * len(circuit.settings)
        with self._device.one_call(lambda: Estimate(1 + extra, circuits)):
            if circuit.output_formulas:
                d_weights, d_known = self._outputs(angles, self._runner.expectations(angles.values)).vjp(cotangent)
                d_features, cotangent = np.split(d_known, [1 + circuit.feature_count], axis=1)
            jacobian = self._runner.jacobian(angles.values, steps)
        through_weights, through_features = angles.vjp(np.einsum("bko,bo->bk", jacobian, cotangent))
        d_weights, d_features = d_weights + through_weights, d_features + through_features
        return d_weights[1:].astype(np.float32), d_features[:, 1:].astype(np.float32)

    def _outputs(self, angles: "_StepAngles", measured: np.ndarray) -> EvaluatedFormulas:
        assert self._circuit.output_formulas
        return EvaluatedFormulas(self._circuit.output_formulas, angles.weights, np.hstack([angles.features, measured]))


class _StepAngles:
    """`values` is [sample, symbolic step]. `weights` and `features` start with the constant 1, as in `AngleTable`."""

    def __init__(self, circuit: VariationalCircuit, weights: np.ndarray, rows: np.ndarray) -> None:
        self.weights = np.concatenate([np.ones(1), weights])
        self.features = np.hstack([np.ones((len(rows), 1)), rows])
        self._table = table = circuit.angles.select(circuit.symbolic_steps)
        self._formulas = EvaluatedFormulas(circuit.angle_formulas, self.weights, self.features)
        self._extended = np.hstack([self.features, self._formulas.results])
        # Rounded as the Keras layer rounds them, since a journal knows a job by its exact angles.
        products = np.multiply(self.weights[table.weight], self._extended[:, table.feature], dtype=np.float32)
        self.values = products * table.factor.astype(np.float32)

    def vjp(self, cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table, scaled = self._table, cotangent * self._table.factor
        d_extended = np.zeros_like(self._extended)
        np.add.at(d_extended.T, table.feature, (scaled * self.weights[table.weight]).T)
        d_features, d_results = np.split(d_extended, [self.features.shape[1]], axis=1)
        d_weights, through_formulas = self._formulas.vjp(d_results)
        np.add.at(d_weights, table.weight, (scaled * self._extended[:, table.feature]).sum(0))
        return d_weights, d_features + through_formulas
