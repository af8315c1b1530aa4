"""A study's figures. Each environment has its own panels, in which a variant keeps its colour."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from tfq_vqdqn.common.figure import Figure
from tfq_vqdqn.experiments.studies.results import Results
from tfq_vqdqn.reporting.pictures.noise import noise_axis, shots_text
from tfq_vqdqn.reporting.pictures.style import (
    REFERENCE_LINE,
    add_legend,
    counting_x,
    line_style,
    literal,
    panels,
    return_axis,
)
from tfq_vqdqn.reporting.reports.curves import CurveAxis, Curves
from tfq_vqdqn.reporting.reports.statistics import FEWEST_FOR_AN_INTERVAL
from tfq_vqdqn.reporting.reports.summaries import tracks_target

_BESIDE = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
_GREY = {"color": "0.8", "linewidth": 0.6, "zorder": 1}
MOST_COLOURED = 10
MOST_LISTED = 40
MOST_PANELS = 12
# Of more variants than have colours, only this many of the best get one.
_PICKED = 6


class Task(NamedTuple):
    """The variants of one environment.

    Attributes:
        names: In the order in which to list them.
        best: From best to worst.
        labels: Each one's short name.
    """

    names: list[str]
    best: list[str]
    labels: Mapping[str, str]

    @property
    def coloured(self) -> list[str]:
        return self.names if len(self.names) <= MOST_COLOURED else self.best[:_PICKED]

    def style(self, name: str) -> dict[str, Any]:
        return line_style(self.coloured.index(name)) if name in self.coloured else _GREY

    def add_legend(self, panel: Any, lines: Mapping[str, Any]) -> None:
        entries = [(lines[name], self.labels[name]) for name in self.coloured if name in lines]
        if rest := [line for name, line in lines.items() if name not in self.coloured]:
            entries.append((rest[0], f"the {len(rest)} that rank lower"))
        add_legend(panel, entries, **_BESIDE)


Tasks = Mapping[str, Task]


def learning_curves(curves: Curves, tasks: Tasks, axis: CurveAxis) -> Figure:
    """Each variant's curve has its interval; or, with too few seeds for one, a thin line for each seed."""
    table = curves.over_seeds
    over_seeds = dict(list(table.groupby(["variant", "kind"])))
    # A single evaluation at the end of training makes no curve, and the summary has its result.
    has_greedy_curve = any(kind == "greedy" and len(curve) > 1 for (_, kind), curve in over_seeds.items())
    kinds = ["training", "greedy"] if has_greedy_curve else ["training"]
    by_seed = dict(list(curves.by_seed.groupby(["variant", "kind"]))) if len(curves.by_seed) else {}
    figure, axes = panels(len(kinds) * len(tasks), len(kinds), width=11 / len(kinds))
    remaining = iter(axes)
    for title, task in tasks.items():
        lines = {}
        for kind in kinds:
            panel, drawn = next(remaining), []
            for name in (name for name in task.names if (name, kind) in over_seeds):
                curve, style = over_seeds[name, kind], task.style(name)
                marker = "o" if len(curve) == 1 else ""
                (lines[name],) = panel.plot(curve[axis.column], curve["return"], marker=marker, **style)
                drawn.append(curve)
                if len(task.names) > MOST_COLOURED and name != task.best[0]:
                    continue
                band = curve[axis.column], curve["return_low"], curve["return_high"]
                panel.fill_between(*band, color=style["color"], alpha=0.15, linewidth=0)
                for _, seed in by_seed[name, kind].groupby("seed") if (name, kind) in by_seed else []:
                    panel.plot(seed[axis.column], seed["return"], color=style["color"], alpha=0.35, linewidth=0.6)
                    drawn.append(seed)
            points = pd.concat([table.iloc[:0], *drawn])
            return_axis(panel, f"{kind} return", points[axis.column], points["return"])
            counting_x(panel, axis.label, axis.scale)
            panel.set_title(literal(title), fontsize=10)
        task.add_legend(panel, lines)
    return figure


def solved_over_steps(results: Results, tasks: Tasks, scale: str) -> Figure:
    labels = {"steps_to_solve": "training steps"}
    if results.runs["all_steps_to_solve"].count() == results.runs["steps_to_solve"].count():  # not so in format 1
        labels["all_steps_to_solve"] = "all steps, with evaluation"
    figure, axes = panels(len(labels) * len(tasks), len(labels), width=11 / len(labels))
    remaining = iter(axes)
    for title, task in tasks.items():
        lines, own = {}, results.runs[results.runs["variant"].isin(task.names)]
        for column, label in labels.items():
            panel = next(remaining)
            spent = own["steps"] if column == "steps_to_solve" else own["steps"] + own["evaluation_steps"]
            end = np.nan_to_num(spent.max()) * 1.1 + 2
            start = max(1, np.nan_to_num(own[column].min()) / 1.5)
            for name in task.names:
                runs = results.of(name)
                if len(runs) and tracks_target(results.configs[name]):
                    steps = np.sort(runs[column].dropna())
                    shares = np.arange(len(steps) + 1) / len(runs)
                    points = [start, *steps, end], [*shares, shares[-1]]
                    (lines[name],) = panel.step(*points, where="post", **task.style(name))
            counting_x(panel, label, scale)
            panel.set(ylabel="share of seeds solved", ylim=(-0.02, 1.02))
            panel.set_title(literal(title), fontsize=10)
        task.add_legend(panel, lines)
    return figure


def final_scores(summary: pd.DataFrame, results: Results, tasks: Tasks) -> Figure:
    """A row of panels for each task: the final return, the solve rate if there is a target, and the parameters."""
    columns = 3 if summary["solve_rate"].count() else 2
    tallest = min(MOST_LISTED, max(len(task.names) for task in tasks.values()))
    height = 1.5 + (0.3 if tallest <= MOST_COLOURED else 0.2) * tallest
    figure, axes = panels(columns * len(tasks), columns, width=11 / columns, height=height)
    for index, (title, task) in enumerate(tasks.items()):
        names = task.names
        if len(names) > MOST_LISTED:
            names, title = task.best[:MOST_LISTED], f"{title}: the best {MOST_LISTED} of {len(names)}"
        rows = summary.set_index("variant").loc[names]
        colours = [task.style(name)["color"] if name in task.coloured else "0.45" for name in names]
        own = axes[columns * index : columns * (index + 1)]
        _draw_estimates(own[0], rows, "return", colours)
        for place, name in enumerate(names):
            if len(seeds := results.of(name)["mean_return"]) < FEWEST_FOR_AN_INTERVAL:
                own[0].plot(seeds, [place] * len(seeds), "|", color=colours[place])
        has_sampled = rows["sampled_return"].count()
        if has_sampled:
            _draw_estimates(own[0], rows, "sampled_return", colours, offset=0.3, facecolors="white")
        own[0].set(xlabel="final return: ● greedy, ○ sampled" if has_sampled else "final return")
        own[0].set_title(literal(title), fontsize=10, loc="left")
        if columns == 3:
            _draw_estimates(own[1], rows, "solve_rate", colours)
            own[1].set(xlabel="solve rate", xlim=(-0.04, 1.04))
        entries = _draw_parameters(own[-1], rows)
        add_legend(own[-1], entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderpad=0, handlelength=1)
        for panel in own:
            labels = [literal(task.labels[name], 60) if panel is own[0] else "" for name in names]
            panel.set_yticks(range(len(names)), labels, fontsize=8)
            panel.set_ylim(len(names) - 0.5, -0.5)
            panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    return figure


def _draw_estimates(
    panel: Any, rows: pd.DataFrame, column: str, colours: list[Any], offset: float = 0, facecolors: Any = None
) -> None:
    places = np.arange(len(rows)) + offset
    panel.hlines(places, rows[f"{column}_low"], rows[f"{column}_high"], colours)
    panel.scatter(rows[column], places, facecolors=facecolors or colours, edgecolors=colours, zorder=3)


def _draw_parameters(panel: Any, rows: pd.DataFrame) -> list[tuple[Any, str]]:
    """Stacked bars, and their legend's entries. Results of formats 1 and 2 do not say what is in the circuit."""
    parts = pd.DataFrame(
        {
            "circuit": rows["circuit_parameters"],
            "classical": rows["classical_parameters"],
            "model": rows["parameters"].where(rows["circuit_parameters"].isna()),
            "critic": rows["critic_parameters"],
        }
    ).fillna(0)
    ends, entries = parts.cumsum(axis=1), []
    for part, shade in {"circuit": "0.1", "classical": "0.55", "model": "0.4", "critic": "0.82"}.items():
        if parts[part].any():
            entries.append(
                (panel.barh(range(len(rows)), parts[part], 0.6, ends[part] - parts[part], color=shade), part)
            )
    for place, total in enumerate(parts.sum(axis=1)):
        panel.annotate(f"{total:,.0f}", (total, place), (2, 0), textcoords="offset points", va="center", fontsize=8)
    panel.set(xlabel="parameters", xlim=(0, 1.15 * max(1, ends.max(axis=None))))
    return entries


def return_under_noise(noise: pd.DataFrame, best: list[str], labels: Mapping[str, str]) -> Figure:
    """A panel for each variant, against shots. With one shot count there is one panel, with a row for each variant."""
    against_shots = noise["shots"].nunique() > 1
    variants, most = list(dict.fromkeys(noise["variant"])), MOST_PANELS if against_shots else MOST_LISTED
    if len(variants) > most:
        variants = [name for name in best if name in variants][:most]
    tables = {labels[name]: noise[noise["variant"] == name] for name in variants}
    devices = list(dict.fromkeys(noise["device"]))
    figure, lines = (_noise_against_shots if against_shots else _noise_by_variant)(tables, devices)
    entries = [(line, name) for name, line in lines.items()]
    add_legend(figure, entries, loc="outside lower center", ncols=min(4, len(entries)), fontsize=9)
    return figure


def _noise_against_shots(tables: Mapping[str, pd.DataFrame], devices: list[str]) -> tuple[Figure, dict[str, Any]]:
    figure, axes = panels(len(tables), 3, width=6.5 if len(tables) == 1 else 4)
    for panel in axes[1:]:
        panel.sharey(axes[0])
    lines = {}
    for panel, (label, table) in zip(axes, tables.items(), strict=True):
        position = noise_axis(panel, devices, list(table["shots"]))
        lines["no noise"] = panel.axhline(table["noiseless_return"].iloc[0], **REFERENCE_LINE)
        table = table.assign(place=list(map(position, table["device"], table["shots"]))).sort_values("place")
        for device, rows in table.groupby("device"):
            style = line_style(devices.index(str(device)))
            (lines[str(device)],) = panel.plot(rows["place"], rows["return"], marker="o", **style)
            panel.vlines(rows["place"], rows["return_low"], rows["return_high"], color=style["color"])
        panel.set_ylabel("final return")
        panel.set_title(literal(label, 40), fontsize=10)
    return figure, lines


def _noise_by_variant(tables: Mapping[str, pd.DataFrame], devices: list[str]) -> tuple[Figure, dict[str, Any]]:
    figure, (panel,) = panels(width=7.5, height=1.5 + len(tables) * (0.25 + 0.08 * len(devices)))
    lines = {}
    for place, table in enumerate(tables.values()):
        noiseless = table["noiseless_return"].iloc[0]
        (lines["no noise"],) = panel.plot([noiseless, noiseless], [place - 0.4, place + 0.4], **REFERENCE_LINE)
        for _, row in table.iterrows():
            index = devices.index(row["device"])
            colour, height = line_style(index)["color"], place + 0.7 * ((index + 0.5) / len(devices) - 0.5)
            (lines[row["device"]],) = panel.plot(row["return"], height, "o", color=colour)
            panel.hlines(height, row["return_low"], row["return_high"], color=colour)
    panel.set_yticks(range(len(tables)), [literal(label, 40) for label in tables], fontsize=9)
    panel.set(xlabel=f"final return, with {shots_text(table['shots'].iloc[0])}", ylim=(len(tables) - 0.5, -0.5))
    return figure, lines
