"""Restates a Keras model as stages for the kernels, where they compute exactly what Keras would."""

import warnings
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.cell_translation import CellTranslation
from tfq_vqdqn.models.circuit_layer import CircuitLayer, Executor
from tfq_vqdqn.models.heads import ScaleAndBias, SharedScale
from tfq_vqdqn.models.hybrid import Hybrid
from tfq_vqdqn.models.keras_internals import all_layers, has_own_losses
from tfq_vqdqn.models.lstm import LSTM, QuantumLSTM
from tfq_vqdqn.models.mlp import MLP
from tfq_vqdqn.models.on_kernels import circuit_stage
from tfq_vqdqn.models.qnetwork import QNetwork
from tfq_vqdqn.models.translation import Translation, UnsupportedError
from tfq_vqdqn.models.unrolling import Unrolling, call_unrolled
from tfq_vqdqn.quantum.simulator.limits import MAX_BYTES
from tfq_vqdqn.quantum.simulator.simulation import Simulation
from tfq_vqdqn.quantum.simulator.stages import Circuit, Elementwise, Select, Stage
from tfq_vqdqn.quantum.simulator.statevector import StateVector

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device

_CHAINS = (QNetwork, MLP, Hybrid)
_BUILT_IN = (*_CHAINS, QuantumLSTM, LSTM)
_PLAIN_LAYERS = (keras.layers.Dense, CircuitLayer, ScaleAndBias, SharedScale)
_PLAIN_ACTIVATIONS = ("relu", "tanh", "sigmoid")
# Far above float32's rounding, and far below the effect of a missing or misplaced layer.
_TOLERANCE = 1e-3


class Staged(NamedTuple):
    """The flat weights are the constant 1 and then `variables`: the trainable ones, then the frozen."""

    stages: list[Stage]
    variables: list[tf.Variable]
    device: "Device | None"

    @property
    def size(self) -> int:
        return 1 + sum(variable.shape.num_elements() for variable in self.variables)


class NotAChain:
    """What `chain_of` gives for a model that the kernels can run, but that is more than a plain chain."""

    def index(self, layer: keras.layers.Layer) -> NoReturn:
        """No layer has a place that divides the others into those before it and those after it."""
        raise ValueError("an export holds one circuit, with Dense layers (linear, relu, tanh, sigmoid) around it")


def chain_of(model: Any) -> list[keras.layers.Layer] | NotAChain | None:
    """None if the model cannot be staged. For a plain chain, its layers in the order of their calls.

    A plain chain has at most one circuit, and otherwise heads and Dense layers that are linear, relu, tanh or sigmoid.
    """
    translation = _checked_translation(model, _flat_variables(model)) if isinstance(model, keras.Model) else None
    if translation is None:
        return None
    functions = {stage.function for stage in translation.stages if isinstance(stage, Elementwise)}
    is_plain = (
        all(type(layer) in _PLAIN_LAYERS for layer in translation.calls)
        and functions.issubset(_PLAIN_ACTIVATIONS)
        and not any(isinstance(stage, Select) for stage in translation.stages)
        and len(_circuit_calls(translation)) <= 1
    )
    return translation.calls if is_plain else NotAChain()


def has_penalties(model: keras.Model) -> bool:
    """Whether training it takes more than the gradient of a loss."""
    return any(map(has_own_losses, all_layers(model))) or any(weight.constraint for weight in model.weights)


def staged(
    model: keras.Model, device: "Device | None", whole: keras.Model, unrolling: Unrolling | None = None
) -> Staged | None:
    """The model's stages, or None if it must be left to TensorFlow.

    The stages take a model's several inputs side by side in one row, and give its several outputs likewise.

    Args:
        device: The device for all circuits. Without one, each has its layer's.
        whole: The model itself or one that holds it, whose variables make up the flat weights.
        unrolling: For a recurrent model, how it reads the window that is its input.

    Raises:
        ValueError: If a circuit is past the kernels' limits.
    """
    variables = _flat_variables(whole)
    translation = _checked_translation(model, variables, unrolling)
    if translation is None:
        return None
    devices = [device or layer.device for layer in _circuit_calls(translation)]
    # All circuits share one stream of shots, so a device that takes shots stands for them.
    sampling = [one for one in devices if one and one.shots]
    return Staged(_on_devices(translation.stages, devices), variables, next(iter(sampling or devices), None))


def _flat_variables(model: keras.Model) -> list[tf.Variable]:
    if not model.built:
        return []
    frozen = [variable for variable in model.weights if variable.dtype == tf.float32]
    return list({id(variable): variable for variable in [*model.trainable_variables, *frozen]}.values())


def _circuit_calls(translation: Translation) -> list[CircuitLayer]:
    return [layer for layer in translation.calls if isinstance(layer, CircuitLayer)]


def _on_devices(stages: list[Stage], devices: list["Device | None"]) -> list[Stage]:
    """The stages with each circuit on its device, in order."""
    remaining = iter(devices)
    return [
        circuit_stage(stage.circuit, stage.weights, next(remaining))
        if isinstance(stage, Circuit) and stage.circuit
        else stage
        for stage in stages
    ]


def _checked_translation(
    model: keras.Model, variables: list[tf.Variable], unrolling: Unrolling | None = None
) -> Translation | None:
    try:
        translation = _translate(model, variables, unrolling)
    except UnsupportedError:
        return None
    if type(model) in _BUILT_IN or _agrees_with_keras(model, translation, variables, unrolling):
        return translation
    warnings.warn(
        f"the model {model.name!r} does not compute what its layers imply, so it is left to TensorFlow",
        stacklevel=2,
    )
    return None


def _translate(model: keras.Model, variables: list[tf.Variable], unrolling: Unrolling | None) -> Translation:
    ends = np.cumsum([1, *(variable.shape.num_elements() for variable in variables)]).tolist()
    starts = dict(zip(map(id, variables), ends[:-1], strict=True))
    translation: Translation
    if unrolling:
        translation = CellTranslation(unrolling.window.width, starts)
        translation.select(translation.unroll(model, unrolling, translation.inputs))
    elif type(model) in _CHAINS:
        translation = Translation(model.encoding.width, starts)
        translation.select(translation.chain(model.chain, translation.inputs))
    else:
        widths = _input_widths(model)
        translation = Translation(sum(widths), starts)
        translation.whole_model(model, widths)
    circuits = _circuit_calls(translation)
    if len({layer.device is None for layer in circuits}) > 1:
        raise UnsupportedError  # a network has either state vectors or density matrices
    # The kernels keep every circuit's state for the backward pass, while TensorFlow runs one circuit at a time.
    if (
        len(circuits) > 1
        and sum(StateVector.bytes_needed(2 ** len(c.variational.qubits)) for c in circuits) > MAX_BYTES
    ):
        raise UnsupportedError
    return translation


def _input_widths(model: keras.Model) -> list[int]:
    """For a model whose inputs are all float32 and of shape (batch, width)."""
    inputs = getattr(model, "inputs", None)
    if not inputs or not all(one.dtype == tf.float32 and one.shape.rank == 2 and one.shape[1] for one in inputs):
        raise UnsupportedError
    return [int(one.shape[1]) for one in inputs]


def _agrees_with_keras(
    model: keras.Model, translation: Translation, variables: list[tf.Variable], unrolling: Unrolling | None
) -> bool:
    """Whether the stages give the model's own outputs on a few random inputs. It uses a generator of its own."""
    layers = _circuit_calls(translation)
    # A layer's own noise cannot be switched off, but its shots can.
    device = layers[0].device.replace(shots=None) if layers and layers[0].device else None
    width = len(translation.inputs.numbers)
    weights = np.concatenate([[1], *(variable.numpy().ravel() for variable in variables)], dtype=np.float32)
    try:
        simulation = Simulation(_on_devices(translation.stages, [device] * len(layers)), width, weights)
    except ValueError:  # a circuit is too large to run here: `staged` says so, and an export does not need to run it
        return True
    features = np.random.default_rng(0).uniform(-1, 1, (4, width)).astype(np.float32)
    features[:2] = np.abs(features[:2])  # for formulas, such as roots, that take nothing negative
    with Executor("fused", device).in_use():
        if unrolling:
            expected = call_unrolled(model, unrolling, tf.constant(features)).numpy()
        else:
            inputs = tf.nest.pack_sequence_as(model.input, tf.split(features, _input_widths(model), 1))
            expected = np.concatenate(tf.nest.flatten(model(inputs, training=False)), 1)
    found = simulation.outputs(features)
    if found.shape != expected.shape:
        return False
    finite = np.isfinite(expected)
    scale = np.abs(expected[finite]).max(initial=0.1)
    return bool(np.allclose(found[finite], expected[finite], rtol=0, atol=_TOLERANCE * scale))
