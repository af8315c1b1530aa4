"""The models and variables that a learner trains, by name."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfq_vqdqn.models.actor_critic import ActorCritic
from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.either_keras import as_keras2_model

NETWORK = "network"

# From the outputs by name, and any data as keywords, to a scalar tensor.
type Loss = Callable[..., Any]
# From the outputs by name to the loss, and its gradient for each of them.
type Objective = Callable[[dict[str, np.ndarray]], tuple[float, Mapping[str, np.ndarray]]]

_MOST_TRACED_LOSSES = 32


class Parts:
    """`whole` is one Keras model that holds them all, which is what gets saved. `widths` counts each model's inputs."""

    def __init__(self, whole: keras.Model) -> None:
        self.whole = whole
        self.widths: dict[str, int] = {}
        self.initial_values: dict[str, np.ndarray] = {}
        self.models = {NETWORK: whole}
        if isinstance(whole, ActorCritic):  # from a file
            self.models = {NETWORK: whole.actor} | {name: getattr(whole, name) for name in whole.model_names}

    @property
    def variables(self) -> dict[str, tf.Variable]:
        return {name: getattr(self.whole, name) for name in self.initial_values}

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


def traced_once[Graph](graphs: dict[Any, Graph], key: Any, trace: Callable[[], Graph]) -> Graph:
    if key not in graphs:
        if len(graphs) > _MOST_TRACED_LOSSES:
            raise ValueError("each new loss function is traced anew, which is slow: pass the same one on every call")
        graphs[key] = trace()
    return graphs[key]


def spec_of(array: np.ndarray) -> tf.TensorSpec:
    """For arrays like this one, with any batch size."""
    return tf.TensorSpec([None, *array.shape[1:]] if array.ndim else [], array.dtype)
