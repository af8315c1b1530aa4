"""A study's figures. Each environment has its own panels, in which a variant keeps its colour."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from tfq_vqdqn.common.figure import Figure
from tfq_vqdqn.experiments.studies.results import Results
from tfq_vqdqn.reporting.pictures.noise import shot_axis
from tfq_vqdqn.reporting.pictures.style import add_legend, counting_x, line_style, literal, panels
from tfq_vqdqn.reporting.reports.curves import CurveAxis
from tfq_vqdqn.reporting.reports.statistics import FEWEST_FOR_AN_INTERVAL

_BESIDE = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
_GREY = {"color": "0.8", "linewidth": 0.6, "zorder": 1}
MOST_COLOURED, MOST_LISTED, MOST_PANELS = 10, 40, 12
# Of more variants than have colours, only this many of the best get one.
_PICKED = 6


class Task(NamedTuple):
    """`names` are its variants in the order in which to list them, and `best` the same from best to worst."""

    names: list[str]
    best: list[str]

    @property
    def coloured(self) -> list[str]:
        return self.names if len(self.names) <= MOST_COLOURED else self.best[:_PICKED]

    def style(self, name: str) -> dict[str, Any]:
        return line_style(self.coloured.index(name)) if name in self.coloured else _GREY

    def label(self, name: str) -> str:
        """Without the tables that its axes' keys are in, if no two keys then look alike."""
        keys = re.findall(r"(?:^|, )(?:\w+\.)*(\w+)=", name)
        return re.sub(r"(^|, )(?:\w+\.)+(?=\w+=)", r"\1", name) if len(set(keys)) == len(keys) else name

    def add_legend(self, panel: Any, lines: Mapping[str, Any]) -> None:
        entries = [(lines[name], self.label(name)) for name in self.coloured if name in lines]
        rest = [line for name, line in lines.items() if name not in self.coloured]
        add_legend(panel, entries + [(line, f"the {len(rest)} that rank lower") for line in rest[:1]], **_BESIDE)


Tasks = Mapping[str, Task]


def learning_curves(curves: pd.DataFrame, tasks: Tasks, axis: CurveAxis) -> Figure:
    kinds = [kind for kind in ("training", "greedy") if (curves["kind"] == kind).any()]
    own = dict(list(curves.groupby(["variant", "kind"])))
    figure, axes = panels(len(kinds) * len(tasks), len(kinds), width=11 / len(kinds))
    remaining = iter(axes)
    for title, task in tasks.items():
        lines = {}
        for kind in kinds:
            panel = next(remaining)
            for name in (name for name in task.names if (name, kind) in own):
                curve, style = own[name, kind], task.style(name)
                (lines[name],) = panel.plot(
                    curve[axis.column], curve["return"], marker="o" * (len(curve) == 1), **style
                )
                if len(task.names) <= MOST_COLOURED or name == task.best[0]:
                    band = curve[axis.column], curve["return_low"], curve["return_high"]
                    panel.fill_between(*band, color=style["color"], alpha=0.15, linewidth=0)
            counting_x(panel, axis.label, axis.scale)
            panel.set(ylabel=f"{kind} return")
            panel.set_title(literal(title), fontsize=10)
        task.add_legend(panel, lines)
    return figure


def solved_over_steps(results: Results, tasks: Tasks, scale: str) -> Figure:
    labels = {"steps_to_solve": "training steps", "all_steps_to_solve": "all steps, with evaluation"}
    counted = results.runs["all_steps_to_solve"].count() == results.runs["steps_to_solve"].count()
    columns = list(labels)[: 1 + counted]
    figure, axes = panels(len(columns) * len(tasks), len(columns), width=11 / len(columns))
    remaining = iter(axes)
    for title, task in tasks.items():
        lines, own = {}, results.runs[results.runs["variant"].isin(task.names)]
        for column in columns:
            panel, spent = next(remaining), own["steps"] + own["evaluation_steps"] * (column != "steps_to_solve")
            start, end = max(1, np.nan_to_num(own[column].min()) / 1.5), np.nan_to_num(spent.max()) * 1.1 + 2
            for name in task.names:
                if (
                    len(runs := results.of(name))
                    and getattr(results.configs[name].evaluation, "target", None) is not None
                ):
                    steps = np.sort(runs[column].dropna())
                    shares = np.arange(len(steps) + 1) / len(runs)
                    points = [start, *steps, end], [*shares, shares[-1]]
                    (lines[name],) = panel.step(*points, where="post", **task.style(name))
            counting_x(panel, labels[column], scale)
            panel.set(ylabel="share of seeds that\nhave reached the target", ylim=(-0.02, 1.02))
            panel.set_title(literal(title), fontsize=10)
        task.add_legend(panel, lines)
    return figure


def final_scores(summary: pd.DataFrame, results: Results, tasks: Tasks) -> Figure:
    labels = {"return": "final return", "solve_rate": "solve rate", "parameters": "parameters"}
    labels = {column: label for column, label in labels.items() if summary[column].notna().any()}
    tallest = min(MOST_LISTED, max(len(task.names) for task in tasks.values()))
    height = 1.3 + (0.3 if tallest <= MOST_COLOURED else 0.2) * tallest
    figure, axes = panels(len(labels) * len(tasks), len(labels), width=11 / len(labels), height=height)
    remaining = iter(axes)
    for title, task in tasks.items():
        names = task.names if len(task.names) <= MOST_LISTED else task.best[:MOST_LISTED]
        title += f": the best {len(names)} of {len(task.names)}" * (len(names) < len(task.names))
        rows = summary.set_index("variant").loc[names]
        colours = [task.style(name)["color"] if name in task.coloured else "0.45" for name in names]
        for column, label in labels.items():
            panel, places = next(remaining), np.arange(len(names))
            if column == "parameters":
                panel.bar_label(
                    panel.barh(places, rows[column], 0.6, color=colours), fmt="{:,.0f}", padding=2, fontsize=8
                )
            else:
                panel.hlines(places, rows[f"{column}_low"], rows[f"{column}_high"], colours)
                panel.scatter(rows[column], places, c=colours)
            for place, name in enumerate(names if column == "return" else []):
                if len(seeds := results.of(name)["mean_return"]) < FEWEST_FOR_AN_INTERVAL:
                    panel.plot(seeds, [place] * len(seeds), "|", color=colours[place])
            panel.set_yticks(
                places, [literal(task.label(name), 60) * (column == "return") for name in names], fontsize=8
            )
            panel.set(
                xlabel=label, ylim=(len(names) - 0.5, -0.5), xlim=(-0.04, 1.04) if column == "solve_rate" else None
            )
            panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
            if column == "return":
                panel.set_title(literal(title), fontsize=10, loc="left")
    return figure


def return_under_noise(noise: pd.DataFrame, best: list[str]) -> Figure:
    variants = list(dict.fromkeys(noise["variant"]))
    if len(variants) > MOST_PANELS:
        variants = [name for name in best if name in variants][:MOST_PANELS]
    devices = list(dict.fromkeys(noise["device"]))
    figure, axes = panels(len(variants), 3, width=6.5 if len(variants) == 1 else 4)
    for panel in axes[1:]:
        panel.sharey(axes[0])
    entries = {}
    for panel, variant in zip(axes, variants, strict=True):
        own = noise[noise["variant"] == variant]
        position = shot_axis(panel, list(own["shots"]))
        for device, rows in own.assign(place=own["shots"].map(position)).sort_values("place").groupby("device"):
            index = devices.index(device)
            places = rows["place"] + 0.04 * (index - (len(devices) - 1) / 2)
            (entries[device],) = panel.plot(places, rows["return"], marker="o", **line_style(index))
            panel.vlines(places, rows["return_low"], rows["return_high"], color=line_style(index)["color"])
        panel.set_ylabel("final return on the device")
        panel.set_title(literal(variant, 40), fontsize=10)
    add_legend(
        figure,
        ((entries[name], name) for name in devices),
        loc="outside lower center",
        ncols=min(3, len(devices)),
        fontsize=9,
    )
    return figure
