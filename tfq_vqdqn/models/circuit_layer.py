"""A variational circuit as a Keras layer, which runs on TensorFlow Quantum, the kernels or a device."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import sympy

from tfq_vqdqn.common.display import Rows, Summarised
from tfq_vqdqn.common.seeding import derive_seed, resolve_seed
from tfq_vqdqn.common.settings import Settings
from tfq_vqdqn.models.backend import keras, register, tf
from tfq_vqdqn.models.engines import Engine, check_engine, default_engine
from tfq_vqdqn.models.formulas import evaluate
from tfq_vqdqn.models.keras_internals import all_layers, without_autograph
from tfq_vqdqn.models.keras_mixtures import RefusesOtherKeras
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
    """Where circuit layers run. Each layer uses its own setting for whatever is None here.

    Attributes:
        engine: With a device, "fused" means the noisy kernels and "tfq" means parameter shift.
        device: The device whose noise is applied, or the backend that runs the circuits.
        input_gradients: Whether parameter shift must also differentiate the features.
        stand_in: Replaces the engine and device: a function from a layer's `step_angles` to its values.
        watcher: Is called with each layer and the features that it is given.
    """

    engine: Engine | None = None
    device: "Device | None" = None
    input_gradients: bool = True
    stand_in: Callable[[tf.Tensor], tf.Tensor] | None = None
    watcher: Callable[["CircuitLayer", tf.Tensor], None] | None = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Applies to the layers that this thread calls or traces inside the `with` block."""
        token = _executor.set(self)
        try:
            yield
        finally:
            _executor.reset(token)


_executor = ContextVar("executor", default=Executor())  # noqa: B039  # it is immutable


class _LayerOptions(Settings):
    engine: Engine | None


@register
class CircuitLayer(RefusesOtherKeras, Summarised, keras.layers.Layer):
    """A circuit as a Keras 2 layer: features in, expectation values out. Keras 3 has `vq.keras3.CircuitLayer`.

        x, a = sympy.symbols("x a")
        q = cirq.GridQubit(0, 0)
        layer = vq.CircuitLayer(cirq.Circuit(cirq.rx(x)(q), cirq.ry(a)(q)), [cirq.Z(q)], inputs=[x], engine="fused")
        model = vq.keras.Sequential([vq.keras.layers.Dense(1), layer, vq.keras.layers.Dense(2)])

    It takes the shape (batch, ..., features) and gives (batch, ..., observables). It computes in float32.

    Args:
        circuit: A Cirq circuit, a Qiskit circuit or OpenQASM text. Angles may be expressions, and every symbol
            that is not an input is a weight, in natural order.
        observables: One for each output: Cirq Pauli strings or sums, text such as "Z0 Z1" or "w * Z0 + 1", or
            a list of (coefficient, observable) pairs. Coefficients may be expressions too.
        inputs: The symbols that take features: a list in the features' order, or {symbol: feature number}.
            With none, the layer takes one bit for each qubit, in the paper's basis encoding. A feature b
            rotates its qubit by πb, for fractions too, so that gradients reach earlier layers.
        input_scale: Whether each input symbol has a trainable scale, which starts at 1.
        init_spread: The standard deviation of the starting angles.
        seed: Seeds the starting angles.
        engine: "tfq" for `tfq.layers.PQC` or `ControlledPQC`, the default where it is installed; or "fused".
        device: A simulated device, whose noise is then part of the layer.
        **options: Those of every Keras layer, such as `name` and `trainable`.

    Raises:
        ValueError: If the circuit cannot be simulated, or the layer is used inside a Keras 3 model.
    """

    def __init__(
        self,
        circuit: Any,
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
        self.input_spec = keras.layers.InputSpec(min_ndim=2, axes={-1: circuit.feature_count})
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
        """TensorFlow Quantum's layer for the whole circuit. With basis encoding it is made only when needed."""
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

    @without_autograph
    def call(self, features: tf.Tensor, whole_bits: bool = False) -> tf.Tensor:
        """`whole_bits` promises that, under basis encoding, every feature is 0 or 1."""
        features = tf.cast(features, tf.float32)
        if features.shape.rank == 2:
            return tf.cast(self._values(features, whole_bits), self.compute_dtype)
        values = self._values(tf.reshape(features, [-1, self.variational.feature_count]), whole_bits)
        values = tf.reshape(values, tf.concat([tf.shape(features)[:-1], [len(self.variational.observables)]], 0))
        return tf.cast(tf.ensure_shape(values, self.compute_output_shape(features.shape)), self.compute_dtype)

    @tf.autograph.experimental.do_not_convert  # nor the layers of TensorFlow Quantum that it calls
    def _values(self, features: tf.Tensor, whole_bits: bool) -> tf.Tensor:
        """The expectation values for a matrix of features, from whichever engine or device is in use."""
        executor, circuit = _executor.get(), self.variational
        engine, device = executor.engine or self.engine or default_engine(), executor.device or self.device
        if executor.watcher:
            executor.watcher(self, features)
        if executor.stand_in:
            values = executor.stand_in(self.step_angles(features))
        elif engine == "fused":
            return kernel_values(circuit, self._weight_tensors(), features, device)
        elif device:
            values = device_values(circuit, self.step_angles(features), device, executor.input_gradients)
        else:
            values = tf.ensure_shape(tfq_values(self, features, whole_bits), [features.shape[0], len(circuit.measured)])
        if circuit.output_formulas:
            operands = tf.concat([_with_leading_one(features), values], 1)
            values = evaluate(circuit.output_formulas, self.flat_weights(), operands)
        return values

    def compute_output_shape(self, input_shape: Any) -> tf.TensorShape:
        return tf.TensorShape(input_shape)[:-1].concatenate([len(self.variational.observables)])

    def _weight_tensors(self) -> list[tf.Tensor]:
        return [tf.cast(weight, tf.float32) for weight in (self.angles, self.input_scales) if weight is not None]

    def flat_weights(self) -> tf.Tensor:
        """The constant 1, the angles and the input scales, as `AngleTable` numbers them."""
        return tf.concat([[1.0], *self._weight_tensors()], 0)

    def step_angles(self, features: tf.Tensor) -> tf.Tensor:
        """The angle of each symbolic elementary gate, for each sample."""
        table = self.variational.angles.select(self.variational.symbolic_steps)
        return self.products(features, table.weight, table.feature) * table.factor.astype(np.float32)

    def products(self, features: tf.Tensor, weight: Any, feature: Any) -> tf.Tensor:
        """weights[weight[k]] * features[feature[k]] for each sample and k, both numbered as in `AngleTable`."""
        weights, padded, formulas = self.flat_weights(), _with_leading_one(features), self.variational.angle_formulas
        if formulas.results:
            padded = tf.concat([padded, evaluate(formulas, weights, padded)], 1)
        weight, feature = np.array([weight, feature], np.int32)
        return tf.gather(weights[None], weight, axis=1) * tf.gather(padded, feature, axis=1)

    def with_weights(self, expression: Any, inputs: Sequence[Any]) -> Any:
        """An expression, or a symbol's name, with the weights' values and `inputs` substituted for its symbols."""
        expression = sympy.Symbol(expression) if isinstance(expression, str) else sympy.S(expression)
        weights, features = self.flat_weights().numpy().tolist(), [1, *inputs]
        substitutions = {}
        for symbol in expression.free_symbols:
            weight, feature = self.variational.sources[symbol.name]
            factor = sympy.Float(weights[weight]) if weight else 1
            substitutions[symbol] = factor * sympy.S(features[feature])
        return expression.xreplace(substitutions)

    def to_qasm(self, features: Any = None, version: int = 2, setting: int | None = None) -> str:
        """The circuit with its present weights, as OpenQASM.

            layer.to_qasm([0.1, 0.2])
            layer.to_qasm(version=3)

        Args:
            features: One sample's features. Without them, version 3 gives a program that takes them as inputs.
            version: 2 or 3.
            setting: Which measurement setting to write, if the observables need more than one.

        Returns:
            The program's text.
        """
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

        `readouts` has a LaTeX label for each output, in which {} stands for the observable and # for its number.
        """
        from tfq_vqdqn.quantum.circuits.drawing import draw_circuit

        return draw_circuit(self.variational, path, readouts)

    def described(self) -> tuple[str, Rows]:
        circuit = self.variational
        gates = sum(len(step.qubits) == 2 for step in circuit.steps)
        counts = f"{len(circuit.qubits)} qubits, {len(circuit.symbols)} angles, {gates} two-qubit gates"
        return f"CircuitLayer: {counts}, {circuit.feature_count} inputs, {len(circuit.observables)} readouts", []

    def engine_and_device_config(self) -> dict[str, Any]:
        """The engine "tfq" is not stored, so that the file also opens where TensorFlow Quantum is missing."""
        config: dict[str, Any] = {}
        if self.engine == "fused":
            config["engine"] = "fused"
        if self.device:
            config["device"] = self.device.get_config() or self.device
        return config

    def get_config(self) -> dict[str, Any]:
        base = {"name": self.name, "trainable": self.trainable, "dtype": self.dtype}
        return {
            **base,
            "circuit": self.variational.json,
            "init_spread": self.init_spread,
            **self.engine_and_device_config(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "CircuitLayer":
        return cls(**with_circuit_and_device(config))


# Keras's wrappers, such as TimeDistributed, store the registered name of their layer but load it by its plain one.
keras.saving.get_custom_objects().setdefault("CircuitLayer", CircuitLayer)


def _with_leading_one(features: tf.Tensor) -> tf.Tensor:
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
    """Whether the model's outputs are estimated from shots, on `device` or else on its layers' own devices."""
    return any(one and one.shots for one in (device or layer.device for layer in circuit_layers(model)))
