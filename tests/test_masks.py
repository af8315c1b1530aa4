"""Action masks, in each form, for every agent."""

import gymnasium as gym
import numpy as np
import pytest
from conftest import make_agent, needs_tfq
from references import engine_gradient, transitions_of

import tfq_vqdqn as vq

MASKS = np.array([[1, 0, 1], [0, 1, 1], [0, 0, 1]], np.int8)


class Guarded(gym.Env):
    """Three steps, on each of which a masked action would pay best. It reuses its mask's array."""

    action_space = gym.spaces.Discrete(3, start=1)

    def __init__(self, form="info", masks=MASKS):
        self.form, self.masks, self.mask, self.breaches = form, masks, np.zeros(3, np.int8), 0
        self.observation_space = states = gym.spaces.Discrete(4)
        if form == "observation":
            self.observation_space = gym.spaces.Dict({"observation": states, "action_mask": gym.spaces.MultiBinary(3)})
        if form == "method":
            self.action_masks = lambda: self.mask.astype(bool).tolist()

    def seen(self):
        self.mask[:] = self.masks[self.time] if self.time < 3 else 0
        if self.form == "observation":
            return {"observation": self.time, "action_mask": self.mask.copy()}, {}
        return self.time, {"action_mask": self.mask} if self.form == "info" else {}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.seen()

    def step(self, action):
        breach = not self.mask[action - 1]
        self.breaches += breach
        self.time += 1
        observation, info = self.seen()
        return observation, 5.0 if breach else -1.0, self.time == 3, False, info


AGENTS = [
    lambda env, **options: make_agent(env, model={"layers": 1}, n_step=2, **options),
    lambda env, **options: make_agent(env, model={"layers": 1}, compiled={"loss": "mae"}, **options),
    pytest.param(lambda env, **options: make_agent(env, "tfq", model={"layers": 1}, **options), marks=needs_tfq),
    vq.QLearning,
    vq.SARSA,
    vq.MonteCarlo,
]


@pytest.mark.parametrize("form", ["info", "method", "observation"])
@pytest.mark.parametrize("make", AGENTS)
def test_no_masked_action_is_taken(make, form):
    env = gym.Wrapper(base := Guarded(form))
    agent = make(env, exploration=vq.ConstantEpsilon(epsilon=0.5), seed=0)
    agent.fit(env, episodes=15, callbacks=[vq.GreedyEvaluation(every=5)], verbose=0)
    assert agent.evaluate(env, 1).mean_return == -3 and base.breaches == 0
    observation = env.reset()[0]
    assert agent.choose(observation, [0, 1, 0]) == 2 and (form != "observation" or agent.choose(observation) != 2)
    agent.options = agent.options.replace(masks=False)
    agent.fit(env, episodes=15, verbose=0)
    assert base.breaches > 0


@pytest.mark.parametrize("kind", [vq.QLearning, vq.SARSA, vq.MonteCarlo])
def test_tables_take_no_value_from_a_masked_action(kind):
    agent = kind(env := Guarded(), gamma=1.0, seed=0)
    agent.set_weights([np.where(np.vstack([MASKS, [1, 1, 1]]), 0.0, 100)])
    agent.fit(env, episodes=300, verbose=0)
    assert agent.table[0, [0, 2]].max() == pytest.approx(-3, abs=0.01)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("loss", ["mse", lambda goals, q: (goals - q) ** 2])
def test_the_targets_maximum_is_over_the_allowed_actions(engine, loss, double):
    model = vq.QNetwork.for_env(Guarded(), seed=0)
    model.head.bias.assign([0, 50, 0])
    q, features = model([0, 1]).numpy(), model.encoding([0, 1])
    transitions = transitions_of(features[:1], [0], [1.0], [0.5], features[1:], [MASKS[0].astype(bool)])
    found = engine_gradient(model, transitions, engine, double=double, loss=loss)[0]
    assert found == pytest.approx((1 + 0.5 * q[1, [0, 2]].max() - q[0, 0]) ** 2, abs=1e-4)


def test_masks_are_saved_with_the_memory_and_obeyed_under_noise(tmp_path):
    agent = make_agent(env := Guarded())
    agent.fit(env, episodes=2, verbose=0)
    agent.save(tmp_path / "agent.keras")
    blocked = vq.load(tmp_path / "agent.keras").buffer.get_state()["blocked"]
    assert blocked.tolist() == [[1, 0, 0], [1, 1, 0], [0, 0, 0]] * 2
    agent.network.head.bias.assign([9, 50, 0])
    states = agent.evaluate(env, 2, vq.Device("lima", seed=0)).noise.states
    assert [(state.ideal_action, state.noisy_action) for state in states] == [(0, 0), (1, 1), (2, 2)]
    assert env.breaches == 0 and 5 < states[0].gap < 13


def test_a_step_that_allows_nothing_is_named():
    agent = make_agent(env := Guarded(masks=MASKS * [[1], [0], [1]]))
    for call in (lambda: agent.fit(env, episodes=1), lambda: agent.evaluate(env), lambda: agent.choose(0, [0, 0, 0])):
        with pytest.raises(ValueError, match="allows no action"):
            call()
    with pytest.raises(ValueError, match="each of the 3 actions"):
        agent.choose(0, [1, 1])
