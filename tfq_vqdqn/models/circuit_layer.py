"""A variational circuit as a Keras layer, which runs on TensorFlow Quantum, the kernels or a device."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import cirq
import numpy as np
import sympy

from tfq_vqdqn.common.display import Rows, Summarised
from tfq_vqdqn.common.seeding import derive_seed, resolve_seed
from tfq_vqdqn.common.settings import Settings
from tfq_vqdqn.models.backend import keras, register, tf
from tfq_vqdqn.models.engines import Engine, check_engine, default_engine
from tfq_vqdqn.models.formulas import evaluate
from tfq_vqdqn.models.keras_internals import all_layers
from tfq_vqdqn.models.on_device import device_values
from tfq_vqdqn.models.on_kernels import circuit_stage, kernel_values
from tfq_vqdqn.models.on_tfq import basis_pqc, controlled_pqc, tfq_values
from tfq_vqdqn.quantum.circuits.formula_text import formula_text, number
from tfq_vqdqn.quantum.circuits.qasm import input_names, write_qasm
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit

if TYPE_CHECKING:
    from tfq_vqdqn.common.figure import Figure
    from tfq_vqdqn.quantum.devices.device import Device


class Executor(NamedTuple):
    """Where circuit layers run. What is None here is left to each layer.

    Attributes:
        engine: With a device, "fused" is the noisy kernels and "tfq" is parameter shift.
        input_gradients: Whether parameter shift must also differentiate the features.
        stand_in: Gives the values in place of all that, from the layer's `step_angles`.
        watcher: Is shown the features that each layer is given.
    """

    engine: Engine | None = None
    device: "Device | None" = None
    input_gradients: bool = True
    stand_in: Callable[[tf.Tensor], tf.Tensor] | None = None
    watcher: Callable[[tf.Tensor], None] | None = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """For the calls and traces that this thread makes meanwhile."""
        token = _executor.set(self)
        try:
            yield
        finally:
            _executor.reset(token)


_executor = ContextVar("executor", default=Executor())  # noqa: B039  # it is immutable


class _LayerOptions(Settings):
    engine: Engine | None


@register
class CircuitLayer(Summarised, keras.layers.Layer):
    """Features in, expectation values out, for any Keras model.

        x, a = sympy.symbols("x a")
        q = cirq.GridQubit(0, 0)
        layer = vq.CircuitLayer(cirq.Circuit(cirq.rx(x)(q), cirq.ry(a)(q)), [cirq.Z(q)], inputs=[x], engine="fused")
        model = keras.Sequential([keras.layers.Dense(1), layer, keras.layers.Dense(2)])

    Args:
        circuit: A Cirq circuit. Angles may be sympy expressions, and every symbol that is not an input is a
            weight, in natural order.
        observables: One for each output: Cirq Pauli strings or sums, text such as "Z0 Z1" or "w * Z0 + 1", or
            a list of (coefficient, observable) pairs. Coefficients may be expressions too.
        inputs: The symbols that take features: a list in the features' order, or {symbol: feature number}.
            With none, the layer takes one bit for each qubit, in the paper's basis encoding: b turns it by πb,
            also between 0 and 1, so that layers before it can learn.
        input_scale: Whether each input symbol has a trainable scale, which starts at 1.
        init_spread: The standard deviation of the starting angles.
        seed: Seeds the starting angles.
        engine: "tfq" for `tfq.layers.PQC` or `ControlledPQC`, the default where it is installed; or "fused".
        device: A simulated device, whose noise is then part of the layer.
    """

    def __init__(
        self,
        circuit: cirq.AbstractCircuit | VariationalCircuit,
        observables: Sequence[Any] = (),
        inputs: Sequence[Any] | Mapping[Any, int] = (),
        input_scale: bool = False,
        init_spread: float = 1.0,
        seed: int | None = None,
        engine: Engine | None = None,
        device: "Device | None" = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not isinstance(circuit, VariationalCircuit):
            circuit = VariationalCircuit(circuit, observables, inputs, input_scale)
        self.variational, self.init_spread = circuit, init_spread
        self.engine, self.device = _LayerOptions(engine=engine).engine, device
        if device is None:
            check_engine(self.engine)
        elif not getattr(device, "simulated", False):
            raise ValueError("a layer takes a simulated vq.Device; give a backend to compile, predict or evaluate")
        if self.engine == "fused":
            circuit_stage(circuit, np.zeros(0), device)
        self.input_spec = keras.layers.InputSpec(shape=(None, circuit.feature_count))
        self.input_scales = self._controlled = None
        if circuit.inputs:
            self.pqc: Any = controlled_pqc(circuit)
            self.angles = self.add_weight("angles", [len(circuit.symbols)], "float32", "zeros")
            if circuit.input_scale:
                self.input_scales = self.add_weight("input_scale", [len(circuit.inputs)], "float32", "ones")
        else:
            self.pqc = basis_pqc(circuit)
            self.angles = self.pqc.parameters
        self.initialize(seed)

    @property
    def controlled_pqc(self) -> Any:
        if self._controlled is None and not self.variational.inputs:
            with tf.init_scope():
                self._controlled = controlled_pqc(self.variational)
        return self._controlled or self.pqc

    def initialize(self, seed: int | None) -> None:
        """Draws new starting weights."""
        generator = np.random.default_rng(derive_seed(resolve_seed(seed), "weights"))
        self.angles.assign(self.init_spread * generator.standard_normal(self.angles.shape))
        if self.input_scales is not None:
            self.input_scales.assign(tf.ones_like(self.input_scales))

    def call(self, features: tf.Tensor, whole_bits: bool = False) -> tf.Tensor:
        """`whole_bits` promises that, under basis encoding, every feature is 0 or 1."""
        executor, circuit, features = _executor.get(), self.variational, tf.cast(features, tf.float32)
        engine, device = executor.engine or self.engine or default_engine(), executor.device or self.device
        if executor.watcher:
            executor.watcher(features)
        if engine == "fused" and not executor.stand_in:
            return tf.cast(kernel_values(circuit, self.flat_weights(), features, device), self.compute_dtype)
        if executor.stand_in:
            values = executor.stand_in(self.step_angles(features))
        elif device:
            values = device_values(circuit, self.step_angles(features), device, executor.input_gradients)
        else:
            values = tf.ensure_shape(tfq_values(self, features, whole_bits), [features.shape[0], len(circuit.measured)])
        if circuit.output_formulas:
            values = evaluate(
                circuit.output_formulas, self.flat_weights(), tf.concat([_after_one(features), values], 1)
            )
        return tf.cast(values, self.compute_dtype)

    def compute_output_shape(self, input_shape: Any) -> tf.TensorShape:
        return tf.TensorShape([input_shape[0], len(self.variational.observables)])

    def flat_weights(self) -> tf.Tensor:
        """The weights as `AngleTable` numbers them."""
        parts = [self.angles] if self.input_scales is None else [self.angles, self.input_scales]
        return tf.concat([[1.0], *(tf.cast(part, tf.float32) for part in parts)], 0)

    def step_angles(self, features: tf.Tensor) -> tf.Tensor:
        """The angle of each symbolic elementary gate, for each sample."""
        table = self.variational.angles.select(self.variational.symbolic_steps)
        return self.products(features, table.weight, table.feature) * table.factor.astype(np.float32)

    def products(self, features: tf.Tensor, weight: Any, feature: Any) -> tf.Tensor:
        """For each sample, these entries of the weights times those of the features, numbered as in `AngleTable`."""
        weights, padded, formulas = self.flat_weights(), _after_one(features), self.variational.angle_formulas
        if formulas.results:
            padded = tf.concat([padded, evaluate(formulas, weights, padded)], 1)
        weight, feature = np.array([weight, feature], np.int32)
        return tf.gather(weights[None], weight, axis=1) * tf.gather(padded, feature, axis=1)

    def with_weights(self, expression: Any, inputs: Sequence[Any]) -> Any:
        """A symbol's name or an expression, with the weights' values in it, and `inputs` in place of the features."""
        expression = sympy.Symbol(expression) if isinstance(expression, str) else sympy.S(expression)
        weights, features = self.flat_weights().numpy().tolist(), [1, *inputs]
        sources = ((symbol, *self.variational.sources[symbol.name]) for symbol in expression.free_symbols)
        return expression.xreplace(
            {s: (sympy.Float(weights[w]) if w else 1) * sympy.S(features[f]) for s, w, f in sources}
        )

    def to_qasm(self, features: Any = None, version: int = 2, setting: int | None = None) -> str:
        """OpenQASM for one sample's features; or, in version 3, a program that takes them as inputs."""
        circuit = self.variational
        count = len(circuit.settings)
        if (setting is None and count > 1) or (setting or 0) not in range(count):
            raise ValueError(f"the readouts need {count} measurement setting(s): pass setting=0 to {count - 1}")
        if features is not None:
            angles = self.step_angles(np.array([features], np.float32)).numpy()[0]
            return write_qasm(circuit, [number(angle) for angle in angles], setting or 0, version)
        if version == 2:
            raise ValueError("OpenQASM 2 has no inputs: give an observation, or use version=3")
        names = input_names("x", circuit.feature_count)
        angles, inputs = (circuit.steps[step].angle for step in circuit.symbolic_steps), sympy.symbols(names)
        texts = [formula_text(angle.factor * self.with_weights(angle.symbol, inputs)) for angle in angles]
        return write_qasm(circuit, texts, setting or 0, version, names)

    def draw(self, path: str | Path | None = None, readouts: Sequence[str] = ()) -> "Figure":
        """The circuit as a Matplotlib figure, also saved to `path` if given (.png, .pdf or .svg).

        `readouts` has the mathematics around each observable, which stands for {}; # stands for its number.
        """
        from tfq_vqdqn.quantum.circuits.drawing import draw_circuit

        return draw_circuit(self.variational, path, readouts)

    def described(self) -> tuple[str, Rows]:
        circuit = self.variational
        gates = sum(len(step.qubits) == 2 for step in circuit.steps)
        counts = f"{len(circuit.qubits)} qubits, {len(circuit.symbols)} angles, {gates} two-qubit gates"
        return f"CircuitLayer: {counts}, {circuit.feature_count} inputs, {len(circuit.observables)} readouts", []

    def where_config(self) -> dict[str, Any]:
        """ "tfq" is left out, so that the file opens where that is missing."""
        device = self.device and (self.device.get_config() or self.device)
        return {**({"engine": "fused"} if self.engine == "fused" else {}), **({"device": device} if device else {})}

    def get_config(self) -> dict[str, Any]:
        base = {"name": self.name, "trainable": self.trainable, "dtype": self.dtype}
        return {**base, "circuit": self.variational.json, "init_spread": self.init_spread, **self.where_config()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "CircuitLayer":
        return cls(**with_circuit_and_device(config))


def _after_one(features: tf.Tensor) -> tf.Tensor:
    return tf.pad(features, [[0, 0], [1, 0]], constant_values=1)


def with_circuit_and_device(config: dict[str, Any]) -> dict[str, Any]:
    """A stored config as a constructor's arguments."""
    arguments = dict(config)
    if "circuit" in config:
        arguments["circuit"] = VariationalCircuit.from_json(config["circuit"])
    if isinstance(config.get("device"), dict):
        from tfq_vqdqn.quantum.devices.device import Device

        arguments["device"] = Device.from_config(config["device"])
    return arguments


def circuit_layers(model: keras.Model) -> list[CircuitLayer]:
    return [layer for layer in all_layers(model) if isinstance(layer, CircuitLayer)]


def takes_shots(model: keras.Model, device: "Device | None") -> bool:
    """Whether its outputs are sampled: on `device`, or else on its layers' own."""
    return any(one and one.shots for one in (device or layer.device for layer in circuit_layers(model)))
