"""A model taken apart into its circuit and the classical layers around it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfq_vqdqn.circuits.formula_text import formula_text
from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.circuit_layer import CircuitLayer, circuit_layers
from tfq_vqdqn.models.qnetwork import ScaleAndBias
from tfq_vqdqn.models.staging import chain_of
from tfq_vqdqn.observations.encoding import Encoding


class Exportable(NamedTuple):
    encoding: Encoding
    before: list[keras.layers.Dense]
    quantum: CircuitLayer
    after: list[keras.layers.Layer]

    @classmethod
    def of(cls, agent: Any) -> "Exportable":
        """From an agent, or a model that carries its encoding."""
        network = getattr(agent, "network", agent)
        if not isinstance(network, keras.Model) or not circuit_layers(network):
            raise ValueError(f"only a model with a circuit can be written as OpenQASM, not a {type(network).__name__}")
        if (chain := chain_of(network)) is None:
            raise ValueError("an export holds one circuit, with Dense layers (linear, relu, tanh, sigmoid) around it")
        if not getattr(agent, "encoding", None):
            raise ValueError("this model's observations are not known: export its agent, after agent.bind(env) or fit")
        place = chain.index(circuit_layers(network)[0])
        return cls(agent.encoding, chain[:place], chain[place], chain[place + 1 :])

    def circuit_inputs(self, rows: np.ndarray) -> np.ndarray:
        features = tf.constant(self.encoding(rows))
        for layer in self.before:
            features = layer(features)
        return np.asarray(features)

    def terms(self, inputs: Sequence[Any]) -> list[list[dict[str, Any]]]:
        """For each measurement setting, the terms of the observables. `inputs` are numbers or symbols."""
        circuit = self.quantum.variational
        sums = circuit.readout_sums or [[(1.0, output)] for output in range(len(circuit.measured))]
        uses: defaultdict[int | None, list[tuple[int, Any]]] = defaultdict(list)
        for action, parts in enumerate(sums):
            for factor, measured in parts:
                uses[measured].append((action, self.quantum.with_weights(factor, inputs)))

        def entries(measured: int | None, coefficient: float, bits: list[int]) -> list[dict[str, Any]]:
            products = ((action, coefficient * factor) for action, factor in uses[measured])
            return [
                {"action": action, "coefficient": formula_text(k) if k.free_symbols else float(k), "bits": bits}
                for action, k in products
            ]

        settings = [
            [entry for term in setting.terms for entry in entries(term.output, term.coefficient, list(term.paulis))]
            for setting in circuit.settings
        ]
        settings[0] += entries(None, 1.0, [])
        return settings

    def classical_parts(self) -> dict[str, Any]:
        readouts = len(self.quantum.variational.observables)
        head = next((layer for layer in self.after if isinstance(layer, ScaleAndBias)), None)
        return {
            "scale": _numbers(head and head.scale, [1.0] * readouts),
            "bias": _numbers(head and head.bias, [0.0] * readouts),
            "before": [_dense(layer) for layer in self.before],
            "after": [_dense(layer) for layer in self.after if layer is not head],
        }


def _dense(layer: keras.layers.Dense) -> dict[str, Any]:
    weights = {"kernel": _numbers(layer.kernel, []), "bias": _numbers(layer.bias, [0.0] * layer.units)}
    return {**weights, "activation": layer.activation.__name__}


def _numbers(variable: tf.Variable | None, otherwise: list[float]) -> list[Any]:
    return otherwise if variable is None else list(variable.numpy().tolist())
