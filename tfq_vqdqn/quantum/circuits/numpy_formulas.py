"""A circuit's formulas in NumPy, with their gradients, for devices that the kernels do not run."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfq_vqdqn.quantum.circuits.formulas import Formulas

# For each operation, its value and its derivatives, from its operands.
_RULES: dict[str, Callable[..., tuple[Any, Any, Any]]] = {
    "add": lambda a, b: (a + b, 1, 1),
    "multiply": lambda a, b: (a * b, b, a),
    "reciprocal": lambda a, _: (1 / a, -1 / a**2, 0),
    "sqrt": lambda a, _: (np.sqrt(a), 0.5 / np.sqrt(a), 0),
    "sign": lambda a, _: (np.sign(a), 0, 0),
    "sin": lambda a, _: (np.sin(a), np.cos(a), 0),
    "cos": lambda a, _: (np.cos(a), -np.sin(a), 0),
    "atan": lambda a, _: (np.arctan(a), 1 / (1 + a**2), 0),
    "exp": lambda a, _: (np.exp(a), np.exp(a), 0),
    "log": lambda a, _: (np.log(a), 1 / a, 0),
    "tanh": lambda a, _: (np.tanh(a), 1 - np.tanh(a) ** 2, 0),
}


class EvaluatedFormulas:
    """The formulas at weights and rows of features, which are numbered as in `AngleTable`.

    Attributes:
        results: [sample, expression].
    """

    def __init__(self, formulas: Formulas, weights: np.ndarray, features: np.ndarray) -> None:
        self._formulas, self._weight_count, self._feature_shape = formulas, len(weights), features.shape
        values = np.zeros((len(formulas.operations), len(features)))
        self._derivatives = np.zeros((2, *values.shape))
        for number, (name, first, second) in enumerate(formulas.operations):
            if name == "constant":
                values[number] = first
            elif name == "weight":
                values[number] = weights[first]
            elif name == "feature":
                values[number] = features[:, first]
            else:
                with np.errstate(all="ignore"):
                    value, for_first, for_second = _RULES[name](values[first], values[second])
                values[number] = value
                self._derivatives[0, number], self._derivatives[1, number] = for_first, for_second
        self.results = values[formulas.results].T

    def vjp(self, cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradients of the sum of cotangent × results, for the weights and for the features."""
        d_weights, d_features = np.zeros(self._weight_count), np.zeros(self._feature_shape)
        cotangents = np.zeros(self._derivatives.shape[1:])
        np.add.at(cotangents, self._formulas.results, cotangent.T)
        for number, (name, first, second) in reversed(list(enumerate(self._formulas.operations))):
            if name == "weight":
                d_weights[first] += cotangents[number].sum()
            elif name == "feature":
                d_features[:, first] += cotangents[number]
            elif name != "constant":
                for operand, derivative in zip((first, second), self._derivatives[:, number], strict=True):
                    cotangents[operand] += cotangents[number] * derivative
        return d_weights, d_features
