"""Nothing that a file says leads to an import, or runs as code."""

import copy
import json
import random
import sys
import zipfile

import cirq
import gymnasium as gym
import numpy as np
import pytest
import sympy

import tfq_vqdqn as vq
from tfq_vqdqn.models.safe_config import rebuild

keras = vq.keras
PLANTED = "planted_module"
CODE = f"__import__('{PLANTED}')"
OURS = "tfq_vqdqn>CircuitLayer"
HOSTILE_VALUES = [
    PLANTED,
    CODE,
    None,
    f"keras.{PLANTED}",
    "function",
    "deserialize",
    OURS,
    "Dense",
    {"module": PLANTED, "class_name": "Dense", "config": {"units": 1}},
    {"module": PLANTED, "class_name": OURS, "registered_name": None, "config": {}},
    {"module": PLANTED, "class_name": "function", "config": "relu", "registered_name": "relu"},
    {"module": PLANTED, "class_name": "function", "config": "other", "registered_name": OURS},
    {"module": PLANTED, "class_name": "__tuple__", "config": {}},
    {"module": PLANTED, "class_name": "__typespec__", "spec_name": "Spec", "registered_name": None, "config": []},
    {"cirq_type": "VAL", "key": 7, "val": CODE},
    {"cirq_type": "sympy.Symbol", "name": CODE},
    {"cirq_type": "sympy.Add", "args": [{"name": CODE}, {"cirq_type": "VAL", "key": 8, "val": CODE}]},
]


@pytest.fixture
def imports(monkeypatch):
    """The names of all planted modules that anything tries to import."""
    seen = []

    class Watcher:
        @staticmethod
        def find_spec(name, path=None, target=None):
            if PLANTED in name:
                seen.append(name)

    monkeypatch.setattr(sys, "meta_path", [Watcher, *sys.meta_path])
    return seen


def circuit_layer(**options):
    x, w, q = sympy.Symbol("x"), sympy.Symbol("w"), cirq.LineQubit(0)
    circuit = cirq.Circuit(cirq.rx(sympy.atan(x * w))(q), cirq.Y(q) ** (w + 0.5))
    return vq.CircuitLayer(circuit, ["w * Z0", "X0"], [x], engine="fused", seed=0, **options)


def config_of(thing):
    return json.loads(json.dumps(keras.saving.serialize_keras_object(thing)))


def functional_model():
    inputs = keras.Input(4)
    hidden = keras.layers.Dense(2, "tanh", kernel_regularizer="l2", kernel_constraint="non_neg")(inputs)
    return keras.Model(inputs, keras.layers.Dense(2)(hidden[:, ::-1] * 2.0))


def places_in(value):
    """Each (container, key), at any depth."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places_in(value[key])


def mutated(config, generator):
    """With hostile values in a few places. Text that holds JSON is changed inside, and names are preferred."""
    config = copy.deepcopy(config)
    for _ in range(generator.randint(1, 2)):
        places = list(places_in(config))
        naming = [place for place in places if place[1] in ("module", "class_name", "registered_name", "circuit")]
        container, key = generator.choice(naming if naming and generator.random() < 0.5 else places)
        if isinstance(container[key], str) and container[key].startswith("{"):
            container[key] = json.dumps(mutated(json.loads(container[key]), generator))
        else:
            container[key] = copy.deepcopy(generator.choice(HOSTILE_VALUES))
    return config


def test_the_watcher_sees_what_keras_itself_would_import(imports):
    with pytest.raises(TypeError):
        keras.saving.deserialize_keras_object({"module": PLANTED, "class_name": "Dense", "config": {}})
    assert imports == [PLANTED]


@pytest.mark.parametrize(
    ("make", "trials"),
    [
        (lambda: keras.Sequential([keras.layers.TimeDistributed(keras.layers.Dense(2, "relu"))]), 150),
        (lambda: circuit_layer(device=vq.Device.ideal(None)), 60),
        (lambda: vq.MLP.for_env(gym.make("CartPole-v1"), hidden=[]), 40),
        (lambda: keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.1, 10)), 100),
        (keras.losses.Huber, 50),
    ],
    ids=["sequential", "circuit", "built-in", "optimizer", "loss"],
)
def test_no_mutation_of_a_config_imports_anything(make, trials, imports):
    config, generator, refusals = config_of(make()), random.Random(0), 0
    for _ in range(trials):
        try:
            rebuild(mutated(config, generator))
        except ValueError:
            refusals += 1
    assert imports == []
    assert refusals > trials / 4


def test_no_text_in_a_stored_circuit_is_evaluated(imports):
    config, generator = config_of(circuit_layer()), random.Random(0)
    circuit, refusals = json.loads(config["config"]["circuit"]), 0
    for _ in range(300):
        config["config"]["circuit"] = json.dumps(mutated(circuit, generator))
        try:
            rebuild(config)
        except ValueError:
            refusals += 1
    assert imports == []
    assert refusals > 150


def test_no_entry_of_a_functional_model_can_name_a_module(imports):
    config = config_of(functional_model())
    entries = [container for container, key in places_in(config) if key == "module"]
    assert len(entries) > 10
    for entry in entries:
        original = dict(entry)
        for changes in ({}, {"registered_name": OURS}, {"class_name": OURS, "registered_name": None}):
            entry.update(module=PLANTED, **changes)
            with pytest.raises(ValueError):  # the cause differs from one entry to the next
                rebuild(config)
        entry.update(original)
    assert imports == []


def test_an_edited_agent_file_does_not_import_a_module_beside_it(tmp_path, imports, monkeypatch):
    agent = vq.DQN(vq.MLP.for_env(gym.make("CartPole-v1"), hidden=[2], seed=0))
    agent.compile("adam", "huber")
    agent.save(tmp_path / "agent.keras")
    (tmp_path / f"{PLANTED}.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with zipfile.ZipFile(tmp_path / "agent.keras") as file:
        members = {name: file.read(name) for name in file.namelist()}
    config = json.loads(members["config.json"])
    config.update(module=PLANTED, class_name=config["registered_name"], registered_name=None)
    with zipfile.ZipFile(tmp_path / "edited.keras", "w") as file:
        for name, content in (members | {"config.json": json.dumps(config)}).items():
            file.writestr(name, content)
    assert isinstance(vq.load(tmp_path / "edited.keras").network, vq.MLP)
    assert imports == []


def test_no_mutation_of_an_agents_header_imports_anything(tmp_path, imports):
    agent = vq.DQN(vq.MLP.for_env(gym.make("CartPole-v1"), hidden=[], seed=0))
    agent.compile(keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 10)), loss=keras.losses.Huber())
    agent.save(tmp_path / "agent.keras")
    with zipfile.ZipFile(tmp_path / "agent.keras") as file:
        members = {name: file.read(name) for name in file.namelist()}
    header, generator, refusals = json.loads(members["agent.json"]), random.Random(0), 0
    for _ in range(60):
        with zipfile.ZipFile(tmp_path / "edited.keras", "w") as file:
            for name, content in (members | {"agent.json": json.dumps(mutated(header, generator))}).items():
                file.writestr(name, content)
        try:
            vq.load(tmp_path / "edited.keras")
        except ValueError:
            refusals += 1
    assert imports == []
    assert refusals > 20


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"class_name": "Lambda", "config": {}}, "is code"),
        ({"class_name": "TFOpLambda", "config": {"function": "io.write_file"}}, "is code"),
        ({"class_name": "ClassMethod", "config": {"cls_symbol": "io.gfile", "method_name": "remove"}}, "not part"),
        ({"class_name": "TensorFlowOpLayer", "config": {"node_def": {"op": "WriteFile"}}}, "not part"),
        (
            {"module": "keras.layers", "class_name": "StringLookup", "config": {"vocabulary": "words.txt"}},
            "cannot hold",
        ),
        ({"class_name": "IntegerLookup", "config": {"vocabulary": "numbers.txt"}}, "cannot hold"),
        ({"class_name": "Activation", "config": {"activation": "deserialize"}}, "not part"),
        ({"class_name": "Add", "config": {}, "inbound_nodes": [["_COMPOSITE_TYPE", "{}"]]}, "cannot hold"),
    ],
    ids=lambda value: value["class_name"] if isinstance(value, dict) else "",
)
def test_layers_that_run_code_or_open_files_are_refused(entry, cause):
    with pytest.raises(ValueError, match=cause):
        rebuild({"module": "keras", "class_name": "Sequential", "config": {"name": "model", "layers": [entry]}})


def test_a_bare_name_must_be_that_of_a_loss():
    assert rebuild("mean_absolute_error") is keras.losses.mean_absolute_error
    with pytest.raises(ValueError, match="not part of Keras"):
        rebuild("deserialize")


def test_ordinary_layers_are_rebuilt_with_the_same_outputs():
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input(4),
            layers.Reshape((4, 1)),
            layers.Bidirectional(layers.GRU(2, return_sequences=True, unroll=True)),
            layers.Conv1D(2, 2, activation=layers.LeakyReLU(0.1)),
            layers.LayerNormalization(),
            layers.Flatten(),
            functional_head := keras.Model(inputs := keras.Input(6), layers.Dense(2, "gelu")(inputs) * 2.0),
        ]
    )
    functional_head.compile("adam", "mse", metrics=[keras.metrics.MeanAbsoluteError()])
    twin, x = rebuild(config_of(model)), np.arange(8, dtype=np.float32).reshape(2, 4)
    twin.set_weights(model.get_weights())
    np.testing.assert_array_equal(twin(x), model(x))


def test_a_users_class_may_share_its_name_with_ours():
    class CircuitLayer(keras.layers.Layer):
        pass

    config = config_of(keras.Sequential([keras.layers.TimeDistributed(CircuitLayer())]))
    with keras.saving.custom_object_scope({"CircuitLayer": CircuitLayer}):
        assert type(rebuild(config).layers[0].layer) is CircuitLayer
