"""The quantum Q-network."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import cirq
import gymnasium as gym

from tfq_vqdqn.models.backend import keras, register, tf
from tfq_vqdqn.models.circuit_layer import CircuitLayer
from tfq_vqdqn.models.encoded import EncodedModel
from tfq_vqdqn.models.engines import Engine
from tfq_vqdqn.models.heads import Head, ScaleAndBias, SharedScale
from tfq_vqdqn.models.options import CircuitOptions
from tfq_vqdqn.models.plans import check_readout_count, plan_model
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.rl.spaces.actions import spaces_of
from tfq_vqdqn.rl.spaces.encoding import Encoding, Rescale
from tfq_vqdqn.rl.spaces.layout import Layout

if TYPE_CHECKING:
    from tfq_vqdqn.common.figure import Figure
    from tfq_vqdqn.quantum.devices.device import Device


@register
class QNetwork(EncodedModel):
    """A Keras model from observations to Q-values: encoding, circuit, then a scale and bias for each action.

        model = vq.QNetwork.for_env(gym.make("vqdqn/FrozenLake-v0"), layers=2, seed=0)
        print(model.circuit)
        model.to_qasm(12)

    `get_weights()` gives the angles, input scales, output scales and biases, without those that it lacks,
    and last the observed scale if it has one.
    """

    def __init__(
        self,
        encoding: Encoding,
        circuit: VariationalCircuit,
        bias: bool = True,
        output_scale: bool = False,
        init_spread: float = 1.0,
        seed: int | None = None,
        engine: Engine | None = None,
        device: "Device | None" = None,
        output_factor: float = 1.0,
        name: str = "q_network",
        head: Literal["linear", "shared", "dueling"] = "linear",
        **options: Any,
    ) -> None:
        if circuit.feature_count != encoding.width:
            raise ValueError(f"the circuit takes {circuit.feature_count} inputs, observations give {encoding.width}")
        head = CircuitOptions(head=head).head
        actions = len(circuit.observables) - (head == "dueling")
        super().__init__(encoding, actions, name=name, **options)
        self.quantum = CircuitLayer(
            circuit, init_spread=init_spread, seed=seed, engine=engine, device=device, name="circuit"
        )
        linear = head == "linear"
        self.head: Head = (
            ScaleAndBias(actions, output_scale, bias) if linear else SharedScale(actions, head == "dueling", bias)
        )
        self.built = self.quantum.built = self.head.built = True
        self.output_factor = output_factor
        self.head.initialize(output_factor)

    @classmethod
    def for_env(
        cls,
        env: gym.Env,
        *,
        seed: int | None = None,
        engine: Engine | None = None,
        device: "Device | None" = None,
        **options: Any,
    ) -> "QNetwork":
        """A layered circuit that suits the environment.

        The options are those of `CircuitOptions`; `engine` and `device` are as for `CircuitLayer`.
        """
        plan = plan_model(CircuitOptions(**options), env)
        assert plan.circuit
        chosen = plan.options
        settings = chosen.bias, chosen.output_scale, chosen.init_spread, seed, engine, device, chosen.output_factor
        model = cls(plan.encoding, plan.circuit, *settings, head=chosen.head)
        model.quantum.trainable = not chosen.frozen
        return model

    @classmethod
    def from_circuit(
        cls,
        env: gym.Env,
        circuit: cirq.AbstractCircuit,
        observables: Sequence[Any],
        *,
        inputs: Sequence[Any] | Mapping[Any, int] = (),
        input_scale: bool = False,
        rescale: Rescale = "observed",
        **options: Any,
    ) -> "QNetwork":
        """Your own circuit, with one observable for each action.

        With no `inputs`, observations are basis-encoded on the circuit's qubits, in sorted order. Otherwise
        the input symbols take the observation's entries, as in `CircuitLayer`. The other options are `bias`,
        `output_scale`, `head`, `init_spread`, `seed`, `engine` and `device`. A dueling head takes one more
        observable, for the state's value.
        """
        variational = VariationalCircuit(circuit, observables, inputs, input_scale)
        check_readout_count(len(observables) - (options.get("head") == "dueling"), env)
        layout = Layout.of(spaces_of(env)[0])
        if variational.inputs:
            return cls(Encoding(layout, "angle", rescale), variational, **options)
        return cls(Encoding(layout, "basis", bits=len(variational.qubits)), variational, **options)

    @property
    def circuit(self) -> cirq.Circuit:
        """The whole Cirq circuit, with its encoding and symbols."""
        return self.quantum.variational.circuit.copy()

    @property
    def observables(self) -> list[cirq.PauliSum]:
        return list(self.quantum.variational.observables)

    def symbol_values(self) -> dict[str, float]:
        """Each trainable angle by its symbol's name."""
        return dict(zip(self.quantum.variational.symbols, self.quantum.angles.numpy().tolist(), strict=True))

    def draw(self, path: str | Path | None = None) -> "Figure":
        """The circuit as a Matplotlib figure, also saved to `path` if given (.png, .pdf or .svg)."""
        return self.quantum.draw(path, [self.head.formula] * self.action_count + ["V = {}"])

    def initialize(self, seed: int | None) -> None:
        super().initialize(seed)
        self.quantum.initialize(seed)
        self.head.initialize(self.output_factor)

    @property
    def chain(self) -> list[keras.layers.Layer]:
        return [self.quantum, self.head]

    def from_features(self, features: tf.Tensor) -> tf.Tensor:
        return self.head(self.quantum(features, whole_bits=True))

    def to_qasm(self, observation: Any = None, version: int = 2, setting: int | None = None) -> str:
        """OpenQASM for one observation, with qubit i measured into bit i.

        With no observation and version 3, one program for all: its `input`s are the encoded observation.
        Readouts that need different measurement bases have one circuit each, which `setting` chooses.
        """
        return self.quantum.to_qasm(None if observation is None else self.encoding([observation])[0], version, setting)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **self.quantum.where_config(),
            "circuit": self.quantum.variational.json,
            "bias": self.head.bias is not None,
            "output_scale": self.head.scale is not None,
            "init_spread": self.quantum.init_spread,
            **({} if self.head.kind == "linear" else {"head": self.head.kind}),
        }
