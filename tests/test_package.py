import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from conftest import needs_tfq, python
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime import Session
from qiskit_ibm_runtime.fake_provider import FakeLimaV2

import tfq_vqdqn as vq
from tfq_vqdqn.models.engines import has_tfq

ROOT = Path(__file__).parents[1]
WITHOUT_SETTINGS = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}


def test_imports_point_one_way():
    result = subprocess.run(
        [Path(sys.executable).with_name("lint-imports"), "--no-cache"], cwd=ROOT, capture_output=True
    )
    assert result.returncode == 0, result.stdout.decode()


ADAPTERS = {"keras_internals.py", "aer_internals.py", "optimizer_internals.py", "kernel_cache.py", "backend.py"}
# These have an underscore, but their libraries document them.
DOCUMENTED = {
    *("_replace", "_asdict", "_fields", "_field_defaults", "_exit"),  # the standard library
    *("_build_learning_rate", "_serialize_hyperparameter"),  # for subclasses of Keras's optimizer
    *("_numba_type_", "_print"),
}
# These are private, and have no public equivalent.
TOLERATED = {"_at_fork_reinit", "_max_episode_steps"}
OWN_OBJECTS = {"self", "super()", "cls", "Agent", "agent", "self.agent", "self._agent", "self.model"}
PRIVATE_MODULES = re.compile(r"(tensorflow\.python|(tf_)?keras\.src)\b|.*(^|\.)_[a-zA-Z]")


def private_names_used(tree):
    """Private attributes, whether written out or given to `getattr` and its kin, and private modules of libraries."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            is_private = re.match("_[a-zA-Z]", node.attr)
            if is_private or PRIVATE_MODULES.fullmatch(ast.unparse(node).replace("tf.", "tensorflow.")):
                yield node.attr if is_private else ast.unparse(node)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr", "setattr", "delattr"):
            for name in node.args[1:2]:
                if isinstance(name, ast.Constant) and re.match("_[a-zA-Z]", name.value):
                    yield name.value
        elif isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for path in (prefix + alias.name for alias in node.names):
                if PRIVATE_MODULES.match(path) and not path.startswith("tfq_vqdqn"):
                    yield path


def names_defined(tree):
    """Functions, classes, variables, and attributes that are set on `self`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr


def foreign_private_names(source, inherited=()):
    """What a module uses and does not define. On `self` or an agent it may also use the package's own names."""
    tree = ast.parse(source)
    defined = set(names_defined(tree))
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) in OWN_OBJECTS and node.attr in inherited:
            node.attr = "inherited"
    return set(private_names_used(tree)) - defined - DOCUMENTED


@pytest.mark.parametrize(
    "source",
    [
        "model._layers",
        "self._set_hyper(rate)",
        "getattr(model, '_layers', None)",
        "hasattr(model, '_layers')",
        "import tensorflow.python.eager",
        "from tensorflow.python.framework import ops",
        "from keras import src",
        "from scipy._lib import doccer",
        "from numba.core.caching import _Cache",
        "keras.src.backend.RandomGenerator",
    ],
)
def test_the_check_for_private_names_finds_each_kind_of_use(source):
    assert foreign_private_names(source)


def test_private_names_of_libraries_stay_in_their_adapters():
    sources = {path: path.read_text() for path in (ROOT / "tfq_vqdqn").rglob("*.py") if path.name not in ADAPTERS}
    own = {name for source in sources.values() for name in names_defined(ast.parse(source))}
    found = [(path.name, name) for path, source in sources.items() for name in foreign_private_names(source, own)]
    assert [(file, name) for file, name in found if name not in TOLERATED] == []


def test_the_private_names_that_the_adapters_use_are_still_there():
    keras, optimizer = vq.keras, vq.keras.optimizers.Adam(amsgrad=True)
    model = keras.Model(inputs := keras.Input(1), keras.layers.Dense(1)(inputs))
    optimizer.build(model.weights)
    holders = {
        model: "_flatten_layers _nodes_by_depth _callable_losses _losses",
        optimizer: "_learning_rate _index_dict _var_key _use_weight_decay _momentums _velocities _velocity_hats",
        keras.optimizers.legacy.SGD(): "_hyper _create_all_weights",
        keras.callbacks.Callback(): "_implements_train_batch_hooks",
    }
    noise = "_local_quantum_errors _default_quantum_errors _local_readout_errors _default_readout_error"
    for holder, names in [*holders.items(), (NoiseModel(), noise), (Session(FakeLimaV2()), "_backend")]:
        assert [name for name in names.split() if not hasattr(holder, name)] == [], type(holder)


def test_tensorflow_may_be_imported_first():
    code = "import tensorflow, gymnasium, tfq_vqdqn as vq\n"
    code += "print(vq.QNetwork.for_env(gymnasium.make('CartPole-v1'))([[0.0] * 4]).shape)"
    assert python(code, env=WITHOUT_SETTINGS).stdout == "(1, 2)\n"


def test_tf_keras_is_switched_to_keras_2_only_for_tensorflow_quantum():
    result = python("import os, tfq_vqdqn; print('TF_USE_LEGACY_KERAS' in os.environ)", env=WITHOUT_SETTINGS)
    assert result.stdout == f"{has_tfq()}\n"


@needs_tfq
def test_keras_3_gets_one_sentence():
    result = python("import tensorflow as tf; tf.keras.Model; import tfq_vqdqn as vq; vq.MLP", env=WITHOUT_SETTINGS)
    assert "import tfq_vqdqn before" in result.stderr.splitlines()[-1]


def test_a_wheel_has_its_data_files_and_compiles_where_nothing_can_be_cached(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "tfq_vqdqn", source / "tfq_vqdqn", ignore=shutil.ignore_patterns("__pycache__"))
    for path in filter(Path.is_file, ROOT.iterdir()):
        shutil.copy(path, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source],
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
        data = {
            str(path.relative_to(ROOT))
            for suffix in ("toml", "html")
            for path in (ROOT / "tfq_vqdqn").rglob(f"*.{suffix}")
        }
        assert data <= set(wheel.namelist())
    # Files in place of the cache folders stop even root from writing there.
    for blocked in (site / "tfq_vqdqn/rl/buffers/__pycache__", tmp_path / "cache"):
        blocked.touch()
    # A replay buffer has kernels that are quick to compile.
    code = "import numpy as np, tfq_vqdqn as vq\n"
    code += (
        "buffer, state = vq.ReplayBuffer(2, 1, 1, 1, 0), np.zeros(1, 'f'); buffer.add(state, 0, 100.0, 0.0, state)\n"
    )
    code += "print(vq.__file__, buffer.sample().rewards[0])"
    result = python(code, cwd=site, env={**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")})
    assert result.stdout.split() == [str(site / "tfq_vqdqn/__init__.py"), "100.0"], result.stderr
