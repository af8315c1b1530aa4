"""One DQN update, beside the peers, on one core: make peers && python benchmarks/update_speed.py [WORKLOAD ...]

Each peer runs in the variants that have been its best at that size. --all-variants tries every one, which
takes over an hour.
"""

import argparse
import sys
from pathlib import Path

from timing import run_peer, use_one_core

LIBRARIES = {
    "pl_jax": ["broadcast", "vmap", "layerscan"],
    "tc_jax": ["unrolled", "layerscan", "layerscan+plain"],
    "jaqsi_jax": ["batched"],
}
HYBRIDS = "heolsrt"  # peers/common.py explains the letters
JAQSI = [("jaqsi_jax", "batched")]
NOISY = [("pl_jax", "broadcast"), ("pl_jax", "vmap"), *JAQSI]
SMALL = [("pl_jax", "broadcast+loop1000"), ("tc_jax", "unrolled+loop1000")]
MIDDLE = [("pl_jax", "layerscan"), ("tc_jax", "layerscan"), ("tc_jax", "layerscan+plain")]
LARGE = [("tc_jax", "layerscan"), ("tc_jax", "layerscan+plain")]
PLAIN_SMALL = [("plain_jax", "unrolled"), ("plain_jax", "unrolled+loop1000")]
PLAIN_LARGE = [("plain_jax", "unrolled"), ("plain_jax", "layerscan")]
CONTENDERS = {
    "W1": [*SMALL, *PLAIN_SMALL],
    "W2": [*SMALL, ("pl_jax", "broadcast"), *PLAIN_SMALL],
    "W3": [*MIDDLE, *PLAIN_LARGE],
    "W4": [*LARGE, *PLAIN_LARGE],
    "W5": [LARGE[1], *PLAIN_LARGE],
    "W3z": LARGE,
    "W4z": LARGE[1:],
    "W5z": LARGE[1:],
    "5x20x7z": MIDDLE,
    "7x3x200z": MIDDLE,
    "9x5x1z": MIDDLE,
    "13x5x1z": LARGE,
    "11x20x7z": LARGE,
    "10x4x3z": [*MIDDLE, *JAQSI],
    **{f"4x5x32{kind}": [*SMALL, ("pl_jax", "broadcast"), ("tc_jax", "layerscan+plain"), *JAQSI] for kind in HYBRIDS},
    **{f"8x5x32{kind}": [*MIDDLE, *JAQSI] for kind in HYBRIDS},
    **{f"12x5x32{kind}": [LARGE[1], *JAQSI] for kind in "ho"},
    **dict.fromkeys(["4x5x16n", "6x3x16n", "8x2x8n"], NOISY),
}


def every_variant(workload):
    variants = {
        **LIBRARIES,
        **({"plain_jax": ["unrolled", "layerscan"]} if workload in ("W1", "W2", "W3", "W4", "W5") else {}),
    }
    endings = ["", "+loop1000"] if workload in ("W1", "W2") else [""]
    pairs = [(peer, name + ending) for peer, names in variants.items() for name in names for ending in endings]
    pairs = [pair for pair in pairs if pair[0] != "jaqsi_jax" or workload[-1].isalpha()]
    return (
        NOISY if workload.endswith("n") else [pair for pair in pairs if workload != "W1" or "layerscan" not in pair[1]]
    )


def describe(rows, ours):
    if not rows:
        return " | "
    best = min(rows, key=lambda row: row["wall_us"])
    return f"{best['wall_us']:,.1f} ({best['peer']} {best['variant']}) | {best['wall_us'] / ours:.1f}×"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("workloads", nargs="*", default=list(CONTENDERS))
parser.add_argument("--all-variants", action="store_true")
parser.add_argument("--peer", nargs=2, action="append", metavar=("SCRIPT", "VARIANT"), help="run only these peers")
parser.add_argument("--peers-python", default=Path(__file__).parents[1] / ".peers-venv/bin/python")
arguments = parser.parse_args()

use_one_core()
print("| Workload | Fused, µs | Fastest library, µs | Ratio | plain_jax.py, µs | Ratio |\n|---|---|---|---|---|---|")
for workload in arguments.workloads:
    ours, rows = run_peer("fused_engine", workload), []
    for peer, variant in arguments.peer or (
        every_variant(workload)
        if arguments.all_variants
        else CONTENDERS.get(workload, NOISY if workload.endswith("n") else [*MIDDLE, *JAQSI])
    ):
        row = run_peer(peer, workload, variant, arguments.peers_python)
        print(row, file=sys.stderr)
        if "dropped" not in row:
            assert abs(row["loss0"] - ours["loss0"]) < 1e-4, f"the losses differ: {row} {ours}"
            rows.append(row)
    groups = ([row for row in rows if row["peer"] in LIBRARIES], [row for row in rows if row["peer"] == "plain_jax"])
    print(
        f"| {workload} | {ours['wall_us']:,.1f} |",
        " | ".join(describe(g, ours["wall_us"]) for g in groups),
        "|",
        flush=True,
    )
