"""Chooses an encoding and a circuit that suit an environment."""

import gymnasium as gym
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv

from tfq_vqdqn.circuits.ansatz import layered_circuit
from tfq_vqdqn.circuits.readout import default_readouts
from tfq_vqdqn.circuits.variational import VariationalCircuit, check_qubit_count
from tfq_vqdqn.envs.radio import CognitiveRadio
from tfq_vqdqn.models.options import CircuitOptions, MLPOptions
from tfq_vqdqn.observations.encoding import Encoding, bits_for
from tfq_vqdqn.observations.layout import Layout, discrete_actions

_MOST_BASIS_BITS = 12
_MOST_DEFAULT_QUBITS = 8


def completed(options: CircuitOptions, env: gym.Env) -> CircuitOptions:
    """The options with every None replaced by a sound choice."""
    actions, layout = len(discrete_actions(env)), Layout.of(env.observation_space)
    bits = Encoding.needed_bits(layout)
    # Several many-valued entries are usually quantities, whose order bits would hide.
    labels = layout.finite and (layout.width == 1 or bits == layout.width)
    encoding = options.encoding or ("basis" if labels and bits <= _MOST_BASIS_BITS else "angle")
    angle = encoding == "angle"
    if encoding == "amplitude":
        qubits = bits_for(Encoding(layout, "amplitude").width + 1)
    else:
        for_actions = actions if actions <= _MOST_DEFAULT_QUBITS else bits_for(actions + 1)
        qubits = max(min(layout.width, _MOST_DEFAULT_QUBITS) if angle else bits, for_actions)
    qubits = options.qubits or qubits
    check_qubit_count(qubits)
    if options.readouts is not None:
        check_readout_count(len(options.readouts), env)
    # The paper's circuit suits only its own tasks: a bare expectation value cannot reach most returns, and through
    # a short chain the first readouts never see the last qubits.
    paper_task = isinstance(env.unwrapped, FrozenLakeEnv | CognitiveRadio) and qubits <= actions + 1 and not angle
    output_scale = not (paper_task and encoding == "basis") if options.output_scale is None else options.output_scale
    defaults = {
        "encoding": encoding,
        "layers": 2 if paper_task else 5,
        "qubits": qubits,
        "rotations": "yz" if angle else "zyz",
        "entanglement": "chain" if paper_task else "ring",
        "entangler": "cz" if angle else "cnot",
        "readouts": options.readouts or default_readouts(qubits, actions, paired=angle),
        "output_scale": output_scale,
        "input_scale": angle,
        "init_spread": 1.0 if output_scale else 0.01,
    }
    return options.replace(**{key: value for key, value in defaults.items() if getattr(options, key) is None})


def check_readout_count(readouts: int, env: gym.Env) -> None:
    if readouts != (actions := len(discrete_actions(env))):
        raise ValueError(f"the environment has {actions} actions, but there are {readouts} readouts")


def mlp_encoding(options: MLPOptions, layout: Layout) -> Encoding:
    bits = Encoding.needed_bits(layout) if options.encoding == "basis" else 0
    return Encoding(layout, options.encoding, options.rescale, bits)


def encoding_and_circuit(options: CircuitOptions, layout: Layout) -> tuple[Encoding, VariationalCircuit]:
    """Takes options that `completed` has filled in."""
    assert options.encoding and options.qubits and options.rotations
    angle, basis = options.encoding == "angle", options.encoding == "basis"
    encoding = Encoding(layout, options.encoding, options.rescale if angle else "none", options.qubits if basis else 0)
    if options.input_scale and not angle:
        raise ValueError(f"input_scale needs angle encoding, but the encoding is {options.encoding}")
    if options.encoding == "amplitude" and 2**options.qubits != encoding.width + 1:
        raise ValueError(f"amplitude encoding takes {bits_for(encoding.width + 1)} qubits, got {options.qubits}")
    circuit = layered_circuit(
        encoding=options.encoding,
        qubit_count=options.qubits,
        features=encoding.width,
        layers=options.layers,
        rotations=options.rotations.lower(),
        entanglement=options.entanglement,
        entangler=options.entangler,
        input_scale=options.input_scale,
        readouts=options.readouts,
    )
    return encoding, circuit
