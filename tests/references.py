"""Independent calculations that the package is tested against."""

import cirq
import numpy as np

import tfq_vqdqn as vq


def cirq_values(circuit, observables, values, qubits):
    """Expectation values from Cirq's simulator, in double precision."""
    state = cirq.Simulator(dtype=np.complex128).simulate(circuit, values, qubit_order=qubits).final_state_vector
    order = {qubit: index for index, qubit in enumerate(qubits)}
    return np.array([observable.expectation_from_state_vector(state, order).real for observable in observables])


def paper_q(weights, state, qubits=4):
    """The paper's model, from plain matrices."""
    angles, bias = weights[:-qubits].reshape(-1, qubits, 3), weights[-qubits:]
    psi = np.zeros((2,) * qubits, complex)
    psi[np.unravel_index(state, psi.shape)] = 1
    for layer in angles:
        for control in range(qubits - 1):
            on = (slice(None),) * control + (1,)
            psi[on] = np.flip(psi[on], control).copy()
        for qubit, (phi, theta, omega) in enumerate(layer):
            c, s = np.cos(theta / 2), np.sin(theta / 2)
            rot = np.diag([1, np.exp(1j * omega)]) @ [[c, -s], [s, c]] @ np.diag([1, np.exp(1j * phi)])
            psi = np.moveaxis(np.tensordot(rot, psi, (1, qubit)), 0, qubit)
    probabilities = np.abs(psi) ** 2
    return np.array([1 - 2 * probabilities.take(1, qubit).sum() for qubit in range(qubits)]) + bias


def central_differences(function, point, step=1e-5):
    return np.array(
        [(function(point + shift) - function(point - shift)) / (2 * step) for shift in step * np.eye(len(point))]
    )


def transitions_of(features, actions, rewards, discounts=None, next_features=None, masks=None):
    """Transitions, for `engine_gradient`."""
    discounts = np.zeros(len(features)) if discounts is None else discounts
    columns = features, actions, rewards, discounts, features if next_features is None else next_features
    return list(zip(*columns, masks or [None] * len(features), strict=True))


def engine_gradient(model, transitions, engine, env=None, target=None, double=False, gap=0, **compiled):
    """(loss, gradient) of one update, read off a step of plain gradient descent that is then undone."""
    agent = vq.DQN(model, double=double, gap=gap, batch_size=len(transitions))
    if env:
        agent.bind(env)
    agent.compile(vq.keras.optimizers.SGD(1.0), engine=engine, **compiled)
    before = model.get_weights()
    agent.learner.set_target(target or before)
    for state, action, reward, discount, after, mask in transitions:
        agent.buffer.add(state, int(action), float(reward), float(discount), after, mask, mask)
    # The batch is as large as the buffer, so it holds each transition once.
    loss = agent._fused.update(agent.buffer) if agent._fused else agent.update(agent.buffer.sample())
    after = agent.network.get_weights()
    model.set_weights(before)
    return loss, np.concatenate([np.ravel(a - b) for a, b in zip(before, after, strict=True)])
