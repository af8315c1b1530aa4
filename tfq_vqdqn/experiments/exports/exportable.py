"""A model taken apart into its circuit and the classical layers around it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.circuit_layer import CircuitLayer, circuit_layers
from tfq_vqdqn.models.either_keras import as_keras2_model
from tfq_vqdqn.models.heads import Head
from tfq_vqdqn.models.staging import chain_of
from tfq_vqdqn.quantum.circuits.formula_text import formula_text
from tfq_vqdqn.rl.spaces.encoding import Encoding


class Exportable(NamedTuple):
    encoding: Encoding
    before: list[keras.layers.Dense]
    quantum: CircuitLayer
    after: list[keras.layers.Layer]

    @classmethod
    def of(cls, agent: Any) -> "Exportable":
        """From an agent, or a model that carries its encoding."""
        network = as_keras2_model(getattr(agent, "network", agent))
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

    def classical_parts(self, unit: float) -> dict[str, Any]:
        """With the outputs multiplied by `unit`. A head that mixes readouts is written as a layer."""
        readouts = len(self.quantum.variational.observables)
        scale, bias = np.ones(readouts), np.zeros(readouts)
        after = [_dense(layer) for layer in self.after if not isinstance(layer, Head)]
        for matrix, offsets in (layer.as_affine() for layer in self.after if isinstance(layer, Head)):
            if len(offsets) == readouts:
                scale, bias = matrix.diagonal(), offsets
            else:
                after.append(_linear(matrix, offsets))
        if unit != 1 and after:
            after.append(_linear(unit * np.eye(outputs := len(after[-1]["bias"])), np.zeros(outputs)))
        elif unit != 1:
            scale, bias = unit * scale, unit * bias
        return {
            "scale": scale.tolist(),
            "bias": bias.tolist(),
            "before": list(map(_dense, self.before)),
            "after": after,
        }


def _linear(matrix: np.ndarray, offsets: np.ndarray) -> dict[str, Any]:
    return {"kernel": matrix.tolist(), "bias": offsets.tolist(), "activation": "linear"}


def _dense(layer: keras.layers.Dense) -> dict[str, Any]:
    bias = np.zeros(layer.units) if layer.bias is None else layer.bias.numpy()
    return _linear(layer.kernel.numpy(), bias) | {"activation": layer.activation.__name__}
