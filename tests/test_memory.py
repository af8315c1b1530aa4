"""Agents with recurrent models."""

import cirq
import gymnasium as gym
import numpy as np
import pytest
import sympy
from conftest import engines

import tfq_vqdqn as vq
from tfq_vqdqn import keras, tf
from tfq_vqdqn.experiments.configs.sources import load_config
from tfq_vqdqn.experiments.tuning.space import usual_space
from tfq_vqdqn.models.lstm import QuantumLSTMCell
from tfq_vqdqn.reporting.pictures.run import policy_picture
from tfq_vqdqn.rl.evaluation.exact import q_errors

layers = keras.layers
EPISODE = np.random.default_rng(0).uniform(-1, 1, (9, 2)).astype(np.float32)


class Recall(gym.Env):
    """The first observation has a cue, which the last action must name. Chance earns 0.5."""

    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=3, varies=False):
        self.shortest, self.varies = length, varies

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        self.length = self.shortest + self.varies * int(self.np_random.integers(4))
        return np.float32([2 * self.cue - 1, self.np_random.uniform(-1, 1)]), {}

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        return np.float32([0, self.np_random.uniform(-1, 1)]), float(over and action == self.cue), over, False, {}


def quantum_lstm(env=None, **options):
    return vq.QuantumLSTM.for_env(env or Recall(), **{"qubits": 2, "layers": 1, "rescale": "none", "seed": 0} | options)


def sequential(*recurrent, declared=True):
    keras.utils.set_random_seed(0)
    return keras.Sequential([*[keras.Input((None, 2))] * declared, *recurrent, layers.Dense(2)])


def branching():
    inputs = keras.Input((None, 2))
    shared = layers.GRU(2, return_sequences=True, bias_initializer="random_normal")
    remembered = shared(layers.TimeDistributed(layers.Dense(2, "tanh"))(shared(inputs)))
    return keras.Model(inputs, layers.Dense(2)(layers.Concatenate()([inputs, remembered])))


@keras.saving.register_keras_serializable("tests")
class OwnCell(layers.Layer):
    state_size = output_size = 1

    def __init__(self, **options):
        super().__init__(**options)
        qubit, (x, y, h, a) = cirq.LineQubit(0), sympy.symbols("x y h a")
        circuit = cirq.Circuit(cirq.rx(x)(qubit), cirq.rz(y)(qubit), cirq.ry(a)(qubit), cirq.rx(h)(qubit))
        self.circuit = vq.CircuitLayer(circuit, ["Z0"], [x, y, h], seed=0, engine="fused")

    def call(self, inputs, states):
        hidden = 0.5 * states[0] + tf.tanh(self.circuit(tf.concat([inputs, states[0]], 1)))
        return hidden, [hidden]


# Each with the path that trains it on the fused engine.
MODELS = {
    "quantum": (quantum_lstm, "kernels"),
    "twin": (lambda: vq.LSTM.for_env(Recall(), units=3, rescale="none", head="dueling", seed=0), "kernels"),
    "undeclared LSTM": (lambda: sequential(layers.LSTM(3), declared=False), "kernels"),
    "branching GRU": (branching, "kernels"),
    "stacked": (lambda: sequential(layers.RNN([layers.SimpleRNNCell(2), layers.LSTMCell(2)])), "kernels"),
    "own cell": (lambda: sequential(layers.RNN(OwnCell())), "kernels"),
    "older GRU": (lambda: sequential(layers.GRU(3, reset_after=False)), "operation"),
}


class Recorder(vq.NetworkAgent):
    """Knows nothing of memory. It counts its steps in its own state, and notes what it is given."""

    def setup(self):
        self._seen, self._steps = [], []

    def act(self, observations, masks, states):
        self._seen += list(self.learner.outputs(observations))
        return [0] * len(observations), [(state or 0) + 1 for state in states]

    def learn(self, step):
        self._steps.append(step)

    def end_episode(self, episode):
        assert episode.state == len(episode.actions)


def recorded(model, env, steps, engine="fused", device=None, **options):
    agent = Recorder(model, seed=0, **{"window": 3} | options)
    agent.compile(keras.optimizers.SGD(1.0), engine=engine, device=device)
    agent.fit(env, steps=steps, verbose=0)
    return agent


def episodes_of(agent):
    """Each episode's steps, with the outputs that the agent acted on."""
    running, found = {}, []
    for step, outputs in zip(agent._steps, agent._seen, strict=True):
        if step.first:
            found.append([])
            running[step.env] = found[-1]
        running[step.env].append((step, outputs))
    return found


def last_outputs(model, observations):
    """By Keras alone, on the whole sequence."""
    return tf.reshape(model(np.array([observations], np.float32)), [-1, 2])[-1]


def by_cirq(model, observations, state=None):
    """A quantum LSTM's outputs at each step, and its last state, from Cirq's simulator and the LSTM's equations."""
    found, (hidden, carry) = [], state or np.zeros((2, 2))

    def readouts(gate, inputs):
        qubits, angles, scales = cirq.LineQubit.range(2), gate.angles.numpy(), gate.input_scales.numpy()
        circuit = cirq.Circuit(
            [(cirq.rx, cirq.ry)[k // 2](scales[k] * inputs[k])(qubits[k % 2]) for k in range(4)],
            [(cirq.ry, cirq.rz)[k % 2](angles[k])(qubits[k // 2]) for k in range(4)],
            cirq.CZ(*qubits),
        )
        probabilities = np.abs(circuit.final_state_vector(dtype=complex).reshape(2, 2)) ** 2
        return np.array([probabilities.sum(1) @ [1, -1], probabilities.sum(0) @ [1, -1]])

    for observation in observations:
        write, keep, candidate, show = (readouts(gate, [*observation, *hidden]) for gate in model.gates)
        carry = (1 + keep) / 2 * carry + (1 + write) / 2 * candidate
        hidden = (1 + show) / 2 * np.tanh(carry)
        found.append(hidden @ model.dense.kernel.numpy())
    return np.array(found), (hidden, carry)


def test_a_quantum_lstm_computes_what_cirq_and_the_lstm_equations_give(engine):
    model = quantum_lstm(engine=engine)
    expected = by_cirq(model, EPISODE)[0]
    assert model(EPISODE[None])[0].numpy() == pytest.approx(expected, abs=1e-5)
    assert vq.DQN(model).predict(EPISODE) == pytest.approx(expected, abs=1e-5)


def test_gradients_flow_back_through_the_window_and_no_further(engine):
    model = quantum_lstm()
    agent = recorded(model, Recall(7), 7, engine)
    observations = [step.observation[-2:] for step in agent._steps]
    before_window, angles = by_cirq(model, observations[:4])[1], model.gates[1].angles
    start, differences = angles.numpy(), []
    for shift in 1e-2 * np.eye(4, dtype=np.float32):
        values = []
        for sign in (1, -1):
            angles.assign(start + sign * shift)
            values.append(by_cirq(model, observations[4:], before_window)[0][-1, 0])
        differences.append((values[0] - values[1]) / 2e-2)
    angles.assign(start)
    agent.learner.minimise(lambda outputs: outputs["network"][0, 0], {"network": [agent._steps[-1].observation]})
    assert np.abs(differences).max() > 1e-3
    assert start - agent.network.gates[1].angles.numpy() == pytest.approx(differences, abs=2e-5)


@pytest.mark.parametrize("name", MODELS)
def test_any_recurrent_model_acts_and_trains_as_keras_computes_it_on_whole_episodes(name):
    make, path = MODELS[name]
    agent = recorded(model := make(), Recall(5), 5)
    assert agent.path == path
    observations = [step.observation[-2:] for step in agent._steps]
    assert agent._seen[-1] == pytest.approx(last_outputs(model, observations).numpy(), abs=1e-5)
    assert agent.predict(observations) == pytest.approx(np.array(agent._seen), abs=1e-5)
    with tf.GradientTape() as tape:
        value = last_outputs(model, observations[:2])[0]  # a window that the episode does not fill yet
    variables = model.trainable_variables
    expected = [one - gradient for one, gradient in zip(variables, tape.gradient(value, variables), strict=True)]
    agent.learner.minimise(lambda outputs: outputs["network"][0, 0], {"network": [agent._steps[1].observation]})
    for variable, wanted in zip(agent.network.trainable_variables, expected, strict=True):
        assert variable.numpy() == pytest.approx(wanted.numpy(), abs=1e-5)


@pytest.mark.parametrize("layer", ["LSTM", "GRU", "SimpleRNN"])
def test_a_keras_3_model_gives_memory_too(layer):
    import keras as keras3

    model = keras3.Sequential([getattr(keras3.layers, layer)(3, bias_initializer="ones"), keras3.layers.Dense(2)])
    agent = recorded(model, Recall(5), 5)
    observations = [step.observation[-2:] for step in agent._steps]
    assert agent.path == "kernels"
    assert agent._seen[-1] == pytest.approx(last_outputs(model, observations).numpy(), abs=1e-5)


@pytest.mark.parametrize("window", [1, 3])
@pytest.mark.parametrize("vector", [False, True])
def test_each_episode_has_its_own_memory_on_several_environments_and_under_a_time_limit(vector, window):
    def make():
        return gym.wrappers.TimeLimit(Recall(3, varies=True), 5)

    envs = gym.vector.SyncVectorEnv([make] * 3) if vector else [make() for _ in range(3)]
    agent = recorded(quantum_lstm(), envs, 60, window=window)
    episodes = episodes_of(agent)
    assert any(steps[-1][0].truncated and len(steps) == 5 for steps in episodes)
    for steps in episodes:
        last = steps[-1][0]
        expected = agent.predict([*(step.observation[-2:] for step, _ in steps), last.next_observation[-2:]])
        found = [*(outputs for _, outputs in steps), agent.learner.outputs([last.next_observation])[0]]
        assert np.array(found) == pytest.approx(expected, abs=1e-5)  # the last is what a cut episode bootstraps from
        assert [step.next_state for step, _ in steps] == list(range(1, len(steps) + 1))


def learner(kind, model=None, engine="fused", device=None, rate=0.03, **options):
    defaults = {
        "DQN": {"batch_size": 16, "exploration": vq.ConstantEpsilon(epsilon=0.5), "gamma": 0.5},
        "PPO": {"rollout": 48, "batch_size": 48, "epochs": 2, "critic_hidden": [4]},
        "REINFORCE": {"batch_episodes": 8, "critic_hidden": [4]},
    }
    agent = getattr(vq, kind)(model or quantum_lstm(), **{"window": 3, "seed": 0} | defaults[kind] | options)
    agent.compile(keras.optimizers.Adam(rate), engine=engine, device=device)
    return agent


@pytest.mark.parametrize(
    ("kind", "options"),
    [("DQN", {}), ("DQN", {"prioritized": True, "n_step": 2, "double": True}), ("PPO", {}), ("REINFORCE", {})],
)
def test_an_agent_learns_to_recall_a_cue(kind, options):
    agent = learner(kind, quantum_lstm(layers=2), **options)
    agent.fit(Recall(), steps=1800, verbose=0)
    assert agent.evaluate(Recall(), 40).mean_return == 1


def test_the_kernel_and_tensorflow_make_the_same_dqn_updates(reference):
    found = []
    for engine in engines("fused", reference):
        agent = learner("DQN", engine=engine, batch_size=4, window=2, target_update=3)
        agent.fit(Recall(4), steps=10, verbose=0)
        found.append(np.concatenate([weight.ravel() for weight in agent.predict(EPISODE)]))
    assert found[0] == pytest.approx(found[1], abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "model", "options"),
    [
        ("DQN", lambda: quantum_lstm(rescale="observed"), {"n_step": 2}),
        ("DQN", quantum_lstm, {"device": lambda: vq.Device("ideal", shots=64), "batch_size": 4}),
        ("PPO", lambda: quantum_lstm(rescale="observed"), {"critic": "circuit", "environments": 3}),
        ("PPO", MODELS["undeclared LSTM"][0], {}),
        ("DQN", lambda: sequential(layers.LSTM(2, dropout=0.3)), {"window": 2, "update_every": 8}),
    ],
)
def test_training_resumes_exactly_from_the_middle_of_an_episode(tmp_path, kind, model, options):
    agent = learner(kind, model(), **{key: value() if callable(value) else value for key, value in options.items()})
    path = tmp_path / "agent.keras"
    save = keras.callbacks.LambdaCallback(on_batch_end=lambda step, logs: agent.steps == 54 and agent.save(path))
    agent.fit(lambda: Recall(7), steps=120, callbacks=[save], verbose=0)
    loaded = vq.load(path)
    loaded.fit(lambda: Recall(7), steps=120 - loaded.steps, verbose=0)
    assert loaded.log["return"] == agent.log["return"]
    assert all(map(np.array_equal, loaded.get_weights(), agent.get_weights()))


def test_windows_follow_the_observed_scale():
    agent = learner("DQN", quantum_lstm(rescale="observed"), warmup=1000)
    agent.fit(Recall(40), steps=300, verbose=0)
    steps = agent.buffer.states[:300, 4:].reshape(300, 3, 3)
    without_cue = steps[np.arange(300) % 40 > 2]
    assert agent.encoding.centre and without_cue[..., 1] == pytest.approx(agent.encoding([[0, 0]])[0, 0], abs=1e-5)
    assert without_cue[..., 0] == pytest.approx(1)


def test_a_recurrent_critic_reads_the_window_from_a_blank_memory():
    critic = keras.Sequential([layers.GRU(2), layers.Dense(1)])
    agent = learner("PPO", critic=critic)
    agent.fit(Recall(9), steps=6, verbose=0)
    rows = agent.buffer.take().observations
    expected = critic(rows[None, -3:, -2:]).numpy()
    assert agent.learner.outputs(rows[-1:], "critic") == pytest.approx(expected, abs=1e-5)


def test_choose_carries_the_memory_in_the_dict_that_it_is_given():
    agent, state = learner("DQN"), {}
    agent.network.head.bias.assign([*-np.median(agent.predict(EPISODE), 0), 0])
    expected = agent.predict(EPISODE).argmax(1).tolist()
    assert [agent.choose(observation, state=state) for observation in EPISODE] == expected
    assert [agent.choose(observation, state={}) for observation in EPISODE] != expected
    assert agent.choose(EPISODE[0], [0, 1], {}) == 1 and agent.choose(EPISODE[0], [1, 0], {}) == 0
    with pytest.raises(ValueError, match="has memory: pass state="):
        agent.choose(EPISODE[0])


def test_choose_carries_the_state_of_a_policy_of_ones_own():
    class Alternating(vq.DQN):
        def policy(self, device=None):
            return lambda observations, masks, states: ([int(not state) for state in states],) * 2

    agent, state = Alternating(vq.MLP.for_env(Recall())), {}
    assert [agent.choose(observation, state=state) for observation in EPISODE[:3]] == [1, 0, 1]


def test_a_subclass_with_outputs_of_its_own_keeps_them_in_play():
    class Contrary(vq.DQN):
        def outputs(self, observations, device=None):
            return -super().outputs(observations, device)

    assert Contrary(quantum_lstm()).predict(EPISODE) == pytest.approx(-vq.DQN(quantum_lstm()).predict(EPISODE))


def test_on_a_device_the_memory_is_noisy_in_training_as_in_play():
    device = vq.Device("valencia", shots=None)
    agent = recorded(quantum_lstm(), Recall(5), 5, device=device)
    observations = [step.observation[-2:] for step in agent._steps]
    by_aer = agent.predict(observations, vq.Device("valencia", shots=None, simulator="aer"))
    assert np.array(agent._seen) == pytest.approx(by_aer, abs=1e-4)
    assert np.abs(by_aer - agent.predict(observations)).max() > 1e-3


def test_episodes_that_share_a_device_keep_their_memories_apart():
    agent = learner("PPO")
    agent.bind(Recall())
    side_by_side = agent.evaluate(lambda: Recall(varies=True), 20, vq.Device("ideal", shots=None, simulator="fused"))
    assert side_by_side.returns == agent.evaluate(Recall(varies=True), 20).returns
    assert side_by_side.noise.changed_share == 0 and side_by_side.to_dict()["policy_shift"] < 1e-5


def test_play_takes_one_circuit_for_each_gate_and_training_a_window_of_them():
    agent = learner("DQN")
    assert agent.cost_of_reading(10).circuits == 40 and agent.learner.circuits_per_sample()[0] == 12


def test_a_policy_with_memory_takes_continuous_actions_and_can_be_sampled():
    env = gym.make("Pendulum-v1", max_episode_steps=10)
    agent = learner("PPO", quantum_lstm(env))
    agent.fit(env, steps=50, verbose=0)
    assert agent.evaluate(env, 1, sample=True).returns != agent.evaluate(env, 1).returns
    assert env.action_space.contains(agent.choose(env.reset(seed=0)[0], state={}))


def test_a_fixed_number_of_steps_still_means_stacked_frames():
    agent = vq.DQN(keras.Sequential([keras.Input((3, 2)), layers.LSTM(2), layers.Dense(2)]))
    agent.bind(gym.wrappers.FrameStackObservation(Recall(), 3))
    assert not agent.has_memory and agent.feature_count == 6


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.lstm = layers.LSTM(2)

    def call(self, inputs):
        return self.lstm(inputs)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: sequential(layers.Bidirectional(layers.LSTM(2))), "Bidirectional cannot be run one step at a time"),
        (lambda: sequential(layers.LSTM(2, go_backwards=True)), "only its recurrent layers may look across steps"),
        (lambda: sequential(layers.Conv1D(2, 2, padding="causal"), layers.GRU(2)), "may look across steps"),
        (lambda: keras.Sequential([keras.Input((4, 2)), layers.LSTM(2)]), r"Input\(\(None, 2\)\)"),
        (Subclassed, r"Input\(\(None, 2\)\)"),
    ],
)
def test_a_model_that_cannot_be_stepped_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        vq.DQN(model()).bind(Recall())


def test_what_needs_one_value_for_each_observation_is_refused_or_left_out(lake, tmp_path):
    agent = learner("DQN", quantum_lstm(lake, encoding="basis"))
    with pytest.raises(ValueError, match="no memory"):
        agent.evaluate(lake, device=vq.Device("ideal"), table=True)
    with pytest.raises(ValueError, match="a recurrent model cannot be exported"):
        vq.export(agent, tmp_path / "out")
    assert q_errors(agent, lake) == {} and policy_picture(agent, lake).axes[0].get_title() == "One greedy episode"


def test_an_evolution_strategy_refuses_a_recurrent_model():
    with pytest.raises(ValueError, match="EvolutionStrategy cannot train a recurrent model"):
        vq.EvolutionStrategy(quantum_lstm())
    with pytest.raises(ValueError, match="cannot train a recurrent model"):
        load_config("cartpole-memory", {"agent.kind": "es"})


def test_the_window_cannot_change():
    agent = learner("DQN")
    with pytest.raises(ValueError, match="window cannot change"):
        agent.window = 5
    assert agent.window == 3


def test_analysis_sees_each_gate_along_an_episode():
    found = vq.analyze(learner("DQN"), samples=20, observations=EPISODE)
    assert list(found.circuits) == ["input_gate", "forget_gate", "candidate", "output_gate"]


def test_keras_fits_a_quantum_lstm_on_sequences():
    model = quantum_lstm(rescale="observed", engine="fused")
    model.compile(keras.optimizers.Adam(0.05), "mse")
    sequences = EPISODE.reshape(3, 3, 2)
    losses = model.fit(sequences, np.cumsum(sequences, 1), epochs=20, verbose=0).history["loss"]
    assert losses[-1] < 0.7 * losses[0] and isinstance(model.recurrent.cell, QuantumLSTMCell)


TINY = {"train.steps": 64, "agent.rollout": 32, "test.episodes": 1, "evaluation": False, "engine": "fused"}


def test_the_frozen_control_trains_only_the_head_also_after_loading(tmp_path):
    run = vq.train("cartpole-memory", out=tmp_path, overrides=TINY | {"model.frozen": True}, verbose=0)
    start = vq.QuantumLSTM.for_env(gym.make("vqdqn/CartPoleNoVelocity-v0"), seed=0)
    trained = vq.load(tmp_path / "model.keras").network
    assert np.array_equal(trained.gates[0].angles, start.gates[0].angles)
    assert not np.array_equal(trained.dense.kernel, start.dense.kernel)
    assert sum(np.size(weight) for weight in trained.trainable_weights) == run.result["classical_parameters"] == 12


def test_the_classical_twin_is_an_lstm_of_the_same_size():
    run = vq.train("cartpole-memory", overrides=TINY | {"classical_twin": True}, verbose=0)
    assert isinstance(run.agent.network, vq.LSTM) and run.agent.has_memory
    assert (run.result["parameters"], run.result["circuit_parameters"], run.result["path"]) == (124, 0, "kernels")


def test_general_settings_and_searches_know_of_memory():
    config = load_config("CartPole-v1", {"model.kind": "recurrent"})
    assert config.agent.kind == "ppo" and {"agent.window", "model.qubits"} <= usual_space(config, []).keys()
    plain = load_config("cartpole")
    assert "window" not in plain.to_table()["agent"] and "agent.window" not in usual_space(plain, [])


def test_the_task_is_cartpole_without_its_velocities():
    hidden, full = gym.make("vqdqn/CartPoleNoVelocity-v0"), gym.make("CartPole-v1")
    assert hidden.reset(seed=0)[0].tolist() == full.reset(seed=0)[0][[0, 2]].tolist()
    (observation, *rest), (whole, *same) = hidden.step(1), full.step(1)
    assert observation.tolist() == whole[[0, 2]].tolist() and rest == same
    assert hidden.observation_space.contains(observation) and hidden.spec.max_episode_steps == 500
