"""The analysis of a config's circuit, or a function's, over numbers of qubits and layers."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfq_vqdqn.common.display import Rows, Summarised
from tfq_vqdqn.common.figure import Figure
from tfq_vqdqn.common.settings import Count, Settings
from tfq_vqdqn.experiments.configs.environments import make_env
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.configs.sources import load_config
from tfq_vqdqn.models.plans import plan_model
from tfq_vqdqn.quantum.descriptors import QUANTITIES, Analysis, Sampling, describe
from tfq_vqdqn.quantum.simulator.statevector import StateVector
from tfq_vqdqn.reporting.pictures.analysis import sweep_picture


class _Sizes(Settings):
    qubits: list[Count]
    layers: list[Count]


@dataclass(frozen=True, repr=False)
class Sweep(Summarised):
    """`table` has a row for each size, with the fields of `Analysis`."""

    table: pd.DataFrame

    def draw(self, path: str | Path | None = None) -> Figure:
        figure = sweep_picture(self.table)
        if path:
            figure.write(Path(path))
        return figure

    def described(self) -> tuple[str, Rows]:
        rows = [
            [
                *(row[key] for key in ("qubits", "layers", "angles")),
                *(f"{row[name]:.3g} ± {row[f'{name}_error']:.1g}" for name in QUANTITIES),
                len(row["idle_angles"]),
            ]
            for _, row in self.table.iterrows()
        ]
        headings = ["qubits", "layers", "angles", *(name.replace("_", " ") for name in QUANTITIES), "idle angles"]
        return f"Over {self.table['samples'].iloc[0]:,} samples, ± their standard error", [headings, *rows]


def analyze_sweep(
    source: str | Path | Mapping[str, Any] | Callable[[int, int], Any],
    qubits: Sequence[int] = (),
    layers: Sequence[int] = (),
    samples: int = 5000,
    seed: int = 0,
    overrides: Mapping[str, Any] | None = None,
) -> Sweep:
    """`analyze` at every number of qubits and layers. A list that is left out keeps the config's value.

        vq.analyze_sweep("cartpole", qubits=[2, 4, 6], layers=[1, 2, 4]).draw("sweep.pdf")

    `source` is a config, whose factory, if it has one, takes the options `qubits` and `layers`; or a function of
    (qubits, layers) that returns a model or layer.
    """
    sizes, asked = _Sizes(qubits=list(qubits), layers=list(layers)), Sampling(samples=samples, seed=seed)
    StateVector.check_fits(max(sizes.qubits, default=1))
    if callable(source) and not (sizes.qubits and sizes.layers):
        raise ValueError("a function of (qubits, layers) needs a list of each")
    custom = not callable(source) and load_config(source, overrides or {}).model.kind == "custom"
    rows, table = [], "model.options" if custom else "model"
    for width, depth in itertools.product(sizes.qubits or [0], sizes.layers or [0]):
        if callable(source):
            found = _of_model(source(width, depth), asked)
        else:
            point = {f"{table}.{key}": count for key, count in (("qubits", width), ("layers", depth)) if count}
            found, own_depth = analyze_config(load_config(source, overrides or {}, point), asked)
            depth = depth or own_depth
        rows.append({"layers": depth, **asdict(found)})
    return Sweep(pd.DataFrame(rows)[["qubits", "layers", *list(rows[0])[2:]]])


def analyze_config(config: Config, asked: Sampling) -> tuple[Analysis, int]:
    """The analysis, and the number of layers (1 if it is not known). A built-in model needs no TensorFlow for this."""
    if not config.quantum:
        raise ValueError("this config has no circuit to analyse")
    with make_env(config.env) as env:
        if config.model.kind == "custom":
            from tfq_vqdqn.experiments.configs.custom_model import custom_model

            return _of_model(custom_model(config.model, env, config.seed), asked), config.model.options.get("layers", 1)
        plan = plan_model(config.model, env)
    circuit = plan.circuit
    assert circuit
    return describe(circuit, np.ones(1 + len(circuit.symbols) + len(circuit.inputs)), None, asked), plan.options.layers


def _of_model(model: Any, asked: Sampling) -> Analysis:
    from tfq_vqdqn.models.analysis import analyze

    return analyze(model, asked.samples, asked.seed)
