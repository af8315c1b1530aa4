"""An algorithm from scratch, with no Keras inside: the cross-entropy method on a circuit's angles.

Run this file, or name the class in a config, from this folder:

    vqdqn train CartPole-v1 --set agent.kind=cross_entropy:CrossEntropy --set agent.population=30
"""

import cirq
import gymnasium as gym
import numpy as np
import sympy

import tfq_vqdqn as vq


class CrossEntropy(vq.Agent):
    """Plays each episode with angles drawn from a Gaussian, and then fits the Gaussian to the best episodes."""

    population: vq.Count = 20
    elite: vq.Count = 5
    layers: vq.Count = 2

    action_kinds = ("discrete",)
    takes_device = True

    def setup(self):
        qubits = cirq.LineQubit.range(max(self.encoding.width, len(self.actions)))
        inputs = sympy.symbols(f"x:{self.encoding.width}")
        circuit = cirq.Circuit()
        for layer in range(self.layers):
            for k, qubit in enumerate(qubits):
                scale, angle = sympy.symbols(f"scale_{layer}_{k} angle_{layer}_{k}")
                circuit.append(cirq.ry(scale * inputs[(k + layer) % len(inputs)] + angle)(qubit))
            circuit.append(map(cirq.CNOT, qubits[1:], qubits))
        self.function = vq.QuantumFunction(circuit, [f"Z{k}" for k in range(len(self.actions))], inputs)
        self.weights = np.zeros(len(self.function.weight_names))
        self.std = np.ones_like(self.weights)
        self.returns = {}  # of the running episodes, by environment
        self.results = []  # (return, weights) for each finished episode of this generation

    def outputs(self, observations, device=None):
        return self.function.on(device)(self.weights, observations)

    def act(self, observations, masks, states):
        """The policy's state is the weights that its episode drew."""
        states = [self.rng.normal(self.weights, self.std) if state is None else state for state in states]
        values = map(self.function.on(self.device), states, observations)
        return list(map(self.distribution.mode, values, masks)), states

    def learn(self, step):
        self.returns[step.env] = step.reward + (0.0 if step.first else self.returns[step.env])
        if step.done:
            self.results.append((self.returns[step.env], step.next_state))
        if len(self.results) == self.population:
            self.results.sort(key=lambda result: -result[0])
            best = [weights for _, weights in self.results[: self.elite]]
            self.weights, self.std = np.mean(best, axis=0), np.std(best, axis=0) + 0.1
            self.results = []


if __name__ == "__main__":
    env = gym.make("CartPole-v1")
    agent = CrossEntropy(seed=0)
    agent.fit(env, steps=30_000)
    print("Without noise:", agent.evaluate(env).mean_return)
    print("Under Valencia's noise:", agent.evaluate(env, 3, vq.Device("valencia", simulator="fused")).mean_return)
