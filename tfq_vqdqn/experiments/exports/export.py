"""Writes a trained circuit as OpenQASM, with a JSON file that turns measured bits into Q-values."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy

from tfq_vqdqn.common.files import is_empty, write_text
from tfq_vqdqn.experiments.exports.exportable import Exportable, Part
from tfq_vqdqn.experiments.exports.graph import GRAPH_FORMULA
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
    "With a `policy`, the outputs are not Q-values. For Discrete actions, or each part of `sizes`, the probabilities "
    "are softmax(inverse_temperature * outputs). For a Box, u is normal with those means and log_std, and the action "
    "is low + (u + 1) (high - low) / 2, or origin + u where a bound is missing (a null origin is 0), "
    "clipped to the bounds, and rounded for an integer dtype. A policy with neither inverse_temperature nor log_std "
    "is deterministic: it takes the largest output, or the outputs as u. With `squash`, tanh(u) stands for u."
)


def export(
    agent: Any,
    out: str | Path,
    version: int = 2,
    observations: Sequence[Any] | None = None,
    device: "Device | None" = None,
) -> Path:
    """Writes a model's circuits as OpenQASM, and a JSON file that turns their measured bits into its outputs.

        vq.export(agent, "qasm")
        vq.export(agent, "qasm-valencia", observations=[0, 12], device=vq.Device("valencia"))

    Args:
        agent: An agent or a built-in model. For a model that is more than one circuit between Dense layers, the JSON
            has an entry in `parts` for each call of a circuit, and a `graph` of the layers that join them.
        out: A folder that is new, empty or an earlier export, which is replaced.
        version: Of OpenQASM: 2 or 3. Version 3 also writes one program for all observations.
        observations: Those for which to write a circuit; by default, every discrete state.
        device: Circuits are written as transpiled for this device.

    Returns:
        The path of the JSON file.

    Raises:
        ValueError: If the model has no circuit, or has too many observations to list and none are named.
    """
    model, out = Exportable.of(agent), Path(out)
    encoding = model.encoding
    if observations is not None:
        rows = encoding.layout.rows(observations)
    elif 0 < encoding.layout.state_count <= MAX_STATES:
        rows = encoding.all_rows()
    elif version == 3 and not device:
        rows = np.zeros((0, encoding.layout.width))
    else:
        raise ValueError(f"there are over {MAX_STATES} possible observations: name some, or use OpenQASM 3")

    texts: dict[str, str] = {}
    parts, unit = [], getattr(agent, "reward_unit", 1)
    for number, (part, inputs) in enumerate(zip(model.parts, model.circuit_inputs(rows), strict=True)):
        prefix = "" if model.is_chain else f"circuit-{number}-"
        files, description = _circuit_files(part, prefix, rows, inputs, version, device)
        parts.append(part.classical_parts(unit if model.is_chain else 1) | description)
        texts |= files

    if model.is_chain:
        structure = parts[0]
    else:
        features = encoding(rows).tolist() if len(rows) else []
        structure = {"graph": model.graph and model.graph.as_config(unit), "features": features, "parts": parts}

    statistics = getattr(agent, "statistics", {})
    readout = {
        "formula": _FORMULA if model.is_chain else f"{GRAPH_FORMULA} {_FORMULA}",
        "qasm_version": version,
        "encoding": (encoding.with_scale(encoding.scale) if encoding.takes_scale else encoding).get_config(),
        "normalization": {key: value.tolist() for key, value in statistics.items() if key.startswith("observation")},
        "policy": agent.describe_policy() if hasattr(agent, "describe_policy") else None,
        **structure,
    }
    stale = _earlier_files(out) - texts.keys()
    for name, text in {READOUT: as_json(readout), **texts}.items():
        write_text(out / name, text)
    for name in stale:
        (out / name).unlink()
    return out / READOUT


def _circuit_files(
    part: Part, prefix: str, rows: np.ndarray, inputs: np.ndarray, version: int, device: "Device | None"
) -> tuple[dict[str, str], dict[str, Any]]:
    """One circuit's texts by their files' names, and the entries of the JSON that describe them."""
    layer, circuit = part.quantum, part.quantum.variational
    settings = range(len(circuit.settings))
    suffixes = [f"-setting-{setting}.qasm" if len(settings) > 1 else ".qasm" for setting in settings]
    runner = device and device.runner(circuit)
    texts, entries, names = {}, [], input_names("x", circuit.feature_count)
    for stem, row, features in zip(input_names(f"{prefix}observation-", len(rows)), rows, inputs, strict=True):
        files = [stem + suffix for suffix in suffixes]
        for setting, name in enumerate(files):
            if runner:
                from tfq_vqdqn.quantum.devices.transpiled_qasm import transpiled_qasm

                angles = layer.step_angles(features[None]).numpy()[0]
                texts[name] = transpiled_qasm(runner.circuits[setting], angles, version)
            else:
                texts[name] = layer.to_qasm(features, version, setting)
        named_inputs = dict(zip(names, features.tolist(), strict=True))
        entries.append({"observation": row.tolist(), "files": files, "inputs": named_inputs})
        if circuit.readout_sums:
            entries[-1]["settings"] = part.terms(features.tolist())
    programs = [f"{prefix}program{suffix}" for suffix in suffixes] if version == 3 and not device else []
    texts |= {name: layer.to_qasm(None, 3, setting) for setting, name in enumerate(programs)}
    return texts, {
        "settings": part.terms(sympy.symbols(names)),
        "device": device and runner and {"name": device.name, **asdict(runner.placement)},
        "programs": programs,
        "circuits": entries,
    }


def _earlier_files(out: Path) -> set[str]:
    if is_empty(out):
        return set()
    if not (out / READOUT).exists():
        raise ValueError(f"{out} holds other files than an export: choose another folder")
    earlier = read_json(out / READOUT)
    listed: set[str] = set()
    for part in earlier.get("parts", [earlier]):
        listed.update(part["programs"], *(entry["files"] for entry in part["circuits"]))
    return listed & {path.name for path in out.glob("*.qasm")}
