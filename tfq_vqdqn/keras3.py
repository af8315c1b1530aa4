"""A circuit as a layer of Keras 3 (`import keras`), on its TensorFlow, PyTorch or JAX backend."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import keras

from tfq_vqdqn.models.keras_mixtures import RefusesOtherKeras
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.quantum.function import QuantumFunction
from tfq_vqdqn.quantum.initial_weights import initial_weights

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device

__all__ = ["CircuitLayer"]


@keras.saving.register_keras_serializable("tfq_vqdqn.keras3")
class CircuitLayer(RefusesOtherKeras, keras.layers.Layer):
    """Features in, expectation values out, for any Keras 3 model.

        x, a = sympy.symbols("x a")
        q = cirq.LineQubit(0)
        layer = vq.keras3.CircuitLayer(cirq.Circuit(cirq.rx(x)(q), cirq.ry(a)(q)), ["Z0", "X0"], inputs=[x])
        model = keras.Sequential([keras.layers.Dense(1), layer, keras.layers.Dense(3)])

    It maps (..., inputs) to (..., observables). A saved model opens on any backend, once
    `import tfq_vqdqn.keras3` has registered the layer.

    Args:
        circuit: A Cirq circuit, a Qiskit circuit or OpenQASM text. Every symbol that is not an input is a weight.
        observables: One for each output, as for `vq.QuantumFunction`.
        inputs: The symbols that take features: a list in the features' order, or {symbol: feature number}.
        init_spread: The standard deviation of the starting angles.
        seed: Seeds the starting angles. With None they follow `keras.utils.set_random_seed`.
        device: A `vq.Device`, for noise and shots.
        **options: Those of every Keras layer, such as `name`.

    Attributes:
        angles: The trainable variable, with one entry for each of `function.weight_names`.
        function: The `vq.QuantumFunction` that is run.

    Raises:
        ValueError: If the circuit has no inputs, cannot be simulated, is too large, or does not fit the device.
    """

    def __init__(
        self,
        circuit: Any,
        observables: Any = (),
        inputs: Iterable[Any] | Mapping[Any, int] = (),
        *,
        init_spread: float = 1.0,
        seed: int | None = None,
        device: "Device | None" = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.function = QuantumFunction(circuit, observables, inputs, device)
        if not self.function.input_count:
            raise ValueError("a Keras layer needs features: name the symbols that take them in inputs=")
        self.init_spread = init_spread
        self.input_spec = keras.InputSpec(min_ndim=1, axes={-1: self.function.input_count})
        self.supports_masking = True
        self.supports_jit = keras.backend.backend() == "jax"  # the others' compilers cannot call back into Python
        self._evaluate = _on_backend(self.function)
        if seed is None:
            seed = keras.initializers.RandomNormal().seed  # drawn as Keras's own layers draw theirs
        start = initial_weights(self.function, init_spread, seed)
        self.angles = self.add_weight(
            name="angles",
            shape=start.shape,
            initializer=lambda shape, dtype: keras.ops.convert_to_tensor(start, dtype),
            autocast=False,
        )
        self.built = True

    def call(self, features: Any) -> Any:
        angles = keras.ops.cast(keras.ops.convert_to_tensor(self.angles), "float32")
        values = self._evaluate(angles, keras.ops.cast(features, "float32"))
        return keras.ops.cast(values, self.compute_dtype)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*input_shape[:-1], self.function.output_count)

    def compute_output_spec(self, features: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(features.shape), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        device = self.function.device
        return {
            **super().get_config(),
            "circuit": self.function.circuit.json,
            "init_spread": self.init_spread,
            # A device made from a noise model or a backend is not data. It can be cloned, and Keras refuses to save it.
            "device": device and (device.get_config() or device),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "CircuitLayer":
        arguments = {**config, "circuit": VariationalCircuit.from_json(config["circuit"])}
        if isinstance(config["device"], dict):
            from tfq_vqdqn.quantum.devices.device import Device

            arguments["device"] = Device.from_config(config["device"])
        return cls(**arguments)


def _on_backend(function: QuantumFunction) -> Callable[[Any, Any], Any]:
    """The function on the current backend's tensors. Only that backend's library is imported."""
    match keras.backend.backend():
        case "jax":
            from tfq_vqdqn import jax

            return jax.function(function.circuit, device=function.device)
        case "torch":
            from tfq_vqdqn.torch import autograd

            return partial(autograd.evaluate, function)
        case "tensorflow":
            from tfq_vqdqn.models import tensorflow_function

            return partial(tensorflow_function.evaluate, function)
        case other:
            raise ValueError(f"Keras's {other} backend is not supported: set KERAS_BACKEND to tensorflow, torch or jax")
