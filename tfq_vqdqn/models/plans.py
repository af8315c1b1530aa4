"""Works out a built-in model for an environment. Loads without TensorFlow, so that configs are checked against it."""

from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv

from tfq_vqdqn.models.options import CircuitOptions, HybridOptions, MLPOptions, RecurrentOptions
from tfq_vqdqn.quantum.circuits.ansatz import layered_circuit
from tfq_vqdqn.quantum.circuits.readout import default_readouts
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit, check_qubit_count
from tfq_vqdqn.rl.envs.radio import CognitiveRadio
from tfq_vqdqn.rl.spaces.actions import actions_of, spaces_of
from tfq_vqdqn.rl.spaces.encoding import Encoding, bits_for
from tfq_vqdqn.rl.spaces.layout import Layout

_MOST_DEFAULT_QUBITS = 8


class Plan(NamedTuple):
    """`options` has every default filled in. `dense` has the widths of each run of Dense layers."""

    options: Any
    encoding: Encoding
    circuit: VariationalCircuit | None = None
    dense: tuple[tuple[int, ...], ...] = ()

    @property
    def weight_groups(self) -> list[str]:
        """What `learning_rates` may name."""
        groups = [f"dense_{index}" for index in range(sum(map(len, self.dense)))]
        if self.dense:
            groups.append("kernel")
        if self.circuit:
            groups += ["circuit", "angles"]
            if self.circuit.input_scale:
                groups.append("input_scale")
        if getattr(self.options, "output_scale", isinstance(self.options, RecurrentOptions)):
            groups.append("output_scale")
        if getattr(self.options, "bias", True):
            groups.append("bias")
        return groups


def plan_model(options: CircuitOptions | HybridOptions | MLPOptions | RecurrentOptions, env: gym.Env) -> Plan:
    actions, layout = len(actions_of(env)), Layout.of(spaces_of(env)[0])
    if isinstance(options, CircuitOptions):
        plan = _plan_circuit(_with_defaults(options, env), layout)
    else:
        bits = Encoding.needed_bits(layout) if options.encoding == "basis" else 0
        encoding = Encoding(layout, options.encoding, options.rescale, bits)
        planners: dict[str, Any] = {"mlp": _plan_mlp, "hybrid": _plan_hybrid, "recurrent": _plan_recurrent}
        plan = planners[options.kind](options, encoding, actions)
    # If `rescale` has no effect, it gets one fixed value, so that equal runs have equal fingerprints.
    no_effect = options.rescale == "observed" and not plan.encoding.takes_scale and plan.encoding.kind != "amplitude"
    return plan._replace(options=plan.options.replace(rescale="bounds")) if no_effect else plan


def _plan_mlp(options: MLPOptions, encoding: Encoding, actions: int) -> Plan:
    hidden = (64, 64) if options.hidden is None else options.hidden
    if options.parameters:
        biases = 1 if options.bias else 0
        per_unit = encoding.width + biases + actions
        hidden = (max(1, round((options.parameters - biases * actions) / per_unit)),)
    return Plan(options, encoding, dense=((*hidden, actions),))


def _plan_hybrid(options: HybridOptions, encoding: Encoding, actions: int) -> Plan:
    check_qubit_count(options.qubits)
    options = options.replace(readouts=options.readouts or [f"Z{qubit}" for qubit in range(options.qubits)])
    dense = (*options.before, options.qubits), (*options.after, actions)
    return Plan(options, encoding, _layered(options, "angle", options.qubits, readouts=options.readouts), dense)


def _plan_recurrent(options: RecurrentOptions, encoding: Encoding, actions: int) -> Plan:
    check_qubit_count(options.qubits)
    readouts = tuple(f"Z{qubit}" for qubit in range(options.qubits))
    gate = _layered(options, "angle", encoding.width + options.qubits, readouts=readouts)
    return Plan(options, encoding, gate, ((actions,),))


def _with_defaults(options: CircuitOptions, env: gym.Env) -> CircuitOptions:
    """The options with every None replaced by a sound choice."""
    actions, layout = len(actions_of(env)), Layout.of(spaces_of(env)[0])
    bits = Encoding.needed_bits(layout)
    encoding = options.encoding or ("basis" if Encoding.suits_basis(layout) else "angle")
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
    bare = paper_task and encoding == "basis" and options.head == "linear"
    output_scale = not bare if options.output_scale is None else options.output_scale
    options = options if output_scale else options.replace(head="linear")
    if options.head != "linear" and options.output_factor <= 0:
        raise ValueError(f"output_factor: a {options.head} head needs a positive one, got {options.output_factor:g}")
    defaults = {
        "encoding": encoding,
        "layers": 2 if paper_task else 5,
        "qubits": qubits,
        "rotations": "yz" if angle else "zyz",
        "entanglement": "chain" if paper_task else "ring",
        "entangler": "cz" if angle else "cnot",
        "readouts": options.readouts or default_readouts(qubits, actions, paired=angle and options.head != "dueling"),
        "output_scale": output_scale,
        "input_scale": angle,
        "init_spread": 1.0 if output_scale else 0.01,
    }
    return options.replace(**{key: value for key, value in defaults.items() if getattr(options, key) is None})


def check_readout_count(readouts: int, env: gym.Env) -> None:
    if readouts != (actions := len(actions_of(env))):
        raise ValueError(f"the environment has {actions} actions, but there are {readouts} readouts")


def _plan_circuit(options: CircuitOptions, layout: Layout) -> Plan:
    assert options.encoding and options.qubits and options.rotations
    angle, basis = options.encoding == "angle", options.encoding == "basis"
    rescale, bits = options.rescale if angle else "none", options.qubits if basis else 0
    encoding = Encoding(layout, options.encoding, rescale, bits, linear=options.input_scale == "inside")
    if (options.input_scale or not options.reupload) and not angle:
        raise ValueError(f"input_scale and reupload need angle encoding, but the encoding is {options.encoding}")
    if options.encoding == "amplitude" and 2**options.qubits != encoding.width + 1:
        raise ValueError(f"amplitude encoding takes {bits_for(encoding.width + 1)} qubits, got {options.qubits}")
    fixed = options.output_factor != 1 and not options.output_scale
    readouts: tuple[str, ...] = tuple(
        f"{options.output_factor} * ({text})" if fixed else text for text in options.readouts or ()
    )
    if options.head == "dueling":
        readouts += (default_readouts(options.qubits, len(readouts) + 1, paired=False)[-1],)
    shape = {"readouts": readouts, "reupload": options.reupload, "arctan": encoding.linear}
    return Plan(options, encoding, _layered(options, options.encoding, encoding.width, **shape))


def _layered(options: Any, encoding: str, features: int, **shape: Any) -> VariationalCircuit:
    return layered_circuit(
        encoding=encoding,
        qubit_count=options.qubits,
        features=features,
        layers=options.layers,
        rotations=options.rotations.lower(),
        entanglement=options.entanglement,
        entangler=options.entangler,
        input_scale=bool(options.input_scale),
        **shape,
    )
