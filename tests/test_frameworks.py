"""Circuits in PyTorch, JAX and Keras 3, against Cirq and values worked by hand."""

import copy
import io
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import cirq
import numpy as np
import pytest
import sympy
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.noise import NoiseModel, depolarizing_error

import tfq_vqdqn as vq

if sys.version_info < (3, 13):
    pytest.skip("TensorFlow Quantum's environment has neither PyTorch nor JAX", allow_module_level=True)

import jax
import jax.numpy as jnp
import torch

ROOT = Path(__file__).parents[1]
A, B = cirq.LineQubit.range(2)
INPUTS, WEIGHTS = sympy.symbols("x0 x1"), sympy.symbols("w2 w10")
CIRCUIT = cirq.Circuit(
    cirq.rx(INPUTS[0])(A), cirq.ry(INPUTS[1] * WEIGHTS[0])(B), cirq.CNOT(A, B), cirq.ry(WEIGHTS[1])(A)
)
OBSERVABLES = [cirq.Z(A), cirq.X(A) * cirq.X(B), cirq.Z(B)]
ONE_TURN = cirq.Circuit(cirq.rx(INPUTS[0])(A))


def by_cirq(weights, x):
    def values(row):
        resolver = dict(zip([*WEIGHTS, *INPUTS], [*weights, *row], strict=True))
        state = cirq.final_state_vector(CIRCUIT, param_resolver=resolver, dtype=np.complex128)
        return [one.expectation_from_state_vector(state, {A: 0, B: 1}).real for one in OBSERVABLES]

    return np.apply_along_axis(values, -1, np.asarray(x, float))


def differences(function, at):
    """The gradient of a scalar function, by central differences."""
    at = np.asarray(at, float)
    steps = 1e-5 * np.eye(at.size).reshape(-1, *at.shape)
    return np.reshape([(function(at + step) - function(at - step)) / 2e-5 for step in steps], at.shape)


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-2, 2, shape).astype(np.float32)


def depolarizing_device(**options):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.2, 1), ["rx"])
    return vq.Device(noise, shots=None, **options)


@pytest.fixture
def layer():
    return vq.torch.CircuitLayer(CIRCUIT, OBSERVABLES, INPUTS, seed=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("batch", [(), (3,), (2, 1, 2)])
def test_the_torch_layer_has_cirqs_values_and_gradients(layer, batch, dtype):
    x, cotangent = uniform(*batch, 2), uniform(*batch, 3, seed=1)
    weights, features = layer.angles.tolist(), torch.tensor(x, dtype=dtype, requires_grad=True)
    values = layer.to(dtype)(features)
    values.backward(torch.tensor(cotangent, dtype=dtype))
    assert values.dtype == dtype
    np.testing.assert_allclose(values.detach(), by_cirq(weights, x), atol=1e-5)
    d_weights = differences(lambda weights: (by_cirq(weights, x) * cotangent).sum(), weights)
    np.testing.assert_allclose(layer.angles.grad, d_weights, atol=1e-4)
    d_x = differences(lambda x: (by_cirq(weights, x) * cotangent).sum(), x)
    np.testing.assert_allclose(features.grad, d_x, atol=1e-4)


def test_the_torch_layer_takes_integers_half_precision_and_empty_batches(layer):
    expected = by_cirq(layer.angles.tolist(), [1, 0])
    np.testing.assert_allclose(layer(torch.tensor([1, 0])).detach(), expected, atol=1e-5)
    np.testing.assert_allclose(layer(torch.tensor([1, 0]).bfloat16()).detach().float(), expected, atol=1e-2)
    assert layer(torch.zeros(0, 2)).shape == (0, 3)


def test_a_state_dict_restores_the_torch_layer(layer):
    other, file = vq.torch.CircuitLayer(CIRCUIT, OBSERVABLES, INPUTS, seed=1), io.BytesIO()
    assert not torch.equal(other(torch.ones(2)), layer(torch.ones(2)))
    torch.save(layer.state_dict(), file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(other(torch.ones(2)), layer(torch.ones(2)))


def test_a_target_network_between_forward_and_backward_leaves_the_gradient_alone(layer):
    x, target = torch.tensor(uniform(3, 2)), copy.deepcopy(layer)
    (expected,) = torch.autograd.grad(layer(x).sum(), layer.angles)
    loss = layer(x).sum()
    with torch.no_grad():
        target.angles += 1
        assert not target(2 * x).requires_grad
    assert torch.equal(torch.autograd.grad(loss, layer.angles)[0], expected)


def test_an_unseeded_torch_layer_follows_torchs_seed():
    torch.manual_seed(0)
    first, second = (vq.torch.CircuitLayer(CIRCUIT, OBSERVABLES, INPUTS).angles for _ in range(2))
    torch.manual_seed(0)
    assert torch.equal(vq.torch.CircuitLayer(CIRCUIT, OBSERVABLES, INPUTS).angles, first)
    assert not torch.equal(first, second)


def test_results_return_to_the_device_of_the_features(layer):
    moves = []

    class Elsewhere(torch.overrides.TorchFunctionMode):
        """Stands in for a GPU, whose tensors give no array unless they are forced to."""

        def __torch_function__(self, function, types, args=(), kwargs=None):
            assert function is not torch.Tensor.numpy or kwargs == {"force": True}
            if function is torch.Tensor.to:
                moves.append(args[1])
            return function(*args, **(kwargs or {}))

    x = torch.ones(2)
    with Elsewhere():
        layer(x)
    assert len(moves) == 1 and moves[0] is x


def test_a_torch_layer_without_inputs_takes_no_argument():
    layer = vq.torch.CircuitLayer(ONE_TURN, ["Z0"], seed=0)
    layer().backward()
    torch.testing.assert_close(layer.angles.grad, -layer.angles.detach().sin())


def test_the_torch_layer_refuses_second_derivatives(layer):
    x = torch.ones(2, requires_grad=True)
    (gradient,) = torch.autograd.grad(layer(x).sum(), x, create_graph=True)
    with pytest.raises(ValueError, match="second derivatives"):
        (gradient.square().sum() + x.sum()).backward()


@pytest.mark.parametrize("simulator", ["aer", "fused"])
def test_a_devices_noise_shrinks_values_and_gradients(simulator):
    device = depolarizing_device(simulator=simulator)
    x = torch.tensor([0.7], requires_grad=True)
    value = copy.deepcopy(vq.torch.CircuitLayer(ONE_TURN, ["Z0"], INPUTS[:1], device=device))(x)
    value.backward()
    function = vq.jax.function(ONE_TURN, ["Z0"], INPUTS[:1], device)
    in_jax = jax.value_and_grad(lambda x: function((), x[None])[0])(0.7)
    expected = [0.8 * np.cos(0.7), -0.8 * np.sin(0.7)]
    np.testing.assert_allclose([[value.item(), x.grad.item()], in_jax], [expected, expected], atol=1e-5)


def test_the_layers_take_qiskits_circuits_and_observables():
    circuit, x = QuantumCircuit(2), Parameter("x")
    circuit.rx(x, 0)
    circuit.rx(Parameter("w"), 1)
    arguments = circuit, [SparsePauliOp("IZ"), SparsePauliOp("ZI")], [x]
    layer = vq.torch.CircuitLayer(*arguments, seed=0)
    expected = np.cos([0.3, layer.angles.item()])
    np.testing.assert_allclose(layer(torch.tensor([0.3])).detach(), expected, atol=1e-6)
    np.testing.assert_allclose(vq.jax.function(*arguments)(layer.angles.tolist(), [0.3]), expected, atol=1e-6)


@pytest.fixture(scope="module")
def function():
    return vq.jax.function(CIRCUIT, OBSERVABLES, INPUTS)


@pytest.mark.parametrize("mapped", [False, True])
def test_the_jax_function_has_cirqs_values_and_gradients_under_jit(function, mapped):
    weights, x, cotangent = uniform(2), uniform(2, 2, 2, seed=1), uniform(2, 2, 3, seed=2)
    batched = jax.vmap(function, (None, 0)) if mapped else function
    np.testing.assert_allclose(batched(weights, x), by_cirq(weights, x), atol=1e-5)
    d_weights, d_x = jax.jit(jax.grad(lambda *both: (batched(*both) * cotangent).sum(), (0, 1)))(weights, x)
    np.testing.assert_allclose(d_weights, differences(lambda w: (by_cirq(w, x) * cotangent).sum(), weights), atol=1e-4)
    np.testing.assert_allclose(d_x, differences(lambda x: (by_cirq(weights, x) * cotangent).sum(), x), atol=1e-4)


def test_vmap_over_weights_gives_each_member_its_own_gradient(function):
    ensemble, x = uniform(3, 2), uniform(2, seed=1)
    gradients = jax.vmap(jax.grad(lambda weights: function(weights, x).sum()))(ensemble)
    expected = [differences(lambda weights: by_cirq(weights, x).sum(), member) for member in ensemble]
    np.testing.assert_allclose(gradients, expected, atol=1e-4)


def test_the_jax_function_keeps_double_precision_types(function):
    with jax.enable_x64(True):
        value, gradient = jax.value_and_grad(lambda weights: function(weights, jnp.ones(2))[0])(jnp.ones(2))
    assert value.dtype == gradient.dtype == np.float64
    assert float(value) == pytest.approx(by_cirq([1, 1], [1, 1])[0], abs=1e-5)


def test_the_jax_function_names_its_weights_and_checks_shapes(function):
    assert function.weight_names == ["w2", "w10"]
    with pytest.raises(ValueError, match=r"x the shape \(\.\.\., 2\)"):
        function(jnp.ones(2), jnp.ones(3))


@pytest.fixture(scope="module", params=["tensorflow", "torch", "jax"])
def keras_run(request, tmp_path_factory):
    command = [sys.executable, ROOT / "tests/keras3_round_trip.py", tmp_path_factory.mktemp("keras") / "model.keras"]
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "KERAS_BACKEND": request.param})
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def test_a_keras_3_step_follows_the_gradient(keras_run):
    x, start = np.array(keras_run["features"]), keras_run["start"]
    gradient = differences(lambda weights: np.mean(np.cos(weights[0] * x + weights[1]) ** 2), start)
    np.testing.assert_allclose(keras_run["trained"], start - 0.1 * gradient, atol=1e-5)


def test_a_keras_3_model_loads_with_its_trained_weights(keras_run):
    scale, angle = keras_run["trained"]
    expected = np.cos(scale * np.array(keras_run["features"]) + angle)
    np.testing.assert_allclose(keras_run["reloaded"], expected, atol=1e-5)
    assert json.loads(keras_run["config"]["circuit"])["inputs"] == {"x": 0}


def test_an_unseeded_keras_3_layer_follows_kerass_seed(keras_run):
    first, second, again = keras_run["unseeded"]
    assert first == again != second


def test_the_keras_3_layer_loads_no_tensorflow_of_its_own(keras_run):
    assert not keras_run["loaded_tensorflow"]


def test_the_ppo_example_trains_its_circuit():
    example = runpy.run_path(str(ROOT / "examples/sb3_ppo.py"))
    agent = example["make_agent"](n_steps=16, batch_size=16, n_epochs=1)
    layer = agent.policy.features_extractor.circuit
    before = layer.angles.detach().clone()
    agent.learn(16)
    assert (layer.angles != before).any() and layer.angles.isfinite().all()


def test_the_dqn_example_learns_the_same_in_its_fast_and_slow_forms():
    example = runpy.run_path(str(ROOT / "examples/pennylane_dqn.py"))
    fast = example["circuit"]
    networks = [example["train"](form, steps=8, batch_size=4)[0] for form in (fast, example["qnode"])]
    assert fast.slow_because is None and (networks[0].scales != 1).any()
    # Adam turns rounding errors into steps on angles that have no effect, so compare Q-values and not weights.
    torch.testing.assert_close(*(network(torch.tensor(uniform(5, 4))) for network in networks), atol=1e-3, rtol=0)
