import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from conftest import make_agent
from qiskit import qasm2

import tfq_vqdqn as vq

recover = runpy.run_path(str(Path(__file__).parents[1] / "examples/q_values_from_qasm.py"))["recover"]


@pytest.mark.parametrize(("version", "device"), [(2, None), (3, None), (2, "valencia"), (2, "sherbrooke"), (3, "fez")])
@pytest.mark.parametrize("encoding", ["basis", "angle", "amplitude"])
def test_qiskit_alone_recovers_the_q_values(encoding, version, device, tmp_path):
    if encoding == "basis":
        env, observations = gym.make("vqdqn/FrozenLake-v0"), [1, 12]
        options = {"readouts": ["X0", "Y1 Z2", "Z0 Z3", "Z1"], "entanglement": "ring"}
    else:
        env, observations, options = gym.make("CartPole-v1"), [[0.5, -2, 0.1, 1e-7], [0, 0, 0, 0]], {}
    agent = make_agent(env, model={"encoding": encoding, **options})
    agent.set_weights([np.random.default_rng(0).normal(size=weight.shape) for weight in agent.get_weights()])
    vq.export(agent, tmp_path, version, observations, device and vq.Device(device))
    rows = list(recover(tmp_path))
    for key in ["q", "q_from_program"] if version == 3 and not device else ["q"]:
        np.testing.assert_allclose([row[key] for row in rows], agent.predict(observations), atol=1e-5)


def test_idle_qubits_and_tiny_angles_stay_strict_qasm(lake):
    model = vq.QNetwork.for_env(lake, init_spread=1e-9, qubits=5)
    circuit = qasm2.loads(model.to_qasm(12), strict=True)
    assert (circuit.num_qubits, circuit.count_ops()["measure"], circuit.count_ops()["cx"]) == (5, 5, 8)


def test_an_export_replaces_an_earlier_one_and_nothing_else(lake, tmp_path):
    agent = make_agent(lake)
    vq.export(agent, tmp_path / "qasm")
    assert len(list(recover(tmp_path / "qasm"))) == 16
    (tmp_path / "qasm/mine.qasm").write_text("mine")
    vq.export(agent, tmp_path / "qasm", observations=[3])
    assert sorted(path.name for path in (tmp_path / "qasm").iterdir()) == [
        "mine.qasm",
        "observation-0.qasm",
        "readout.json",
    ]
    with pytest.raises(ValueError, match="other files"):
        vq.export(agent, tmp_path)


def test_what_cannot_be_exported_is_named(lake, tmp_path):
    with pytest.raises(ValueError, match="measurement setting"):
        vq.QNetwork.for_env(lake, readouts=["X0", "Z0", "Z1", "Z2"]).to_qasm(0)
    with pytest.raises(ValueError, match="MLP"):
        vq.export(vq.DQN(vq.MLP.for_env(lake)), tmp_path)
    with pytest.raises(ValueError, match="name some"):
        vq.export(make_agent(gym.make("CartPole-v1")), tmp_path)
