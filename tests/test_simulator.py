"""Random circuits: the fused engine against Cirq and TensorFlow Quantum."""

import cirq
import gymnasium as gym
import numba
import numpy as np
import pytest
import sympy
from conftest import Scripted
from hypothesis import given, settings
from hypothesis import strategies as st
from references import central_differences, cirq_values, engine_gradient, transitions_of
from scipy import stats

import tfq_vqdqn as vq
from tfq_vqdqn.models.backend import tf
from tfq_vqdqn.quantum.circuits.elementary import elementary_steps
from tfq_vqdqn.quantum.simulator import program, simulation, statevector
from tfq_vqdqn.quantum.simulator.randomness import binomial

POWERS = (
    "XPowGate YPowGate ZPowGate HPowGate CZPowGate CXPowGate SwapPowGate ISwapPowGate XXPowGate YYPowGate ZZPowGate"
)
GATES = {
    **{name: lambda a, b, name=name: getattr(cirq, name)(exponent=a) for name in POWERS.split()},
    **{name: lambda a, b, name=name: getattr(cirq, name)(a) for name in ("rx", "ry", "rz")},
    **{
        name: lambda a, b, name=name: getattr(cirq, name)
        for name in ("CNOT", "CZ", "SWAP", "ISWAP", "H", "S", "T", "Y", "I")
    },
    "FSim": cirq.FSimGate,
    "PhasedX": lambda a, b: cirq.PhasedXPowGate(exponent=a, phase_exponent=b),
    "PhasedISwap": lambda a, b: cirq.PhasedISwapPowGate(exponent=a, phase_exponent=b),
    "shifted": lambda a, b: cirq.YPowGate(exponent=a, global_shift=0.25),
}


def random_model(rng, qubit_count, gate_count):
    """A QNetwork with two input symbols, shared symbols, controls and Pauli-sum readouts."""
    qubits = cirq.GridQubit.rect(1, qubit_count)
    inputs, weights = sympy.symbols("x0:2"), sympy.symbols("t0:12")

    def angle():
        return round(rng.uniform(-1, 1), 3) * (1 if rng.random() < 0.25 else rng.choice([*inputs, *weights]))

    operations = [cirq.ry(symbol)(rng.choice(qubits)) for symbol in (*inputs, weights[0])]
    while len(operations) < gate_count:
        gate = GATES[rng.choice([*GATES, *["CNOT", "CZ", "ry"] * 4])](angle(), angle())
        size = cirq.num_qubits(gate)
        controls = int(rng.random() < 0.15)
        if size + controls <= qubit_count:
            chosen = [qubits[index] for index in rng.permutation(qubit_count)]
            operation = gate(*chosen[:size])
            operations.append(
                operation.controlled_by(chosen[size], control_values=[int(rng.integers(2))]) if controls else operation
            )
            if isinstance(operations[-1].gate, cirq.CCXPowGate | cirq.CCZPowGate | cirq.CSwapGate):
                operations.pop()

    def string():
        chosen = rng.permutation(qubit_count)[: rng.integers(1, 4)]
        return round(rng.uniform(0.2, 1), 3) * cirq.PauliString(
            {qubits[i]: [cirq.X, cirq.Y, cirq.Z][rng.integers(3)] for i in chosen}
        )

    observables = [string() + string() + 0.25, cirq.PauliSum.wrap(string()), cirq.PauliSum.wrap(cirq.Z(qubits[0]))]
    env = Scripted(gym.spaces.Box(-1, 1, (2,)), actions=gym.spaces.Discrete(3))
    options = {"inputs": inputs, "input_scale": True, "output_scale": True, "rescale": "none"}
    model = vq.QNetwork.from_circuit(env, cirq.Circuit(operations), observables, **options)
    model.set_weights([rng.uniform(-1, 1, weight.shape) for weight in model.weights])
    return model


def cirq_q(model, weights, observation):
    *angles, x0_scale, x1_scale = weights[:-6]
    values = dict(zip(model.symbol_values(), angles, strict=True)) | {
        "x0": x0_scale * observation[0],
        "x1": x1_scale * observation[1],
    }
    return (
        cirq_values(model.circuit, model.observables, values, model.quantum.variational.qubits) * weights[-6:-3]
        + weights[-3:]
    )


def fused_q(model, observations):
    agent = vq.DQN(model)
    agent.compile(engine="fused")
    return agent.predict(observations)


def weights_of(model):
    return np.concatenate(model.get_weights()).astype(float)


@pytest.mark.parametrize("name", GATES)
@pytest.mark.parametrize("controls", [(), (1,), (0, 1)])
def test_elementary_gates_make_the_same_unitary(name, controls):
    gate, qubits = GATES[name](0.37, -0.81), cirq.LineQubit.range(4)
    operation = gate(*qubits[: cirq.num_qubits(gate)][::-1])
    if controls:
        operation = cirq.ControlledOperation(qubits[2 : 2 + len(controls)], operation, controls)
    makers = {"cx": lambda _: cirq.CNOT, "cz": lambda _: cirq.CZ, "rx": cirq.rx, "ry": cirq.ry, "rz": cirq.rz}
    steps = elementary_steps([operation], qubits)
    rebuilt = cirq.Circuit(makers[step.name](step.angle.factor)(*(qubits[q] for q in step.qubits)) for step in steps)
    cirq.testing.assert_allclose_up_to_global_phase(
        rebuilt.unitary(qubits), cirq.Circuit(operation).unitary(qubits), atol=1e-9
    )


@pytest.mark.both_pythons
@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(1, 8), st.integers(3, 30), st.integers(1, 20))
def test_random_circuits_match_cirq_and_tfq(seed, qubits, gates, batch):
    rng = np.random.default_rng(seed)
    model = random_model(rng, qubits, gates)
    observations = rng.uniform(-1, 1, (batch, 2)).astype(np.float32)
    expected = [cirq_q(model, weights_of(model), observations[row]) for row in (0, -1)]
    np.testing.assert_allclose(fused_q(model, observations)[[0, -1]], expected, atol=1e-5)
    np.testing.assert_allclose(model(observations).numpy()[[0, -1]], expected, atol=2e-5)

    actions, rewards = rng.integers(0, 3, batch), rng.uniform(-0.5, 0.5, batch)
    with tf.GradientTape() as tape:
        taken = tf.gather(model(observations), actions, batch_dims=1)
        loss = vq.keras.losses.mse(rewards, taken)
    expected_gradient = np.concatenate(tape.gradient(loss, model.trainable_variables))
    fused_loss, gradient = engine_gradient(model, transitions_of(observations, actions, rewards), "fused")
    assert fused_loss == pytest.approx(float(loss), abs=1e-4)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-4)


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(2, 8), st.integers(1, 3), st.sampled_from([1, 2, 5, 9, 19]))
def test_small_tiles_spread_samples_and_threads_change_nothing(seed, qubits, tile_bits, batch):
    rng = np.random.default_rng(seed)
    model = random_model(rng, qubits, 40)
    observations = rng.uniform(-1, 1, (batch, 2)).astype(np.float32)
    memory = transitions_of(observations, rng.integers(0, 3, batch), rng.normal(size=batch))
    expected = fused_q(model, observations), engine_gradient(model, memory, "fused")[1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(statevector, "lower", lambda circuit, bits=None: program.lower(circuit, tile_bits))
        patch.setattr(statevector, "_FEWEST_SPREAD_BITS", 99)
        patch.setattr(simulation, "_THREADED_WORK", 0)
        assert fused_q(model, []).shape == (0, 3)
        np.testing.assert_allclose(fused_q(model, observations), expected[0], atol=1e-5)
        np.testing.assert_allclose(engine_gradient(model, memory, "fused")[1], expected[1], atol=1e-5)


@pytest.mark.parametrize(("copies", "spread"), [(1, True), (16, False)])
def test_a_state_larger_than_a_tile_matches_cirq(copies, spread):
    rng = np.random.default_rng(5)
    model = random_model(rng, 11, 70)
    lowered = program.lower(model.quantum.variational)
    assert lowered.bits > program.TILE_BITS
    assert (copies <= statevector._spread_up_to(lowered)) == spread
    observation = np.float32([[0.3, -0.6]] * copies)
    gradient = central_differences(lambda weights: cirq_q(model, weights, observation[0])[0] ** 2, weights_of(model))
    np.testing.assert_allclose(
        fused_q(model, observation)[0], cirq_q(model, weights_of(model), observation[0]), atol=1e-5
    )
    np.testing.assert_allclose(
        engine_gradient(model, transitions_of(observation, [0] * copies, [0] * copies), "fused")[1], gradient, atol=1e-5
    )


def test_qubits_outside_the_light_cone_take_no_room():
    env = Scripted(gym.spaces.Box(-1, 1, (16,)))
    circuit = vq.QNetwork.for_env(env, qubits=16, layers=2).quantum.variational
    assert program.lower(circuit).bits == 6  # the four read qubits and one neighbour on each side


def test_large_angles_stay_accurate(lake):
    model = vq.QNetwork.for_env(lake, init_spread=300.0, seed=0)
    values = model.symbol_values() | {f"bit_{k}": 1 for k in range(4)}
    expected = cirq_values(model.circuit, model.observables, values, model.quantum.variational.qubits)
    np.testing.assert_allclose(fused_q(model, [15])[0], expected, atol=1e-5)


@pytest.mark.parametrize(("trials", "probability"), [(1, 0.3), (12, 0.02), (12, 0.97), (1024, 0.4)])
def test_kernel_binomial_has_the_right_distribution(trials, probability):
    state = np.array([7], np.uint64)
    draws = np.array([_draw(state, trials, probability) for _ in range(20000)])
    observed = np.cumsum(np.bincount(draws, minlength=trials + 1)) / len(draws)
    assert np.abs(observed - stats.binom.cdf(np.arange(trials + 1), trials, probability)).max() < 0.012


@numba.njit
def _draw(state, trials, probability):
    return binomial(state, trials, probability)
