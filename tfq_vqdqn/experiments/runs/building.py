"""From a resolved config to a compiled agent."""

import threading
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from tfq_vqdqn.algorithms.agent import Agent
from tfq_vqdqn.algorithms.kinds import KINDS
from tfq_vqdqn.algorithms.options import POLICY_GROUPS
from tfq_vqdqn.experiments.configs.custom_model import custom_model
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.hybrid import Hybrid
from tfq_vqdqn.models.mlp import MLP
from tfq_vqdqn.models.qnetwork import QNetwork
from tfq_vqdqn.models.rmsprop import RMSprop
from tfq_vqdqn.quantum.devices.options import DeviceOptions

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device

_OPTIMIZERS = {
    "rmsprop": keras.optimizers.RMSprop,
    "paper-rmsprop": RMSprop,
    "adam": keras.optimizers.Adam,
    "sgd": keras.optimizers.SGD,
}
_MODELS: dict[str, Any] = {"circuit": QNetwork, "hybrid": Hybrid, "mlp": MLP}
_spare = threading.local()


def build_agent(config: Config, env: gym.Env, recycle: str | None = None) -> Agent:
    """If `recycle` names the same code as last time, the thread's network gets new weights, which is far quicker."""
    agent_class = KINDS[config.agent.kind].agent_class
    if not config.has_network:
        return agent_class(env, seed=config.seed, **dict(config.agent))
    key = recycle, config.env, config.model, config.classical_twin
    recycle = None if config.model.kind == "custom" else recycle
    if recycle and getattr(_spare, "key", None) == key:
        network = _spare.network
        network.initialize(config.seed)
    else:
        network = _build_network(config, env)
        if recycle:
            _spare.key, _spare.network = key, network
    options, on_policy = dict(config.agent), KINDS[config.agent.kind].on_policy
    if config.classical_twin and options.get("critic") == "circuit":
        options["critic"] = "network"
    agent = agent_class(network, seed=config.seed, **options)
    settings = config.optimizer.model_dump(exclude_none=True)
    optimizer, loss, rates = (_OPTIMIZERS[settings.pop("kind")], settings.pop("loss"), settings.pop("learning_rates"))
    agent.compile(
        optimizer(**settings),
        *[] if on_policy else [loss],
        engine="tfq" if config.engine == "tfq" else "fused",
        learning_rates={k: rate for k, rate in rates.items() if k in POLICY_GROUPS or not config.classical_twin},
        device=run_device(config.device, config.seed),
    )
    agent.bind(env)
    return agent


def run_device(options: DeviceOptions | None, seed: int) -> "Device | None":
    if options is None:
        return None
    from tfq_vqdqn.quantum.devices.device import Device

    return Device.for_run(options, seed)


def _build_network(config: Config, env: gym.Env) -> keras.Model:
    options = config.model
    if options.kind == "custom":
        model = custom_model(options, env, config.seed)
    else:
        model = _MODELS[options.kind].for_env(env, seed=config.seed, **dict(options))
    if not config.classical_twin:
        return model
    bits = getattr(getattr(model, "encoding", None), "kind", None) == "basis"
    inputs = {"encoding": "basis" if bits else "onehot", "rescale": getattr(options, "rescale", "observed")}
    return MLP.for_env(env, seed=config.seed, parameters=model.count_params(), activation="tanh", **inputs)
