"""The analysis of a function's or a model's circuits. TensorFlow is loaded only for a Keras model."""

from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.quantum.descriptors import Analysis, CombinedAnalysis, Sampling, describe
from tfq_vqdqn.quantum.function import QuantumFunction

if TYPE_CHECKING:
    from tfq_vqdqn.models.circuit_layer import CircuitLayer


def analyze(
    model: Any, samples: int = 5000, seed: int = 0, observations: Any = None, bins: int = 75, *, weights: Any = None
) -> Analysis:
    """The gradient variance, entanglement and expressibility of a circuit, without noise.

        found = vq.analyze(vq.QNetwork.for_env(env, layers=5))
        print(found.entanglement, found.entanglement_error, found.idle_angles)

    Args:
        model: A `QuantumFunction`, a `CircuitLayer`, or a model or agent with circuits.
        samples: Draws of all angles, uniform from 0 to 2π. Expressibility takes as many pairs. Inputs are 0, or 1
            where they stand in a readout or in a formula with an angle.
        seed: Seeds the draws.
        observations: Draw from these instead, and keep the model's own angles. A layer or function takes its inputs.
        bins: Of the fidelities' histogram. 75 is from Sim et al.
        weights: For a `QuantumFunction` with `observations`, since it has no weights of its own.

    Returns:
        An `Analysis`. With several circuits it holds their means, and `circuits` has that of each layer by its name.

    Raises:
        ValueError: If there is no circuit with a trainable angle.
    """
    asked = Sampling(samples=samples, seed=seed, bins=bins)
    if observations is not None and not len(observations):
        raise ValueError("observations is empty")
    if isinstance(model, QuantumFunction):
        return _analyze_function(model, weights, observations, asked)
    if weights is not None:
        raise ValueError("weights is for a QuantumFunction: a layer, model or agent has its own")
    return _analyze_model(model, observations, asked)


def _analyze_model(model: Any, observations: Any, asked: Sampling) -> Analysis:
    from tfq_vqdqn.models.circuit_calls import circuit_calls

    (network, layers), calls = network_and_circuits(model), None
    if observations is not None:
        encoding = getattr(model, "encoding", None)
        calls = circuit_calls(network, encoding(observations) if encoding else np.asarray(observations, np.float32))
        layers = [layer for layer in layers if any(call.layer is layer for call in calls)] or layers
    found: dict[str, Analysis] = {}
    for layer in [layer for layer in layers if layer.variational.symbols] or layers:
        inputs = np.concatenate([call.inputs for call in calls if call.layer is layer]) if calls else None
        name = f"{layer.name} ({len(found)})" if layer.name in found else layer.name
        found[name] = describe(layer.variational, layer.flat_weights().numpy(), inputs, asked)
    return CombinedAnalysis.of(found) if len(found) > 1 else found[name]


def _analyze_function(function: QuantumFunction, weights: Any, observations: Any, asked: Sampling) -> Analysis:
    if (weights is None) != (observations is None):
        raise ValueError("a QuantumFunction takes observations and weights together, or neither")
    if observations is None:
        return describe(function.circuit, np.ones(1 + len(function.weight_names)), None, asked)
    weights, rows, _ = function.checked(weights, observations)
    return describe(function.circuit, np.concatenate([np.ones(1), weights]), rows, asked)


def network_and_circuits(model: Any) -> tuple[Any, list["CircuitLayer"]]:
    """The Keras 2 form of a layer, a model or an agent's model, and its circuit layers, of which it must have one."""
    from tfq_vqdqn.models.backend import keras
    from tfq_vqdqn.models.circuit_layer import circuit_layers
    from tfq_vqdqn.models.either_keras import as_keras2_model

    network = as_keras2_model(getattr(model, "network", model))
    layers = circuit_layers(network) if isinstance(network, keras.layers.Layer) else []
    if not layers:
        raise ValueError(
            "analysis takes a vq.QuantumFunction, a vq.CircuitLayer, or a model or agent with one; this has 0"
        )
    return network, layers
