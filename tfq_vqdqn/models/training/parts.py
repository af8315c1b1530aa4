"""The models and variables that a learner trains, by name."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.models.actor_critic import ActorCritic
from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.either_keras import as_keras2_model
from tfq_vqdqn.models.model_inputs import call_on_features, count_outputs
from tfq_vqdqn.models.staging import Staged, staged
from tfq_vqdqn.models.unrolling import Unrolling, call_unrolled, count_memory, is_recurrent
from tfq_vqdqn.rl.spaces.window import Window

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device

NETWORK = "network"
# A second way to call a recurrent network: on a window of one step, for its outputs and then its next memory.
ONE_STEP = "one step of the network"

# From the outputs by name, and any data as keywords, to a scalar tensor.
type Loss = Callable[..., Any]
# From the outputs by name to the loss, and its gradient for each of them.
type Objective = Callable[[dict[str, np.ndarray]], tuple[float, Mapping[str, np.ndarray]]]

_MOST_TRACED_LOSSES = 64


class Parts:
    """Backends call each model through this, by name.

    Attributes:
        whole: One Keras model that holds them all, which is what gets saved.
        widths: How many features each takes.
        unrollings: How each recurrent model reads its features, which are a window.
    """

    def __init__(self, whole: keras.Model) -> None:
        self.whole = whole
        self.widths: dict[str, int] = {}
        self.unrollings: dict[str, Unrolling] = {}
        self.initial_values: dict[str, np.ndarray] = {}
        self.models = {NETWORK: whole}
        if isinstance(whole, ActorCritic):  # from a file
            self.models = {NETWORK: whole.actor} | {name: getattr(whole, name) for name in whole.model_names}

    @property
    def variables(self) -> dict[str, tf.Variable]:
        return {name: getattr(self.whole, name) for name in self.initial_values}

    @property
    def window(self) -> Window | None:
        return self.unrollings[NETWORK].window if self.unrollings else None

    def set_features(self, width: int, window_steps: int) -> None:
        """Says how many features an observation has. A recurrent network takes a window of that many steps."""
        if self.window:
            return
        self.widths[NETWORK] = width
        if is_recurrent(network := self.models[NETWORK]):
            window = Window(window_steps, width, count_memory(network, width))
            self.unrollings = {NETWORK: Unrolling(window), ONE_STEP: Unrolling(window.one_step, gives_memory=True)}
            self.widths |= {name: unrolling.window.width for name, unrolling in self.unrollings.items()}

    def add(self, name: str, model: keras.Model, width: int) -> int:
        """Returns the model's number of outputs. A model of that name from a file stays."""
        model, window = self.models.setdefault(name, model), self.window
        self.widths[name] = width
        if is_recurrent(model):
            if not window or width != window.width:
                raise ValueError(f"the {name} can be recurrent only if the agent's own model is, and on its features")
            count_memory(model, window.features)  # which checks that it can be stepped
            self.unrollings[name] = Unrolling(window, uses_memory=False)
        return count_outputs(model, self.own_width(name))

    def own_width(self, name: str) -> int:
        """How many features the Keras model itself takes, which for a recurrent one are those of one step."""
        return self.unrollings[name].window.features if name in self.unrollings else self.widths[name]

    def names_for(self, models: Iterable[str]) -> list[str]:
        """All by which these models are called."""
        return [*models, ONE_STEP] if self.window else list(models)

    def call(
        self, name: str, features: tf.Tensor, training: bool = False, copies: Mapping[str, keras.Model] | None = None
    ) -> tf.Tensor:
        """`copies`, such as target networks, stand in for the models."""
        model = (copies or self.models)[model_name(name)]
        if name in self.unrollings:
            return call_unrolled(model, self.unrollings[name], features, training)
        return call_on_features(model, features, training)

    def staged(self, name: str, device: "Device | None") -> Staged | None:
        return staged(self.models[model_name(name)], device, self.whole, self.unrollings.get(name))

    def join(self) -> None:
        if isinstance(self.whole, ActorCritic):
            return
        # A model may have been built only now, which shows its graph.
        self.models = {name: as_keras2_model(model) for name, model in self.models.items()}
        self.whole = self.models[NETWORK]
        others = {name: model for name, model in self.models.items() if name != NETWORK}
        if not (others or self.initial_values):
            return
        self.whole = ActorCritic(self.whole, others, {name: len(value) for name, value in self.initial_values.items()})
        for name, variable in self.variables.items():
            variable.assign(self.initial_values[name])


def model_name(name: str) -> str:
    return NETWORK if name == ONE_STEP else name


def traced_once[Graph](graphs: dict[Any, Graph], key: Any, trace: Callable[[], Graph]) -> Graph:
    if key not in graphs:
        if len(graphs) > _MOST_TRACED_LOSSES:
            raise ValueError("each new loss function is traced anew, which is slow: pass the same one on every call")
        graphs[key] = trace()
    return graphs[key]


def traced_size(array: np.ndarray) -> int | None:
    """The batch size that a graph for this array is traced for, or None for any size.

    A known size spares TensorFlow many operations on shapes. Only powers of two get one, which bounds the tracing.
    """
    return len(array) if array.ndim and len(array).bit_count() == 1 else None


def spec_of(array: np.ndarray, sized: bool = False) -> tf.TensorSpec:
    """For arrays like this one: with any batch size, or if `sized`, with its `traced_size`."""
    batch = traced_size(array) if sized else None
    return tf.TensorSpec([batch, *array.shape[1:]] if array.ndim else [], array.dtype)
