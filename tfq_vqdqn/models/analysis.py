"""The analysis of a Keras model's circuit, once or during training."""

import math
from typing import Any

import numpy as np

from tfq_vqdqn.common.settings import Count, Settings
from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.circuit_layer import CircuitLayer, Executor, circuit_layers
from tfq_vqdqn.models.either_keras import as_keras2_model
from tfq_vqdqn.models.model_inputs import call_on_features
from tfq_vqdqn.quantum.descriptors import QUANTITIES, Analysis, Sampling, describe
from tfq_vqdqn.rl.spaces.encoding import Encoding

_MOST_LISTED = 4096


def analyze(model: Any, samples: int = 5000, seed: int = 0, observations: Any = None, bins: int = 75) -> Analysis:
    """The gradient variance, entanglement and expressibility of the circuit in a layer, model or agent.

        found = vq.analyze(vq.QNetwork.for_env(env, layers=5))
        print(found.entanglement, found.entanglement_error, found.idle_angles)

    Args:
        samples: Draws of all angles, uniform from 0 to 2π. Expressibility takes as many pairs. Inputs are 0, or 1
            where they stand in a readout or in a formula with an angle.
        observations: Draw from these instead, and keep the model's own angles. A layer takes its features.
        bins: Of the fidelities' histogram. 75 is from Sim et al.
    """
    asked, network = Sampling(samples=samples, seed=seed, bins=bins), _network_of(model)
    layer, inputs = _only_circuit(network), None
    if observations is not None:
        encoding = getattr(model, "encoding", None)
        inputs = _circuit_inputs(network, encoding(observations) if encoding else np.asarray(observations, np.float32))
    return describe(layer.variational, layer.flat_weights().numpy(), inputs, asked)


def _network_of(model: Any) -> Any:
    return as_keras2_model(getattr(model, "network", model))


def _only_circuit(network: Any) -> CircuitLayer:
    layers = circuit_layers(network) if isinstance(network, keras.layers.Layer) else []
    if len(layers) != 1:
        raise ValueError(f"analysis takes a vq.CircuitLayer, or a model or agent with one; this has {len(layers)}")
    return layers[0]


def _circuit_inputs(network: Any, features: np.ndarray) -> np.ndarray:
    """What the layers before the circuit make of the features."""
    if not len(features):
        raise ValueError("observations is empty")
    seen: list[tf.Tensor] = []
    with Executor("fused", watcher=seen.append).in_use():
        call_on_features(network, tf.constant(features))
    return np.concatenate(seen)


class _Schedule(Settings):
    every: Count


class AnalysisLogger(keras.callbacks.Callback):
    """Adds "gradient_variance", "entanglement" and "expressibility" to the logs, after every `every` episodes.

    They are those of `analyze` on the weights of the moment, over `observations`: by default all of a small discrete
    space, and otherwise random ones within the range that the model's scale covers.
    """

    def __init__(self, every: int = 10, samples: int = 256, observations: Any = None) -> None:
        super().__init__()
        self._every, self._observations = _Schedule(every=every).every, observations
        self._samples = Sampling(samples=samples, seed=0).samples

    def on_train_begin(self, logs: Any = None) -> None:
        _only_circuit(_network_of(self.model))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        agent, found = self.model, None
        if (epoch + 1) % self._every == 0:
            given = _typical(agent.encoding, self._samples) if self._observations is None else self._observations
            found = analyze(agent, self._samples, observations=given)
        for name in QUANTITIES:
            logs[name] = getattr(found, name, math.nan)
            column = agent.log.setdefault(name, [])
            column += [*[math.nan] * (epoch - len(column)), logs[name]]


def _typical(encoding: Encoding, count: int) -> np.ndarray:
    layout, generator = encoding.layout, np.random.default_rng(0)
    if 0 < layout.state_count <= _MOST_LISTED:
        return encoding.all_rows()
    (centre, spread), (low, high) = encoding.scale, layout.bounds
    rows = centre + spread * generator.uniform(-1, 1, (count, layout.width))
    return np.where(layout.discrete, np.clip(rows.round(), low, high), rows)
