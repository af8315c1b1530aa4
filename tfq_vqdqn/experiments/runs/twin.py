"""The classical twin of a quantum agent: neural networks that train as many parameters, the critic's included."""

from typing import Any

import gymnasium as gym

from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.runs.parameters import count_parameters, total_size
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.lstm import LSTM
from tfq_vqdqn.models.mlp import MLP
from tfq_vqdqn.models.unrolling import is_recurrent


def classical_twin(model: keras.Model, config: Config, env: gym.Env) -> tuple[keras.Model, dict[str, Any]]:
    """A network in the place of `model`, and changes to the agent's options that replace a circuit critic too.

    Each network has one hidden layer, of the width that comes nearest. For a recurrent model it is an LSTM. A
    critic that is a network already stays.
    """
    takes_bits = getattr(getattr(model, "encoding", None), "kind", None) == "basis"
    shared: dict[str, Any] = {
        "seed": config.seed,
        "parameters": max(1, total_size(model.trainable_weights)),
        "encoding": "basis" if takes_bits else "onehot",
        "rescale": getattr(config.model, "rescale", "observed"),
    }
    twin: keras.Model
    if is_recurrent(model):
        twin = LSTM.for_env(env, head=getattr(config.model, "head", "shared"), **shared)
    else:
        twin = MLP.for_env(env, activation="tanh", **shared)
    if getattr(config.agent, "critic", None) != "circuit":
        return twin, {}

    def trained_with(actor: keras.Model, **changes: Any) -> int:
        agent = config.algorithm(actor, seed=config.seed, **(config.hyperparameters | changes))
        agent.bind(env)
        return count_parameters(agent).trained_parameters

    # The count grows linearly with the critic's width, so two widths give the one that matches.
    at_one, at_two = (trained_with(twin, critic="network", critic_hidden=[width]) for width in (1, 2))
    width = 1 + round((trained_with(model) - at_one) / (at_two - at_one))
    return twin, {"critic": "network", "critic_hidden": [max(1, width)]}
