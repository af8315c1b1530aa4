import json

import pytest
from conftest import python, vqdqn

from tfq_vqdqn.models.engines import has_tfq


def test_train_evaluate_export_report(tmp_path):
    (tmp_path / "corridor.py").write_text(
        "from tfq_vqdqn.rl.envs.radio import CognitiveRadio\nclass Corridor(CognitiveRadio): ...\n"
    )
    trained = vqdqn(
        "train", "corridor:Corridor", "--set", "train.episodes=100", "--set", "env.options.max_steps=1", cwd=tmp_path
    )
    assert trained.returncode == 0, trained.stderr
    assert ("--engine fused" in trained.stderr) == has_tfq()
    run = "runs/corridor-corridor-seed-0"

    evaluated = vqdqn(
        "evaluate",
        run,
        "--env",
        "corridor:Corridor",
        "--device",
        "Valencia",
        "--readout",
        0.1,
        "--shots",
        64,
        "--shots",
        0,
        "--json",
        cwd=tmp_path,
    )
    result = json.loads(evaluated.stdout)
    assert [(entry["device"], entry["shots"]) for entry in result["devices"]] == [
        (device, shots) for device in ("valencia", "uniform, readout 0.1") for shots in (64, None)
    ]
    assert result["noiseless"]["mean_return"] == 1 and (tmp_path / run / "noise.png").exists()
    assert "16 OpenQASM 2" in vqdqn("export", run, cwd=tmp_path).stdout
    assert "index.html" in vqdqn("report", run, cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--help"], "Commands"),
        (["presets"], "paper-radio-5"),
        (["presets", "radio-5"], "channels = 5"),
        (["devices"], "valencia"),
        (["train", "frozen-lak"], "did you mean 'frozen-lake'"),
        (["train", "frozen-lake", "--set", "agent.gama=1"], "did you mean 'gamma'"),
        (["train", "Pendulum-v1", "--set", "agent.kind=dqn"], "agent.kind=ppo"),
        (["evaluate", "."], "not a run folder"),
        (["study", "missing.toml", "--out", "study"], "no file"),
    ],
)
def test_help_and_errors_come_without_tensorflow(arguments, expected, tmp_path):
    code = f"import sys; sys.modules['tensorflow'] = None; sys.argv[1:] = {arguments}\n"
    code += "from tfq_vqdqn.cli.__main__ import main; main()"
    result = python(code, cwd=tmp_path)
    assert expected in result.stdout + result.stderr and "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())
