"""DQN with another target and another way of exploring: soft Q-learning.

Run this file, or name the class in a config, from this folder:

    vqdqn train frozen-lake --set agent.kind=boltzmann_dqn:SoftDQN --set agent.temperature=0.05
"""

import gymnasium as gym
import numpy as np
from scipy.special import logsumexp, softmax

import tfq_vqdqn as vq


class Boltzmann(vq.Explorer):
    """Takes each allowed action with a probability in proportion to exp(Q / temperature)."""

    def choose(self, agent, observation, mask, state):
        logits = agent.q_values(observation) / agent.temperature
        if mask is not None:
            logits = np.where(mask, logits, -np.inf)
        (action,) = self.random.choices(range(len(logits)), weights=softmax(logits))
        return action, state


class SoftDQN(vq.DQN):
    """Bootstraps from a smooth maximum of the next Q-values: the mellowmax of Asadi and Littman (2017)."""

    temperature: vq.Positive = 0.1

    def make_explorer(self):
        return Boltzmann(self.seed)

    def td_targets(self, batch):
        next_q = self.learner.outputs(batch.next_observations, target=True)
        uniform = batch.next_masks / batch.next_masks.sum(axis=1, keepdims=True)
        next_value = self.temperature * logsumexp(next_q / self.temperature, b=uniform, axis=1)
        return batch.rewards + batch.discounts * next_value


if __name__ == "__main__":
    env = gym.make("CartPole-v1")
    run = vq.train({"env": "CartPole-v1", "agent": {"kind": SoftDQN}}, engine="fused", steps=10_000, seed=0)
    run.agent.save("soft.keras")
    agent = vq.load("soft.keras", custom_objects={"SoftDQN": SoftDQN})
    print("Without noise:", agent.evaluate(env).mean_return)
    print("Under Valencia's noise:", agent.evaluate(env, 3, vq.Device("valencia", simulator="fused")).mean_return)
