"""Outputs for a small batch of a large state, on one core and on all: python benchmarks/cores.py [QUBITS ...]

The circuit has three re-uploading layers, and Z is read on every qubit. "Rested" calls are 2 ms apart, as beside a slow
environment, so the other threads must first be woken.
"""

import argparse
import time
from unittest import mock

import numpy as np
from layered_circuit import layered_circuit
from loky import cpu_count

from tfq_vqdqn.quantum.simulator import simulation

ROUNDS, SECONDS_A_ROUND, REST_SECONDS = 3, 0.1, 0.002


def median_seconds(call, rest):
    times, end = [], time.perf_counter() + SECONDS_A_ROUND
    while time.perf_counter() < end:
        if rest:
            time.sleep(rest)
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return np.median(times)


def caller(qubits, batch, cores):
    stage, weights = layered_circuit(qubits, layers=3)
    features = np.random.default_rng(0).uniform(-1, 1, (batch, qubits)).astype(np.float32)
    with mock.patch.object(simulation, "cpu_count", return_value=cores):
        model = simulation.Simulation([stage], qubits, weights, batch=batch)
        return model.outputs(features), lambda: model.outputs(features)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("qubits", nargs="*", type=int, default=[13, 14, 16, 18, 20, 22])
print(f"| Qubits | Batch | One core, ms | {cpu_count()} cores, ms | Ratio | Ratio, rested |\n|---|---|---|---|---|---|")
for qubits in parser.parse_args().qubits:
    for batch in (1, 8):
        (expected, alone), (found, together) = (caller(qubits, batch, cores) for cores in (1, cpu_count()))
        assert (found == expected).all(), "the results depend on the number of cores"
        rounds = [
            [median_seconds(call, rest) for rest in (0, REST_SECONDS) for call in (alone, together)]
            for _ in range(ROUNDS if qubits < 22 else 1)
        ]
        one, many, rested_one, rested_many = 1e3 * np.min(rounds, axis=0)
        ratios = f"{one / many:.2f}× | {rested_one / rested_many:.2f}×"
        print(f"| {qubits} | {batch} | {one:,.2f} | {many:,.2f} | {ratios} |", flush=True)
