"""Checks a config against its environment and devices, before TensorFlow loads."""

from typing import TYPE_CHECKING

from tfq_vqdqn.circuits.variational import VariationalCircuit
from tfq_vqdqn.configs.environments import make_env
from tfq_vqdqn.configs.schema import Config
from tfq_vqdqn.devices.options import DeviceOptions
from tfq_vqdqn.engines import check_engine, has_tfq
from tfq_vqdqn.models.plans import plan_model
from tfq_vqdqn.observations.layout import Layout, discrete_actions
from tfq_vqdqn.settings import suggest

if TYPE_CHECKING:
    from tfq_vqdqn.devices.runner import Runner


def checked(config: Config) -> Config:
    """The config with every choice that follows from the environment filled in. Raises if it cannot run."""
    with make_env(config.env) as env:
        if not config.has_network:
            Layout.of(env.observation_space).check_tabular(len(discrete_actions(env)))
            return config
        plan = plan_model(config.model, env)
    for name in config.optimizer.learning_rates.keys() - set(plan.weight_groups):
        raise ValueError(
            f"optimizer.learning_rates.{name}: the model has no such weights; {suggest(name, plan.weight_groups)} "
            "(optimizer.learning_rates = {} clears a preset's)"
        )
    config = config.replace(model=plan.options)
    if not config.device:
        check_engine(config.engine)
    if not (config.quantum and plan.circuit):
        return config
    for options in [*filter(None, [config.device]), *config.test.device_grid()]:
        _runner(options, plan.circuit).check_can_evaluate()
    obstacle = fused_obstacle(config, plan.circuit) if config.engine != "tfq" else None
    if obstacle and (config.engine == "fused" or not (has_tfq() or config.device)):
        raise ValueError(obstacle)
    return config.replace(engine="tfq") if obstacle else config


def fused_obstacle(config: Config, circuit: VariationalCircuit) -> str | None:
    """Why the fused engine cannot train this circuit, if it cannot. Only size can stand in its way."""
    from tfq_vqdqn.simulator.statevector import StateVector

    try:
        if config.device:
            _runner(config.device, circuit).noisy_circuits  # noqa: B018
        else:
            StateVector.check_fits(len(circuit.qubits))
    except ValueError as obstacle:
        return str(obstacle)
    return None


def _runner(options: DeviceOptions, circuit: VariationalCircuit) -> "Runner":
    from tfq_vqdqn.devices.device import Device

    return Device.for_run(options, 0).runner(circuit)
