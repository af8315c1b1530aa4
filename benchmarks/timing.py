"""What the speed benchmarks share."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

PEERS = Path(__file__).parent / "peers"
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"], "1")


def use_one_core():
    """For this process and its children. Call it before TensorFlow loads."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ.update(ONE_THREAD)


def run_peer(script, workload, variant=None, python=sys.executable):
    command = [python, PEERS / f"{script}.py", workload, *filter(None, [variant])]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(result.stderr)
    return json.loads(result.stdout.splitlines()[-1])


def seconds(function, repeats=3):
    """The best of several calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)
