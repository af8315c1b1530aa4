"""A study's result against its axes: a plot for each numeric one, and a heat map for each pair."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import NullLocator

from tfq_vqdqn.common.figure import Figure
from tfq_vqdqn.experiments.studies.results import Results
from tfq_vqdqn.reporting.pictures.style import add_legend, line_style, literal, panels
from tfq_vqdqn.reporting.reports.names import short_keys, short_names
from tfq_vqdqn.reporting.reports.statistics import bootstrapped_iqm, interquartile_mean, rate
from tfq_vqdqn.reporting.reports.tables import number, setting_text

MOST_LINES = 8
MOST_MAPS = 12
_MOST_TICKS, _MOST_WRITTEN_CELLS = 20, 150


def against_axes(results: Results) -> Figure | None:
    """A line for each combination of the other settings. If those are too many, they are pooled."""
    runs, axes = _with_groups(results), _varied(results)
    if not (numeric := [axis for axis in axes if pd.api.types.is_numeric_dtype(runs[axis])]):
        return None
    measures = {"mean_return": "final return"} | ({"solved": "solve rate"} if runs["solved"].count() else {})
    figure, grid = panels(len(numeric) * len(measures), len(measures), width=10 / max(len(measures), 1.4), height=3.3)
    remaining, keys = iter(grid), short_keys(results.axes)
    for axis in numeric:
        others = [other for other in axes if other != axis]
        names = runs["group"].astype(str)
        for other in others:
            names = names + f", {keys[other]}=" + runs[other].map(setting_text)
        pooled = names.nunique() > MOST_LINES
        if pooled:
            names = runs["group"] if runs["group"].nunique() <= MOST_LINES else pd.Series("", runs.index)
        names = names.str.removeprefix(", ")
        names = names.map(short_names(names.unique()))
        for measure, label in measures.items():
            panel, entries = next(remaining), []
            for index, (name, own) in enumerate(runs.groupby(names, sort=False)):
                entries.append((_draw_line(panel, own, axis, measure, index, pooled), str(name)))
            _numeric_axis(panel, np.unique(runs[axis]))
            panel.set(xlabel=literal(keys[axis]), ylabel=f"{label}, other axes pooled" if pooled and others else label)
        if len(entries) > 1:
            add_legend(panel, entries, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _draw_line(panel: Any, runs: pd.DataFrame, axis: str, measure: str, index: int, pooled: bool) -> Any:
    """Pooled runs share seeds, so they get a dot for each variant in place of an interval."""

    def estimate(own: pd.DataFrame) -> Any:
        values = own[measure].dropna().to_numpy(float)
        return rate(values.sum(), len(values)) if measure == "solved" else bootstrapped_iqm(values)

    style, groups = line_style(index), dict(list(runs.groupby(axis)))
    middle, low, high = np.array(list(map(estimate, groups.values()))).T
    if pooled:
        dots = [(own[axis].iloc[0], estimate(own).value) for _, own in runs.groupby("variant")]
        panel.plot(*np.array(dots).T, ".", color=style["color"], alpha=0.25, markersize=4)
    else:
        panel.fill_between(list(groups), low, high, color=style["color"], alpha=0.15, linewidth=0)
    return panel.plot(list(groups), middle, marker="o", markersize=4 if len(groups) <= _MOST_TICKS else 0, **style)[0]


def _numeric_axis(panel: Any, values: np.ndarray) -> None:
    """Logarithmic if that spaces the values more evenly."""
    if values[0] > 0 and values[-1] >= 8 * values[0] and _unevenness(np.log(values)) < _unevenness(values):
        panel.set_xscale("log")
    if len(values) <= 6:
        panel.set_xticks(values, list(map(setting_text, values)))
        panel.xaxis.set_minor_locator(NullLocator())


def _unevenness(values: np.ndarray) -> float:
    return float(np.diff(values).std() / np.ptp(values))


def heat_maps(results: Results) -> Figure | None:
    """The final return for each pair of axes in each of the file's variants, with further axes pooled."""
    runs, maps = _with_groups(results).dropna(subset="mean_return"), []
    for group, own in runs.groupby("group", sort=False):
        for down, across in combinations(_varied(results), 2):
            cells = own.groupby([down, across], sort=False)["mean_return"].agg(interquartile_mean).unstack(sort=False)
            maps.append((group, cells.loc[_ordered(own[down]), _ordered(own[across])]))
    if not (maps := maps[:MOST_MAPS]):
        return None
    columns, width = (3, 4) if len(maps) in (3, 6) else (2, 5.2)
    figure, grid = panels(len(maps), columns, width, height=3.8)
    keys = short_keys(results.axes)
    low, high = min(cells.min(axis=None) for _, cells in maps), max(cells.max(axis=None) for _, cells in maps)
    for panel, (group, cells) in zip(grid, maps, strict=True):
        image = panel.imshow(cells.to_numpy(float), aspect="auto", origin="lower", vmin=low, vmax=high)
        for (row, column), value in np.ndenumerate(cells.to_numpy(float) if cells.size <= _MOST_WRITTEN_CELLS else []):
            look = {"color": "black" if image.norm(value) > 0.6 else "white", "fontsize": min(9, 55 / cells.shape[1])}
            panel.text(column, row, number(value), ha="center", va="center", **look)
        for side, values in ((panel.xaxis, cells.columns), (panel.yaxis, cells.index)):
            places = range(0, len(values), 1 + (len(values) - 1) // _MOST_TICKS)
            texts = list(short_names(map(setting_text, values)).values())
            side.set_ticks(places, [literal(texts[k], 16) for k in places], fontsize=8)
            side.set_label_text(literal(keys[str(values.name)]))
        if sum(len(setting_text(value)) + 1 for value in cells.columns) > 45:
            panel.tick_params("x", rotation=90)
        panel.set_title(literal(str(group)), fontsize=10)
    figure.colorbar(image, ax=grid, label="final return", aspect=20 * len(grid) ** 0.5)
    return figure


def _ordered(values: pd.Series) -> list[Any]:
    return sorted(values.unique()) if pd.api.types.is_numeric_dtype(values) else list(values.unique())


def _with_groups(results: Results) -> pd.DataFrame:
    runs = results.attempted
    return runs.assign(group=runs["variant"].map(results.groups))


def _varied(results: Results) -> list[str]:
    return [axis for axis in results.axes if results.axes[axis].nunique() > 1]
