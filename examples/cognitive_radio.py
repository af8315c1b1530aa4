"""Learns to avoid a primary user who follows your own schedule, and shows the first steps."""

import gymnasium as gym

import tfq_vqdqn as vq

env = gym.make("vqdqn/CognitiveRadio-v0", channels=4, schedule=[0, 2, 1, 3], render_mode="ansi")
model = vq.QNetwork.for_env(env, init_spread=2.0, seed=0)
agent = vq.DQN(model, gamma=0.5, target_update=5, exploration=vq.ExponentialEpsilon(decay=0.8), seed=0)
agent.compile(optimizer=vq.keras.optimizers.RMSprop(0.02), engine="fused")
agent.fit(env, episodes=50, callbacks=[vq.GreedyEvaluation()])

observation, _ = env.reset()
for _ in range(8):
    observation, *_ = env.step(int(agent.predict([observation]).argmax()))
    print(env.render())
print("greedy return:", agent.evaluate(env).mean_return)
