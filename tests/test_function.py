"""`vq.QuantumFunction`, against Cirq's simulator and its finite differences."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import cirq
import numpy as np
import pytest
import sympy
from backends import Vendor

import tfq_vqdqn as vq

A, B = QUBITS = cirq.LineQubit.range(2)
T2, T10, W, X, Y = sympy.symbols("t2 t10 w x y")
CIRCUIT = cirq.Circuit(
    cirq.rx(X)(A), cirq.ry(T10 * sympy.atan(Y))(B), cirq.CNOT(A, B), cirq.ry(T2)(A), cirq.rx(T2 + X)(B)
)
READOUTS = ["Z0 Z1", "w * X0 + y", "Z1"]
WEIGHTS = np.array([0.4, -1.1, 0.7])


def function(device=None):
    return vq.QuantumFunction(CIRCUIT, READOUTS, [X, Y], device)


def by_cirq(point):
    bound = cirq.resolve_parameters(CIRCUIT, dict(zip((T2, T10, W, X, Y), point, strict=True)))
    state = bound.final_state_vector(dtype=np.complex128)
    zz, x0, z1 = (
        pauli.expectation_from_state_vector(state, {A: 0, B: 1}).real
        for pauli in (cirq.Z(A) * cirq.Z(B), cirq.X(A), cirq.Z(B))
    )
    return np.array([zz, point[2] * x0 + point[4], z1])


@pytest.mark.parametrize("simulator", [None, "aer", "fused"])
@pytest.mark.parametrize("leading", [(), (2,), (2, 1, 2)])
def test_values_and_gradients_are_cirqs(simulator, leading):
    f = function(simulator and vq.Device.ideal(shots=None, simulator=simulator))
    generator = np.random.default_rng(0)
    x, cotangent = generator.normal(size=(*leading, 2)), generator.normal(size=(*leading, 3))
    points = [np.concatenate([WEIGHTS, row]) for row in x.reshape(-1, 2)]
    jacobians = [[(by_cirq(p + step) - by_cirq(p - step)) / 2e-5 for step in 1e-5 * np.eye(5)] for p in points]
    expected = np.einsum("bko,bo->bk", jacobians, cotangent.reshape(-1, 3))

    d_weights, d_x = f.vjp(WEIGHTS, x, cotangent)

    np.testing.assert_allclose(f(WEIGHTS, x), np.reshape([by_cirq(p) for p in points], cotangent.shape), atol=1e-5)
    np.testing.assert_allclose(d_weights, expected[:, :3].sum(0), atol=1e-4)
    np.testing.assert_allclose(d_x, expected[:, 3:].reshape(x.shape), atol=1e-4)


def test_weights_are_named_in_natural_order():
    assert function().weight_names == ["t2", "t10", "w"]


@pytest.mark.parametrize("simulator", [None, "aer", "fused"])
def test_a_circuit_without_inputs_takes_only_weights(simulator):
    device = simulator and vq.Device.ideal(shots=None, simulator=simulator)
    f = vq.QuantumFunction(cirq.Circuit(cirq.ry(W**2)(A)), ["Z0"], device=device)
    d_weights, d_x = f.vjp([0.8], None, [1.0])
    assert f([0.8]) == pytest.approx([np.cos(0.64)], abs=1e-5)
    assert d_weights == pytest.approx([-1.6 * np.sin(0.64)], abs=1e-5)
    assert d_x.shape == (0,)


def test_a_layers_circuit_takes_its_input_scales_as_further_weights():
    from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit

    f = vq.QuantumFunction(VariationalCircuit(cirq.Circuit(cirq.ry(X + W)(A)), ["Z0"], [X], input_scale=True))
    assert f.weight_names == ["w", "input_scale[x]"]
    assert f([0.2, 3.0], [0.5]) == pytest.approx([np.cos(1.7)], abs=1e-5)


def test_an_empty_batch_has_no_values_and_no_gradient():
    f, x = function(), np.zeros((0, 2))
    assert f(WEIGHTS, x).shape == (0, 3)
    assert f.vjp(WEIGHTS, x, np.zeros((0, 3)))[0].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("weights", "x", "cotangent", "message"),
    [
        ([1.0], [0, 0], [1, 1, 1], r"weights must have the shape \(3,\)"),
        (WEIGHTS, [0, 0, 0], [1, 1, 1], r"x must have the shape \(..., 2\), got \(3,\)"),
        (WEIGHTS, None, [1, 1, 1], "got no x"),
        (WEIGHTS, [1j, 0], [1, 1, 1], "x must hold real numbers"),
        (WEIGHTS, [[0, 0]], [1, 1, 1], r"shape of the values, \(1, 3\)"),
    ],
)
def test_wrong_arrays_are_refused_by_name(weights, x, cotangent, message):
    with pytest.raises(ValueError, match=message):
        function().vjp(weights, x, cotangent)


def test_threads_with_different_weights_do_not_disturb_each_other():
    f, x = function(), np.ones((64, 2))
    weights = np.random.default_rng(0).normal(size=(200, 3))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(lambda w: f(w, x), weights)), [f(w, x) for w in weights])


@pytest.mark.parametrize("simulator", ["aer", "fused"])
def test_a_pickled_function_goes_on_with_the_same_shots(simulator):
    f = function(vq.Device.uniform(0.05, shots=50, seed=0, simulator=simulator))
    first = f(WEIGHTS, [1, 2])
    second = pickle.loads(pickle.dumps(f))(WEIGHTS, [1, 2])
    assert second.tolist() == f(WEIGHTS, [1, 2]).tolist() != first.tolist()


def test_a_copy_spends_the_same_budget(tmp_path):
    f = vq.QuantumFunction(CIRCUIT, ["Z0"], [X, Y], vq.Device(Vendor(), 10, budget=10, journal=tmp_path))
    f([0, 0], [0, 0])
    with pytest.raises(ValueError, match="past the budget"):
        copy.deepcopy(f)([0, 0], [0, 0])


def test_a_backend_shifts_only_the_gates_whose_gradient_is_wanted(tmp_path):
    device = vq.Device(backend := Vendor(), 2000, seed=0, journal=tmp_path)
    f = vq.QuantumFunction(cirq.Circuit(cirq.ry(X)(A), cirq.ry(W)(A)), ["Z0"], [X], device)
    assert f.vjp([0.5], [0.3], [1], input_gradients=False)[0] == pytest.approx([-np.sin(0.8)], abs=0.06)
    assert f.vjp([0.5], [0.3], [1])[1] == pytest.approx([-np.sin(0.8)], abs=0.06)
    assert backend.sizes == [2, 4]
