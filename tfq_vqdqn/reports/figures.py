"""A study's figures. Each environment has its own panels, in which a variant keeps its colour."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tfq_vqdqn.pictures.noise import shot_axis
from tfq_vqdqn.pictures.style import add_legend, line_style, literal, logarithmic_x, panels
from tfq_vqdqn.reports.statistics import FEWEST_FOR_AN_INTERVAL
from tfq_vqdqn.studies.results import Results

Tasks = Mapping[str, list[str]]
_BESIDE = {"loc": "upper left", "bbox_to_anchor": (1, 1)}


def learning_curves(curves: pd.DataFrame, tasks: Tasks) -> Figure:
    kinds = [kind for kind in ("training", "greedy") if (curves["kind"] == kind).any()]
    figure, axes = panels(len(kinds) * len(tasks), len(kinds), width=11 / len(kinds))
    remaining = iter(axes)
    for task, names in tasks.items():
        entries = {}
        for kind in kinds:
            panel = next(remaining)
            for index, name in enumerate(names):
                curve = curves[(curves["variant"] == name) & (curves["kind"] == kind)]
                if len(curve):
                    style = line_style(index)
                    (entries[name],) = panel.plot(
                        curve["steps"], curve["return"], marker="o" * (len(curve) == 1), **style
                    )
                    panel.fill_between(
                        curve["steps"],
                        curve["return_low"],
                        curve["return_high"],
                        color=style["color"],
                        alpha=0.18,
                        linewidth=0,
                    )
            logarithmic_x(panel, "training steps")
            panel.set(ylabel=f"{kind} return")
            panel.set_title(literal(task), fontsize=10)
        add_legend(panel, ((line, name) for name, line in entries.items()), **_BESIDE)
    return figure


def solved_over_steps(results: Results, tasks: Tasks) -> Figure:
    figure, axes = panels(len(tasks), 1, width=9)
    for panel, (task, names) in zip(axes, tasks.items(), strict=True):
        entries, own = [], results.runs[results.runs["variant"].isin(names)]
        start, end = (
            max(1, np.nan_to_num(own["steps_to_solve"].min()) / 1.5),
            np.nan_to_num(own["steps"].max()) * 1.1 + 2,
        )
        for index, name in enumerate(names):
            runs = results.of(name)
            if len(runs) and getattr(results.configs[name].evaluation, "target", None) is not None:
                steps = np.sort(runs["steps_to_solve"].dropna())
                shares = np.arange(len(steps) + 1) / len(runs)
                (line,) = panel.step([start, *steps, end], [*shares, shares[-1]], where="post", **line_style(index))
                entries.append((line, name))
        logarithmic_x(panel, "training steps")
        panel.set(ylabel="share of seeds that\nhave reached the target", ylim=(-0.02, 1.02))
        panel.set_title(literal(task), fontsize=10)
        add_legend(panel, entries, **_BESIDE)
    return figure


def final_scores(summary: pd.DataFrame, results: Results, tasks: Tasks) -> Figure:
    labels = {"return": "final return", "solve_rate": "solve rate", "parameters": "parameters"}
    labels = {column: label for column, label in labels.items() if summary[column].notna().any()}
    tallest = max(map(len, tasks.values()))
    figure, axes = panels(len(labels) * len(tasks), len(labels), width=11 / len(labels), height=1.3 + 0.3 * tallest)
    remaining = iter(axes)
    for task, names in tasks.items():
        rows = summary.set_index("variant").loc[names]
        for column, label in labels.items():
            panel = next(remaining)
            for index, (name, row) in enumerate(rows.iterrows()):
                colour = line_style(index)["color"]
                if column == "parameters":
                    panel.bar_label(
                        panel.barh(index, row[column], 0.6, color=colour), fmt="{:,.0f}", padding=2, fontsize=8
                    )
                else:
                    panel.plot([row[f"{column}_low"], row[f"{column}_high"]], [index, index], color=colour)
                    panel.plot(row[column], index, "o", color=colour)
                if column == "return" and len(seeds := results.of(str(name))["mean_return"]) < FEWEST_FOR_AN_INTERVAL:
                    panel.plot(seeds, [index] * len(seeds), "|", color=colour)
            panel.set_yticks(range(len(names)), [literal(name) * (column == "return") for name in names], fontsize=8)
            panel.set(
                xlabel=label, ylim=(len(names) - 0.5, -0.5), xlim=(-0.04, 1.04) if column == "solve_rate" else None
            )
            panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
            if column == "return":
                panel.set_title(literal(task), fontsize=10, loc="left")
    return figure


def return_under_noise(noise: pd.DataFrame) -> Figure:
    variants = list(dict.fromkeys(noise["variant"]))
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
