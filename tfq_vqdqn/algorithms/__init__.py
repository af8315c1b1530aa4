"""The built-in algorithms. Each is one file on the package's public names, as a user's own would be."""

from tfq_vqdqn.algorithms.dqn import DQN
from tfq_vqdqn.algorithms.evolution import EvolutionStrategy
from tfq_vqdqn.algorithms.ppo import PPO
from tfq_vqdqn.algorithms.reinforce import REINFORCE
from tfq_vqdqn.algorithms.sac import SAC
from tfq_vqdqn.algorithms.tabular import SARSA, MonteCarlo, QLearning
from tfq_vqdqn.rl.agent import Agent

# By the `kind` that configs and saved files give. The first is the default.
ALGORITHMS: dict[str, type[Agent]] = {
    one.kind: one for one in (DQN, PPO, REINFORCE, SAC, EvolutionStrategy, QLearning, SARSA, MonteCarlo)
}
