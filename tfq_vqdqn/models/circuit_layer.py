"""A variational circuit as a Keras layer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import cirq
import numpy as np
import sympy

from tfq_vqdqn.circuits.elementary import Step
from tfq_vqdqn.circuits.qasm import input_names
from tfq_vqdqn.circuits.variational import VariationalCircuit, basis_gates
from tfq_vqdqn.forks import uses_threads_of
from tfq_vqdqn.models.backend import keras, register, tf, tfq
from tfq_vqdqn.seeding import derive_seed, resolve_seed

# From the angles of a circuit's symbolic steps (batch, steps) to its expectation values (batch, outputs).
Executor = Callable[[tf.Tensor], tf.Tensor]

# By layer. Each thread has its own, so that one on a device does not divert another.
_executors: ContextVar[Mapping[int, Executor | None]] = ContextVar("executors")

_ENTANGLERS = {"cx": cirq.CNOT, "cz": cirq.CZ}
_POWERS = {"rx": cirq.XPowGate, "ry": cirq.YPowGate, "rz": cirq.ZPowGate}


@register
class CircuitLayer(keras.layers.Layer):
    """Features in, expectation values out, through `tfq.layers.PQC` or `ControlledPQC`.

        x, a = sympy.symbols("x a")
        q = cirq.GridQubit(0, 0)
        layer = vq.CircuitLayer(cirq.Circuit(cirq.rx(x)(q), cirq.ry(a)(q)), [cirq.Z(q)], inputs=[x])
        model = keras.Sequential([keras.layers.Dense(1), layer, keras.layers.Dense(2)])

    Args:
        circuit: A Cirq circuit. Every symbol that is not an input is a trainable angle, in natural order.
        observables: One for each output: Cirq Pauli strings or sums, or text such as "Z0 Z1".
        inputs: The symbols that take features: a list in the features' order, or {symbol: feature number}.
            With none, the layer takes one bit for each qubit, in the paper's basis encoding: b turns
            it by πb, also between 0 and 1, so that layers before it can learn.
        input_scale: Whether each input symbol has a trainable scale, which starts at 1.
        init_spread: The standard deviation of the starting angles.
        seed: Seeds the starting angles.
    """

    def __init__(
        self,
        circuit: cirq.AbstractCircuit | VariationalCircuit,
        observables: Sequence[Any] = (),
        inputs: Sequence[Any] | Mapping[Any, int] = (),
        input_scale: bool = False,
        init_spread: float = 1.0,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not isinstance(circuit, VariationalCircuit):
            circuit = VariationalCircuit(circuit, observables, inputs, input_scale)
        self.variational = circuit
        self.init_spread = init_spread
        self.input_spec = keras.layers.InputSpec(shape=(None, circuit.feature_count))
        body, read = _for_tfq(circuit, circuit.body_steps), list(circuit.observables)
        self.input_scales = None
        if circuit.inputs:
            self.pqc = tfq.layers.ControlledPQC(body, read)
            self.angles = self.add_weight("angles", [len(circuit.symbols)], initializer="zeros")
            if circuit.input_scale:
                self.input_scales = self.add_weight("input_scale", [len(circuit.inputs)], initializer="ones")
        else:
            self.pqc = tfq.layers.PQC(body, read, initializer="zeros")
            self.angles = self.pqc.parameters
            self._set_bits = tfq.convert_to_tensor([cirq.Circuit(basis_gates(q, 1)) for q in circuit.qubits])
        self._turning_pqc = None
        self._empty = tfq.convert_to_tensor([cirq.Circuit()])
        self.initialize(seed)

    def initialize(self, seed: int | None) -> None:
        """Draws new starting weights."""
        generator = np.random.default_rng(derive_seed(resolve_seed(seed), "weights"))
        self.angles.assign(self.init_spread * generator.standard_normal(self.angles.shape))
        if self.input_scales is not None:
            self.input_scales.assign(tf.ones_like(self.input_scales))

    def call(self, features: tf.Tensor, whole_bits: bool = False) -> tf.Tensor:
        """`whole_bits` promises that, under basis encoding, every feature is 0 or 1."""
        circuit = self.variational
        if executor := _executors.get({}).get(id(self)):
            return executor(self.step_angles(features))
        uses_threads_of("TensorFlow")
        empty = tf.tile(self._empty, tf.shape(features)[:1])
        if whole_bits and not circuit.inputs:
            # Joined protocol buffers merge, so each qubit's gates are serialised once and never again.
            values = self.pqc(empty + tf.strings.reduce_join(tf.where(features > 0.5, self._set_bits, ""), 1))
        else:
            if not circuit.inputs and self._turning_pqc is None:
                with tf.init_scope():
                    self._turning_pqc = tfq.layers.ControlledPQC(
                        _for_tfq(circuit, circuit.steps), circuit.observables[:]
                    )
            weight, feature = zip(*(circuit.sources[name] for name in _symbols(circuit)), strict=True)
            values = (self._turning_pqc or self.pqc)([empty, self._products(features, weight, feature)])
        return tf.ensure_shape(values, self.compute_output_shape(features.shape))

    def compute_output_shape(self, input_shape: Any) -> tf.TensorShape:
        return tf.TensorShape([input_shape[0], len(self.variational.observables)])

    def flat_weights(self) -> tf.Tensor:
        """The weights as `AngleTable` numbers them."""
        return tf.concat([[1.0], self.angles, [] if self.input_scales is None else self.input_scales], 0)

    def step_angles(self, features: tf.Tensor) -> tf.Tensor:
        """The angle of each symbolic elementary gate, for each sample."""
        table = self.variational.angles.select(self.variational.symbolic_steps)
        return self._products(features, table.weight, table.feature) * table.factor.astype(np.float32)

    def _products(self, features: tf.Tensor, weight: Any, feature: Any) -> tf.Tensor:
        padded = tf.pad(features, [[0, 0], [1, 0]], constant_values=1)
        return tf.gather(self.flat_weights()[None], weight, axis=1) * tf.gather(padded, feature, axis=1)

    @contextmanager
    def running_on(self, executor: Executor | None) -> Iterator[None]:
        """While this is open, calls and traces go to `executor` in place of TensorFlow Quantum."""
        token = _executors.set({**_executors.get({}), id(self): executor})
        try:
            yield
        finally:
            _executors.reset(token)

    def get_config(self) -> dict[str, Any]:
        base = {"name": self.name, "trainable": self.trainable, "dtype": self.dtype}
        return {**base, "circuit": self.variational.json, "init_spread": self.init_spread}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "CircuitLayer":
        return cls(**{**config, "circuit": VariationalCircuit.from_json(config["circuit"])})


def circuit_layer_of(model: keras.Model) -> CircuitLayer:
    """The one quantum layer that a device can stand in for."""
    layers = [layer for layer in model._flatten_layers() if isinstance(layer, CircuitLayer)]
    if len(layers) != 1:
        raise ValueError(f"a device needs a model with exactly one vq.CircuitLayer, but this has {len(layers)}")
    return layers[0]


def _symbols(circuit: VariationalCircuit) -> list[str]:
    return [*circuit.symbols, *circuit.inputs, *circuit.bits]


def _for_tfq(circuit: VariationalCircuit, steps: Sequence[Step]) -> cirq.Circuit:
    """A circuit of elementary gates, since TFQ loses or trips over the symbols of several others.

    TFQ also orders weights by sorting their names as strings, and cannot read a qubit that has no gate.
    """
    names = _symbols(circuit)
    padded = dict(zip(names, map(sympy.Symbol, input_names("tfq_", len(names))), strict=True))
    operations = []
    for name, positions, (factor, symbol) in steps:
        exponent = factor / np.pi * padded[symbol] if symbol else factor / np.pi
        gate = _ENTANGLERS.get(name) or _POWERS[name](exponent=exponent, global_shift=-0.5)
        operations.append(gate(*(circuit.qubits[position] for position in positions)))
    used = {qubit for operation in operations for qubit in operation.qubits}
    return cirq.Circuit(*operations, *(cirq.I(qubit) for qubit in circuit.qubits if qubit not in used))
