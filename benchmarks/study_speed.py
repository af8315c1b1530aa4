"""A study's overhead, and how it scales: python benchmarks/study_speed.py"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import seconds


def study(seeds):
    """Seconds of wall time and of `fit`, and the peak megabytes of any process so far."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "tfq_vqdqn.cli", "study", "frozen-lake", "--seeds", str(seeds), "--out", out]
        command += ["--set", "evaluation.stop=true"]  # short runs, which show the overhead most
        wall = seconds(lambda: subprocess.run(command, check=True, capture_output=True), 1)
        fit = sum(json.loads(path.read_text())["fit_seconds"] for path in Path(out).glob("runs/*/*/result.json"))
    return wall, fit, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024


cores = len(os.sched_getaffinity(0))
study(cores)  # warms Numba's cache
start_up, first_fits, _ = study(cores)
print(f"start-up, as a study of {cores} runs: {start_up:.1f} s")
for seeds in (100, 1000):
    wall, fit, megabytes = study(seeds)
    # Each worker's first fit loads the kernels, which the start-up already counts.
    ratio = (wall - start_up) / ((fit - first_fits) / cores)
    print(
        f"{seeds} runs: {wall:.1f} s, {(wall - start_up) / seeds * 1e3:.0f} ms a run, "
        f"{ratio:.2f}× fit / cores, peak {megabytes:.0f} MB"
    )
