"""Runs Python code in a new process that starts with the large libraries loaded, but not the package.

Importing them anew would take ten seconds for each command that a test runs.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

LIBRARIES = ["tensorflow", "tf_keras", "cirq", "numba", "pandas", "qiskit", "qiskit_aer", "qiskit_ibm_runtime"]


def run(code, cwd=None):
    """Like `subprocess.run` of `python -c`, with the output captured as text."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(LIBRARIES)
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [Path(scratch, name) for name in ("stdout", "stderr")]
        process = context.Process(target=_execute, args=(code, cwd or os.getcwd(), outputs))
        process.start()
        process.join()
        return subprocess.CompletedProcess(code, process.exitcode, *(path.read_text() for path in outputs))


def _execute(code, cwd, outputs):
    os.chdir(cwd)
    for stream, path in zip((sys.stdout, sys.stderr), outputs, strict=True):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), stream.fileno())
    exec(code, {"__name__": "__main__"})
