"""The paper's two tasks, the travelling salesman and a task that needs memory, registered with gymnasium."""

import multiprocessing

import gymnasium as gym

gym.register("vqdqn/FrozenLake-v0", "tfq_vqdqn.rl.envs.lake:FrozenLake", max_episode_steps=100)
gym.register("vqdqn/CognitiveRadio-v0", "tfq_vqdqn.rl.envs.radio:CognitiveRadio")
gym.register("vqdqn/TSP-v0", "tfq_vqdqn.rl.envs.tsp:TravellingSalesman")
gym.register(
    "vqdqn/CartPoleNoVelocity-v0",
    "tfq_vqdqn.rl.envs.cartpole:CartPoleNoVelocity",
    max_episode_steps=500,
    reward_threshold=475.0,
)

# From Python 3.14 on, the children of AsyncVectorEnv come from a fork server, which has not imported this module.
if "forkserver" in multiprocessing.get_all_start_methods():
    multiprocessing.set_forkserver_preload(["__main__", __name__])
