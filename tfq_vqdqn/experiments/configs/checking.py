"""Checks a config against its environment and devices, before TensorFlow loads."""

from typing import TYPE_CHECKING, Any

import gymnasium as gym

from tfq_vqdqn.common.settings import suggest
from tfq_vqdqn.common.user_code import place_in_user_code
from tfq_vqdqn.experiments.configs.algorithms import AGENT_GROUPS
from tfq_vqdqn.experiments.configs.environments import EnvMaker, env_maker
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.models.engines import check_engine, has_tfq
from tfq_vqdqn.models.plans import plan_model
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.quantum.devices.options import DeviceOptions
from tfq_vqdqn.rl.envs.wrappers import layers_of
from tfq_vqdqn.rl.spaces.actions import actions_of
from tfq_vqdqn.rl.spaces.layout import Layout

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.runner import Runner

# The built-in models have these unless an option takes them away.
_OPTIONAL_GROUPS = {"angles", "input_scale", "output_scale", "bias", "kernel", "circuit"}


def checked(config: Config, among_variants: bool = False, maker: EnvMaker | None = None) -> Config:
    """The config with every choice that follows from the environment filled in. Raises if it cannot run.

    A learning rate is dropped if the config turns its group off or, `among_variants`, if the group is just absent.
    A worker, where the environment may not be registered, passes its `maker`.
    """
    maker = maker or env_maker(config.env)
    _check_other_envs(config, maker)
    with maker() as env:
        actions = config.algorithm.check_spaces(env)
        if not config.has_network:
            _check_devices_exist(config)
            return config
        if config.model.kind == "custom":
            from tfq_vqdqn.experiments.configs.custom_model import try_out

            model, (groups, circuits) = config.model, try_out(config.model, env)
        else:
            plan = plan_model(config.model, env)
            model, groups, circuits = plan.options, plan.weight_groups, [plan.circuit] if plan.circuit else []
    groups = [*groups, *config.algorithm.weight_groups(config.agent, actions)]
    if getattr(config.agent, "critic", None) == "circuit" and config.model.kind == "mlp":
        raise ValueError('agent.critic: "circuit" copies the shape of the actor\'s circuit, and a network has none')
    rates = config.optimizer.learning_rates
    for name in rates.keys() - set(groups):
        spare = name in AGENT_GROUPS or (among_variants and name in _OPTIONAL_GROUPS)
        if getattr(config.model, name, None) is not False and not spare:
            raise ValueError(
                f"optimizer.learning_rates.{name}: the model has no such weights; {suggest(name, groups)} "
                "(optimizer.learning_rates = {} clears a preset's)"
            )
    optimizer = config.optimizer.replace(learning_rates={name: rates[name] for name in rates if name in groups})
    config = config.replace(model=model, optimizer=optimizer)
    if not config.device:
        check_engine(config.engine)
    elif not circuits:
        raise ValueError("device: a device runs quantum circuits, and this model has none")
    for circuit in circuits if config.quantum else []:
        for options in _devices(config):
            _runner(options, circuit).check_can_evaluate()
        obstacle = fused_obstacle(config, circuit) if config.engine != "tfq" else None
        if obstacle and (config.engine == "fused" or not (has_tfq() or config.device)):
            raise ValueError(obstacle)
        config = config.replace(engine="tfq") if obstacle else config
    return config


def _devices(config: Config) -> list[DeviceOptions]:
    """Those of training and of the final test."""
    return [config.device, *config.test.device_grid()] if config.device else config.test.device_grid()


def _check_devices_exist(config: Config) -> None:
    """Without a Keras model, the circuits that will run on them cannot be known."""
    if config.algorithm.takes_device and _devices(config):
        from tfq_vqdqn.quantum.devices.device import Device

        for options in _devices(config):
            Device.for_run(options, 0)


def _check_other_envs(config: Config, maker: EnvMaker) -> None:
    """An agent can only play where the observations and actions are of the form that it was trained on."""
    others = {key: other for key, other in config.envs.items() if other != config.env}
    if not others:
        return
    with maker() as env:
        trained_on = _form_of(env)
    for key, other in others.items():
        try:
            with maker.of(other)() as env:
                found = _form_of(env)
                for part in trained_on:
                    if found[part] != trained_on[part]:
                        raise ValueError(f"its {part} differ from those of the training environment")
        except ValueError as cause:
            if place_in_user_code(cause):
                raise
            raise ValueError(f"{key}: {cause}") from None


def _form_of(env: gym.Env) -> dict[str, Any]:
    """Bounds are left out, since data from another period may well have others."""
    layout, actions = Layout.of(env.observation_space), actions_of(env)
    return {
        "observations": (layout.parts, layout.sizes),
        "actions": (type(actions), len(actions), getattr(actions, "sizes", None)),
        "NormalizeObservation wrappers": sum(
            isinstance(layer, gym.wrappers.NormalizeObservation) for layer in layers_of(env)
        ),
    }


def fused_obstacle(config: Config, circuit: VariationalCircuit) -> str | None:
    """Why the fused engine cannot train this circuit, if it cannot. Only size can stand in its way."""
    from tfq_vqdqn.quantum.simulator.statevector import StateVector

    try:
        if config.device:
            _runner(config.device, circuit).noisy_circuits  # noqa: B018
        else:
            StateVector.check_fits(len(circuit.qubits))
    except ValueError as obstacle:
        return str(obstacle)
    return None


def _runner(options: DeviceOptions, circuit: VariationalCircuit) -> "Runner":
    from tfq_vqdqn.quantum.devices.device import Device

    return Device.for_run(options, 0).runner(circuit)
