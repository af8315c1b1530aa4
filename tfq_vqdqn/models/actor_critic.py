"""All that an agent trains, as one Keras model; and the critics that can be made for it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from tfq_vqdqn.common.seeding import derive_seed
from tfq_vqdqn.models.backend import keras, register, tf
from tfq_vqdqn.models.circuit_layer import CircuitLayer
from tfq_vqdqn.models.hybrid import Hybrid
from tfq_vqdqn.models.lstm import QuantumLSTM
from tfq_vqdqn.models.mlp import MLP, dense_layers, draw_dense_weights
from tfq_vqdqn.models.qnetwork import QNetwork
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.rl.spaces.encoding import Encoding
from tfq_vqdqn.rl.spaces.layout import Layout


@register
class ActorCritic(keras.Model):
    """The model that acts, with further models such as a critic, and vectors of weights such as a Gaussian's `log_std`.

    Calling it calls the actor. Its weights are the actor's, the other models' and last the vectors.
    """

    def __init__(
        self,
        actor: keras.Model,
        models: Mapping[str, keras.Model],
        vector_sizes: Mapping[str, int],
        name: str = "actor_critic",
    ) -> None:
        super().__init__(name=name, autocast=False)
        self.actor = actor
        self.model_names, self.vector_names = tuple(models), tuple(vector_sizes)
        for key, value in [*models.items(), *vector_sizes.items()]:
            if not key.isidentifier() or key.startswith("_") or hasattr(self, key):
                raise ValueError(f"{key!r} cannot be the name of a model or variable: choose another")
            setattr(self, key, value if key in models else self.add_weight(key, [value], "float32", "zeros"))
        self.built = True

    def call(self, observations: Any) -> tf.Tensor:
        return self.actor(observations)

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        return {
            "actor": serialize(self.actor),
            "models": [[key, serialize(getattr(self, key))] for key in self.model_names],
            "vector_sizes": [[key, getattr(self, key).shape[0]] for key in self.vector_names],
            "name": self.name,
        }

    def get_build_config(self) -> None:
        """Its parts build themselves."""

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ActorCritic":
        if "spreads" in config:  # format 2 had one optional critic and one optional vector
            models = [["critic", config["critic"]]] if config["critic"] else []
            sizes = [["log_std", config["spreads"]]] if config["spreads"] else []
            config = {**config, "models": models, "vector_sizes": sizes}
        deserialize = keras.saving.deserialize_keras_object
        others = {key: deserialize(model) for key, model in config["models"]}
        return cls(deserialize(config["actor"]), others, dict(config["vector_sizes"]), config["name"])


def new_critic(
    kind: str, actor: keras.Model, encoding: Encoding, hidden: Sequence[int], seed: int, width: int | None = None
) -> keras.Model | None:
    """A "network" of these hidden widths, a "circuit" of the actor's own shape, or "none".

    Args:
        width: How many features a network takes, if they are more than the encoding's, as under a recurrent actor.
    """
    # It is only ever given the actor's features, so it needs no scale.
    inputs = replace(encoding, rescale="none", centre=None, spread=None)
    if kind != "circuit":
        if width and width != encoding.width:
            inputs = Encoding(Layout.of(gym.spaces.Box(-np.inf, np.inf, (width,))), "onehot")
        return MLP(inputs, [*hidden, 1], "tanh", seed=seed, name="critic") if kind == "network" else None
    if isinstance(actor, QuantumLSTM):
        gate = actor.gates[0]
        return QuantumLSTM(inputs, gate.variational, 1, init_spread=gate.init_spread, seed=seed, name="critic")
    if isinstance(actor, Hybrid):
        config = actor.get_config()
        shape = config["before"], [*config["after"][:-1], 1], config["activation"]
        return Hybrid(inputs, actor.quantum.variational, *shape, seed=seed, name="critic")
    if not isinstance(actor, QNetwork):
        raise ValueError('critic="circuit" copies the shape of a built-in model; pass any other as a Keras model')
    own = actor.quantum.variational
    circuit = VariationalCircuit(own.body, own.measured[:1], own.inputs, own.input_scale, own.qubits)
    return QNetwork(inputs, circuit, output_scale=True, init_spread=actor.quantum.init_spread, seed=seed, name="critic")


def new_q_critics(kind: str, actor: keras.Model, inputs: int, hidden: Sequence[int], seed: int) -> keras.Model:
    """Two critics as one model, from `inputs` numbers (an observation's features, then an action) to two values.

    Each is a ReLU "network" of these hidden widths, or a "circuit" of the actor's own shape between Dense layers.
    """
    features, values = keras.Input((inputs,), dtype="float32", name="features_and_action"), []
    for number in range(2):
        own_seed = derive_seed(seed, number)
        if kind == "network":
            layers = dense = dense_layers(inputs, [*hidden, 1], "relu", "linear", first=number * (len(hidden) + 1))
        else:
            quantum = _reading_every_qubit(actor, own_seed, f"circuit_{number}")
            circuit = quantum.variational
            dense = dense_layers(inputs, [circuit.feature_count], "tanh", "tanh", first=2 * number)
            dense += dense_layers(len(circuit.qubits), [1], "linear", "linear", first=2 * number + 1)
            layers = [dense[0], quantum, dense[1]]
        draw_dense_weights(dense, own_seed)
        value = features
        for layer in layers:
            value = layer(value)
        values.append(value)
    return keras.Model(features, keras.layers.Concatenate(name="values", dtype="float32")(values), name="critic")


def _reading_every_qubit(actor: keras.Model, seed: int, name: str) -> CircuitLayer:
    """The actor's circuit, with new weights."""
    if not isinstance(actor, QNetwork | Hybrid) or not actor.quantum.variational.inputs:
        raise ValueError(
            'critic="circuit" copies the circuit of a Hybrid, or of a QNetwork that takes angles; '
            "pass any other as a Keras model"
        )
    own = actor.quantum.variational
    readouts = [f"Z{qubit}" for qubit in range(len(own.qubits))]
    circuit = VariationalCircuit(own.body, readouts, own.inputs, own.input_scale, own.qubits)
    return CircuitLayer(circuit, init_spread=actor.quantum.init_spread, seed=seed, name=name, dtype="float32")
