"""Circuits as papers write them, against Cirq."""

import json
import runpy
from pathlib import Path

import cirq
import gymnasium as gym
import numpy as np
import openqasm3
import pytest
import sympy
from cirq.circuits.qasm_output import QasmUGate
from conftest import Scripted, flat
from hypothesis import given, settings
from hypothesis import strategies as st
from references import central_differences, engine_gradient, transitions_of
from sympy import atan, pi

import tfq_vqdqn as vq
from tfq_vqdqn.models.backend import tf
from tfq_vqdqn.models.formulas import evaluate
from tfq_vqdqn.quantum.circuits.formula_text import formula_text, parse_formula
from tfq_vqdqn.quantum.circuits.formulas import FUNCTIONS
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.tsp import equivariant_model

a, b, c = QUBITS = cirq.LineQubit.range(3)
w, v, x, y = sympy.symbols("w v x y")
ENV = Scripted(gym.spaces.Box(-1, 1, (2,)))
recover = runpy.run_path(str(Path(__file__).parents[1] / "examples/q_values_from_qasm.py"))["recover"]


def random_formula(rng, depth=3):
    """Smooth and moderate wherever its symbols lie within ±1."""
    if not depth:
        return rng.choice([w, v, x, y, w, v, sympy.Float(round(rng.uniform(-1, 1), 2)), pi / 4])
    p, q = random_formula(rng, depth - 1), random_formula(rng, rng.integers(depth))
    forms = [
        p + q,
        p * q,
        p - 2 * q,
        atan(p),
        sympy.cos(p),
        sympy.tanh(p),
        p**2,
        p / (2 + q**2),
        (2 + sympy.sin(p)) ** q,
    ]
    return forms[rng.integers(len(forms))]


def by_cirq(circuit, readouts, values):
    values = {str(name): float(value) for name, value in values.items()}
    state = cirq.resolve_parameters(circuit, values).final_state_vector(qubit_order=QUBITS, dtype=np.complex128)
    order = {qubit: index for index, qubit in enumerate(QUBITS)}
    return np.array(
        [
            sum(
                float(sympy.S(k).subs(values)) * cirq.PauliString(p).expectation_from_state_vector(state, order).real
                for k, p in pairs
            )
            for pairs in readouts
        ]
    )


def model_of(circuit, readouts, **options):
    readouts = [[(k, cirq.PauliString(p)) for k, p in pairs] for pairs in readouts]
    return vq.QNetwork.from_circuit(ENV, circuit, readouts, inputs=[x, y], rescale="none", bias=False, **options)


@settings(max_examples=12)
@given(st.integers(0, 2**32))
def test_random_formulas_match_cirq_and_finite_differences(engine, seed):
    rng = np.random.default_rng(seed)
    gates = [cirq.ry(w + x)(a), cirq.rx(v * y)(b), cirq.H(c)]
    for _ in range(4):
        order = [QUBITS[k] for k in rng.permutation(3)]
        gates += [
            rng.choice([cirq.rx, cirq.ry])(random_formula(rng))(order[0]),
            cirq.ZZ(*order[1:]) ** random_formula(rng, 1),
        ]
    readouts = [[(random_formula(rng, 2), cirq.Z(a)), (0.5, cirq.X(b) * cirq.Y(c))], [(1, cirq.Z(b)), (w * x, ())]]
    model = model_of(circuit := cirq.Circuit(gates), readouts, engine=engine)
    point = rng.uniform(-1, 1, 4).astype(np.float32).astype(float)
    model.set_weights([point[:2]])

    def expected(values):
        return by_cirq(circuit, readouts, dict(zip("vwxy", values, strict=True)))

    features = tf.constant(point[None, 2:], tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(features)
        q = model.quantum(features)[0]
        total = q[0] - 2 * q[1]
    np.testing.assert_allclose(q, expected(point), atol=3e-5)
    gradients = central_differences(expected, point)
    np.testing.assert_allclose(
        flat(tape.gradient(total, [model.quantum.angles, features])), gradients @ [1, -2], atol=1e-3
    )
    gradient = engine_gradient(model, transitions_of(features.numpy(), [0], [0.5]), "fused")[1]
    np.testing.assert_allclose(gradient, 2 * (expected(point)[0] - 0.5) * gradients[:2, 0], atol=1e-3)


@pytest.mark.parametrize("name", [*FUNCTIONS, "sqrt", "power"])
def test_each_function_and_its_gradient_on_both_engines_and_as_text(name, engine):
    odd = {"atan2": sympy.atan2(x, -0.3), "sqrt": x**-1.5, "power": x**-3 + 2**x}
    formula = odd.get(name) or FUNCTIONS[name](x)
    points = {
        "acosh": [1.2, 30],
        "log": [1e-4, 0.9, 700],
        "sqrt": [0.3, 9],
        "atan": [-90, -1, 0, 0.4, 7],
        "tanh": [-60, 0.3, 60],
    }
    features = tf.constant(np.float32(points.get(name, [-0.8, 0.25, 0.7]))[:, None])
    layer = vq.CircuitLayer(cirq.Circuit(cirq.I(a)), [[(formula, "Z0")]], [x], engine=engine)
    with tf.GradientTape() as tape:
        tape.watch(features)
        values = layer(features)
    real = sympy.Symbol("x", real=True)
    for found, exact in (
        (values, formula),
        (tape.gradient(values, features), formula.subs(x, real).diff(real).subs(real, x)),
    ):
        np.testing.assert_allclose(flat(found), [float(exact.subs(x, p)) for p in flat(features)], rtol=2e-5, atol=2e-6)
    point = float(features[0, 0])
    assert float(parse_formula(formula_text(formula)).subs(x, point)) == pytest.approx(float(values[0, 0]), rel=1e-4)


def softplus_case(at):
    return sympy.log(1 + sympy.exp(w * x)), (0.7, at, 0), max(0.7 * at, 0), (max(at, 0), 0.7 * (at > 0), 0)


# The formula, the point (w, x, y), and the value and gradient there, worked by hand.
SINGULAR = [
    (x**w, (0.02, 0, 0), 0, (0, 0, 0)),
    (x**w, (1, 0, 0), 0, (0, 1, 0)),
    (x**w, (0, 0, 0), 1, (0, 0, 0)),
    (w * x**0.3, (0.7, 0, 0), 0, (0, 0, 0)),
    (sympy.sqrt(sympy.Abs(w * x)), (0.7, 0, 0), 0, (0, 0, 0)),
    (w * sympy.sqrt(x**2 + y**2), (0.7, 0, 0), 0, (0, 0, 0)),
    softplus_case(200),
    softplus_case(-200),
    (sympy.log(1 + sympy.exp(w * x)), (0.7, 0, 0), np.log(2), (0, 0.35, 0)),
    (w / (1 + sympy.exp(-x)), (0.7, -200, 0), 0, (0, 0, 0)),
    (w * sympy.exp(x) / (sympy.exp(x) + sympy.exp(y)), (0.7, 200, 200), 0.35, (0.5, 0.175, -0.175)),
    (sympy.log(sympy.cosh(w * x)), (1, -200, 0), 200 - np.log(2), (200, -1, 0)),
    (w * sympy.asinh(x), (1, -1e8, 0), -np.log(2e8), (-np.log(2e8), 0, 0)),
    (w * sympy.acot(x), (1, 0, 0), np.pi / 2, (np.pi / 2, -1, 0)),
    (w * sympy.atan2(y, x), (1, 0, 0), 0, (0, 0, 0)),
    *(
        (w * sympy.atan2(y, x), (1, p, q), np.arctan2(q, p), (np.arctan2(q, p), *np.array([-q, p]) / (p**2 + q**2)))
        for p, q in [(-1, 0), (2, 0), (0, 2), (0, -1), (-1, -1e-6), (-1, 1), (-1, -3)]
    ),
]


def by_tensorflow(circuit, point):
    weights, features = tf.constant([1, point[0]], tf.float32), tf.constant([[1, *point[1:], 1]], tf.float32)
    with tf.GradientTape() as tape:
        tape.watch([weights, features])
        value = evaluate(circuit.output_formulas, weights, features)
    d_weights, d_features = tape.gradient(value, [weights, features], unconnected_gradients="zero")
    return float(value[0, 0]), [*np.array(tf.convert_to_tensor(d_weights))[1:], *np.array(d_features)[0, 1:3]]


def value_and_gradient(formula, point, where):
    circuit = cirq.Circuit(cirq.rz(w + x + y)(a))  # which leaves Z at 1
    device = vq.Device.ideal(None) if where == "numpy" else None
    f = vq.QuantumFunction(circuit, [[(formula, "Z0")]], [x, y], device)
    if where == "tensorflow":
        return by_tensorflow(f.circuit, point)
    return f(point[:1], point[1:])[0], flat(f.vjp(point[:1], point[1:], [1]))


@pytest.mark.parametrize("where", ["kernels", "tensorflow", "numpy"])
def test_values_and_gradients_at_singular_points(where):
    for formula, point, value, gradient in SINGULAR:
        found = np.hstack(value_and_gradient(formula, point, where))
        np.testing.assert_allclose(found, [value, *gradient], rtol=1e-5, atol=1e-4, err_msg=f"{formula} at {point}")


@pytest.mark.parametrize("where", ["kernels", "tensorflow"])
@pytest.mark.parametrize(("formula", "at"), [(w * sympy.log(x), 0), (x**-w, 0), (sympy.exp(w * x), 200)])
def test_what_is_infinite_is_not_clamped(formula, at, where):
    assert not np.isfinite(value_and_gradient(formula, (0.7, at, 0), where)[0])


@pytest.mark.parametrize("point", [(-1.0, 0.0), (2.0, 0.0), (0.0, -1.0), (0.0, 0.0)])
def test_atan2_in_openqasm_holds_on_the_axes(point):
    written = parse_formula(formula_text(sympy.atan2(y, x)))
    assert float(written.xreplace({x: point[0], y: point[1]})) == pytest.approx(np.arctan2(point[1], point[0]))


PAPER_LIKE = cirq.Circuit(
    cirq.ry(w * x + v)(a),
    cirq.ry(atan(w * y))(b),
    cirq.H(c),
    cirq.ZZ(a, c) ** ((pi - x) * (pi - y) / 9),
    cirq.rx(v * atan(x))(c),
)
PAPER_READOUTS = [[(w * y, cirq.Z(a) * cirq.Z(c)), (v, ())], [(0.5, cirq.X(b)), (sympy.cos(x), cirq.Y(c))]]


def test_formulas_under_noise_and_by_parameter_shift():
    model, device = model_of(PAPER_LIKE, PAPER_READOUTS, input_scale=True, seed=0), vq.Device("lima", None)
    transitions = transitions_of(np.float32([[0.3, -0.6], [0.9, 0.1]]), [0, 1], [0.5, -1])
    with pytest.warns(UserWarning, match="parameter shift"):
        fused, shifted = (engine_gradient(model, transitions, engine, device=device) for engine in ("fused", "tfq"))
    np.testing.assert_allclose(np.r_[fused], np.r_[shifted], atol=1e-4)
    assert np.abs(fused[1] - engine_gradient(model, transitions, "fused")[1]).max() > 0.01


def test_formulas_through_saving_and_export(tmp_path):
    vq.DQN(model := model_of(PAPER_LIKE, PAPER_READOUTS, seed=0)).save(tmp_path / "agent.keras")
    agent, observation = vq.load(tmp_path / "agent.keras"), [0.3, -0.6]
    expected = by_cirq(PAPER_LIKE, PAPER_READOUTS, model.symbol_values() | {"x": 0.3, "y": -0.6})
    np.testing.assert_allclose(agent.predict([observation])[0], expected, atol=1e-5)
    readout = json.loads(vq.export(agent, tmp_path / "qasm", 3, [observation]).read_text())
    np.testing.assert_allclose(next(recover(tmp_path / "qasm"))["q"], expected, atol=1e-5)
    program = (tmp_path / "qasm" / readout["programs"][0]).read_text()
    assert openqasm3.parse(program) and "cos(x0)" in str(readout["settings"])
    angle = parse_formula(next(line for line in program.splitlines() if "arctan" in line and "x1" in line)[2:-6])
    assert float(angle.subs("x1", -0.6)) == pytest.approx(np.arctan(model.symbol_values()["w"] * -0.6))


def test_stored_and_typed_formulas_are_never_run_as_code():
    text = VariationalCircuit(cirq.Circuit(cirq.rx(atan(w))(a)), ["Z0"]).json
    symbol = '{"cirq_type": "sympy.Symbol", "name": "w"}'
    for changed in (text.replace('"atan"', '"sympify"'), text.replace(symbol, '"print(1)"')):
        with pytest.raises(ValueError, match="may not contain"):
            VariationalCircuit.from_json(changed)
    for typed in ("print(1) * Z0", "w.real * Z0", "sin(Z0)", "Z0 Z0", "'1' * Z0"):
        with pytest.raises(ValueError, match=r"cannot read|distinct qubits"):
            VariationalCircuit(cirq.Circuit(cirq.rx(w)(a)), [typed])


def test_text_readouts_with_constants_and_symbols():
    x0 = sympy.Symbol("x0")
    texts = ["0.5 + 0.5Z0Z1", "2 (z0 - 1e-1 x1)", "w * atan(x0) Z1 + x0", "3"]
    layer = vq.CircuitLayer(cirq.Circuit(cirq.X(a), cirq.ry(w)(b)), texts, [x0], engine="fused")
    layer.set_weights([np.array([0.4])])
    z, expected_x = np.cos(0.4), np.sin(0.4)
    expected = [0.5 - 0.5 * z, 2 * (-1 - 0.1 * expected_x), 0.4 * np.arctan(2) * z + 2, 3]
    np.testing.assert_allclose(layer(np.float32([[2]]))[0], expected, atol=1e-5)


@pytest.mark.parametrize("typed", ["IIZZ", "Z", "Z_1", "Z1 I0", "ZO Z1", "Z0 Q1", "w * zz + Z0", "z_1 * Z0", "parity"])
def test_a_mistyped_readout_does_not_become_a_weight(typed):
    with pytest.raises(ValueError, match="neither a Pauli nor a symbol"):
        vq.QuantumFunction(cirq.Circuit(cirq.rx(w)(a), cirq.H(b)), [typed])


class Misdecomposed(cirq.testing.SingleQubitGate):
    """Its matrix turns about X, and its decomposition about Y."""

    def __init__(self, angle):
        self.angle = angle

    def _parameter_names_(self):
        return cirq.parameter_names(self.angle)

    def _resolve_parameters_(self, resolver, recursive):
        return Misdecomposed(resolver.value_of(self.angle))

    def _unitary_(self):
        return cirq.unitary(cirq.rx(self.angle), NotImplemented)

    def _has_unitary_(self):
        return not self._parameter_names_()

    def _decompose_(self, qubits):
        return [cirq.ry(self.angle)(*qubits)]


def test_a_symbolic_gate_whose_decomposition_differs_from_it_is_refused():
    with pytest.raises(ValueError, match=r"Misdecomposed.*gates that equal it"):
        vq.QuantumFunction(cirq.Circuit(Misdecomposed(w)(a)), ["Y0"])


def test_a_subclass_of_a_common_gate_acts_by_its_own_matrix():
    class Idle(cirq.XPowGate):
        def _unitary_(self):
            return np.eye(2)

        def _apply_unitary_(self, args):
            return args.target_tensor

    f = vq.QuantumFunction(cirq.Circuit(cirq.X(b) ** 0.5, Idle()(a)), ["Z0"])
    assert f([]) == pytest.approx([1])


def unitary(qubits, seed):
    return cirq.MatrixGate(cirq.testing.random_unitary(2**qubits, random_state=seed))


@pytest.mark.parametrize(
    "operation",
    [
        cirq.TOFFOLI(a, b, c),
        cirq.CCZ(c, a, b) ** (w * x),
        cirq.FREDKIN(b, a, c),
        unitary(1, 0)(b),
        unitary(3, 1)(c, a, b),
        unitary(1, 2)(a).controlled_by(c),
        unitary(2, 3)(a, b).controlled_by(c, control_values=[0]),
        cirq.X(a).controlled_by(b, c, control_values=cirq.SumOfProducts([(0, 1), (1, 0)])),
        cirq.PhasedXZGate(x_exponent=w, z_exponent=0.2, axis_phase_exponent=x)(a),
        cirq.CircuitOperation(cirq.FrozenCircuit(cirq.CNOT(a, b), cirq.rx(w)(a)), repetitions=2).with_params(
            {w: w + y}
        ),
        cirq.qft(a, b, c),
        cirq.ThreeQubitDiagonalGate([0, 0, w * x, w * x, y, 0, w, 0.3]).on(a, c, b),
        cirq.ThreeQubitDiagonalGate([0, w, 0, x, 0, 0, y, 0]).on(c, a, b),
        QasmUGate(w, 2 * x + 3, 0.3)(b),
        cirq.X(a) * cirq.Y(b),
        cirq.PauliStringPhasor(cirq.X(a) * cirq.Z(c), exponent_neg=w),
    ],
    ids=lambda operation: type(operation.gate or operation).__name__,
)
def test_whatever_cirq_can_decompose_is_accepted(operation, engine):
    circuit = cirq.Circuit(cirq.ry(x + 1)(a), cirq.rx(y)(b), cirq.ry(w)(c), operation, cirq.H(c))
    readouts = [[(1, cirq.Z(a) * cirq.Y(b)), (1, cirq.Z(c))], [(1, cirq.X(a)), (1, cirq.Y(c))]]
    model = vq.keras.models.clone_model(model_of(circuit, readouts, engine=engine))
    # Cirq 1.5 cannot give values to the symbols in a U gate, but it can in that gate's rotations.
    plain = cirq.Circuit(cirq.decompose(circuit, keep=lambda one: not isinstance(one.gate, QasmUGate)))
    expected = by_cirq(plain, readouts, model.symbol_values() | {"x": 0.3, "y": -0.6})
    np.testing.assert_allclose(model([[0.3, -0.6]])[0], expected, atol=1e-4)


@pytest.mark.parametrize("inputs", [[], [x]])
def test_named_qubits_and_no_weights(inputs, engine, tmp_path):
    left, right = cirq.NamedQubit("left"), cirq.NamedQubit("right")
    circuit = cirq.Circuit([cirq.rx(pi * x)(left)] * len(inputs), cirq.CNOT(left, right))
    env = Scripted(gym.spaces.MultiBinary(len(inputs) or 2), [[1, 0][: len(inputs) or 2]])
    model = vq.QNetwork.from_circuit(env, circuit, [cirq.Z(right), "X0"], inputs=inputs, rescale="none")
    (agent := vq.DQN(model, batch_size=2)).compile(engine=engine)
    for device in (None, vq.Device.ideal(None)):
        np.testing.assert_allclose(agent.predict(env.observations, device), [[-1, 0]], atol=1e-5)
    agent.fit(env, steps=5, verbose=0)
    agent.save(tmp_path / "agent.keras")
    assert vq.load(tmp_path / "agent.keras").get_weights()[-1].any()


def test_the_ablation_keys():
    def q(**options):
        shape = {"qubits": 1, "layers": 2, "rotations": "z", "readouts": ["Z0"], "init_spread": 0, "rescale": "arctan"}
        env = Scripted(gym.spaces.Box(-9, 9, (1,)), actions=gym.spaces.Discrete(1))
        model = vq.QNetwork.for_env(env, engine="fused", **shape | options)
        model.quantum.input_scales.assign(0.5 * model.quantum.input_scales)
        return float(model([[3.0]])[0, 0])

    assert q() == pytest.approx(np.cos(np.arctan(3)), abs=1e-5)
    assert q(reupload=False) == pytest.approx(np.cos(np.arctan(3) / 2), abs=1e-5)
    assert q(input_scale="inside") == pytest.approx(np.cos(2 * np.arctan(1.5)), abs=1e-5)
    assert q(output_factor=90) == pytest.approx(90 * q(), abs=1e-3) == q(output_factor=90, output_scale=False)


def test_the_salesmans_circuit_has_the_closed_form(engine):
    env = gym.make("vqdqn/TSP-v0", cities=5)
    env.reset(seed=0)
    observation, reward, *_ = env.step(3)
    agent, d = vq.DQN(equivariant_model(env, 0)), env.unwrapped.distances
    agent.compile(engine=engine)
    beta, gamma = agent.network.symbol_values().values()
    turns = gamma * np.arctan(d)
    for city in (1, 2, 4):
        others = np.prod(np.cos(np.delete(turns[city], [3, city])))
        expected = d[3, city] * np.sin(beta * np.pi) * np.sin(turns[3, city]) * others
        assert agent.predict([observation])[0, city] == pytest.approx(expected, abs=1e-5)
    tours = [d[[0, *order], [*order, 0]].sum() for order in sympy.utilities.iterables.permutations(range(1, 5))]
    assert reward == pytest.approx(-2 * d[0, 3]) and env.unwrapped.shortest_tour() == pytest.approx(min(tours))
