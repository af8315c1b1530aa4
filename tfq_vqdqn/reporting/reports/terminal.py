"""Results as text for the command line."""

import math
import sys
from typing import Any

from rich.console import Console
from rich.table import Table


def print_evaluations(noiseless: dict[str, Any], noisy: list[dict[str, Any]], states: bool) -> None:
    shares = {"changed_share": "actions changed", "policy_shift": "policy shift"}
    shares, rows = {key: heading for key, heading in shares.items() if noisy and noisy[0][key] is not None}, []
    for result in [noiseless, *noisy]:
        interval = "{:.4g} to {:.4g}".format(*result["interval"]) if result["interval"] else ""
        row = [
            result.get("device", "no noise"),
            result.get("shots") or "exact",
            f"{result['mean_return']:.4g}",
            interval,
        ]
        rows.append([*row, *(f"{result[key]:.0%}" if key in result else "" for key in shares)])
    print_table(["device", "shots", "return", "95% interval", *shares.values()], rows)
    for result in {r["device"]: r for r in sorted(noisy, key=lambda r: r["shots"] or math.inf)}.values():
        print(
            "{device}: qubits {layout}, depth {depth}, {two_qubit_gates} two-qubit gates, on {simulator}.".format(
                **result
            ),
            end=" ",
        )
        needs = [state["shots_needed"] for state in result["states"] if state["visited"]]
        if not needs:
            print()
        elif None in needs:
            print(f"Noise changes the action in {needs.count(None)} of {len(needs)} visited states, at any shot count.")
        else:
            print(f"{max(needs):,} shots keep each visited state's action 95% of the time.")
    if cut := sum(result["cut"] for result in [noiseless, *noisy]):
        print(f"The step limit cut {cut} episode(s) short.")
    for result in noisy if states and noisy[0]["states"] else []:
        print(f"\n{result['device']}, {result['shots'] or 'exact'} shots")
        headings = [key.replace("_", " ") for key in result["states"][0]]
        print_table(headings, [list(map(_cell, state.values())) for state in result["states"]])


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_cell, value))
    return f"{value:.3g}" if isinstance(value, float) else "-" if value is None else str(value)


def print_table(headings: Any, rows: Any) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 160).print(table)
