"""From a resolved config to a compiled agent."""

import threading

import gymnasium as gym

from tfq_vqdqn.agents.agent import Agent
from tfq_vqdqn.agents.dqn import DQN
from tfq_vqdqn.agents.loading import TABULAR_AGENTS
from tfq_vqdqn.experiments.checking import make_device
from tfq_vqdqn.experiments.config import Config
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.encoded import EncodedModel
from tfq_vqdqn.models.mlp import MLP
from tfq_vqdqn.models.qnetwork import QNetwork
from tfq_vqdqn.models.rmsprop import RMSprop

_OPTIMIZERS = {
    "rmsprop": keras.optimizers.RMSprop,
    "paper-rmsprop": RMSprop,
    "adam": keras.optimizers.Adam,
    "sgd": keras.optimizers.SGD,
}
_spare = threading.local()


def build_agent(config: Config, env: gym.Env, recycle: str | None = None) -> Agent:
    """If `recycle` names the same code as last time, the thread's network gets new weights, which is far quicker."""
    if config.tabular:
        return TABULAR_AGENTS[config.agent.kind](env, seed=config.seed, **dict(config.agent))
    key = recycle, config.env, config.model, config.classical_twin
    if recycle and getattr(_spare, "key", None) == key:
        network = _spare.network
        network.initialize(config.seed)
    else:
        network = _build_network(config, env)
        if recycle:
            _spare.key, _spare.network = key, network
    agent = DQN(network, seed=config.seed, **dict(config.agent))
    settings = config.optimizer.model_dump(exclude_none=True)
    optimizer, loss, rates = (_OPTIMIZERS[settings.pop("kind")], settings.pop("loss"), settings.pop("learning_rates"))
    agent.compile(
        optimizer(**settings),
        loss,
        engine="tfq" if config.engine == "tfq" else "fused",
        learning_rates={} if config.classical_twin else rates,
        device=make_device(config.device, config.seed) if config.device else None,
    )
    return agent


def _build_network(config: Config, env: gym.Env) -> EncodedModel:
    if config.model.kind == "mlp":
        return MLP.for_env(env, seed=config.seed, **dict(config.model))
    circuit = QNetwork.for_env(env, seed=config.seed, **dict(config.model))
    if not config.classical_twin:
        return circuit
    encoding = "basis" if config.model.encoding == "basis" else "onehot"
    size = circuit.count_params()
    return MLP.for_env(
        env, seed=config.seed, parameters=size, encoding=encoding, activation="tanh", rescale=config.model.rescale
    )
