"""How long a run and a study wait beyond their training, in under 3 minutes: python benchmarks/study_speed.py

An argument sets the seconds that the long study trains for on each core.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import loky
import pandas as pd
from timing import seconds

CORES = loky.cpu_count()
LONG_SECONDS = float(sys.argv[1]) if len(sys.argv) > 1 else 100
IMPORTS = "import os, tensorflow, tf_keras, cirq; os._exit(0)"


def timed(*arguments):
    return seconds(lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True), 1)


def on_the_lake(command, *options):
    """The command's seconds of wall time, and the results of its runs."""
    with tempfile.TemporaryDirectory() as out:
        wall = timed("-m", "tfq_vqdqn.cli", command, "frozen-lake", "--set", "engine=fused", "--out", out, *options)
        return wall, pd.DataFrame(json.loads(path.read_text()) for path in Path(out).rglob("result.json"))


def print_wait(what, wall, fit, goal=""):
    print(
        f"{what}: {wall:.1f} s, which is {wall - imports - fit:.2f} s beyond the imports and {fit:.1f} s of fit{goal}"
    )


_, warm_up = on_the_lake("study", "--seeds", str(4 * CORES))  # fills Numba's cache and the disk's
imports = timed("-c", IMPORTS)
print(f"Importing TensorFlow and Cirq: {imports:.1f} s")

wall, runs = on_the_lake("train")
print_wait("One run, with its pictures", wall, runs["fit_seconds"].sum())

short_wall, runs = on_the_lake("study", "--seeds", "2")
short_fit = runs["fit_seconds"].sum() / min(2, CORES)
print_wait("A study of 2 seeds", short_wall, short_fit, " (goal 1.5 s)")

seeds = CORES * max(2, round(LONG_SECONDS / warm_up["fit_seconds"].median()))
wall, runs = on_the_lake("study", "--seeds", str(seeds))
fit = runs["fit_seconds"].sum() / CORES
print(
    f"A study of {seeds} seeds on {CORES} cores: {wall:.1f} s, which is {wall / fit:.2f}× its fit time / cores "
    f"(goal 1.15×), or {(wall - short_wall) / (fit - short_fit):.2f}× once it has started"
)
evaluation = runs["evaluation_steps"].sum() / (runs["evaluation_steps"] + runs["steps"]).sum()
print(f"It solved {runs['solved'].sum()} seeds, and spent {evaluation:.0%} of its steps on evaluation")
