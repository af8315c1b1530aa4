import io
import json
import zipfile

import numpy as np
import pytest
from conftest import ZIP_SEEKS_WRONGLY, flat, make_agent, python

import tfq_vqdqn as vq
from tfq_vqdqn.models.backend import keras


@pytest.fixture
def saved(lake, tmp_path):
    agent = make_agent(lake)
    agent.fit(lake, episodes=3, verbose=0)
    agent.save(tmp_path / "agent.keras")
    return tmp_path / "agent.keras"


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as file:
        members = {name: file.read(name) for name in file.namelist()}
    with zipfile.ZipFile(path, "w") as file:
        for name, content in {**members, member: change(members[member])}.items():
            file.writestr(name, content)


@pytest.mark.parametrize(
    ("engine", "optimizer"),
    [
        ("fused", lambda: keras.optimizers.legacy.RMSprop(0.01, momentum=0.5)),
        pytest.param("tfq", vq.RMSprop, marks=pytest.mark.tfq),
        ("fused", lambda: keras.optimizers.Adam(keras.optimizers.schedules.ExponentialDecay(0.05, 10, 0.5))),
    ],
)
def test_a_loaded_agent_continues_exactly(lake, tmp_path, engine, optimizer):
    agent = make_agent(
        lake, engine, optimizer=optimizer(), compiled={"loss": keras.losses.Huber(0.1), "learning_rates": {"bias": 0.1}}
    )
    agent.fit(lake, episodes=4, verbose=0)
    agent.save(tmp_path / "agent.keras")
    loaded = vq.load(tmp_path / "agent.keras")
    for twin in (agent, loaded):
        twin.fit(lake, episodes=4, verbose=0)
    assert (flat(loaded.get_weights()) == flat(agent.get_weights())).all()
    np.testing.assert_equal(loaded.log, agent.log)


def test_a_new_process_has_the_values_and_optimizer_state_of_the_agent_that_was_saved(lake, tmp_path):
    agent = make_agent(lake)
    agent.fit(lake, episodes=3, verbose=0)
    agent.save(path := tmp_path / "agent.keras")
    code = f"import tfq_vqdqn as vq; a = vq.load({str(path)!r})\n"
    result = python(code + "print(a.predict([3]).tolist(), a.optimizer.variables[1].numpy().tolist())")
    assert (result.stdout.strip(), result.stderr) == (
        f"{agent.predict([3]).tolist()} {agent.optimizer.variables[1].numpy().tolist()}",
        "",
    )


@pytest.mark.skipif(ZIP_SEEKS_WRONGLY, reason="this Python's zipfile misleads Keras")
def test_keras_opens_the_network_in_an_agent_file(saved):
    np.testing.assert_allclose(
        keras.models.load_model(saved)(np.arange(16)), vq.load(saved).predict(range(16)), atol=1e-5
    )


def test_damaged_foreign_and_newer_files_are_named(saved, lake, tmp_path):
    whole, other = saved.read_bytes(), tmp_path / "other.keras"
    for content in (b"", b"hello", whole[: len(whole) // 2], whole[:-3000] + bytes(100) + whole[-2900:]):
        other.write_bytes(content)
        with pytest.raises(ValueError, match="truncated, damaged, or not a saved agent"):
            vq.load(other)
    vq.QNetwork.for_env(lake).save(other)
    with pytest.raises(ValueError, match="load_model"):
        vq.load(other)
    rewrite(saved, "agent.json", lambda text: json.dumps({**json.loads(text), "format": 99}))
    with pytest.raises(ValueError, match="newer"):
        vq.load(saved)


@pytest.mark.parametrize("offset", [512, 4096])
def test_a_file_opens_where_its_weights_happen_to_lie_at_an_offset_that_hdf5_searches(saved, offset):
    expected = vq.load(saved).predict([3])
    with zipfile.ZipFile(saved) as file:
        members = {name: file.read(name) for name in sorted(file.namelist(), key=lambda name: ".h5" not in name)}
    with zipfile.ZipFile(saved, "w") as file:
        file.writestr("pad", bytes(offset - 2 * 30 - len("pad" + "model.weights.h5")))  # a zip's headers take 30 bytes
        for name, content in members.items():
            file.writestr(name, content)
    assert saved.read_bytes().index(b"\x89HDF") == offset
    assert (vq.load(saved).predict([3]) == expected).all()


def test_loading_builds_only_known_things(saved):
    whole, pickled = saved.read_bytes(), io.BytesIO()
    np.savez(pickled, entry=np.array([{}], object))
    changes = [
        ("agent.npz", lambda _: pickled.getvalue(), "allow_pickle"),
        (
            "config.json",
            lambda _: json.dumps({"module": "collections", "class_name": "Counter", "config": {}}),
            "not part of Keras",
        ),
        ("config.json", lambda _: json.dumps({"module": "keras.layers", "class_name": "Lambda", "config": {}}), "code"),
        ("config.json", lambda text: text.replace(b"GridQubit", b"SympyCondition"), "may not contain"),
    ]
    for member, change, cause in changes:
        saved.write_bytes(whole)
        rewrite(saved, member, change)
        with pytest.raises(ValueError, match=cause):
            vq.load(saved)


@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
def test_a_save_that_fails_leaves_the_earlier_file(saved, lake):
    whole = saved.read_bytes()
    agent = vq.DQN(keras.Sequential([keras.Input(16), keras.layers.Dense(4), keras.layers.Lambda(lambda x: x)]))
    with pytest.raises(ValueError, match="Lambda"):
        agent.save(saved)
    assert saved.read_bytes() == whole and list(saved.parent.iterdir()) == [saved]


def test_own_objects_are_asked_for_by_name(lake, tmp_path):
    def quartic(targets, values):
        return (targets - values) ** 4

    inputs = keras.Input(16)
    agent = vq.DQN(keras.Model(inputs, keras.layers.Dense(4)(inputs)[:, ::-1] * 2.0))
    agent.compile(loss=quartic)
    agent.bind(lake)
    agent.save(path := tmp_path / "own.keras")
    with pytest.raises(ValueError, match="custom_objects"):
        vq.load(path)
    assert vq.load(path, custom_objects={"quartic": quartic}).learner.settings.loss is quartic
    assert (vq.load(path, compile=False).predict([2]) == agent.predict([2])).all()
