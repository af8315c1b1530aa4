"""What a notebook and an editor show."""

import os
import subprocess
import sys

import pytest
from test_package import ROOT

import tfq_vqdqn as vq
from tfq_vqdqn.common.display import Summarised

if sys.version_info < (3, 13):
    pytest.skip("TensorFlow Quantum's environment has no notebook tools", allow_module_level=True)

import nbformat
from nbclient import NotebookClient


def test_the_tutorial_runs_in_a_plain_kernel_and_shows_everything(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), os.pathsep)
    notebook = nbformat.read(ROOT / "examples/tutorial.ipynb", 4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    shown = {cell.source.splitlines()[-1]: cell.outputs for cell in notebook.cells if cell.cell_type == "code"}
    assert [output.text for outputs in shown.values() for output in outputs if output.output_type == "stream"] == []
    assert "image/png" in shown["model.draw()"][0].data
    assert "episodes 100/100" in shown["agent"][0].data["text/plain"]
    assert "runs 20/20" in shown["study"][0].data["text/plain"]
    assert shown["vq.report(study.folder)"][0].data["text/html"].count("<img") == 4
    for last, start in {"model": "QNetwork: ", "agent": "DQN: 28", "study": "Study in", "run": "Trained 28"}.items():
        text = shown[last][-1].data["text/plain"]
        assert text.startswith(start) and len(text) < 500


def test_a_summary_keeps_names_as_text():
    class Named(Summarised):
        def described(self):
            return "<i>", [["<b>"], *[["<u>"]] * 100]

    page = Named()._repr_html_()
    assert not any(tag in page for tag in ("<i>", "<b>", "<u>")) and page.count("&lt;u&gt;") == 30


def test_a_type_checker_knows_every_public_name(tmp_path):
    names = [name for name in vq.__all__ if name not in ("keras", "tf") and getattr(vq, name)]  # those have no types
    lines = [
        "import tfq_vqdqn as vq",
        *(f"reveal_type(vq.{name})" for name in names),
        "vq.train('x', seed='1'); vq.trian",
    ]
    (tmp_path / "use.py").write_text("\n".join(lines))
    result = subprocess.run(
        [sys.executable, "-m", "mypy", tmp_path / "use.py"], cwd=ROOT, capture_output=True, text=True
    )
    assert result.stdout.count("Revealed type") == len(names) > 25 and 'is "Any"' not in result.stdout
    assert '"seed" to "train" has incompatible type' in result.stdout and 'no attribute "trian"' in result.stdout
