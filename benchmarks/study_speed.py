"""How long a study waits beyond its training, in about a minute: python benchmarks/study_speed.py"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import loky
from timing import seconds

CORES = loky.cpu_count()
# The long study has as many seeds as train for about this long.
LONG_SECONDS = float(sys.argv[1]) if len(sys.argv) > 1 else 35
IMPORTS = "import os, tensorflow, tf_keras, cirq; os._exit(0)"


def timed(*arguments):
    return seconds(lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True), 1)


def study(seeds):
    """Seconds of wall time, and of `fit` for each core."""
    with tempfile.TemporaryDirectory() as out:
        wall = timed("-m", "tfq_vqdqn.cli", "study", "frozen-lake", "--seeds", str(seeds), "--out", out)
        fit = sum(json.loads(path.read_text())["fit_seconds"] for path in Path(out).glob("runs/*/*/result.json"))
    return wall, fit / CORES


study(CORES)  # warms Numba's cache and the disk's
imports = timed("-c", IMPORTS)
wall, fit = study(CORES)
print(
    f"A study of {CORES} seeds waits {wall - imports - fit:.2f} s beyond importing TensorFlow and Cirq and `fit` "
    f"({wall:.1f} - {imports:.1f} - {fit:.1f} s; goal 1.5 s)"
)
# A worker's first `fit` also loads the kernels, so later ones take about half as long.
seeds = CORES * max(2, round(LONG_SECONDS / (fit / 2)))
long_wall, long_fit = study(seeds)
print(
    f"A study of {seeds} seeds takes {(long_wall - wall) / (long_fit - fit):.2f}× its `fit` time / cores after that "
    f"start ({long_wall:.1f} s in all, {long_fit:.1f} s of `fit` a core; goal 1.15×)"
)
