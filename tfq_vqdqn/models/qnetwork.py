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
from tfq_vqdqn.models.options import CircuitOptions, QNetworkArguments, takes_keywords
from tfq_vqdqn.models.plans import check_readout_count, plan_model
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.rl.spaces.actions import spaces_of
from tfq_vqdqn.rl.spaces.encoding import Encoding, Rescale
from tfq_vqdqn.rl.spaces.layout import Layout

if TYPE_CHECKING:
    from tfq_vqdqn.common.figure import Figure
    from tfq_vqdqn.quantum.devices.device import Device


def _action_count(circuit: VariationalCircuit, head: str) -> int:
    """A dueling head reads the state's value from the last observable."""
    return len(circuit.observables) - 1 if head == "dueling" else len(circuit.observables)


@register
class QNetwork(EncodedModel):
    """A Keras model from observations to Q-values: encoding, circuit, then a scale and bias for each action.

        model = vq.QNetwork.for_env(gym.make("vqdqn/FrozenLake-v0"), layers=2, seed=0)
        print(model.circuit)
        model.to_qasm(12)

    Make one with `for_env` or `from_circuit`, which describe the arguments. `get_weights()` gives the angles, input
    scales, output scales, biases and observed scale, in that order, leaving out any that the model does not have.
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
        actions = _action_count(circuit, head)
        super().__init__(encoding, actions, name=name, **options)
        self.quantum = CircuitLayer(
            circuit, init_spread=init_spread, seed=seed, engine=engine, device=device, name="circuit", dtype="float32"
        )
        linear = head == "linear"
        self.head: Head = (
            ScaleAndBias(actions, output_scale, bias) if linear else SharedScale(actions, head == "dueling", bias)
        )
        self.built = self.quantum.built = self.head.built = True
        self.output_factor = output_factor
        self.head.initialize(output_factor)

    @classmethod
    @takes_keywords(QNetworkArguments)
    def for_env(cls, env: gym.Env, **arguments: Any) -> "QNetwork":
        """A layered circuit that suits the environment. Options that are left as None follow from it.

            model = vq.QNetwork.for_env(gym.make("CartPole-v1"), layers=3, head="shared", seed=0)

        Args:
            env: The environment whose observations the model takes, and for whose actions it has outputs.
            {options}
            seed: Seeds the starting angles.
            engine, device: As for `CircuitLayer`.

        Returns:
            A built model, ready for an agent or for Keras's own `fit`.

        Raises:
            ValueError: If an option is unknown, or does not suit the environment.
        """
        plan = plan_model(QNetworkArguments(**arguments), env)
        assert plan.circuit
        chosen = plan.options
        model = cls(
            plan.encoding,
            plan.circuit,
            bias=chosen.bias,
            output_scale=chosen.output_scale,
            output_factor=chosen.output_factor,
            head=chosen.head,
            init_spread=chosen.init_spread,
            seed=chosen.seed,
            engine=chosen.engine,
            device=chosen.device,
        )
        model.quantum.trainable = not chosen.frozen
        return model

    @classmethod
    def from_circuit(
        cls,
        env: gym.Env,
        circuit: Any,
        observables: Sequence[Any],
        *,
        inputs: Sequence[Any] | Mapping[Any, int] = (),
        input_scale: bool = False,
        rescale: Rescale = "observed",
        bias: bool = True,
        output_scale: bool = False,
        output_factor: float = 1.0,
        head: Literal["linear", "shared", "dueling"] = "linear",
        init_spread: float = 1.0,
        seed: int | None = None,
        engine: Engine | None = None,
        device: "Device | None" = None,
        **options: Any,
    ) -> "QNetwork":
        """A model around your own circuit.

            x, w, qubits = sympy.symbols("x0:4"), sympy.symbols("w0:4"), cirq.LineQubit.range(4)
            circuit = cirq.Circuit([cirq.rx(x[k])(q), cirq.ry(w[k])(q)] for k, q in enumerate(qubits))
            model = vq.QNetwork.from_circuit(gym.make("CartPole-v1"), circuit, ["Z0 Z1", "Z2 Z3"], inputs=x)

        Args:
            env: The environment whose observations the model takes.
            circuit: A Cirq circuit, a Qiskit circuit or OpenQASM text.
            observables: One for each action. A dueling head takes one more, for the state's value.
            inputs: The symbols that take the observation's entries, as in `CircuitLayer`. With none, observations
                are basis-encoded on the circuit's qubits, in sorted order.
            input_scale, rescale, bias, output_scale, output_factor, head, init_spread: As for `for_env`.
            seed, engine, device: As for `CircuitLayer`.
            **options: Those of every Keras model, such as `name`.

        Returns:
            A built model, ready for an agent or for Keras's own `fit`.

        Raises:
            ValueError: If the circuit cannot be simulated, or does not fit the observations and actions.
        """
        variational = VariationalCircuit(circuit, observables, inputs, input_scale)
        check_readout_count(_action_count(variational, head), env)
        layout = Layout.of(spaces_of(env)[0])
        if variational.inputs:
            encoding = Encoding(layout, "angle", rescale)
        else:
            encoding = Encoding(layout, "basis", bits=len(variational.qubits))
        return cls(
            encoding,
            variational,
            bias=bias,
            output_scale=output_scale,
            output_factor=output_factor,
            head=head,
            init_spread=init_spread,
            seed=seed,
            engine=engine,
            device=device,
            **options,
        )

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
        """The circuit with its present weights as OpenQASM, with qubit i measured into bit i.

            model.to_qasm(observation)
            model.to_qasm(version=3)

        Args:
            observation: Without one, version 3 gives a program whose `input`s are the encoded observation.
            version: 2 or 3.
            setting: Which circuit to write, if the readouts need more than one measurement basis.

        Returns:
            The program's text.
        """
        return self.quantum.to_qasm(None if observation is None else self.encoding([observation])[0], version, setting)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **self.quantum.engine_and_device_config(),
            "circuit": self.quantum.variational.json,
            "bias": self.head.bias is not None,
            "output_scale": self.head.scale is not None,
            "init_spread": self.quantum.init_spread,
            **({} if self.head.kind == "linear" else {"head": self.head.kind}),
        }
