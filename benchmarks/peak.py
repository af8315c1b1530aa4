"""An update's arithmetic as a share of one core's peak, for each lane width: python benchmarks/peak.py [QUBITS ...]

An update is the target network's forward pass, then a forward and a backward pass, for 32 samples and five layers.
Only multiply-adds on the states count, and a lone multiplication counts as one, since it takes the same unit.
Sines, copies of tiles and Python's share count as time and not as work.
"""

import argparse
import time
import timeit

import numba
import numpy as np
from layered_circuit import layered_circuit
from timing import use_one_core

from tfq_vqdqn.quantum.simulator.lanes import LANES, WIDE_LANES, vectors
from tfq_vqdqn.quantum.simulator.native import Struct
from tfq_vqdqn.quantum.simulator.simulation import Simulation

BATCH, LAYERS, ROUNDS = 32, 5, 20
WIDTHS = LANES, WIDE_LANES
# Multiply-adds for a pair of amplitudes in a gate, and for an amplitude in a readout's term.
GATE, TORQUE, TERM = 16, 12, 3
CHAINS, STEPS = 12, 200_000


def seconds(function, repeats):
    """The best of several calls, by the processor's time, which other programs change little."""
    return min(timeit.repeat(function, timer=time.process_time, number=1, repeat=repeats))


@numba.njit
def multiply_add(holder, steps):
    """Twelve independent chains: enough to hide the latency, and few enough for sixteen registers."""
    v = holder.vectors
    a, b, c, d, e, f, g, h, i, j, k, m = v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8], v[9], v[10], v[11]
    x, y = v[12], v[13]
    for _ in range(steps):
        a, b, c, d, e, f = a * x + y, b * x + y, c * x + y, d * x + y, e * x + y, f * x + y
        g, h, i, j, k, m = g * x + y, h * x + y, i * x + y, j * x + y, k * x + y, m * x + y
    v[0] = a + b + c + d + e + f + g + h + i + j + k + m


def peak(lanes):
    """Multiply-adds a second."""
    holder = Struct(vectors=vectors(CHAINS + 2, lanes))
    holder.vectors["lanes"] = np.random.default_rng(0).uniform(0.4, 0.6, (CHAINS + 2, lanes))
    return CHAINS * STEPS * lanes / seconds(lambda: multiply_add(holder, STEPS), 10 * ROUNDS)


def multiply_adds(state):
    """Of one update, from the tables that the kernels run."""
    tiles = np.repeat(
        state.sweeps["bases_to"] - state.sweeps["bases_from"], state.sweeps["gates_to"] - state.sweeps["gates_from"]
    )
    pairs = tiles * (state.gates["pairs_to"] - state.gates["pairs_from"])
    readout = TERM * state.term_count * state.size
    forward = GATE * pairs.sum() + readout
    backward = (2 * GATE + TORQUE) * pairs[state.first_trainable :].sum() + readout
    return BATCH * (2 * forward + backward)


def update_seconds(model, features):
    return seconds(lambda: (model.outputs(features), model.gradients(features, features)), 1)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("qubits", nargs="*", type=int, default=[10, 12, 14])
sizes = parser.parse_args().qubits
use_one_core()
peaks = {lanes: peak(lanes) for lanes in WIDTHS}
print("Peak multiply-adds a second:", ", ".join(f"{rate / 1e9:.1f} G on {n} lanes" for n, rate in peaks.items()))
print("\n| Qubits | Lanes | Multiply-adds | ms | Of the peak | Against 8 lanes |")
print("|---|---|---|---|---|---|")
for qubits in sizes:
    stage, weights = layered_circuit(qubits, LAYERS)
    features = np.random.default_rng(0).uniform(-1, 1, (BATCH, qubits)).astype(np.float32)
    chosen = Simulation([stage], qubits, weights, batch=BATCH).network.lanes
    models = [Simulation([stage], qubits, weights, batch=BATCH, lanes=lanes) for lanes in WIDTHS]
    np.testing.assert_allclose(*(model.gradients(features, features)[0] for model in models), atol=1e-3)
    times = np.min([[update_seconds(model, features) for model in models] for _ in range(ROUNDS)], axis=0)
    for lanes, model, taken in zip(WIDTHS, models, times, strict=True):
        work = multiply_adds(model.network.simulators[0])
        name = f"{lanes} (chosen)" if lanes == chosen else lanes
        share = work / taken / max(peaks.values())
        print(
            f"| {qubits} | {name} | {work / 1e6:,.0f} M | {1e3 * taken:.2f} | {share:.0%} | {times[0] / taken:.2f}× |"
        )
