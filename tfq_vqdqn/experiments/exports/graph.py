"""A model that is more than one circuit between Dense layers, as a list of steps that NumPy can follow."""

from typing import Any

import numpy as np

from tfq_vqdqn.models.circuit_layer import CircuitLayer
from tfq_vqdqn.models.staging import Staged
from tfq_vqdqn.quantum.simulator.simulation import Simulation
from tfq_vqdqn.quantum.simulator.stages import (
    Add,
    Circuit,
    Elementwise,
    Multiply,
    Normalize,
    Select,
    Stage,
    count_results,
)

GRAPH_FORMULA = (
    "Each entry of `parts` is one call of a circuit, and its files hold the inputs that a simulation of the model "
    "gave it. `graph` joins the parts: start a list of values with the encoded observation, which `features` gives "
    "for each observation. Each step takes the values x at the positions in its `inputs` and appends its results. "
    "The model's outputs are the values at `outputs`. The operation `circuit` gives Q of its `part`, as below; "
    "`dense` gives x @ kernel + bias; `add` and `multiply` join the two halves of x; `normalize` gives "
    "(x - mean) / sqrt(variance + epsilon); `times` and `plus` apply their `constant`; any other is the activation "
    "of that name, with `constant` as its alpha. `graph` is null if the model has layers that it cannot hold."
)


class Graph:
    """The stages of a model that takes `width` features, without any layer's noise."""

    def __init__(self, model: Staged, width: int) -> None:
        self._width = width
        self._weights = np.concatenate([[1], *(one.numpy().ravel() for one in model.variables)], dtype=np.float32)
        self._stages = [
            Circuit(stage.circuit, stage.weights) if isinstance(stage, Circuit) else stage for stage in model.stages
        ]
        self._circuits = {place: stage for place, stage in enumerate(self._stages) if isinstance(stage, Circuit)}

    def layers_called(self, layers: list[CircuitLayer]) -> list[CircuitLayer]:
        """For each call of a circuit, the layer that has its circuit and its weights."""

        def matches(layer: CircuitLayer, stage: Circuit) -> bool:
            weights = self._weights[stage.weights]
            return layer.variational is stage.circuit and np.array_equal(layer.flat_weights(), weights, equal_nan=True)

        return [next(layer for layer in layers if matches(layer, stage)) for stage in self._circuits.values()]

    def circuit_inputs(self, features: np.ndarray) -> list[np.ndarray]:
        """For each call of a circuit, the results of the stages before it."""
        return [self._run(self._stages[:place], features) for place in self._circuits]

    def as_config(self, unit: float) -> dict[str, Any]:
        """With the outputs multiplied by `unit`."""
        steps = []
        latest, value_count = list(range(self._width)), self._width
        scaling = [] if unit == 1 else [Elementwise("times", unit)]
        for place, stage in enumerate([*self._stages, *scaling]):
            if isinstance(stage, Select):
                latest = list(stage.numbers)
                continue
            steps.append({**self._operation(place, stage, len(latest)), "inputs": latest})
            first, value_count = value_count, value_count + count_results(stage, len(latest))
            latest = list(range(first, value_count))
        return {"steps": steps, "outputs": latest}

    def _operation(self, place: int, stage: Stage, input_count: int) -> dict[str, Any]:
        match stage:
            case Circuit():
                return {"operation": "circuit", "part": list(self._circuits).index(place)}
            case Elementwise():
                return {"operation": stage.function, "constant": stage.constant}
            case Normalize():
                return {"operation": "normalize", "epsilon": stage.epsilon}
            case Add():
                return {"operation": "add"}
            case Multiply():
                return {"operation": "multiply"}
        # Every other stage is affine, so its results for 0 and for the unit vectors describe it.
        bias, *rows = self._run([stage], np.eye(input_count + 1, input_count, -1, np.float32))
        return {"operation": "dense", "kernel": (np.array(rows) - bias).tolist(), "bias": bias.tolist()}

    def _run(self, stages: list[Stage], inputs: np.ndarray) -> np.ndarray:
        return Simulation(stages, inputs.shape[1], self._weights).outputs(inputs) if stages else inputs
