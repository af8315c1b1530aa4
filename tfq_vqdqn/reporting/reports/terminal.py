"""Results as text for the command line."""

import math
import sys
from typing import Any

from rich.console import Console
from rich.table import Table


def print_evaluations(noiseless: dict[str, Any], noisy: list[dict[str, Any]], states: bool) -> None:
    """Takes `Evaluation.to_dict()` of each. With `states`, each device also gets a table of its states."""
    shares = {"changed_share": "actions changed", "policy_shift": "policy shift"}
    shares = {key: heading for key, heading in shares.items() if noisy and noisy[0][key] is not None}
    rows = []
    for result in [noiseless, *noisy]:
        interval = "{:.4g} to {:.4g}".format(*result["interval"]) if result["interval"] else ""
        device, shots = result.get("device", "no noise"), result.get("shots") or "exact"
        percentages = [f"{result[key]:.0%}" if key in result else "" for key in shares]
        rows.append([device, shots, f"{result['mean_return']:.4g}", interval, *percentages])
    print_table(["device", "shots", "return", "95% interval", *shares.values()], rows)
    by_shots = sorted(noisy, key=lambda result: result["shots"] or math.inf)
    with_most_shots = {result["device"]: result for result in by_shots}
    for result in with_most_shots.values():
        circuit = "{device}: qubits {layout}, depth {depth}, {two_qubit_gates} two-qubit gates, on {simulator}."
        print(circuit.format(**result), _shots_needed(result["states"]))
    if cut := sum(result["cut"] for result in [noiseless, *noisy]):
        print(f"The step limit cut {cut} episode(s) short.")
    for result in noisy if states and noisy[0]["states"] else []:
        print(f"\n{result['device']}, {result['shots'] or 'exact'} shots")
        headings = [key.replace("_", " ") for key in result["states"][0]]
        print_table(headings, [list(map(_cell, state.values())) for state in result["states"]])


def _shots_needed(states: list[dict[str, Any]]) -> str:
    needs = [state["shots_needed"] for state in states if state["visited"]]
    if not needs:
        return ""
    if None in needs:
        return f"Noise changes the action in {needs.count(None)} of {len(needs)} visited states, at any shot count."
    return f"{max(needs):,} shots keep each visited state's action 95% of the time."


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
