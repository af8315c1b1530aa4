"""Compiled kernels on disk."""

import subprocess
import sys

from tfq_vqdqn.quantum.simulator.kernel_cache import _NamedFiles

WRITER = """
import sys
from tfq_vqdqn.quantum.simulator.kernel_cache import _NamedFiles
files = _NamedFiles(sys.argv[1], "kernel")
print("ready", flush=True)
sys.stdin.read()
for key in range(int(sys.argv[2]), 200, 2):
    files.save(key, f"code {key}")
"""


def test_two_processes_cannot_cross_cached_kernels(tmp_path):
    commands = [[sys.executable, "-c", WRITER, str(tmp_path), first] for first in "01"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(commands[0], **pipes) as even, subprocess.Popen(commands[1], **pipes) as odd:
        ready = [writer.stdout.readline() for writer in (even, odd)]
        for writer in (even, odd):  # both start now, so that their writes overlap
            writer.stdin.close()
    assert ready == ["ready\n", "ready\n"]
    assert (even.returncode, odd.returncode) == (0, 0)
    files = _NamedFiles(str(tmp_path), "kernel")
    assert [files.load(key) for key in range(200)] == [f"code {key}" for key in range(200)]


def test_a_file_that_was_cut_short_counts_as_missing(tmp_path):
    files = _NamedFiles(str(tmp_path), "kernel")
    files.save(0, "code")
    assert files.load(0) == "code"
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:5])
    assert files.load(0) is None
