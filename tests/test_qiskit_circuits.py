"""Circuits and observables from Qiskit and OpenQASM, against Qiskit's own statevector."""

import json
import runpy
from pathlib import Path

import cirq
import gymnasium as gym
import numpy as np
import pytest
from conftest import Scripted
from qiskit import QuantumCircuit, qasm2, qasm3
from qiskit.circuit import Gate, Parameter, ParameterVector, library
from qiskit.circuit.random import random_circuit
from qiskit.quantum_info import (
    Kraus,
    Operator,
    Pauli,
    SparseObservable,
    SparsePauliOp,
    Statevector,
    random_clifford,
    random_hermitian,
    random_statevector,
    random_unitary,
)

import tfq_vqdqn as vq

recover = runpy.run_path(str(Path(__file__).parents[1] / "examples/q_values_from_qasm.py"))["recover"]
pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
OBSERVABLES = [SparsePauliOp("IZZ"), SparsePauliOp(["XIY", "IIZ", "III", "ZXI"], [0.5, -1, 0.25, 2])]
A, B = Parameter("a"), Parameter("b")


def by_qiskit(circuit, values, observables=OBSERVABLES):
    state = Statevector(circuit.assign_parameters(values))
    return np.array([state.expectation_value(observable).real for observable in observables])


def assert_matches_qiskit(circuit, inputs=()):
    """In values, and in the derivative along a random direction."""
    f, generator = vq.QuantumFunction(circuit, OBSERVABLES, inputs), np.random.default_rng(0)
    names, count = [*f.weight_names, *map(str, inputs)], len(f.weight_names)
    point, direction = generator.uniform(-1, 1, (2, len(names)))
    below, at, above = (
        by_qiskit(circuit, dict(zip(names, point + step * direction, strict=True))) for step in (-1e-5, 0, 1e-5)
    )
    gradient = np.concatenate(f.vjp(point[:count], point[count:], [1, -2]))
    np.testing.assert_allclose(f(point[:count], point[count:]), at, atol=5e-5)
    assert gradient @ direction == pytest.approx((above - below) @ [1, -2] / 2e-5, abs=1e-3)


def after_rotations(gate, qubits=(2, 0, 1)):
    circuit = QuantumCircuit(3)
    for qubit in range(3):
        circuit.u(0.4 + qubit, 0.9 * qubit + 0.2, 0, qubit)
    circuit.append(gate, qubits[: gate.num_qubits])
    return circuit


@pytest.mark.parametrize(
    ("feature_map", "ansatz"),
    [
        (library.z_feature_map(3), library.real_amplitudes(3, reps=1, insert_barriers=True)),
        (library.zz_feature_map(3), library.efficient_su2(3, reps=1)),
        (library.pauli_feature_map(3, 1, paulis=["Y", "XZ", "ZZZ"]), library.pauli_two_design(3, 1, seed=0)),
        (library.z_feature_map(3, 1), library.excitation_preserving(3, "fsim", reps=1)),
        (library.z_feature_map(3, 1), library.n_local(3, "u", ["crx", "ccx"], reps=1)),
        (library.z_feature_map(3, 1), library.qaoa_ansatz(SparsePauliOp(["ZZI", "IZZ"], [1, -0.5]), 2)),
        (library.z_feature_map(3, 1), library.evolved_operator_ansatz([Pauli("XYZ"), Pauli("ZIX")], flatten=False)),
    ],
    ids=lambda circuit: circuit.name,
)
def test_the_library_of_feature_maps_and_ansatzes(feature_map, ansatz):
    assert_matches_qiskit(feature_map.compose(ansatz), feature_map.parameters)


def test_every_standard_gate_with_its_parameters():
    for gate in library.get_standard_gate_name_mapping().values():
        if isinstance(gate, Gate) and gate.num_qubits <= 3:
            assert_matches_qiskit(after_rotations(gate))


@pytest.mark.parametrize(
    "gate",
    [
        library.UnitaryGate(random_unitary(4, seed=0)),
        library.RYGate(A).control(2, ctrl_state=1, annotated=True),
        library.CXGate(ctrl_state=0),
        library.RXGate((2 - A) / (3 + B.cos()) + 2**B * A.arctan()),
        library.PauliEvolutionGate(SparsePauliOp(["XI", "ZZ"]), 0.7),
        library.QFTGate(3),
        library.PermutationGate([2, 0, 1]),
        random_clifford(2, seed=0),
    ],
    ids=lambda gate: gate.name,
)
def test_gates_beyond_the_standard_ones(gate):
    assert_matches_qiskit(after_rotations(gate))


def test_a_users_gate_is_not_mistaken_for_the_standard_one_of_its_name():
    own = QuantumCircuit(1, name="rx")
    own.ry(A, 0)
    assert_matches_qiskit(after_rotations(own.to_gate()))


def test_a_circuit_may_start_by_initializing_its_qubits():
    circuit = QuantumCircuit(3)
    circuit.initialize(random_statevector(4, seed=0), [2, 0])
    circuit.rx(A, 0)
    assert_matches_qiskit(circuit)


def test_a_parameter_of_the_global_phase_stays_a_weight_when_stored():
    circuit = QuantumCircuit(1, global_phase=A)
    circuit.rx(B, 0)
    stored = vq.QuantumFunction(circuit, ["Z0"]).circuit
    assert vq.QuantumFunction(stored.from_json(stored.json)).weight_names == ["a", "b"]


@pytest.mark.parametrize("dumps", [qasm2.dumps, qasm3.dumps])
@pytest.mark.parametrize("seed", range(3))
def test_openqasm_text_with_final_measurements(dumps, seed):
    circuit = random_circuit(3, 4, seed=seed)
    f = vq.QuantumFunction(dumps(circuit.measure_all(inplace=False)), OBSERVABLES)
    np.testing.assert_allclose(f([]), by_qiskit(circuit, {}), atol=5e-5)


def test_the_inputs_of_openqasm_3_are_symbols():
    text = 'OPENQASM 3; include "stdgates.inc"; input float v; input float w; qubit[2] q; U(w * v, 0, w) q[1];'
    assert vq.QuantumFunction(text, ["Z0", "Z1"], ["v"])([0.5], [3]) == pytest.approx([1, np.cos(1.5)], abs=1e-5)


def test_openqasm_2_keeps_its_own_definition_of_a_name_that_qiskit_knows():
    text = 'OPENQASM 2.0; include "qelib1.inc"; gate sx a { x a; } qreg q[1]; sx q[0];'
    assert vq.QuantumFunction(text, ["Z0"])([]) == pytest.approx([-1])


def test_openqasm_reads_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.inc").write_text("gate mine a { U(1, 0, 0) a; }")
    with pytest.raises(ValueError, match=r"cannot read this OpenQASM.*mine\.inc"):
        vq.QuantumFunction('OPENQASM 2.0; include "mine.inc"; qreg q[1]; mine q[0];', ["Z0"])


def test_qiskits_kinds_of_observable():
    circuit, state = random_circuit(3, 3, seed=0), random_statevector(8, seed=0)
    given = [Pauli("-XIZ"), random_hermitian(8, seed=0), state, SparseObservable("1I+")]
    matrices = [*given[:2], state.to_operator(), Operator.from_label("1I+")]
    np.testing.assert_allclose(vq.QuantumFunction(circuit, given)([]), by_qiskit(circuit, {}, matrices), atol=5e-5)


def test_an_observables_parameter_is_a_weight():
    f = vq.QuantumFunction(QuantumCircuit(2), [SparsePauliOp(["IZ"], np.array([2 * A])), [(B, "Z1")]])
    assert f([3, 4]) == pytest.approx([6, 4])


def test_cirqs_projectors_give_probabilities():
    a, b = cirq.LineQubit.range(2)
    circuit = cirq.Circuit(cirq.ry(1)(a), cirq.ry(2)(b), cirq.CNOT(a, b), cirq.measure(a, b))
    p = np.abs(circuit.final_state_vector(ignore_terminal_measurements=True)) ** 2
    both = cirq.ProjectorSum.from_projector_strings([cirq.ProjectorString({a: 1}), cirq.ProjectorString({b: 0}, 2)])
    values = vq.QuantumFunction(circuit, [cirq.ProjectorString({a: 0, b: 1}), both])([])
    assert values == pytest.approx([p[1], p[2] + p[3] + 2 * (p[0] + p[2])], abs=1e-5)


def conditional(circuit):
    with circuit.if_test((0, 1)):
        circuit.x(0)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda circuit: circuit.measure(0, 0), "MeasurementGate"),
        (lambda circuit: circuit.reset(0), "reset only before"),
        (conditional, "if_else"),
        (lambda circuit: circuit.append(Gate("secret", 1, []), [0]), "secret.*no definition"),
        (lambda circuit: circuit.append(Kraus([np.eye(2) / 2**0.5] * 2), [0]), "kraus is noise"),
        (
            lambda circuit: circuit.append(library.PauliEvolutionGate(SparsePauliOp(["X", "Z"]), A), [0]),
            "PauliEvolution.*only approximates",
        ),
    ],
)
def test_what_cannot_be_simulated_is_refused_by_name(add, message):
    circuit = QuantumCircuit(1, 1)
    circuit.h(0)
    add(circuit)
    circuit.h(0)
    with pytest.raises(ValueError, match=message):
        vq.QuantumFunction(circuit, ["Z0"])


@pytest.mark.parametrize(
    ("circuit", "observable", "inputs", "message"),
    [
        (QuantumCircuit(2), SparsePauliOp("Z"), (), "has 1 qubits, the circuit 2"),
        (QuantumCircuit(1), SparsePauliOp("Z", 1j), (), "real"),
        (QuantumCircuit(1, global_phase=A), "Z0", [A, A], "more than once"),
        (QuantumCircuit(1, global_phase=A), "Z0", A, "must be a list"),
        (qasm3.dumps(library.z_feature_map(1)), "Z0", ["x[0]"], "not in the circuit, which has.*_x_0_"),
        ("circuit.qasm", "Z0", (), "not a file's name"),
        ("OPENQASM 3; qubit q; nonsense(;", "Z0", (), "cannot read this OpenQASM"),
    ],
)
def test_mistakes_are_named(circuit, observable, inputs, message):
    with pytest.raises(ValueError, match=message):
        vq.QuantumFunction(circuit, [observable], inputs)


@pytest.mark.both_pythons
def test_a_qiskit_model_saves_loads_runs_under_noise_and_exports(tmp_path):
    x, observation = ParameterVector("x", 3), [0.3, -0.6, 0.1]
    circuit = library.zz_feature_map(3, 1).assign_parameters(x).compose(library.efficient_su2(3, reps=1))
    env = Scripted(gym.spaces.Box(-1, 1, (3,)))
    model = vq.QNetwork.from_circuit(env, circuit, OBSERVABLES, inputs=x, rescale="none", bias=False, seed=0)
    vq.DQN(model).save(tmp_path / "agent.keras")
    agent = vq.load(tmp_path / "agent.keras")
    expected = by_qiskit(circuit, model.symbol_values() | dict(zip(x, observation, strict=True)))

    assert list(agent.network.symbol_values()) == [f"θ[{number}]" for number in range(12)]
    np.testing.assert_allclose(agent.predict([observation])[0], expected, atol=1e-4)
    readout_error = agent.predict([observation], vq.Device.uniform(readout=0.1, shots=None))[0, 0]
    assert readout_error == pytest.approx(0.8**2 * expected[0], abs=1e-4)
    assert json.loads(vq.export(agent, tmp_path / "qasm", 3, [observation]).read_text())["programs"]
    np.testing.assert_allclose(next(recover(tmp_path / "qasm"))["q"], expected, atol=1e-4)
    assert model.draw().axes


def test_a_study_trains_qiskits_and_openqasms_form_of_a_circuit_alike_under_noise(tmp_path, here):
    def build(env, seed, as_text):
        x = [Parameter(f"x{number}") for number in range(4)]
        ansatz = library.real_amplitudes(4, reps=1).assign_parameters([Parameter(f"w{k}") for k in range(8)])
        circuit = library.z_feature_map(4, 1).assign_parameters(x).compose(ansatz)
        readouts = [SparsePauliOp("IIZZ"), SparsePauliOp("ZZII")]
        given = qasm3.dumps(circuit) if as_text else circuit
        return vq.QNetwork.from_circuit(env, given, readouts, inputs=x, seed=seed)

    source = {
        "env.id": "CartPole-v1",
        "model": {"kind": "custom", "factory": build},
        "engine": "fused",
        "device": {"name": "uniform", "depolarizing": 0.01, "shots": 0},
        "train.steps": 60,
        "test": {"episodes": 1, "devices": [{"name": "lima", "simulator": "fused"}]},
        "axes": {"model.options.as_text": [False, True]},
    }
    done = vq.study(source, tmp_path, 1, 1, verbose=0)
    first, second = (vq.load(tmp_path / folder).network.symbol_values() for folder in done.results["folder"].unique())
    assert first == pytest.approx(second, abs=1e-4)
    assert vq.load(tmp_path / done.results["folder"][0]).optimizer.iterations > 0
