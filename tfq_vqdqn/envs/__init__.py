"""The paper's two tasks and the travelling salesman, registered with gymnasium."""

import gymnasium as gym

gym.register("vqdqn/FrozenLake-v0", "tfq_vqdqn.envs.lake:FrozenLake", max_episode_steps=100)
gym.register("vqdqn/CognitiveRadio-v0", "tfq_vqdqn.envs.radio:CognitiveRadio")
gym.register("vqdqn/TSP-v0", "tfq_vqdqn.envs.tsp:TravellingSalesman")
