"""Trains the paper's kind of circuit on the lake with TensorFlow Quantum, saves it and loads it again."""

import gymnasium as gym

import tfq_vqdqn as vq

env = gym.make("vqdqn/FrozenLake-v0")
model = vq.QNetwork.for_env(env, layers=3, init_spread=0.3, seed=0)
print(model.circuit)

exploration = vq.ExponentialEpsilon(decay=0.9, end=0.2)
agent = vq.DQN(model, gamma=0.8, batch_size=32, memory=200, double=True, exploration=exploration, seed=0)
agent.compile(optimizer=vq.keras.optimizers.RMSprop(0.04))
agent.fit(env, episodes=300, callbacks=[vq.GreedyEvaluation(target=0.95, stop=True)])

agent.save("lake.keras")
print("greedy return:", vq.load("lake.keras").evaluate(env).mean_return)
