"""Run by test_runs.py: stops one run again and again, then lets it finish. Forks, to import only once."""

import importlib.util
import os
import random
import signal
import sys
import time
from pathlib import Path

import tfq_vqdqn as vq

# Not TensorFlow Quantum: importing it starts threads, which a fork would lose.
for library in ("tensorflow", "tf_keras", "cirq", "cirq_google", "numba", "pandas", "matplotlib.figure"):
    if importlib.util.find_spec(library):  # cirq_google comes with TensorFlow Quantum
        importlib.import_module(library)

engine, kills, out = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
episodes = 3 * (kills + 4)
overrides = {"train.checkpoint_seconds": 0, "evaluation.stop": False, "evaluation.every": 3, "agent.batch_size": 4}


def start(folder, pause=0.0):
    if child := os.fork():
        return child
    # The pause keeps the run from ending before its last interruption, however fast the machine is.
    slowly = vq.keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: time.sleep(pause))
    try:
        vq.train(
            "frozen-lake",
            3,
            engine,
            episodes,
            out=folder,
            resume=True,
            overrides=overrides,
            callbacks=[slowly],
            verbose=0,
        )
    except (KeyboardInterrupt, SystemExit):
        os._exit(3)
    os._exit(0)


def checkpoint_time():
    path = out / "broken/checkpoint.keras"
    return path.stat().st_mtime_ns if path.exists() else 0


assert os.waitpid(start(out / "unbroken"), 0)[1] == 0
rng = random.Random(0)
for number in [signal.SIGINT, signal.SIGTERM, *[signal.SIGKILL] * kills]:
    before, child = checkpoint_time(), start(out / "broken", pause=0.03)
    if number == signal.SIGKILL and rng.random() < 0.3:
        time.sleep(rng.uniform(0, 0.2))  # while it starts up
    else:
        while checkpoint_time() == before:
            assert os.waitpid(child, os.WNOHANG) == (0, 0)
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.07))
    os.kill(child, number)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == (-9 if number == signal.SIGKILL else 3)
assert not (out / "broken/result.json").exists()
assert os.waitpid(start(out / "broken"), 0)[1] == 0
