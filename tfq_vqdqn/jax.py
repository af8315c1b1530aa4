"""A circuit as a JAX function."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.quantum.function import QuantumFunction

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device

__all__ = ["function"]


def function(
    circuit: Any,
    observables: Any = (),
    inputs: Iterable[Any] | Mapping[Any, int] = (),
    device: "Device | None" = None,
) -> Callable[..., jax.Array]:
    """A circuit's expectation values as `f(weights, x)`, for use under `jit`, `grad` and `vmap`.

        x, a = sympy.symbols("x a")
        q = cirq.LineQubit(0)
        f = vq.jax.function(cirq.Circuit(cirq.rx(x)(q), cirq.ry(a)(q)), ["Z0", "X0"], inputs=[x])
        gradient = jax.jit(jax.grad(lambda weights, x: f(weights, x).sum()))(jnp.ones(1), jnp.ones((32, 1)))

    The circuit runs on the CPU in single precision. It has first derivatives in reverse mode (`grad`, `vjp` and
    `jacrev`); JAX raises an error for `jvp`, `jacfwd` and second derivatives.

    Args:
        circuit: A Cirq circuit, a Qiskit circuit or OpenQASM text. Every symbol that is not an input is a weight.
        observables: One for each output, as for `vq.QuantumFunction`.
        inputs: The symbols that take the entries of `x`: a list in their order, or {symbol: entry}.
        device: A `vq.Device`, for noise and shots.

    Returns:
        A function of `weights`, one for each name in its attribute `weight_names`, and of `x`, of shape
        (..., inputs). Its result has the shape (..., observables).

    Raises:
        ValueError: If the circuit cannot be simulated, is too large, or does not fit the device.
    """
    quantum = QuantumFunction(circuit, observables, inputs, device)
    weight_names, input_count = quantum.weight_names, quantum.input_count

    # Every symbol becomes an input. Samples then share nothing, so whatever `vmap` maps over, even the weights
    # or the gradient for each sample, is one more batch axis of a single call to the simulator.
    original = quantum.circuit
    symbols = [*original.symbols, *original.bits, *original.inputs]
    if symbols:
        per_sample = VariationalCircuit(original.circuit, original.observables, symbols, qubits=original.qubits)
        quantum = QuantumFunction(per_sample, device=device)
    sources = np.array([original.sources[symbol] for symbol in symbols], np.int32)  # valid with and without x64
    weight_index, feature_index = sources.reshape(-1, 2).T
    run = _operation(quantum)

    @jax.jit
    def evaluate(weights: jax.Array, x: jax.Array) -> jax.Array:
        symbol_values = _after_one(weights)[weight_index] * _after_one(x)[..., feature_index]
        return run(symbol_values.astype(jnp.float32)).astype(jnp.result_type(weights, x, float))

    def circuit_function(weights: Any, x: Any = ()) -> jax.Array:
        weights, x = jnp.asarray(weights), jnp.asarray(x)
        if weights.shape != (len(weight_names),) or x.shape[-1:] != (input_count,):
            raise ValueError(
                f"weights must have the shape ({len(weight_names)},) and x the shape (..., {input_count}), "
                f"got {weights.shape} and {x.shape}"
            )
        if jnp.iscomplexobj(weights) or jnp.iscomplexobj(x):
            raise ValueError(f"weights and x must hold real numbers, got {weights.dtype} and {x.dtype}")
        return evaluate(weights, x)

    circuit_function.weight_names = weight_names  # type: ignore[attr-defined]
    return circuit_function


def _after_one(values: jax.Array) -> jax.Array:
    """A circuit numbers its weights and features from 1, and entry 0 is the constant 1."""
    return jnp.concatenate([jnp.ones((*values.shape[:-1], 1), values.dtype), values], -1)


def _operation(quantum: QuantumFunction) -> Callable[[jax.Array], jax.Array]:
    """A function that has inputs and no weights, as a differentiable JAX operation."""

    def values(x: np.ndarray) -> np.ndarray:
        return quantum((), x)

    def gradient(x: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
        return quantum.vjp((), x, cotangent)[1]

    def forward(x: jax.Array) -> jax.Array:
        return _call_back(values, (*x.shape[:-1], quantum.output_count), x)

    operation = jax.custom_vjp(forward)
    operation.defvjp(lambda x: (forward(x), x), lambda x, cotangent: (_call_back(gradient, x.shape, x, cotangent),))
    return operation


def _call_back(compute: Callable[..., np.ndarray], shape: tuple[int, ...], *arguments: jax.Array) -> jax.Array:
    """Calls NumPy code from compiled JAX code. On the CPU it works on JAX's own buffers, which saves their copies."""
    result = jax.ShapeDtypeStruct(shape, jnp.float32)

    def write(context: Any, output: Any, *buffers: Any) -> None:
        np.asarray(output)[...] = compute(*map(np.asarray, buffers))

    def through_host(*arrays: jax.Array) -> jax.Array:
        return jax.pure_callback(compute, result, *arrays, vmap_method="broadcast_all")

    in_place = buffer_callback(write, result, vmap_method="broadcast_all")
    return jax.lax.platform_dependent(*arguments, cpu=in_place, default=through_host)
