import ast
import os
import re
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from conftest import python

ROOT = Path(__file__).parents[1]
LAYERS = [
    "envs",
    "observations",
    "circuits",
    "simulator",
    "devices",
    "models",
    "engines",
    "callbacks",
    "evaluation",
    "agents",
    "pictures",
    "experiments",
    "reports",
    "cli",
]
HOMES = {"qiskit": "devices", "tensorflow": "models", "tf_keras": "models", "numba": "simulator"}
WITHOUT_SETTINGS = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}


def test_imports_point_one_way():
    for path in (ROOT / "tfq_vqdqn").rglob("*.py"):
        layer = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            modules = (
                [node.module]
                if isinstance(node, ast.ImportFrom)
                else [a.name for a in node.names]
                if isinstance(node, ast.Import)
                else []
            )
            for package, inner, *_ in (f"{module}.".split(".") for module in modules):
                assert all(layer == home for library, home in HOMES.items() if package.startswith(library)), path
                if package == "tfq_vqdqn" and inner in LAYERS:
                    assert LAYERS.index(inner) <= LAYERS.index(layer), path


def test_tensorflow_may_be_imported_first():
    code = "import tensorflow, gymnasium, tfq_vqdqn as vq\n"
    code += "print(vq.QNetwork.for_env(gymnasium.make('CartPole-v1'))([[0.0] * 4]).shape)"
    assert python(code, env=WITHOUT_SETTINGS).stdout == "(1, 2)\n"


def test_keras_3_gets_one_sentence():
    result = python("import tensorflow as tf; tf.keras.Model; import tfq_vqdqn as vq; vq.DQN", env=WITHOUT_SETTINGS)
    assert "import tfq_vqdqn before" in result.stderr.splitlines()[-1]


def test_a_wheel_trains_where_nothing_can_be_cached(tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "runs", "studies", "build", "*.egg-info")
    )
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
    for blocked in (site / "tfq_vqdqn/engines/__pycache__", tmp_path / "cache"):
        blocked.touch()
    code = "import tfq_vqdqn as vq\n"
    code += "print(vq.__file__, vq.train('radio-2', engine='fused', verbose=0).result['mean_return'])"
    result = python(code, cwd=site, env={**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")})
    assert result.stdout.split() == [str(site / "tfq_vqdqn/__init__.py"), "100.0"], result.stderr


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("frozen_lake", 0.949),
        ("cognitive_radio", 100),
        ("qasm_and_noise", 0.949),
        ("cartpole", 400),
        ("custom_circuit", 100),
        ("hybrid_model", 100),
    ],
)
def test_examples(name, least, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / f"examples/{name}.py"))
    assert float(re.search(r"greedy return: (\S+)", capsys.readouterr().out)[1]) >= least


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/noise.md"])
def test_the_code_in_the_docs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
