"""A model taken apart into its circuits and the classical layers around them."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfq_vqdqn.experiments.exports.graph import Graph
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.circuit_calls import CircuitCall, circuit_calls
from tfq_vqdqn.models.circuit_layer import CircuitLayer, circuit_layers
from tfq_vqdqn.models.either_keras import as_keras2_model
from tfq_vqdqn.models.heads import Head
from tfq_vqdqn.models.staging import chain_of, staged
from tfq_vqdqn.models.unrolling import is_recurrent
from tfq_vqdqn.quantum.circuits.formula_text import formula_text
from tfq_vqdqn.rl.spaces.encoding import Encoding


class Exportable(NamedTuple):
    """A model's circuits, with a part for each call.

    Attributes:
        is_chain: Whether the model is its one part, whose classical layers are then Dense layers and a head.
        graph: What joins the parts of any other model, if the kernels know all of its layers.
    """

    network: keras.Model
    encoding: Encoding
    parts: list["Part"]
    is_chain: bool = False
    graph: Graph | None = None

    @classmethod
    def of(cls, agent: Any) -> "Exportable":
        """From an agent, or a model that carries its encoding."""
        network = as_keras2_model(getattr(agent, "network", agent))
        if not isinstance(network, keras.Model) or not (layers := circuit_layers(network)):
            raise ValueError(f"only a model with a circuit can be written as OpenQASM, not a {type(network).__name__}")
        if is_recurrent(network):
            raise ValueError(
                "a recurrent model cannot be exported, since its circuits' inputs depend on the episode so far; "
                "each vq.CircuitLayer in it has to_qasm(version=3)"
            )
        if not (encoding := getattr(agent, "encoding", None)):
            raise ValueError("this model's observations are not known: export its agent, after agent.bind(env) or fit")
        if isinstance(chain := chain_of(network), list):
            place = chain.index(layers[0])
            return cls(network, encoding, [Part(chain[:place], layers[0], chain[place + 1 :])], is_chain=True)
        if stages := staged(network, None, network):
            graph = Graph(stages, encoding.width)
            return cls(network, encoding, [Part([], layer, []) for layer in graph.layers_called(layers)], graph=graph)
        warnings.warn(
            "this model has layers that an export cannot hold, so only its circuits and their inputs are written",
            stacklevel=3,
        )
        calls = _single_calls(network, np.zeros(encoding.width))
        return cls(network, encoding, [Part([], call.layer, []) for call in calls])

    def circuit_inputs(self, rows: np.ndarray) -> list[np.ndarray]:
        """For each part, what its circuit is given for these observations."""
        if not len(rows):
            return [np.zeros((0, part.quantum.variational.feature_count)) for part in self.parts]
        features = self.encoding(rows)
        if self.graph:
            return self.graph.circuit_inputs(features)
        if self.is_chain:  # its circuit is not run, so it may be of any size
            for layer in self.parts[0].before:
                features = layer(features)
            return [np.asarray(features)]
        runs = [_single_calls(self.network, sample) for sample in features]
        if any([call.layer for call in calls] != [part.quantum for part in self.parts] for calls in runs):
            raise ValueError("this model chooses its circuits by the observation, so they cannot be exported")
        return [np.array([call.inputs for call in calls]) for calls in zip(*runs, strict=True)]


def _single_calls(network: keras.Model, features: np.ndarray) -> list[CircuitCall]:
    """The circuits that one observation runs. A layer that is given several rows, as of a sequence, runs for each."""
    return [CircuitCall(call.layer, row) for call in circuit_calls(network, features[None]) for row in call.inputs]


class Part(NamedTuple):
    """One circuit and the classical layers around it."""

    before: list[keras.layers.Dense]
    quantum: CircuitLayer
    after: list[keras.layers.Layer]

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
            outputs = len(after[-1]["bias"])
            after.append(_linear(unit * np.eye(outputs), np.zeros(outputs)))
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
