"""The built-in models with memory: a quantum LSTM, and the classical one that it is compared with."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from tfq_vqdqn.common.seeding import derive_seed, resolve_seed
from tfq_vqdqn.models.backend import keras, register, tf
from tfq_vqdqn.models.circuit_layer import CircuitLayer
from tfq_vqdqn.models.encoded import EncodedModel
from tfq_vqdqn.models.engines import Engine
from tfq_vqdqn.models.heads import SharedScale
from tfq_vqdqn.models.keras_internals import without_autograph
from tfq_vqdqn.models.mlp import dense_layers, draw_dense_weights
from tfq_vqdqn.models.options import LSTMArguments, QuantumLSTMArguments, takes_keywords
from tfq_vqdqn.models.plans import plan_model
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.rl.spaces.actions import actions_of, spaces_of
from tfq_vqdqn.rl.spaces.encoding import Encoding
from tfq_vqdqn.rl.spaces.layout import Layout

if TYPE_CHECKING:
    from tfq_vqdqn.common.figure import Figure
    from tfq_vqdqn.quantum.devices.device import Device

_GATES = "input_gate", "forget_gate", "candidate", "output_gate"


class RecurrentModel(EncodedModel):
    """A recurrent cell, then a linear layer and a scale that turn its hidden state into the outputs.

    As a Keras model it takes observations of the shape (episodes, steps, ...), and gives (episodes, steps, outputs).
    """

    def __init__(self, encoding: Encoding, cell: keras.layers.Layer, outputs: int, head: str, **options: Any) -> None:
        super().__init__(encoding, outputs, **options)
        self.recurrent = keras.layers.RNN(cell, return_sequences=True, name="recurrent", dtype="float32")
        self.recurrent.build((None, None, encoding.width))
        dueling = head == "dueling"
        (self.dense,) = dense_layers(cell.output_size, [outputs + dueling], "linear", "linear", bias=False)
        self.head = SharedScale(outputs, dueling, bias=True)
        self.built = self.head.built = True

    @property
    def chain(self) -> list[keras.layers.Layer]:
        return [self.recurrent.cell, self.dense, self.head]

    def from_features(self, features: tf.Tensor) -> tf.Tensor:
        hidden = self.recurrent(features)
        outputs = self.head(self.dense(tf.reshape(hidden, [-1, hidden.shape[-1]])))
        return tf.reshape(outputs, [-1, tf.shape(features)[1], self.action_count])

    @without_autograph
    def call(self, observations: Any) -> tf.Tensor:
        observations, encoding = tf.convert_to_tensor(observations), self._unscaled
        if observations.shape.rank < 2 + (encoding.layout.width > 1):
            raise ValueError(f"a recurrent model takes (episodes, steps, ...), got the shape {observations.shape}")
        features = self._encoded(tf.reshape(observations, [-1, encoding.layout.width]))
        return self.from_features(tf.reshape(features, [-1, tf.shape(observations)[1], encoding.width]))

    def adapt(self, observations: Any) -> None:
        """As for the other built-in models. The observations may be grouped into episodes."""
        if not isinstance(observations[0], dict | tuple):
            observations = np.reshape(observations, (-1, self._unscaled.layout.width))
        super().adapt(observations)

    def initialize(self, seed: int | None) -> None:
        super().initialize(seed)
        draw_dense_weights([self.dense], derive_seed(resolve_seed(seed), "dense"))
        self.head.initialize(1.0)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "outputs": self.action_count, "head": self.head.kind}


class QuantumLSTMCell(keras.layers.Layer):
    """An LSTM cell with a circuit in the place of each of its four Dense layers (after Chen, Yoo and Fang, 2020).

    Every circuit is given the features and the hidden state. A readout lies between -1 and 1 already, so it is the
    candidate as it stands, and (1 + readout) / 2 is a gate. A sigmoid of it could never open or close far.
    """

    def __init__(self, gates: Sequence[CircuitLayer]) -> None:
        super().__init__(name="circuit", dtype="float32")
        self.gates = list(gates)
        self.output_size = len(gates[0].variational.observables)
        self.state_size = [self.output_size, self.output_size]

    @without_autograph
    def call(self, features: tf.Tensor, states: Sequence[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        hidden, carry = states
        both = tf.concat([features, hidden], 1)
        write, keep, candidate, show = (gate(both) for gate in self.gates)
        carry = 0.5 * ((1 + keep) * carry + (1 + write) * candidate)
        hidden = 0.5 * (1 + show) * tf.tanh(carry)
        return hidden, [hidden, carry]


@register
class QuantumLSTM(RecurrentModel):
    """An LSTM whose gates are circuits. It gives an agent memory, for tasks in which one observation says too little.

        env = gym.make("vqdqn/CartPoleNoVelocity-v0")
        agent = vq.PPO(vq.QuantumLSTM.for_env(env, qubits=4, layers=2, seed=0), window=8, seed=0)

    Args:
        encoding: How observations become features.
        circuit: That of each gate. It takes the features, then the hidden state: a number for each readout.
        outputs: How many the model gives.
        head: "shared" or "dueling", as for `QNetwork.for_env`.
        frozen: Whether the circuits keep their starting weights.
        init_spread, seed, engine, device: As for `CircuitLayer`.
    """

    def __init__(
        self,
        encoding: Encoding,
        circuit: VariationalCircuit,
        outputs: int,
        head: str = "shared",
        frozen: bool = False,
        init_spread: float = 1.0,
        seed: int | None = None,
        engine: Engine | None = None,
        device: "Device | None" = None,
        name: str = "quantum_lstm",
        **options: Any,
    ) -> None:
        shared: dict[str, Any] = {
            "init_spread": init_spread,
            "engine": engine,
            "device": device,
            "trainable": not frozen,
        }
        gates = [CircuitLayer(circuit, name=gate, dtype="float32", **shared) for gate in _GATES]
        super().__init__(encoding, QuantumLSTMCell(gates), outputs, head, name=name, **options)
        self.initialize(seed)

    @classmethod
    @takes_keywords(QuantumLSTMArguments)
    def for_env(cls, env: gym.Env, **arguments: Any) -> "QuantumLSTM":
        """A quantum LSTM that suits the environment.

            model = vq.QuantumLSTM.for_env(gym.make("vqdqn/CartPoleNoVelocity-v0"), layers=3, seed=0)

        Args:
            env: The environment whose observations the model takes, and for whose actions it has outputs.
            {options}
            seed: Seeds the starting weights.
            engine, device: As for `CircuitLayer`.

        Returns:
            A built model, ready for an agent or for Keras's own `fit`.

        Raises:
            ValueError: If an option is unknown, or does not suit the environment.
        """
        plan = plan_model(QuantumLSTMArguments(**arguments), env)
        assert plan.circuit
        names = "head", "frozen", "init_spread", "seed", "engine", "device"
        chosen = {name: getattr(plan.options, name) for name in names}
        return cls(plan.encoding, plan.circuit, len(actions_of(env)), **chosen)

    @property
    def gates(self) -> list[CircuitLayer]:
        """The input gate, the forget gate, the candidate and the output gate."""
        return list(self.recurrent.cell.gates)

    @property
    def chain(self) -> list[keras.layers.Layer]:
        return [*self.gates, self.dense, self.head]

    def draw(self, path: str | Path | None = None) -> "Figure":
        """The circuit that all four gates have, as `CircuitLayer.draw` gives it."""
        return self.gates[0].draw(path)

    def initialize(self, seed: int | None) -> None:
        seed = resolve_seed(seed)
        super().initialize(seed)
        for gate in self.gates:
            gate.initialize(derive_seed(seed, gate.name))

    def get_config(self) -> dict[str, Any]:
        gate = self.gates[0]
        circuit = {"circuit": gate.variational.json, "init_spread": gate.init_spread}
        return {**super().get_config(), **gate.engine_and_device_config(), **circuit}


@register
class LSTM(RecurrentModel):
    """Keras's LSTM, on raw observations and with the head of a `QuantumLSTM`, whose classical twin it is.

        model = vq.LSTM.for_env(gym.make("vqdqn/CartPoleNoVelocity-v0"), units=16, seed=0)

    Args:
        encoding: How observations become features.
        units: The size of the hidden state.
        outputs, head, seed: As for `QuantumLSTM`.
    """

    def __init__(
        self,
        encoding: Encoding,
        units: int,
        outputs: int,
        head: str = "shared",
        seed: int | None = None,
        name: str = "lstm",
        **options: Any,
    ) -> None:
        cell = keras.layers.LSTMCell(
            units, kernel_initializer="zeros", recurrent_initializer="zeros", name="cell", dtype="float32"
        )
        super().__init__(encoding, cell, outputs, head, name=name, **options)
        self.initialize(seed)

    @classmethod
    @takes_keywords(LSTMArguments)
    def for_env(cls, env: gym.Env, **arguments: Any) -> "LSTM":
        """An LSTM that suits the environment.

            vq.LSTM.for_env(env, parameters=quantum_model.count_params())

        Args:
            env: The environment whose observations the model takes, and for whose actions it has outputs.
            {options}
            seed: Seeds the starting weights.

        Returns:
            A built model, ready for an agent or for Keras's own `fit`.

        Raises:
            ValueError: If an option is unknown, or does not suit the environment.
        """
        chosen, layout, outputs = LSTMArguments(**arguments), Layout.of(spaces_of(env)[0]), len(actions_of(env))
        bits = Encoding.needed_bits(layout) if chosen.encoding == "basis" else 0
        encoding, units = Encoding(layout, chosen.encoding, chosen.rescale, bits), chosen.units or 16
        if chosen.parameters:
            # With u units there are 4u² + linear × u + rest parameters.
            dueling = chosen.head == "dueling"
            linear, rest = 4 * (encoding.width + 1) + outputs + dueling, outputs + 2 + dueling
            units = max(1, round((math.sqrt(linear**2 + 16 * max(0, chosen.parameters - rest)) - linear) / 8))
        return cls(encoding, units, outputs, chosen.head, chosen.seed)

    def initialize(self, seed: int | None) -> None:
        """As Keras would: a Glorot-uniform kernel, an orthogonal recurrent one, and a forget gate's bias of 1."""
        seed, cell = resolve_seed(seed), self.recurrent.cell
        super().initialize(seed)
        generator, limit = np.random.default_rng(derive_seed(seed, "weights")), np.sqrt(6 / sum(cell.kernel.shape))
        cell.kernel.assign(generator.uniform(-limit, limit, cell.kernel.shape))
        cell.recurrent_kernel.assign(np.linalg.qr(generator.standard_normal((4 * cell.units, cell.units)))[0].T)
        cell.bias.assign(np.repeat([0, 1, 0, 0], cell.units))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.recurrent.cell.units}
