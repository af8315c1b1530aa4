"""From a checked config to a compiled agent."""

import threading
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from tfq_vqdqn.experiments.configs.custom_model import custom_model
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.runs.twin import classical_twin
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.hybrid import Hybrid
from tfq_vqdqn.models.lstm import QuantumLSTM
from tfq_vqdqn.models.mlp import MLP
from tfq_vqdqn.models.qnetwork import QNetwork
from tfq_vqdqn.models.rmsprop import RMSprop
from tfq_vqdqn.quantum.devices.options import DeviceOptions
from tfq_vqdqn.rl.agent import Agent

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device

_OPTIMIZERS = {
    "rmsprop": keras.optimizers.RMSprop,
    "paper-rmsprop": RMSprop,
    "adam": keras.optimizers.Adam,
    "sgd": keras.optimizers.SGD,
}
_MODELS: dict[str, Any] = {"circuit": QNetwork, "hybrid": Hybrid, "mlp": MLP, "recurrent": QuantumLSTM}
_last_built = threading.local()


def build_agent(config: Config, env: gym.Env, recycle: str | None = None) -> Agent:
    """A compiled agent for a checked config.

    `recycle` is the digest of the user's code. If it and the model are the same as in this thread's last call, that
    call's network gets new weights and is used again, which is far quicker than building one.
    """
    if not config.has_network:
        agent = config.algorithm(env, seed=config.seed, **config.hyperparameters)
        if config.device:
            agent.compile(device=run_device(config.device, config.seed))
        return agent
    if recycle and config.model.kind != "custom":
        network, changes = _recycled(config, env, recycle)
    else:
        network, changes = _network_and_changes(config, env)
    agent = config.algorithm(network, seed=config.seed, **(config.hyperparameters | changes))
    _compile(agent, config, env)
    agent.bind(env)
    return agent


def run_device(options: DeviceOptions | None, seed: int) -> "Device | None":
    if options is None:
        return None
    from tfq_vqdqn.quantum.devices.device import Device

    return Device.for_run(options, seed)


def _compile(agent: Any, config: Config, env: gym.Env) -> None:
    settings = config.optimizer.model_dump(exclude_none=True)
    kind, loss, rates = settings.pop("kind"), settings.pop("loss"), settings.pop("learning_rates")
    if config.classical_twin:
        own_groups = agent.weight_groups(agent.options, agent.check_spaces(env))
        rates = {group: rate for group, rate in rates.items() if group in own_groups}
    arguments = {
        "engine": "tfq" if config.engine == "tfq" else "fused",
        "learning_rates": rates,
        "device": run_device(config.device, config.seed),
    }
    if agent.takes_loss:
        arguments["loss"] = loss
    agent.compile(_OPTIMIZERS[kind](**settings), **arguments)


def _recycled(config: Config, env: gym.Env, code: str) -> tuple[keras.Model, dict[str, Any]]:
    # A twin's size depends on the agent's critic, and so on its options.
    key = code, config.env, config.model, config.agent if config.classical_twin else None
    if getattr(_last_built, "key", None) == key:
        _last_built.network.initialize(config.seed)
    else:
        _last_built.network, _last_built.changes = _network_and_changes(config, env)
        _last_built.key = key
    return _last_built.network, _last_built.changes


def _network_and_changes(config: Config, env: gym.Env) -> tuple[keras.Model, dict[str, Any]]:
    """The network to train, and the changes to the agent's options that a classical twin needs."""
    options = config.model
    if options.kind == "custom":
        model = custom_model(options, env, config.seed)
    else:
        model = _MODELS[options.kind].for_env(env, seed=config.seed, **dict(options))
    return classical_twin(model, config, env) if config.classical_twin else (model, {})
