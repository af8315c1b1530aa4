import json

import cirq
import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import sympy
from conftest import make_agent, python, vqdqn
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import tfq_vqdqn as vq
from tfq_vqdqn.quantum.descriptors import Probe

Q, (a, b, x) = cirq.LineQubit.range(13), sympy.symbols("a b x")


def sim_circuit(number, layers):
    """Circuits 1, 2 and 9 of Sim, Johnson and Aspuru-Guzik (2019)."""
    qubits, angles, circuit = Q[:4], sympy.numbered_symbols("t"), cirq.Circuit()
    for _ in range(layers):
        ladder = [(qubits[k + 1], qubits[k]) for k in (2, 1, 0)]
        if number == 9:
            circuit += [cirq.H.on_each(qubits), [cirq.CZ(*pair) for pair in ladder]]
        circuit += [turn(next(angles))(q) for q in qubits for turn in (cirq.rx, cirq.rz)[: 1 + (number != 9)]]
        circuit += [cirq.CNOT(*pair) for pair in ladder] * (number == 2)
    return vq.CircuitLayer(circuit, ["Z0"])


@pytest.mark.parametrize(
    ("number", "layers", "divergence", "entanglement"),
    [(1, 1, 0.30, 0), (1, 3, 0.21, 0), (2, 1, 0.29, None), (2, 3, 0.008, None), (9, 1, 0.68, 1), (9, 3, 0.03, None)],
)
def test_the_published_table(number, layers, divergence, entanglement):
    found = vq.analyze(sim_circuit(number, layers))
    # Theirs is one sample of the same size, rounded.
    assert found.expressibility == pytest.approx(divergence, abs=3 * 2**0.5 * found.expressibility_error + 0.005)
    assert entanglement is None or found.entanglement == pytest.approx(entanglement, abs=1e-5)


def test_values_and_errors_by_hand():
    # cos(a/2) |00> + sin(a/2) |11>: both readouts are cos a, and the measure is sin² a. b changes neither.
    layer = vq.CircuitLayer(cirq.Circuit(cirq.ry(a)(Q[0]), cirq.CNOT(Q[0], Q[1]), cirq.rz(b)(Q[1])), ["Z0", "Z1"])
    found = [vq.analyze(layer, 1000, seed) for seed in range(40)]
    assert found[0].idle_angles == ["b"]
    for name, exact in {"gradient_variance": 0.25, "entanglement": 0.5, "expressibility": None}.items():
        values, errors = np.array([(getattr(one, name), getattr(one, f"{name}_error")) for one in found]).T
        assert exact is None or values.mean() == pytest.approx(exact, abs=3 * errors.mean() / 40**0.5)
        assert values.std() == pytest.approx(errors.mean(), rel=0.35)


def test_idle_angles(lake):
    # On a basis state a first RZ is a phase, and a last one commutes with the readouts.
    assert vq.analyze(vq.QNetwork.for_env(lake), 10).idle_angles == [f"θ{k}" for k in (0, 3, 6, 9, 14, 17, 20, 23)]
    cancelled = cirq.Circuit(cirq.ry(a)(Q[0]), cirq.ry(-a)(Q[0]), cirq.ry(b * x)(Q[0]))
    found = vq.analyze(vq.CircuitLayer(cancelled, ["1e-6 * Z0"], [x]), 2000)
    assert found.idle_angles == ["a"] and found.gradient_variance == pytest.approx(0.25e-12, rel=0.1, abs=0)


@settings(max_examples=6, phases=[Phase.explicit, Phase.generate])
@given(st.integers(2, 9), st.integers(0, 2**16))
@example(13, 0)  # in tiles
def test_each_samples_fidelity_and_entanglement_match_cirq(count, seed):
    rng, qubits, angles, circuit = np.random.default_rng(seed), Q[:count], sympy.symbols("t:6"), cirq.Circuit()
    for turn in [cirq.rx, cirq.ry, cirq.rz] * count:
        first, second = rng.permutation(count)[:2]
        circuit += [turn(rng.choice(angles))(qubits[first]), cirq.CNOT(qubits[first], qubits[second])]
    own = vq.CircuitLayer(circuit, ["Z0"]).variational
    probe, count = Probe(own), len(own.qubits)
    columns = rng.uniform(0, 6, (2, 3, len(probe.names))).astype(np.float32)
    states = [
        [cirq.final_state_vector(own.circuit, param_resolver=dict(zip(probe.names, row, strict=True))) for row in rows]
        for rows in columns.tolist()
    ]
    np.testing.assert_allclose(probe.fidelities(*columns), abs((np.conj(states[0]) * states[1]).sum(1)) ** 2, atol=1e-4)
    reduced = [[cirq.density_matrix_from_state_vector(state, [k]) for k in range(count)] for state in states[0]]
    purity = (np.abs(reduced) ** 2).sum((2, 3)).mean(1)
    np.testing.assert_allclose(probe.entanglement(columns[0]), 2 * (1 - purity), atol=1e-4)


def test_over_observations_a_model_keeps_its_weights_and_its_layers():
    layer = vq.CircuitLayer(cirq.Circuit(cirq.ry(x + a)(Q[0]), cirq.CNOT(Q[0], Q[1])), ["Z0"], [x])
    model = vq.keras.Sequential([vq.keras.Input(1), vq.keras.layers.Rescaling(2.0), layer])
    layer.angles.assign([0.3])
    assert vq.analyze(model, 10, observations=[[0.2]]).entanglement == pytest.approx(np.sin(0.7) ** 2, abs=1e-5)
    with pytest.raises(ValueError, match="with one; this has 0"):
        vq.analyze(vq.MLP.for_env(gym.make("CartPole-v1")))


def test_logging_during_training_changes_nothing(lake, tmp_path):
    plain, logged = make_agent(lake), make_agent(lake)
    plain.fit(lake, episodes=4, verbose=0)
    history = logged.fit(lake, episodes=4, callbacks=[vq.AnalysisLogger(every=2)], verbose=0).history
    assert np.isnan(history["entanglement"][::2]).all() and history["entanglement"][1] != history["entanglement"][3]
    assert history["entanglement"][3] == vq.analyze(plain, 256, observations=range(16)).entanglement

    changes = {"train.analyze_every": 1, "model.kind": "hybrid"}
    vq.train("cartpole", engine="fused", episodes=2, out=tmp_path, overrides=changes, verbose=0)
    assert (
        pd.read_csv(tmp_path / "episodes.csv")["expressibility"].count() == 2 and (tmp_path / "analysis.png").exists()
    )


def test_a_sweep_from_the_command_line_equals_python(tmp_path):
    sizes = "--qubits", "2,3", "--layers", "1", "--layers", "2", "--samples", "50", "--json"
    rows = json.loads(vqdqn("analyze", "cartpole", *sizes, cwd=tmp_path).stdout)
    env = gym.make("CartPole-v1")

    def build(qubits, layers):
        return vq.QNetwork.for_env(env, qubits=qubits, layers=layers, entangler="cnot")

    table = vq.analyze_sweep(build, [2, 3], [1, 2], samples=50).table
    assert [row["entanglement"] for row in rows] == pytest.approx(list(table["entanglement"]))
    assert {path.name for path in (tmp_path / "analysis").iterdir()} == {"sweep.csv", "sweep.png", "sweep.pdf"}


def entangling(name, sign=1):
    circuit = cirq.Circuit(cirq.ry(x + sign * a)(Q[0]), cirq.CNOT(Q[0], Q[1]))
    return vq.CircuitLayer(circuit, ["Z0"], [x], name=name)


def test_a_function_is_analysed_like_its_layer():
    layer = entangling("only")
    f = vq.QuantumFunction(layer.variational)
    assert vq.analyze(f, 50) == vq.analyze(layer, 50)
    found = vq.analyze(f, 10, observations=[[0.4]], weights=[0.3])
    assert found.entanglement == pytest.approx(np.sin(0.7) ** 2, abs=1e-5)


def test_each_of_several_circuits_is_analysed_on_its_own_inputs():
    first, second = entangling("first"), entangling("second", -1)
    model = vq.keras.Sequential([vq.keras.Input(1), first, vq.keras.Sequential([second])])
    model.set_weights([np.array([0.3]), np.array([0.2])])
    expected = {"first": np.sin(0.7) ** 2, "second": np.sin(np.cos(0.7) - 0.2) ** 2}
    found = vq.analyze(model, 10, observations=[[0.4]])
    assert {name: one.entanglement for name, one in found.circuits.items()} == pytest.approx(expected, abs=1e-5)
    assert found.entanglement == pytest.approx(np.mean(list(expected.values())), abs=1e-5)
    assert "second" in str(found)


def test_a_layer_that_is_called_twice_is_analysed_on_the_inputs_of_both_calls():
    layer = entangling("twice")
    model = vq.keras.Sequential([vq.keras.Input(1), layer, layer])
    model.set_weights([np.array([0.3])])
    found = vq.analyze(model, 4000, observations=[[0.4]])
    expected = (np.sin(0.7) ** 2 + np.sin(np.cos(0.7) + 0.3) ** 2) / 2
    assert found.entanglement == pytest.approx(expected, abs=4 * found.entanglement_error)


def test_a_function_and_its_analysis_load_no_tensorflow():
    code = """
import sys, tfq_vqdqn as vq
text = 'OPENQASM 3; include "stdgates.inc"; input float w; qubit q; rx(w) q;'
f = vq.QuantumFunction(text, ["Z0"], device=vq.Device.ideal())
f.vjp([0.3], None, f([0.3]))
print(vq.analyze(f, 10).angles, "tensorflow" in sys.modules)
"""
    assert python(code).stdout == "1 False\n"
