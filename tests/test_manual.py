"""The code in the manual and the examples runs, and the manual's links lead somewhere."""

import importlib
import re
import runpy
import shlex
from pathlib import Path

import pytest

from tfq_vqdqn.cli.__main__ import app

ROOT = Path(__file__).parents[1]
HOW_TO = sorted((ROOT / "docs/how-to").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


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


def name_of(page):
    return str(page.relative_to(ROOT))


RUNNABLE = [
    *HOW_TO,
    *(ROOT / name for name in ("README.md", "docs/guide.md", "docs/algorithms.md", "docs/analysis.md")),
]


@pytest.mark.parametrize("page", RUNNABLE, ids=name_of)
def test_a_pages_code_runs(page, here, tmp_path, monkeypatch):
    """A block that starts with a file's name as a comment is saved as that file. Commands run only on how-to pages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    blocks, names = re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL), {"__name__": "manual"}
    assert "python" in dict(blocks)
    for language, text in blocks:
        if file := re.match(r"# (\w+\.\w+)\n", text):
            Path(file[1]).write_text(text)
            importlib.invalidate_caches()
        elif language == "python":
            exec(text, names)
        elif language == "sh" and page in HOW_TO:
            for program, *arguments in (shlex.split(line, comments=True) for line in text.splitlines()):
                assert program == "vqdqn" and not app(arguments, standalone_mode=False)


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_pages_links_lead_to_files_and_headings_that_exist(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_in(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []
