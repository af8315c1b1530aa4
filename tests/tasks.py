"""Small environments with known best returns."""

import gymnasium as gym
import numpy as np

import tfq_vqdqn as vq


class Side(gym.Env):
    """Say on which side of its centre the first reading lies. Chance earns half of the episode's length."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, low=-1.0, high=1.0, centre=0.0, spread=1.0, length=20):
        self.observation_space = gym.spaces.Box(low, high, (2,), np.float64)
        self.centre, self.spread, self.length, self.prize = centre, spread, length, 1.0
        self.steps = 0

    def draw(self):
        self.reading = self.centre + self.spread * self.np_random.uniform(-1, 1, 2)
        return self.reading

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.draw(), {}

    def step(self, action):
        reward = self.prize * (action == (self.reading[0] > self.centre))
        self.time += 1
        self.steps += 1
        return self.draw(), reward, False, self.time >= self.length, {}


def side_agent(env, network=None, engine="fused", seed=0, **options):
    model = (network or vq.QNetwork).for_env(env, seed=seed)
    agent = vq.DQN(model, gamma=0.5, batch_size=32, exploration=vq.ConstantEpsilon(epsilon=0.3), seed=seed, **options)
    agent.compile(vq.keras.optimizers.Adam(0.01), engine=engine)
    return agent


def trained(env, steps=3000, callbacks=(), **options):
    agent = side_agent(env, **options)
    agent.fit(env, steps=steps, callbacks=list(callbacks), verbose=0)
    return agent


class Follow(gym.Env):
    """Each step shows a number from -1 to 1, and the best action is that plus `centre`. The best return is 0."""

    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, actions=None, centre=0.0, length=10):
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if actions is None else actions
        self.centre, self.length, self.taken = centre, length, []

    def show(self):
        self.shown = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.shown

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def step(self, action):
        self.taken.append(action)
        self.time += 1
        miss = np.abs(np.asarray(action, float) - self.centre - self.shown[0]).mean()
        return self.show(), -min(float(miss), 3.0), self.time == self.length, False, {}


def small_ppo(env, **options):
    model = vq.MLP.for_env(env, hidden=[8], seed=0)
    agent = vq.PPO(model, seed=0, **{"rollout": 128, "batch_size": 64, "critic_hidden": [8], **options})
    agent.compile(vq.keras.optimizers.Adam(0.02), engine="fused")
    return agent
