"""Checks a config against its environment and devices, before TensorFlow loads."""

from typing import TYPE_CHECKING

from tfq_vqdqn.circuits.variational import VariationalCircuit
from tfq_vqdqn.devices.options import DeviceOptions
from tfq_vqdqn.experiments.config import Config
from tfq_vqdqn.experiments.environments import make_env
from tfq_vqdqn.models.defaults import completed, encoding_and_circuit, mlp_encoding
from tfq_vqdqn.observations.encoding import Encoding
from tfq_vqdqn.observations.layout import Layout, discrete_actions
from tfq_vqdqn.seeding import derive_seed
from tfq_vqdqn.settings import suggest

if TYPE_CHECKING:
    from tfq_vqdqn.devices.device import Device


def make_device(options: DeviceOptions, run_seed: int) -> "Device":
    """Shots follow from the run's seed, unless the device has its own."""
    from tfq_vqdqn.devices.device import Device

    seed = derive_seed(run_seed, "device") if options.seed is None else options.seed
    return Device(**{**options.model_dump(), "shots": options.shots or None, "seed": seed})


def resolved(config: Config) -> Config:
    """The config with every choice that follows from the environment filled in. Raises if it cannot run."""
    with make_env(config.env) as env:
        actions, layout = len(discrete_actions(env)), Layout.of(env.observation_space)
        if config.tabular:
            layout.check_tabular(actions)
            return config
        if config.model.kind == "mlp":
            config = _without_idle_scale(config, mlp_encoding(config.model, layout))
            layers = (
                2 if config.model.parameters else 3 if config.model.hidden is None else len(config.model.hidden) + 1
            )
            _check_groups(config, ["kernel", *["bias"] * config.model.bias, *(f"dense_{k}" for k in range(layers))])
            return config
        model = completed(config.model, env)
    encoding, circuit = encoding_and_circuit(model, layout)
    _check_groups(
        config, ["angles", *(name for name in ("input_scale", "output_scale", "bias") if getattr(model, name))]
    )
    if config.quantum:
        for options in [*filter(None, [config.device]), *config.test.devices]:
            make_device(options, 0).runner(circuit)
    config = _without_idle_scale(config.replace(model=model), encoding)
    obstacle = fused_obstacle(config, circuit)
    if config.engine == "fused" and obstacle:
        raise ValueError(obstacle)
    return config.replace(engine="tfq") if obstacle else config


def fused_obstacle(config: Config, circuit: VariationalCircuit | None = None) -> str | None:
    """Why the fused engine cannot run this resolved config, if it cannot. Only size can stand in its way."""
    from tfq_vqdqn.simulator.statevector import StateVector

    if not config.quantum:
        return None
    if circuit is None:
        with make_env(config.env) as env:
            circuit = encoding_and_circuit(config.model, Layout.of(env.observation_space))[1]
    assert circuit
    try:
        StateVector.check_fits(len(circuit.qubits))
        if config.device:
            make_device(config.device, 0).runner(circuit).noisy_circuits()
    except ValueError as obstacle:
        return str(obstacle)
    return None


def _without_idle_scale(config: Config, encoding: Encoding) -> Config:
    """Where nothing is rescaled, the key takes one fixed value, so that equal runs have equal fingerprints."""
    idle = config.model.rescale == "observed" and not encoding.takes_scale and config.model.encoding != "amplitude"
    return config.replace(model=config.model.replace(rescale="bounds")) if idle else config


def _check_groups(config: Config, groups: list[str]) -> None:
    for name in config.optimizer.learning_rates.keys() - set(groups):
        raise ValueError(
            f"optimizer.learning_rates.{name}: the model has no such weights; {suggest(name, groups)} "
            "(optimizer.learning_rates = {} clears a preset's)"
        )
