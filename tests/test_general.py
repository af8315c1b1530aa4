"""The general settings, and the parts of DQN that they rest on."""

import json

import gymnasium as gym
import numpy as np
import pytest
from conftest import Scripted, engines, flat, make_agent, python, vqdqn
from hypothesis import given, settings
from hypothesis import strategies as st
from references import engine_gradient, transitions_of
from tasks import Side
from test_package import ROOT

import tfq_vqdqn as vq
from tfq_vqdqn.experiments.configs.checking import checked
from tfq_vqdqn.experiments.configs.sources import load_config
from tfq_vqdqn.experiments.runs.verdict import beats_random
from tfq_vqdqn.rl.evaluation.exact import exact_q_values, q_errors

FOUR = gym.spaces.Discrete(4)
ALWAYS = vq.ConstantEpsilon(epsilon=1)


@pytest.mark.parametrize("masked", [False, True])
def test_gap_widening_by_hand(engine, masked):
    model = vq.keras.Sequential([vq.keras.Input(2), vq.keras.layers.Dense(3, use_bias=False)])
    model.set_weights([np.array([[1.0, 3.0, 9.0], [0, 0, 0]])])
    mask = np.array([True, True, not masked])
    memory = transitions_of(np.array([[1, 0]], np.float32), [0], [0.5], masks=[mask])
    loss, gradient = engine_gradient(model, memory, engine, Scripted(actions=gym.spaces.Discrete(3)), gap=0.25)
    error = 1 - (0.5 - 0.25 * ((3 if masked else 9) - 1))
    assert loss == pytest.approx(error**2) and gradient == pytest.approx([2 * error, 0, 0, 0, 0, 0])


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("head", ["shared", "dueling"])
def test_the_heads_follow_their_formula_on_both_engines(head, bias, reference):
    rng, env = np.random.default_rng(0), gym.make("MountainCar-v0")
    model = vq.QNetwork.for_env(env, layers=1, qubits=3, head=head, bias=bias, seed=0)
    for weight in model.head.weights:
        weight.assign(rng.normal(size=weight.shape) / 2)
    states, after = rng.normal(size=(2, 11, 2)).astype(np.float32)
    z, scale = model.quantum(states).numpy(), np.exp(model.head.scale.numpy())
    c = model.head.bias.numpy() if bias else np.zeros(4)
    own = z[:, 3:] + scale[1] * (z[:, :3] + c[:3]) if head == "dueling" else z + c[:3]
    np.testing.assert_allclose(model.from_features(states), scale[0] * (own + c[3]), atol=1e-5)

    memory = transitions_of(states, rng.integers(0, 3, 11), rng.normal(size=11), rng.random(11), after)
    fused, expected = (engine_gradient(model, memory, engine, gap=0.4) for engine in engines("fused", reference))
    np.testing.assert_allclose(flat(fused), flat(expected), atol=2e-4)


def test_random_actions_are_held_for_n_steps_with_probability_one_in_n():
    env = Scripted(length=6000, actions=gym.spaces.Discrete(500))
    agent = vq.DQN(vq.MLP.for_env(env, hidden=[]), exploration=ALWAYS, longest_run=8, warmup=10**6, seed=0)
    agent.compile(engine="fused")
    agent.fit(env, episodes=1, verbose=0)
    runs = np.diff(np.flatnonzero(np.diff(env.taken)))
    assert [np.mean(runs >= n) for n in (2, 4, 8, 9)] == pytest.approx([1 / 2, 1 / 4, 1 / 8, 0], abs=0.03)


@pytest.mark.parametrize(("epsilon", "gains"), [(1, [1, 2, 4, 8]), (0, [7, 14, 12, 8])])
def test_cut_returns_stop_before_a_random_action(epsilon, gains):
    env = Scripted(rewards=(1, 2, 4, 8))
    agent = make_agent(env, gamma=1, n_step=3, cut_returns=True, exploration=vq.ConstantEpsilon(epsilon=epsilon))
    agent.fit(env, episodes=1, verbose=0)
    assert agent.buffer.rewards[:4].tolist() == gains


@settings(max_examples=4)
@given(st.sampled_from([1e-3, 1e3, 3.7e8]), st.sampled_from(["vqdqn/FrozenLake-v0", "CartPole-v1"]))
def test_the_size_of_rewards_changes_nothing(factor, name):
    def trained(factor):
        env = {"id": lambda: gym.wrappers.TransformReward(gym.make(name), lambda reward: factor * reward)}
        short = {"evaluation": False, "test.episodes": 1, "model.layers": 2}
        return vq.train({"preset": "default", "env": env}, 0, "fused", steps=600, overrides=short, verbose=0).agent

    plain, scaled = trained(1.0), trained(factor)
    assert plain.log["length"] == scaled.log["length"]
    rows = np.zeros((1, plain.layout.width))
    np.testing.assert_allclose(scaled.predict(rows), factor * plain.predict(rows), rtol=1e-3)


def test_an_agent_with_every_addition_saves_resumes_and_exports(tmp_path):
    def new(env):
        options = {"scale_rewards": True, "gap": 0.5, "longest_run": 9, "n_step": 3, "cut_returns": True}
        return make_agent(env, model={"head": "dueling", "layers": 1}, exploration=vq.LinearEpsilon(end=0.3), **options)

    class SaveOnce(vq.keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if self.model.steps == 40:
                self.model.save(tmp_path / "a.keras")

    env = gym.wrappers.TransformReward(gym.make("Taxi-v4"), lambda reward: 50 * reward)
    whole = new(env)
    whole.fit(env, steps=90, callbacks=[SaveOnce()], verbose=0)
    resumed = vq.load(tmp_path / "a.keras")
    assert (resumed.steps, resumed.reward_unit) == (40, 50)
    resumed.fit(env, steps=50, verbose=0)
    assert (flat(resumed.get_weights()) == flat(whole.get_weights())).all()

    vq.export(whole, tmp_path / "qasm", observations=[3, 77])
    code = f"import runpy, sys; sys.argv[1:] = [{str(tmp_path / 'qasm')!r}]\n"
    code += f"runpy.run_path({str(ROOT / 'examples/q_values_from_qasm.py')!r}, run_name='__main__')"
    recovered = [json.loads(line)["q"] for line in python(code).stdout.splitlines()]
    np.testing.assert_allclose(recovered, whole.predict([3, 77]), atol=1e-3)


@pytest.mark.parametrize("kind", ["dqn", "q-learning"])
def test_rates_fall_with_the_budget(kind):
    class Rates(vq.keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            rates.append(float(self.model.optimizer.learning_rate))

    rates, key = [], "optimizer.learning_rate" if kind == "dqn" else "agent.learning_rate"
    source = {"env": Scripted, "agent.kind": kind, key: 0.5, "train": {"steps": 20, "decay_rates_to": 0.2}}
    vq.train(source, engine="fused", callbacks=[Rates()], verbose=0)
    assert rates == pytest.approx([0.42, 0.34, 0.26, 0.18, 0.1])


def test_settings_follow_from_the_spaces_and_not_from_the_task():
    def settings_of(env):
        table = checked(load_config({"preset": "default", "env": env, "engine": "fused"})).to_table()
        return table | {"env": None}

    assert settings_of("FrozenLake-v1") == settings_of(lambda: Scripted(gym.spaces.Discrete(16), actions=FOUR))
    assert settings_of("CartPole-v1") == settings_of(lambda: Scripted(gym.spaces.Box(-1, 1, (4,))))
    assert settings_of("FrozenLake-v1") != settings_of("CartPole-v1")


NARROW, WIDE, ENDLESS = (gym.spaces.Box(-bound, bound, (size,)) for bound, size in ((1, 6), (1, 7), (np.inf, 1)))


def general_config(observations, actions, **changes):
    source = {"preset": "default", "env": lambda: Scripted(observations, actions=actions), "engine": "fused"}
    return checked(load_config(source, changes))


@pytest.mark.parametrize(
    ("observations", "actions", "changes", "chosen"),
    [
        (NARROW, FOUR, {}, "dqn circuit"),
        (WIDE, FOUR, {}, "ppo hybrid"),
        (gym.spaces.Discrete(64), FOUR, {}, "dqn circuit"),
        (gym.spaces.Discrete(65), FOUR, {}, "dqn hybrid"),
        (NARROW, NARROW, {}, "sac circuit"),
        (WIDE, NARROW, {}, "sac hybrid"),
        (NARROW, ENDLESS, {}, "ppo circuit"),
        (NARROW, NARROW, {"agent.rollout": 64}, "ppo circuit"),
        (WIDE, FOUR, {"agent.double": True}, "dqn circuit"),
        (WIDE, FOUR, {"optimizer.loss": "huber"}, "dqn circuit"),
        (WIDE, FOUR, {"model.head": "shared"}, "dqn circuit"),
        (WIDE, NARROW, {"model.kind": "circuit"}, "sac circuit"),
        (WIDE, FOUR, {"model.kind": "mlp"}, "ppo mlp"),
        (WIDE, FOUR, {"model.layers": 1}, "ppo hybrid"),
    ],
)
def test_the_algorithm_and_model_follow_from_the_spaces_and_the_users_options(observations, actions, changes, chosen):
    config = general_config(observations, actions, **changes)
    assert f"{config.agent.kind} {config.model.kind}" == chosen


def test_the_warmup_shrinks_with_a_small_budget():
    warmups = [general_config(NARROW, NARROW, train={"steps": steps}).agent.warmup for steps in (4000, 10**6)]
    assert warmups == [500, 5000]


def test_a_run_says_what_was_chosen():
    short = {"evaluation": False, "test.episodes": 1}
    run = vq.train("LunarLanderContinuous-v3", engine="fused", steps=5, overrides=short, verbose=0)
    assert "Agent: SAC with a circuit of 6 qubit(s) and 2 layer(s) between Dense layers." in str(run)


@pytest.mark.parametrize(
    "change",
    [
        {"model.readouts": ["Z0", "Z1"]},
        {"model.output_scale": False},
        {"model.bias": False, "model.frozen": True},
        {"model.encoding": "amplitude"},
        {"model.kind": "mlp"},
        {"agent.kind": "ppo"},
    ],
)
def test_the_general_settings_give_way_to_any_change(change):
    run = vq.train(Side, engine="fused", steps=100, overrides=change, verbose=0)
    assert run.agent.predict([[0, 0]]).shape == (1, 2)


def test_a_run_is_tested_on_enough_episodes_and_against_random_play():
    run = vq.train({"env": lambda: Side(length=1), "train.steps": 1500, "agent.gamma": 0}, engine="fused", verbose=0)
    assert run.result["test_episodes"] == 1500 and beats_random(run.result)
    assert run.result["random"]["mean_return"] == pytest.approx(0.5, abs=0.06)


def test_the_command_says_when_nothing_was_learned(tmp_path):
    words = "MountainCar-v0", "--set", "train.steps=300"
    last = vqdqn("train", *words, "--engine", "fused", cwd=tmp_path).stdout.splitlines()[-1]
    assert last.startswith("Greedy return -200 over 10 episodes; random play gets -200. That is not clearly")
    assert f"vqdqn tune {' '.join(words)} --out" in last


def test_every_step_counts_towards_solving():
    class Counted(gym.Wrapper):
        def step(self, action):
            steps.append(action)
            return super().step(action)

    steps = []
    env, best = Counted(Side(length=5)), vq.GreedyEvaluation(target=5, confirm=6, confirm_quickly=True, stop=True)
    agent = make_agent(env, gamma=0, batch_size=16, optimizer=vq.keras.optimizers.Adam(0.05))
    agent.fit(env, episodes=300, callbacks=[best], verbose=0)
    assert best.solved_at[0] < best.all_steps_to_solve == len(steps)
    full = sum(score == 5 for _, _, score in best.records)
    assert full == 1 and best.steps_spent >= 5 * (len(best.records) + 6)


def test_exact_q_values_by_hand(lake):
    states, q = exact_q_values(lake, 0.5)
    assert len(states) == 11 and q[states.index(14)].tolist() == pytest.approx([0.235, 0.49, 1, 0.235])
    assert q[0].max() == pytest.approx(0.5**5 - 0.01 * (1 + 0.5 + 0.25 + 0.125 + 0.0625))
    states, q = exact_q_values(gym.make("FrozenLake-v1"), 1.0)
    assert q[0].max() == pytest.approx(14 / 17)


def test_no_exact_values_where_the_table_may_be_wrong(lake):
    class Shaped(type(lake.unwrapped)):
        def step(self, action):
            after, reward, *rest = super().step(action)
            return after, reward + after, *rest

    other = Scripted()
    other.P = {0: "a price"}
    assert [exact_q_values(env, 0.5) for env in (gym.wrappers.TransformReward(lake, abs), Shaped(), other)] == [
        None
    ] * 3


def test_a_run_reports_its_q_values_error(lake):
    table = {"kind": "q-learning", "gamma": 0.9, "learning_rate": 1, "exploration": {"kind": "constant", "epsilon": 1}}
    run = vq.train({"env": "vqdqn/FrozenLake-v0", "agent": table, "train.steps": 30000, "test.episodes": 1}, verbose=0)
    assert run.result["largest_q_error"] < 1e-9 and run.result["optimal_share"] == 1
    run.agent.table[14, 0] += 4.4
    assert q_errors(run.agent, lake) == pytest.approx(
        {"q_error": 0.1, "largest_q_error": 4.4, "optimal_share": 10 / 11}
    )


@pytest.mark.parametrize(
    ("budget", "schedule"), [({"steps": 30000}, (9000, "step")), ({"episodes": 50}, (15, "episode"))]
)
def test_exploration_keeps_its_share_of_the_budget(budget, schedule):
    config = load_config("CartPole-v1", {"train": budget})
    assert (config.agent.exploration.duration, config.agent.exploration.per) == schedule
    assert config.evaluation.every == (2000 if "steps" in budget else 10000) and config.evaluation.episodes == 2
