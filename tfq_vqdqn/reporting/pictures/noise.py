"""One agent on several devices and shot counts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfq_vqdqn.common.figure import Figure
from tfq_vqdqn.reporting.pictures.style import add_legend, counting_x, line_style, panels


def shot_axis(panel: Any, shots: Sequence[int | None]) -> dict[int | None, int]:
    """Evenly spaced shot counts, with exact values (None or 0) last. Returns each one's position."""
    ordered = sorted(set(shots), key=lambda count: count or np.inf)
    panel.set_xticks(range(len(ordered)), [f"{count:,}" if count else "exact" for count in ordered])
    panel.set(xlabel="shots", xlim=(-0.5, len(ordered) - 0.5))
    return {count: position for position, count in enumerate(ordered)}


def noise_picture(noiseless: Mapping[str, Any], results: Sequence[Mapping[str, Any]]) -> Figure:
    """Takes `Evaluation.to_dict()` of each: the return against shots, and the shots that each state needs."""
    figure, (returns, needs) = panels(2, height=4)
    needs.set_visible(bool(results[0]["states"]))
    position = shot_axis(returns, [result["shots"] for result in results])
    entries = [(returns.axhline(noiseless["mean_return"], color="black", linewidth=0.8, linestyle="--"), "no noise")]
    names = list(dict.fromkeys(result["device"] for result in results))
    for index, name in enumerate(names):
        own = sorted((r for r in results if r["device"] == name), key=lambda r: position[r["shots"]])
        margins = np.abs([np.subtract(r["interval"] or [r["mean_return"]] * 2, r["mean_return"]) for r in own]).T
        places = [position[r["shots"]] + 0.04 * (index - (len(names) - 1) / 2) for r in own]
        means = [r["mean_return"] for r in own]
        entries.append((returns.errorbar(places, means, margins, marker="o", capsize=3, **line_style(index)), name))
        visited = [state for state in own[-1]["states"] if state["visited"]]
        needed = sorted(state["shots_needed"] for state in visited if state["shots_needed"])
        shares = np.arange(len(needed) + 1) / max(1, len(visited))
        needs.step([1, *needed, 2 * max([*needed, 512])], [*shares, shares[-1]], where="post", **line_style(index))
    returns.set(ylabel="mean return, with its 95% interval")
    counting_x(needs, "shots")
    needs.set(ylabel="share of visited states that keep\ntheir action 95% of the time", ylim=(0, 1.03))
    add_legend(figure, entries, loc="outside upper center", ncols=min(4, len(entries)), fontsize=9)
    return figure
