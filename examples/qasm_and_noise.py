"""Exports a trained agent as OpenQASM, and plays it under a real device's noise."""

import gymnasium as gym

import tfq_vqdqn as vq

agent = vq.train("frozen-lake", seed=0, engine="fused").agent
print(agent.network.to_qasm(12))
print("wrote", vq.export(agent, "lake-qasm"))

env = gym.make("vqdqn/FrozenLake-v0")
print("greedy return:", agent.evaluate(env).mean_return)
for shots in (256, 4096, None):
    result = agent.evaluate(env, episodes=50, device=vq.Device("valencia", shots=shots, seed=0))
    print(f"Valencia, {shots or 'exact'} shots: {result.mean_return:.2f}")
print(result.noise.placement)
print(f"{result.noise.changed_share:.0%} of the states change their action")
