"""Writes a trained circuit as OpenQASM, with a JSON file that turns measured bits into Q-values."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy

from tfq_vqdqn.common.files import is_empty, write_text
from tfq_vqdqn.experiments.exports.exportable import Exportable
from tfq_vqdqn.experiments.runs.folder import as_json, read_json
from tfq_vqdqn.quantum.circuits.qasm import input_names

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device

READOUT = "readout.json"
MAX_STATES = 4096
_FORMULA = (
    "Q[a] = bias[a] + scale[a] * sum over settings s, and their terms with action a, of coefficient * the mean "
    "over shots of files[s] of (-1) ** (the sum of c[b] for b in bits). In Qiskit's counts, c[0] is rightmost. "
    "A coefficient that depends on the inputs is a formula, and each circuit then has `settings` with its values. "
    "Any layers in `before` turn the encoded observation into the circuit's inputs, and those in `after` "
    "turn Q as above into the model's outputs; each gives activation(x @ kernel + bias). "
    "With a `policy`, the outputs are not Q-values. For Discrete actions, or each part of `sizes`, the chances are "
    "softmax(inverse_temperature * outputs). For a Box, u is normal with those means and log_std, and the action is "
    "low + (u + 1) (high - low) / 2, or u where a bound is missing, clipped to the bounds."
)


def export(
    agent: Any,
    out: str | Path,
    version: int = 2,
    observations: Sequence[Any] | None = None,
    device: "Device | None" = None,
) -> Path:
    """Writes a circuit for each observation (by default, every discrete state), and returns the JSON's path.

    Version 3 also writes one program for all observations. With `device`, circuits are written as transpiled
    for it. `out` must be new, empty or an earlier export, which is replaced.
    """
    model, out = Exportable.of(agent), Path(out)
    encoding, circuit = model.encoding, model.quantum.variational
    if observations is not None:
        rows = encoding.layout.rows(observations)
    elif 0 < encoding.layout.state_count <= MAX_STATES:
        rows = encoding.all_rows()
    elif version == 3 and not device:
        rows = np.zeros((0, encoding.layout.width))
    else:
        raise ValueError(f"there are over {MAX_STATES} possible observations: name some, or use OpenQASM 3")

    settings = range(len(circuit.settings))
    suffixes = [f"-setting-{setting}.qasm" if len(settings) > 1 else ".qasm" for setting in settings]
    runner = device and device.runner(circuit)
    texts, entries, names = {}, [], input_names("x", circuit.feature_count)
    for stem, row, features in zip(
        input_names("observation-", len(rows)), rows, model.circuit_inputs(rows), strict=True
    ):
        for setting, suffix in enumerate(suffixes):
            if runner:
                from tfq_vqdqn.quantum.devices.transpiled_qasm import transpiled_qasm

                angles = model.quantum.step_angles(features[None]).numpy()[0]
                texts[stem + suffix] = transpiled_qasm(runner.circuits[setting], angles, version)
            else:
                texts[stem + suffix] = model.quantum.to_qasm(features, version, setting)
        inputs = dict(zip(names, features.tolist(), strict=True))
        entries.append({"observation": row.tolist(), "files": [stem + suffix for suffix in suffixes], "inputs": inputs})
        if circuit.readout_sums:
            entries[-1]["settings"] = model.terms(features.tolist())
    programs = [f"program{suffix}" for suffix in suffixes] if version == 3 and not device else []
    texts |= {name: model.quantum.to_qasm(None, 3, setting) for setting, name in enumerate(programs)}

    statistics = getattr(agent, "statistics", {})
    readout = {
        "formula": _FORMULA,
        "qasm_version": version,
        **model.classical_parts(getattr(agent, "reward_unit", 1)),
        "settings": model.terms(sympy.symbols(names)),
        "device": device and runner and {"name": device.name, **asdict(runner.placement)},
        "encoding": (encoding.with_scale(encoding.scale) if encoding.takes_scale else encoding).get_config(),
        "normalization": {key: value.tolist() for key, value in statistics.items() if key.startswith("observation")},
        "policy": agent.describe_policy() if hasattr(agent, "describe_policy") else None,
        "programs": programs,
        "circuits": entries,
    }
    stale = _earlier_files(out) - texts.keys()
    for name, text in {READOUT: as_json(readout), **texts}.items():
        write_text(out / name, text)
    for name in stale:
        (out / name).unlink()
    return out / READOUT


def _earlier_files(out: Path) -> set[str]:
    if is_empty(out):
        return set()
    if not (out / READOUT).exists():
        raise ValueError(f"{out} holds other files than an export: choose another folder")
    earlier = read_json(out / READOUT)
    listed = {*earlier["programs"], *(name for entry in earlier["circuits"] for name in entry["files"])}
    return listed & {path.name for path in out.glob("*.qasm")}
