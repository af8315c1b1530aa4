"""Balances CartPole with a data re-uploading circuit on the fused engine."""

import gymnasium as gym

import tfq_vqdqn as vq

env = gym.make("CartPole-v1")
model = vq.QNetwork.for_env(env, layers=5, entangler="cnot", init_spread=0.1, seed=0)
exploration = vq.ExponentialEpsilon(decay=0.999, end=0.15, per="step")
agent = vq.DQN(
    model,
    gamma=0.98,
    batch_size=64,
    memory=3000,
    target_update=30,
    n_step=5,
    double=True,
    exploration=exploration,
    seed=0,
)
rates = {"input_scale": 0.003, "output_scale": 0.03, "bias": 0.3}
agent.compile(vq.keras.optimizers.Adam(0.01), engine="fused", learning_rates=rates)

best = vq.GreedyEvaluation(every=500, per="step", episodes=2, target=495, confirm=30, stop=True)
agent.fit(env, steps=50_000, callbacks=[best])
print(f"{model.count_params()} parameters, {agent.steps} training steps, {best.steps_spent} evaluation steps")
print("greedy return:", agent.evaluate(env, episodes=100).mean_return)
