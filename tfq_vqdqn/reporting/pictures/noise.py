"""One agent on several devices and shot counts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfq_vqdqn.common.figure import Figure
from tfq_vqdqn.reporting.pictures.style import REFERENCE_LINE, add_legend, counting_x, line_style, literal, panels


def noise_axis(panel: Any, devices: Sequence[str], shots: Sequence[int | None]) -> Callable[[str, int | None], float]:
    """Sets up the x axis, and returns a function that gives the position of a device at a number of shots.

    Shot counts are evenly spaced, with exact values (None or 0) last. With one count, the axis lists the devices.
    """
    counts = sorted(set(shots), key=lambda count: count or np.inf)
    if len(counts) == 1:
        panel.set_xticks(range(len(devices)), [literal(device, 12) for device in devices])
        panel.set(xlabel=f"device, {shots_text(counts[0])}", xlim=(-0.5, len(devices) - 0.5))
        return lambda device, count: devices.index(device)
    panel.set_xticks(range(len(counts)), [f"{count:,}" if count else "exact" for count in counts])
    panel.set(xlabel="shots", xlim=(-0.5, len(counts) - 0.5))
    # Devices stand slightly apart, so that their intervals do not hide each other.
    return lambda device, count: counts.index(count) + 0.04 * (devices.index(device) - (len(devices) - 1) / 2)


def shots_text(count: int | None) -> str:
    return f"{count:,} shots" if count else "exact values"


def noise_picture(noiseless: Mapping[str, Any], results: Sequence[Mapping[str, Any]]) -> Figure:
    """Takes `Evaluation.to_dict()` of each: the return against shots, and the shots that each state needs."""
    has_states = bool(results[0]["states"])
    figure, axes = panels(2 if has_states else 1, height=4)
    devices = list(dict.fromkeys(result["device"] for result in results))
    position = noise_axis(axes[0], devices, [result["shots"] for result in results])
    entries = [(axes[0].axhline(noiseless["mean_return"], **REFERENCE_LINE), "no noise")]
    for index, device in enumerate(devices):
        own = [result for result in results if result["device"] == device]
        own.sort(key=lambda result: result["shots"] or np.inf)
        means = np.array([result["mean_return"] for result in own])
        intervals = np.array([result["interval"] or [result["mean_return"]] * 2 for result in own])
        places = [position(device, result["shots"]) for result in own]
        line = axes[0].errorbar(places, means, np.abs(intervals.T - means), marker="o", capsize=3, **line_style(index))
        entries.append((line, device))
        if has_states:
            _draw_shots_needed(axes[1], own[-1]["states"], line_style(index))
    axes[0].set(ylabel="mean return, with its 95% interval")
    if has_states:
        counting_x(axes[1], "shots")
        axes[1].set(ylabel="share of visited states that keep\ntheir action 95% of the time", ylim=(0, 1.03))
    add_legend(figure, entries, loc="outside upper center", ncols=min(4, len(entries)), fontsize=9)
    return figure


def _draw_shots_needed(panel: Any, states: Sequence[Mapping[str, Any]], style: dict[str, Any]) -> None:
    visited = [state for state in states if state["visited"]]
    needed = sorted(state["shots_needed"] for state in visited if state["shots_needed"])
    shares = np.arange(len(needed) + 1) / max(1, len(visited))
    panel.step([1, *needed, 2 * max([*needed, 512])], [*shares, shares[-1]], where="post", **style)
