"""Soft actor-critic."""

import json
import os
import signal
import sys
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from backends import Vendor
from conftest import engines, flat
from scipy import stats
from tasks import Side
from test_policies import Aim

import tfq_vqdqn as vq
from tfq_vqdqn.models.backend import keras


class Steady(gym.Env):
    """One step with a reward of 1, whatever the action."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, terminates=False):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, self.terminates, not self.terminates, {}


def sac_agent(env, network=vq.QNetwork, engine="fused", compiled=None, **options):
    model = network.for_env(env, seed=0, **{"hidden": [8]} if network is vq.MLP else {"qubits": 2, "layers": 2})
    settings = {"gamma": 0.0, "critic_hidden": [16, 16], "batch_size": 32, "warmup": 40, **options}
    agent = vq.SAC(model, seed=0, **settings)
    agent.compile(**{"optimizer": keras.optimizers.Adam(0.01), "engine": engine, **(compiled or {})})
    return agent


@pytest.fixture(scope="module")
def stable_baselines():
    """Its weights, one batch, the noise that it drew, and the losses and gradients of its own `train` on them."""
    if sys.version_info < (3, 13):
        pytest.skip("TensorFlow Quantum's environment has no PyTorch")
    import torch
    from stable_baselines3 import SAC
    from stable_baselines3.common.logger import Logger

    env = gym.make("LunarLanderContinuous-v3")
    networks = {"net_arch": {"pi": [8], "qf": [16, 12]}}
    peer = SAC("MlpPolicy", env, 0.0, 300, 300, ent_coef="auto_0.3", gamma=0.9, policy_kwargs=networks, seed=0)
    peer.learn(300).set_logger(Logger(None, []))
    with torch.no_grad():
        for weight in peer.critic_target.parameters():
            weight += 0.2 * torch.randn_like(weight)
        peer.actor.log_std.weight.zero_()  # so that its bias is a log-std that does not depend on the observation
    batch = peer.replay_buffer._get_samples(np.arange(300))
    peer.replay_buffer.sample = lambda *_, **__: batch

    def in_our_order(critic):
        """Keras lists the two critics' layers side by side."""
        layers = [layer for pair in zip(critic.qf0[::2], critic.qf1[::2], strict=True) for layer in pair]
        actor = [*peer.actor.latent_pi.parameters(), *peer.actor.mu.parameters()]
        critics = [weight for layer in layers for weight in layer.parameters()]
        return [*actor, *critics, peer.actor.log_std.bias, peer.log_ent_coef]

    gradients, noise = {}, []

    def keep_gradients(optimizer, *_):
        gradients.update({weight: weight.grad.numpy().T.copy() for weight in optimizer.param_groups[0]["params"]})

    def recorded_noise(shape, **_):
        noise.append(torch.randn(shape).numpy())
        return torch.tensor(noise[-1])

    for optimizer in (peer.actor.optimizer, peer.critic.optimizer, peer.ent_coef_optimizer):
        optimizer.register_step_pre_hook(keep_gradients)
    weights, targets = (
        [weight.detach().numpy().T.copy() for weight in in_our_order(one)] for one in (peer.critic, peer.critic_target)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.distributions.normal, "_standard_normal", recorded_noise)
        peer.train(1, 300)
    seen, actions, after, ends, rewards = (column.numpy() for column in batch[:5])
    assert ends.any() and len(noise) == 2
    return SimpleNamespace(
        env=env,
        weights=weights,
        targets=targets,
        batch=vq.Batch(seen, actions, rewards[:, 0], 0.9 * (1 - ends[:, 0]), after, None, None, np.ones(300)),
        noise=noise,
        losses=peer.logger.name_to_value,
        gradients=[gradients[weight] for weight in in_our_order(peer.critic)],
    )


def test_losses_and_gradients_are_those_of_stable_baselines3(stable_baselines, engine):
    peer = stable_baselines
    agent = vq.SAC(vq.MLP.for_env(peer.env, hidden=[8], rescale="none"), critic_hidden=[16, 12], scale_rewards=False)
    agent.bind(peer.env)
    agent.compile(keras.optimizers.SGD(1.0), engine=engine)
    agent.set_weights(peer.weights)
    agent.learner.set_target(peer.targets)
    draws = [peer.noise[0], *peer.noise]
    agent.rng = SimpleNamespace(standard_normal=lambda *_: draws.pop(0))

    assert agent.policy_gradients(peer.batch.observations)[0] == pytest.approx(
        peer.losses["train/actor_loss"], rel=1e-4
    )
    assert agent.update(peer.batch) == pytest.approx(peer.losses["train/critic_loss"], rel=1e-4)
    assert not draws
    for before, after, expected in zip(peer.weights, agent.get_weights(), peer.gradients, strict=True):
        np.testing.assert_allclose(before - after, expected, atol=1e-3 * np.abs(expected).max())


def test_a_squashed_gaussian_has_scipys_density_through_the_tanh():
    means, std = np.float32([[0.3, -1], [40, 0]]), np.float32([0.5, 2])
    actions, log_probs, offsets = vq.SquashedGaussian(np.log(std)).rsample(means, np.random.default_rng(0))
    drawn = (means + offsets).astype(float)
    np.testing.assert_allclose(actions, np.tanh(drawn), atol=1e-6)
    expected = stats.norm(means, std).logpdf(drawn) + 2 * np.log(np.cosh(drawn))
    np.testing.assert_allclose(log_probs, expected.sum(1), rtol=1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"environments": 3, "longest_run": 5}, {"prioritized": True}, {"critic": "circuit"}], ids=str
)
def test_a_circuit_learns_continuous_actions(options):
    agent = sac_agent(Aim(), **options)
    agent.fit(Aim, steps=2000, verbose=0)
    assert agent.path == "kernels" and agent.evaluate(Aim).mean_return >= -18  # no constant action beats -50


@pytest.mark.parametrize("target", [-1.0, 0.3])
def test_the_temperature_steers_the_entropy_to_its_target(target):
    agent = sac_agent(Aim(), vq.MLP, target_entropy=target)
    agent.fit(Aim(), steps=3000, verbose=0)
    means = agent.learner.outputs(agent.buffer.states[:3000])
    assert -agent.distribution.rsample(means, agent.rng)[1].mean() == pytest.approx(target, abs=0.15)


@pytest.mark.parametrize(("terminates", "value"), [(False, 2), (True, 1)])
def test_the_critics_bootstrap_at_a_time_limit(terminates, value):
    frozen = {"learning_rates": {"log_temperature": 1e-9}}
    agent = sac_agent(env := Steady(terminates), vq.MLP, compiled=frozen, gamma=0.5, temperature=1e-6, tau=0.1)
    agent.fit(env, steps=500, verbose=0)
    assert agent.critic(np.zeros((1, 2))).numpy()[0] == pytest.approx([value] * 2, abs=0.05)


def test_warmup_actions_are_held_for_n_steps_with_probability_one_in_n():
    agent = sac_agent(env := Aim(length=6000), vq.MLP, longest_run=8, warmup=6000)
    agent.fit(env, episodes=1, verbose=0)
    runs = np.diff(np.flatnonzero(np.diff(agent.buffer.actions[:6000, 0])))
    assert [np.mean(runs >= n) for n in (2, 4, 8, 9)] == pytest.approx([1 / 2, 1 / 4, 1 / 8, 0], abs=0.03)


def test_the_size_of_rewards_changes_nothing():
    plain, scaled = sac_agent(Aim(), gamma=0.9), sac_agent(Aim(), gamma=0.9)
    plain.fit(Aim(), steps=100, verbose=0)
    scaled.fit(gym.wrappers.TransformReward(Aim(), lambda reward: 2**20 * reward), steps=100, verbose=0)
    np.testing.assert_allclose(flat(scaled.get_weights()), flat(plain.get_weights()), atol=1e-5)


def test_importance_weights_scale_the_critics_gradient_and_priorities_are_their_mean_error():
    critic = keras.Sequential([keras.Input(2), keras.layers.Dense(2, kernel_initializer="zeros")])
    critic.layers[0].bias.assign([2.0, -3.0])
    options = {"batch_size": 2, "prioritized": True, "priority_exponent": 1, "scale_rewards": False}
    agent = sac_agent(Steady(), vq.MLP, compiled={"optimizer": keras.optimizers.SGD(1.0)}, critic=critic, **options)
    agent.bind(Steady())
    zero = np.zeros(1, np.float32)
    for reward in (1.0, 5.0):
        agent.buffer.add(zero, zero, reward, 0.0, zero)
    agent.update(agent.buffer.sample()._replace(weights=np.array([1, 0.5])))
    # The first critic is off by 1 and -3, and the second by -4 and -8.
    assert agent.critic.layers[0].bias.numpy() == pytest.approx([2 - (1 - 1.5) / 2, -3 - (-4 - 4) / 2])
    assert agent.buffer.priorities == pytest.approx([2.5, 5.5], abs=1e-5)


@pytest.mark.parametrize(("network", "critic"), [(vq.QNetwork, "circuit"), (vq.Hybrid, "network")])
def test_the_engines_and_paths_agree(network, critic, reference):
    results = []
    for engine in engines(reference, "fused"):
        compiled = {"optimizer": keras.optimizers.SGD(0.1), "learning_rates": {"critic": 0.05}}
        agent = sac_agent(Aim(), network, engine, compiled, critic=critic, gamma=0.9, batch_size=8, tau=0.3)
        agent.bind(Aim())
        start = flat(agent.get_weights())
        agent.fit(Aim(), steps=50, verbose=0)
        results.append((agent.path, flat(agent.get_weights())))
    assert [path == "kernels" for path, _ in results] == [False, True] and (results[0][1] != start).mean() > 0.5
    np.testing.assert_allclose(results[1][1], results[0][1], atol=2e-3)


@pytest.mark.parametrize(
    "changes",
    [
        {"agent.environments": 3, "agent.prioritized": True, "agent.longest_run": 20},
        {"agent.critic": "circuit", "device": "lima", "agent.update_every": 20, "model.layers": 1},
    ],
    ids=str,
)
def test_an_interrupted_run_resumes_exactly(changes, tmp_path):
    def train(name, *callbacks):
        short = {"agent.warmup": 50, "agent.batch_size": 8, "agent.max_episode_steps": 25, "test.episodes": 1}
        options = {"out": tmp_path / name, "resume": True, "callbacks": callbacks, "verbose": 0}
        return vq.train("pendulum-sac", 0, "fused", steps=300, overrides=short | changes, **options)

    class Interrupt(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if self.model.steps == 141:
                os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(SystemExit):
        train("broken", Interrupt())
    assert 140 < vq.load(tmp_path / "broken/checkpoint.keras").steps < 300
    resumed, unbroken = train("broken"), train("unbroken")
    np.testing.assert_equal(resumed.history.history, unbroken.history.history)
    np.testing.assert_equal(resumed.agent.get_weights(), unbroken.agent.get_weights())


def test_more_noise_moves_the_policy_further():
    agent = sac_agent(env := Aim(length=2))
    agent.fit(env, steps=300, verbose=0)
    devices = (vq.Device("lima", scale=scale, simulator="fused") for scale in (0, 1, 3))
    shifts = [agent.evaluate(env, 3, device).noise.policy_shift for device in devices]
    assert shifts[0] < 1e-4 < shifts[1] < shifts[2] < 1


def test_a_backend_is_sent_what_was_estimated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = vq.QNetwork.for_env(Aim(), qubits=2, layers=1, rotations="y", seed=0)
    agent = vq.SAC(model, batch_size=2, warmup=2, seed=0)
    agent.bind(Aim())
    with pytest.warns(UserWarning, match="parameter shift"):
        agent.compile(device=vq.Device(vendor := Vendor(), 10))
    estimate = agent.cost_of_training(4)
    agent.fit(Aim(), steps=4, verbose=0)
    assert (len(vendor.sizes), sum(vendor.sizes)) == (estimate.jobs, estimate.circuits)
    assert agent.hardware_cost(0) == estimate.circuits


def test_an_export_says_how_outputs_become_the_action(tmp_path):
    agent = sac_agent(Aim())
    agent.fit(Aim(), steps=100, verbose=0)
    readout = json.loads(vq.export(agent, tmp_path, 3, [[0.5, 0]]).read_text())
    policy, mean = readout["policy"], agent.predict([[0.5, 0]]).item()
    (low,), (high,) = policy["actions"]["low"], policy["actions"]["high"]
    assert policy["squash"] == "tanh" and policy["log_std"] == agent.get_weights()[-2].tolist() != [0]
    assert agent.choose([0.5, 0]) == pytest.approx(low + (np.tanh(mean) + 1) * (high - low) / 2)
    assert readout["scale"] == agent.network.head.scale.numpy().tolist()


@pytest.mark.parametrize("critic", ["network", "circuit"])
def test_the_classical_twin_trains_as_many_parameters(critic):
    short = {"agent.critic": critic, "evaluation": False, "test.episodes": 1}
    quantum, twin = (
        vq.train("pendulum-sac", 0, "fused", steps=5, overrides=short | {"classical_twin": flag}, verbose=0).result
        for flag in (False, True)
    )
    assert twin["circuit_parameters"] == 0 < quantum["parameters"] <= 60
    assert twin["trained_parameters"] == pytest.approx(quantum["trained_parameters"], abs=7)


class Unbounded(Aim):
    action_space = gym.spaces.Box(0, np.inf, (1,))


@pytest.mark.parametrize(("task", "message"), [(Side, "needs a continuous one"), (Unbounded, "both bounds")])
def test_other_actions_are_refused(task, message):
    with pytest.raises(ValueError, match=message):
        sac_agent(task()).bind(task())
