"""How many parameters an agent has, and in which of its parts."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from tfq_vqdqn.models.circuit_layer import circuit_layers
from tfq_vqdqn.models.either_keras import as_keras2_model
from tfq_vqdqn.quantum.function import QuantumFunction


class ParameterCounts(NamedTuple):
    """The counts in result.json.

    Attributes:
        parameters: All but the critic's. It is the sum of the next two.
        circuit_parameters: Those in circuit layers, or in the `QuantumFunction`s of an agent without a Keras model.
        classical_parameters: The rest, such as Dense layers, output scales and a policy's `log_std`.
        critic_parameters: The critic's, whether it is a circuit or a network.
        trained_parameters: All that training changes, with the critic's and without frozen ones.
    """

    parameters: int
    circuit_parameters: int
    classical_parameters: int
    critic_parameters: int
    trained_parameters: int


def count_parameters(agent: Any) -> ParameterCounts:
    network, critic = (as_keras2_model(getattr(agent, name, None)) for name in ("network", "critic"))
    in_actor = agent.count_params()
    if network is None:
        functions = [value for value in vars(agent).values() if isinstance(value, QuantumFunction)]
        in_circuits = min(in_actor, sum(len(function.weight_names) for function in functions))
    else:
        in_circuits = total_size(weight for layer in circuit_layers(network) for weight in layer.weights)
    in_critic = 0 if critic is None else critic.count_params()
    models = [model for model in (network, critic) if model is not None]
    frozen = sum(model.count_params() - total_size(model.trainable_weights) for model in models)
    return ParameterCounts(in_actor, in_circuits, in_actor - in_circuits, in_critic, in_actor + in_critic - frozen)


def total_size(weights: Iterable[Any]) -> int:
    """A weight that is listed twice counts once."""
    return sum({id(weight): math.prod(weight.shape) for weight in weights}.values())
