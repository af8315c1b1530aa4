"""A plain PyTorch DQN on a PennyLane QNode, for CartPole. One line makes it fast."""

import copy
import random
from collections import deque

import gymnasium as gym
import numpy as np
import pennylane as qml
import torch

import tfq_vqdqn as vq

QUBITS, LAYERS, GAMMA = 4, 3, 0.99


@qml.qnode(qml.device("default.qubit", wires=QUBITS))
def qnode(inputs, scales, weights):
    for layer in range(LAYERS):
        for wire in range(QUBITS):
            qml.RX(torch.arctan(scales[layer, wire] * inputs[..., wire]), wire)
            qml.RY(weights[layer, wire, 0], wire)
            qml.RZ(weights[layer, wire, 1], wire)
        for wire in range(QUBITS):
            qml.CZ([wire, (wire + 1) % QUBITS])
    return [qml.expval(qml.Z(0) @ qml.Z(1)), qml.expval(qml.Z(2) @ qml.Z(3))]


circuit = vq.torch.accelerate(qnode)  # the slow form: circuit = qnode


class QNetwork(torch.nn.Module):
    def __init__(self, circuit):
        super().__init__()
        self.circuit = circuit
        self.scales = torch.nn.Parameter(torch.ones(LAYERS, QUBITS))
        self.weights = torch.nn.Parameter(torch.pi * torch.rand(LAYERS, QUBITS, 2))
        self.output_scale = torch.nn.Parameter(torch.ones(2))

    def forward(self, observations):
        values = torch.stack(self.circuit(observations, self.scales, self.weights), -1).float()
        return self.output_scale * (values + 1) / 2


def train(circuit, steps=15_000, batch_size=32, seed=0):
    """Returns the network and each episode's return."""
    torch.manual_seed(seed)
    rng, env, memory = random.Random(seed), gym.make("CartPole-v1"), deque(maxlen=10_000)
    network = QNetwork(circuit)
    target = copy.deepcopy(network)
    groups = [{"params": [network.scales, network.weights]}, {"params": [network.output_scale], "lr": 0.1}]
    optimizer = torch.optim.Adam(groups, lr=0.003)

    observation, returns = env.reset(seed=seed)[0], [0.0]
    for step in range(steps):
        if rng.random() < max(0.02, 1 - step / (0.3 * steps)):
            action = rng.randrange(2)
        else:
            with torch.no_grad():
                action = int(network(torch.tensor(observation)).argmax())
        next_observation, reward, terminated, truncated, _ = env.step(action)
        memory.append((observation, action, reward, next_observation, terminated))
        observation = next_observation
        returns[-1] += reward
        if terminated or truncated:
            observation = env.reset()[0]
            returns.append(0.0)

        if len(memory) >= batch_size:
            columns = zip(*rng.sample(memory, batch_size), strict=True)
            observations, actions, rewards, next_observations, ends = (torch.tensor(np.array(c)) for c in columns)
            with torch.no_grad():
                td_targets = rewards.float() + GAMMA * ~ends * target(next_observations).amax(1)
            q_values = network(observations).gather(1, actions[:, None])[:, 0]
            optimizer.zero_grad()
            torch.nn.functional.smooth_l1_loss(q_values, td_targets).backward()
            optimizer.step()
        if step % 10 == 0:
            target.load_state_dict(network.state_dict())
    return network, returns[:-1]


if __name__ == "__main__":
    _, returns = train(circuit)
    print("mean return of the last 10 episodes:", np.mean(returns[-10:]))
