"""The options of the built-in networks. Loads without TensorFlow."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Concatenate, Literal, Self

import gymnasium as gym
from pydantic import Field, SkipValidation, model_validator

from tfq_vqdqn.common.settings import Count, NonNegative, Number, Settings, shows_options
from tfq_vqdqn.models.engines import Engine
from tfq_vqdqn.rl.spaces.encoding import Rescale

if TYPE_CHECKING:  # lists are accepted too, and are stored as tuples
    Readouts = Sequence[str]
    Widths = Sequence[int]
else:
    Readouts = tuple[str, ...]
    Widths = tuple[Annotated[Count, Field(le=4096)], ...]
Activation = Literal["relu", "tanh", "sigmoid", "linear"]


class CircuitOptions(Settings):
    """The options of `QNetwork.for_env`. Those left as None follow from the environment.

    Attributes:
        encoding: "basis" for a Discrete or MultiBinary space of up to 12 bits, else "angle"; or "amplitude".
        layers: The paper's 2 on its own two tasks; else 5, as in TensorFlow Quantum's tutorial.
        qubits: Enough for the observation, and one for each action if there are at most 8.
        rotations: Each qubit's trainable rotations in a layer: "zyz" (Rot); "yz" under angle encoding.
        entanglement: "chain" on the paper's tasks, else "ring"; or "full".
        entangler: "cnot"; "cz" under angle encoding.
        readouts: A Pauli sum for each action, such as "Z0 Z1 + 0.1 X2". By default, Z on qubit a for action a.
        bias: Whether to add a trainable bias to each Q-value.
        output_scale: Whether to multiply each by a trainable scale. On, but for the paper's two tasks.
        head: With an output scale: "linear" gives each action its own. "shared" trains one for all by its logarithm,
            which reaches values of any size. "dueling" adds a further readout, for the state's value, to small
            advantages.
        input_scale: Whether each uploaded angle has a trainable scale. On under angle encoding. "inside" puts it
            inside the arctan: arctan(w x), not w arctan(x).
        reupload: Under angle encoding, whether every layer uploads the observation, and not only the first.
        frozen: Whether the circuit keeps its starting weights, as a control experiment.
        output_factor: The output scale's starting value. Without an output scale, a fixed factor on each readout.
        rescale: Under angle encoding: "observed" centres and sizes each entry by the first observations, and takes
            the arctan; "bounds" maps its declared range onto ±π/2, through arctan if it has none; "arctan" uses
            that for all; "none" takes entries as angles.
        init_spread: The standard deviation of the starting angles: the paper's 0.01; 1 with an output scale.
    """

    kind: Literal["circuit"] = "circuit"
    encoding: Literal["basis", "angle", "amplitude"] | None = None
    layers: Annotated[Count, Field(le=10_000)] | None = None
    qubits: Count | None = None
    rotations: Annotated[str, Field(pattern="^[xyzXYZ]+$")] | None = None
    entanglement: Literal["chain", "ring", "full"] | None = None
    entangler: Literal["cnot", "cz"] | None = None
    readouts: Readouts | None = None
    bias: bool = True
    output_scale: bool | None = None
    head: Literal["linear", "shared", "dueling"] = "linear"
    input_scale: bool | Literal["inside"] | None = None
    reupload: bool = True
    frozen: bool = False
    output_factor: Number = 1.0
    rescale: Rescale = "observed"
    init_spread: NonNegative | None = None


class HybridOptions(Settings):
    """The options of `Hybrid.for_env`: Dense layers, a circuit that uploads their results in every layer, Dense layers.

    Attributes:
        qubits: Also the width of the Dense layer before the circuit. 4 is from PPO-Q.
        layers, rotations, entanglement, entangler, input_scale, init_spread: As for `QNetwork.for_env`.
        readouts: What the Dense layer after the circuit reads; by default Z on every qubit.
        before, after: The widths of further hidden layers on each side.
        activation: That of every Dense layer but the last.
        frozen: Whether the circuit keeps its starting weights, as a control experiment.
        encoding, rescale: How observations reach the first layer, as for `MLP.for_env`.
    """

    kind: Literal["hybrid"] = "hybrid"
    qubits: Count = 4
    layers: Annotated[Count, Field(le=10_000)] = 2
    rotations: Annotated[str, Field(pattern="^[xyzXYZ]+$")] = "yz"
    entanglement: Literal["chain", "ring", "full"] = "ring"
    entangler: Literal["cnot", "cz"] = "cz"
    readouts: Readouts | None = None
    input_scale: bool = True
    init_spread: NonNegative = 1.0
    before: Widths = ()
    after: Widths = ()
    activation: Activation = "tanh"
    frozen: bool = False
    encoding: Literal["onehot", "basis"] = "onehot"
    rescale: Rescale = "observed"


class MLPOptions(Settings):
    """The options of `MLP.for_env`.

    Attributes:
        hidden: The hidden layers' widths. The default is (64, 64), as in Stable-Baselines3.
        parameters: In place of `hidden`: one hidden layer, of the width that comes nearest to this count.
        activation: The hidden layers' activation.
        bias: Whether layers have biases. The paper's 2N² + 2N on the radio is hidden=[2], bias=False.
        encoding: Discrete observations as "onehot" vectors, or as "basis" bits, which need fewer weights.
        rescale: How continuous observations are mapped first, as for `QNetwork.for_env`.
    """

    kind: Literal["mlp"] = "mlp"
    hidden: Widths | None = None
    parameters: Annotated[Count, Field(le=10_000_000)] | None = None
    activation: Activation = "relu"
    bias: bool = True
    encoding: Literal["onehot", "basis"] = "onehot"
    rescale: Rescale = "observed"

    @model_validator(mode="after")
    def _one_size(self) -> Self:
        if self.hidden is not None and self.parameters is not None:
            raise ValueError("give either hidden or parameters, not both")
        return self


class RecurrentOptions(Settings):
    """The options of `QuantumLSTM.for_env`. Each of its four gates is a circuit of this shape, with its own weights.

    Attributes:
        qubits: Also the size of the hidden state, which is read by Z on every qubit.
        layers: Each uploads the observation and the hidden state again.
        rotations, entanglement, entangler, input_scale, init_spread: As for `QNetwork.for_env`.
        head: "shared" or "dueling", as for `QNetwork.for_env`. It follows a linear layer on the hidden state.
        frozen: Whether the circuits keep their starting weights, as a control experiment.
        encoding, rescale: How observations become features, as for `MLP.for_env`.
    """

    kind: Literal["recurrent"] = "recurrent"
    qubits: Count = 4
    layers: Annotated[Count, Field(le=10_000)] = 2
    rotations: Annotated[str, Field(pattern="^[xyzXYZ]+$")] = "yz"
    entanglement: Literal["chain", "ring", "full"] = "ring"
    entangler: Literal["cnot", "cz"] = "cz"
    input_scale: bool = True
    init_spread: NonNegative = 1.0
    head: Literal["shared", "dueling"] = "shared"
    frozen: bool = False
    encoding: Literal["onehot", "basis"] = "onehot"
    rescale: Rescale = "observed"


class LSTMOptions(Settings):
    """The options of `LSTM.for_env`.

    Attributes:
        units: The size of the hidden state. The default is 16.
        parameters: In place of `units`: the size that comes nearest to this count.
        head, encoding, rescale: As for `QuantumLSTM.for_env`.
    """

    units: Annotated[Count, Field(le=4096)] | None = None
    parameters: Annotated[Count, Field(le=10_000_000)] | None = None
    head: Literal["shared", "dueling"] = "shared"
    encoding: Literal["onehot", "basis"] = "onehot"
    rescale: Rescale = "observed"

    @model_validator(mode="after")
    def _one_size(self) -> Self:
        if self.units is not None and self.parameters is not None:
            raise ValueError("give either units or parameters, not both")
        return self


# What `for_env` takes in Python: the options above, and what a config file says in other tables.


class MLPArguments(MLPOptions):
    seed: SkipValidation[int | None] = None


class QNetworkArguments(CircuitOptions):
    seed: SkipValidation[int | None] = None
    engine: Engine | None = None
    device: Any = None


class LSTMArguments(LSTMOptions):
    seed: SkipValidation[int | None] = None


class QuantumLSTMArguments(RecurrentOptions):
    seed: SkipValidation[int | None] = None
    engine: Engine | None = None
    device: Any = None


class HybridArguments(HybridOptions):
    seed: SkipValidation[int | None] = None
    engine: Engine | None = None
    device: Any = None


def takes_keywords[**P, Model](
    arguments: Callable[P, Settings],
) -> Callable[[Callable[..., Model]], Callable[Concatenate[Any, gym.Env, P], Model]]:
    """Shows a class's fields in place of `**arguments` in `for_env(cls, env, **arguments)`: to `help()` and editors.

    The documentation of each option goes where the method's docstring says {options}.
    """
    fields: Any = arguments
    decorator: Any = shows_options(fields, described_by=fields.__base__)
    return decorator
