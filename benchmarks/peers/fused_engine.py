"""This package's fused engine on the same workloads, one call from Python for each update."""

import gymnasium as gym
import numpy as np
from common import DECAY, EPS, GAMMA, LR, measure, workload

import tfq_vqdqn as vq
from tfq_vqdqn.engines.replay import ReplayMemory

w = workload()
env = gym.Env()
env.action_space = gym.spaces.Discrete(w.actions)
env.observation_space = gym.spaces.MultiBinary(w.n) if w.paper else gym.spaces.Box(-1, 1, (w.n,))
options = {"output_scale": False, "entanglement": "chain"} if w.paper else {"rescale": "none", "bias": False}
model = vq.QNetwork.for_env(env, qubits=w.n, layers=w.layers, **options)
agent = vq.DQN(model)


def as_list(weights):
    return [weights[name].ravel() for name in ("theta", "lam", "out") if name in weights]


def as_memory(states, actions, rewards, next_states, done):
    memory = ReplayMemory(w.B, w.n, w.actions, w.B, seed=0)
    for row in range(w.B):
        memory.add(states[row], int(actions[row]), float(rewards[row]), GAMMA * float(1 - done[row]), next_states[row])
    memory.batch[:] = np.arange(w.B)
    return memory


model.set_weights(as_list(w.target))
target_q = model.from_features(w.batches[0][3]).numpy() if w.name in ("W1", "W2") else None
model.set_weights(as_list(w.online))
agent.compile(vq.RMSprop(LR, DECAY, EPS), engine="fused")
engine = agent._trainer
engine.set_target(as_list(w.target))
memories = [as_memory(*batch) for batch in w.batches]
measure("fused", w, lambda i: engine.update(memories[i], None), lambda: target_q)
