"""Observations of any centre and size."""

import json

import gymnasium as gym
import numpy as np
import pytest
from conftest import Scripted, flat, make_agent
from tasks import Side, side_agent, trained

import tfq_vqdqn as vq

TASKS = [(-1, 1, 0, 1), (0, 1200, 3.5, 3.5), (-np.inf, np.inf, 1e9, 50), (0, 1, 0.5, 0.7), (-1e6, 1e6, 0, 1e-7)]


@pytest.mark.parametrize("network", ["QNetwork", "MLP"])
@pytest.mark.parametrize("task", TASKS)
def test_bounds_centre_and_size_do_not_matter(task, network):
    env = Side(*task)
    assert trained(env, network=getattr(vq, network)).evaluate(env, 20).mean_return >= 19
    assert env.steps == 3000 + 20 * 20  # finding the scale costs no steps


@pytest.mark.parametrize("rescale", ["observed", "bounds", "arctan"])
def test_no_finite_observation_ends_a_run(rescale, engine):
    readings = [[0.1], [1e300], [-1e300], [5.0], [1e-300]]
    env = Scripted(gym.spaces.Box(0, 1, (1,)), readings, length=9)
    agent = make_agent(env, engine, model={"rescale": rescale, "layers": 1})
    agent.fit(env, steps=20, verbose=0)
    assert np.isfinite(agent.predict(readings)).all()


def test_a_rare_wild_reading_does_not_set_the_scale():
    env = Side()
    wild = gym.wrappers.TransformObservation(env, lambda x: x * (1e12 if env.steps % 200 == 7 else 1), None)
    np.testing.assert_allclose(trained(wild, 2100).encoding.scale, [[0, 0], [1, 1]], atol=0.1)


def test_the_memory_follows_the_scale_and_the_scale_settles():
    seen, base = [], Side(centre=300, spread=50, length=10)
    env = gym.wrappers.TransformObservation(base, lambda x: seen.append((base.time, x)) or x, None)
    agent = trained(env, 2100, n_step=3)
    states = [reading for time, reading in seen if time < 10]
    np.testing.assert_allclose(agent.buffer.get_state()["states"], agent.encoding(states), atol=1e-4)
    settled = agent.encoding.scale
    base.centre = 0
    agent.fit(env, steps=3000, verbose=0)
    other = vq.DQN(agent.network, seed=1)
    other.compile(engine="fused")
    other.fit(env, steps=50, verbose=0)
    assert (other.encoding.scale == settled).all()


def test_the_scale_goes_wherever_the_weights_go(tmp_path, engine):
    env, readings = Side(centre=300, spread=50), [[310, 280.0], [260, 300]]
    agent = trained(env, 40, engine=engine)
    agent.save(tmp_path / "agent.keras")
    agent.save(tmp_path / "agent.h5")
    models = [vq.QNetwork.for_env(env) for _ in range(2)]
    models[0].set_weights(agent.get_weights())
    models[1].load_weights(tmp_path / "agent.h5")
    for model in [*models, vq.keras.models.load_model(tmp_path / "agent.keras")]:
        np.testing.assert_allclose(model.predict(np.array(readings), verbose=0), agent.predict(readings), atol=1e-4)
    assert agent.count_params() == sum(weight.size for weight in agent.get_weights()[:-1])

    readout = json.loads(vq.export(agent, tmp_path / "qasm", 3, readings).read_text())
    inputs = np.arctan((np.array(readings[0]) - readout["encoding"]["centre"]) / readout["encoding"]["spread"])
    np.testing.assert_allclose(list(readout["circuits"][0]["inputs"].values()), inputs, atol=1e-6)


@pytest.mark.parametrize("steps", [60, 1000])
def test_an_agent_saved_while_its_scale_settles_continues_exactly(steps, tmp_path):
    env = Side(centre=5, spread=3)
    agent = trained(env, steps, [vq.GreedyEvaluation(every=2)], n_step=2)
    agent.save(tmp_path / "agent.keras")
    loaded = vq.load(tmp_path / "agent.keras")
    for twin in (agent, loaded):
        twin.fit(env, steps=1200, verbose=0)
    assert (flat(agent.get_weights()) == flat(loaded.get_weights())).all()


def test_supervised_training_fixes_the_scale_for_good():
    agent, x = side_agent(env := Side(), vq.MLP), np.random.default_rng(0).uniform(90, 110, (200, 2))
    agent.network.compile("adam", "mse")
    agent.network.fit(x, x, verbose=0)
    agent.fit(env, steps=10, verbose=0)
    np.testing.assert_allclose(agent.encoding.scale, [[100, 100], [10, 10]], atol=1)
