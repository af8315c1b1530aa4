"""This package's fused engine on the same workloads, one call from Python for each update."""

import gymnasium as gym
import numpy as np
from common import DECAY, EPS, GAMMA, LR, NOISE, NORM_EPS, measure, workload

import tfq_vqdqn as vq
from tfq_vqdqn.algorithms.dqn_fused import FusedUpdate


class OwnDense(vq.keras.layers.Dense):
    """A subclass may compute anything, so a model with one is left to TensorFlow."""


w = workload()
env = gym.Env()
env.action_space = gym.spaces.Discrete(w.actions)
env.observation_space = gym.spaces.MultiBinary(w.n) if w.paper else gym.spaces.Box(-1, 1, (w.n,))
options = {"output_scale": False, "entanglement": "chain"} if w.paper else {"rescale": "none", "bias": False}
model = vq.QNetwork.for_env(env, qubits=w.n, layers=w.layers, **options)
if w.hybrid:
    layers, inputs = vq.keras.layers, vq.keras.Input(w.n)
    first, second = (vq.CircuitLayer(model.quantum.variational) for _ in range(2))
    dense = OwnDense if w.kind == "t" else layers.Dense
    angles = dense(w.n, "elu" if w.kind in ("e", "o") else "tanh")(inputs)
    values = first(angles)
    if w.kind == "l":
        values = layers.LayerNormalization(epsilon=NORM_EPS)(values)
    elif w.kind == "s":
        values = layers.Concatenate()([values, second(angles)])
    elif w.kind == "r":
        values = second(values)
    model = vq.keras.Model(inputs, layers.Dense(w.n)(values))
agent = vq.DQN(model, batch_size=w.B)
agent.bind(env)
device = None
if w.kind == "n":
    from qiskit_aer.noise import NoiseModel, depolarizing_error

    noise, error = NoiseModel(), depolarizing_error(NOISE, 1)
    noise.add_all_qubit_quantum_error(error, ["rx", "ry", "rz"])
    noise.add_all_qubit_quantum_error(error.tensor(error), "cz")
    device = vq.Device(noise, shots=None)


def as_list(weights):
    order = "kernel_in bias_in theta lam theta_2 lam_2 gamma beta out kernel_out bias_out"
    names = [name for name in order.split() if name in weights]
    return [weights[name].reshape(variable.shape) for name, variable in zip(names, model.weights, strict=True)]


def as_buffer(states, actions, rewards, next_states, done):
    """Its batch is always all of it, since the peers are given their batches too."""
    buffer = vq.ReplayBuffer(w.B, w.n, w.actions, w.B, seed=0)
    for row in range(w.B):
        buffer.add(states[row], int(actions[row]), float(rewards[row]), GAMMA * float(1 - done[row]), next_states[row])
    buffer.batch[:] = np.arange(w.B)
    buffer.draw = lambda: None
    return buffer


model.set_weights(as_list(w.target))
target_q = model.from_features(w.batches[0][3]).numpy() if w.name in ("W1", "W2") else None
model.set_weights(as_list(w.online))
agent.compile(vq.RMSprop(LR, DECAY, EPS), "mae" if w.kind == "o" else "mse", engine="fused", device=device)
agent.learner.set_target(as_list(w.target))
assert agent.path == ("operation" if w.kind == "t" else "kernels")
buffers = [as_buffer(*batch) for batch in w.batches]
if single_kernel := FusedUpdate.of(agent.learner, agent.options):
    update, batches = single_kernel.update, buffers
else:
    update, batches = agent.update, [buffer.sample() for buffer in buffers]
measure("fused", w, lambda i: update(batches[i]), lambda: target_q)
