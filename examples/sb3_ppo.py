"""Stable-Baselines3's PPO on CartPole, with a circuit in its policy. It needs `pip install stable-baselines3`."""

import cirq
import sympy
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

import tfq_vqdqn as vq


class QuantumFeatures(BaseFeaturesExtractor):
    """Scales the observation, uploads it into each layer of a circuit, and reads Z on every qubit."""

    def __init__(self, observation_space, layers=3):
        size = observation_space.shape[0]
        super().__init__(observation_space, features_dim=size)
        qubits, inputs = cirq.LineQubit.range(size), sympy.symbols(f"x:{size}")
        circuit = cirq.Circuit()
        for layer in range(layers):
            for k, qubit in enumerate(qubits):
                y, z = sympy.symbols(f"y{layer}_{k} z{layer}_{k}")
                circuit.append([cirq.rx(inputs[k])(qubit), cirq.ry(y)(qubit), cirq.rz(z)(qubit)])
            circuit.append(cirq.CZ(qubits[k], qubits[k + 1]) for k in range(size - 1))
        self.scale = torch.nn.Linear(size, size)
        self.circuit = vq.torch.CircuitLayer(circuit, [cirq.Z(qubit) for qubit in qubits], inputs)

    def forward(self, observations):
        return self.circuit(self.scale(observations))


def make_agent(**options):
    # The actor is linear in the circuit's values. The critic has a hidden layer, to reach the size of the returns.
    policy = {"features_extractor_class": QuantumFeatures, "net_arch": {"pi": [], "vf": [64]}}
    return PPO("MlpPolicy", "CartPole-v1", policy_kwargs=policy, learning_rate=0.005, seed=0, device="cpu", **options)


if __name__ == "__main__":
    agent = make_agent(n_steps=1024, batch_size=128).learn(20_000)
    print("greedy return:", evaluate_policy(agent, agent.get_env())[0])
