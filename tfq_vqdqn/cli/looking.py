"""Commands that train nothing: the analysis of a circuit, and the lists of presets and devices."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tfq_vqdqn.cli.arguments import SOURCE_HELP, Assignments, OwnCode, overrides
from tfq_vqdqn.reporting.reports.terminal import print_table

_SIZES = "As 2,4,6. Repeatable."


def analyze(
    source: Annotated[str, Argument(help=f"{SOURCE_HELP} Or a run folder or saved agent.")],
    qubits: Annotated[list[str] | None, Option(metavar="N,N", help=f"Sweep over these. {_SIZES}")] = None,
    layers: Annotated[list[str] | None, Option(metavar="N,N", help=f"Sweep over these. {_SIZES}")] = None,
    samples: Annotated[int, Option(help="Draws of all angles.")] = 5000,
    seed: int = 0,
    out: Annotated[Path, Option(help="Where a sweep writes sweep.csv, .png and .pdf.")] = Path("analysis"),
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    assignments: Assignments = None,
    env: OwnCode = None,
) -> None:
    """Measure a circuit's gradient variance, entanglement and expressibility, and name its idle angles."""
    from tfq_vqdqn.experiments.configs.sources import load_config
    from tfq_vqdqn.experiments.runs import sweep
    from tfq_vqdqn.experiments.runs.folder import is_stored_config
    from tfq_vqdqn.quantum.descriptors import Sampling

    sizes: Any = [[part for text in given or [] for part in text.split(",")] for given in (qubits, layers)]
    asked, path = Sampling(samples=samples, seed=seed), Path(source)
    if is_stored_config(path) or (path.exists() and path.suffix.lower() != ".toml" and not _is_source(source)):
        if qubits or layers or assignments:
            raise ValueError("a stored agent has one circuit: --qubits, --layers and --set need a preset or a config")
        from tfq_vqdqn.experiments.runs.saved import SavedRun
        from tfq_vqdqn.models.analysis import analyze as analyze_agent

        saved = SavedRun(path.parent if is_stored_config(path) else path, env or [])
        found = analyze_agent(saved.agent, samples, seed)
    elif not (qubits or layers):
        found = sweep.analyze_config(load_config(source, overrides(assignments)), asked)[0]
    else:
        from tfq_vqdqn.common.files import write_text
        from tfq_vqdqn.reporting.reports.tables import as_csv

        swept = sweep.analyze_sweep(source, sizes[0], sizes[1], samples, seed, overrides(assignments))
        write_text(out / "sweep.csv", as_csv(swept.table.assign(idle_angles=swept.table["idle_angles"].map(" ".join))))
        swept.draw().write(out / "sweep.png", out / "sweep.pdf")
        print(swept.table.to_json(orient="records", indent=1) if as_json else swept)
        print(f"Drew {out / 'sweep.png'}", file=sys.stderr)
        return
    print(json.dumps(asdict(found), indent=1) if as_json else found)


def _is_source(name: str) -> bool:
    """A preset's name stands for the preset, also beside a folder of that name."""
    from tfq_vqdqn.experiments.configs.preset_files import preset_names

    return name.lower() in preset_names()


def presets(name: Annotated[str | None, Argument(help="Print this preset as TOML.")] = None) -> None:
    """List the presets, or print one."""
    import tomli_w

    from tfq_vqdqn.experiments.configs.preset_files import preset, preset_names

    if name:
        print(tomli_w.dumps(preset(name)), end="")
    else:
        print_table(["preset", "description"], [(name, preset(name)["description"]) for name in preset_names()])


def devices() -> None:
    """List the devices whose noise can be simulated."""
    from tfq_vqdqn.quantum.devices.snapshots import snapshot, snapshot_classes

    rows = [("ideal", "any"), ("uniform", "any"), *((name, snapshot(name).num_qubits) for name in snapshot_classes())]
    print_table(["device", "qubits"], rows)
