"""A list of stages on arrays: its outputs, and a vector-Jacobian product. Large states use every core."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from typing import Any

import numpy as np
from loky import cpu_count

from tfq_vqdqn.common.forks import reentrant_lock
from tfq_vqdqn.quantum.simulator.lanes import LANES, floats, lanes_of, splat
from tfq_vqdqn.quantum.simulator.limits import MAX_BYTES
from tfq_vqdqn.quantum.simulator.native import entry_kernel, specialised
from tfq_vqdqn.quantum.simulator.network import (
    Network,
    backward,
    clear_gradient,
    cleared_cotangents,
    forward,
    load_input,
    results,
    sum_gradients,
)
from tfq_vqdqn.quantum.simulator.stages import Stage
from tfq_vqdqn.quantum.simulator.statevector import StateVector
from tfq_vqdqn.quantum.simulator.team import Team

# Amplitudes times gates, from which a block is worth handing to another thread.
_THREADED_WORK = 2**16
# What `best_output` gives when no action follows from the outputs. Its caller must raise.
NOT_FINITE = -1


@entry_kernel
def _outputs(network: Network, features: np.ndarray, outputs: np.ndarray) -> None:
    """Both arrays are flat, one sample after another."""
    samples, lanes = len(features) // network.width, lanes_of(network.values)
    for first in range(0, samples, lanes):
        count = min(lanes, samples - first)
        for lane in range(count):
            load_input(network, lane, features, (first + lane) * network.width)
        forward(network, network.weights, count)
        for lane in range(count):
            for k in range(network.outputs):
                outputs[(first + lane) * network.outputs + k] = floats(results(network))[k * lanes + lane]


@entry_kernel
def _gradients(network: Network, features: np.ndarray, cotangents: np.ndarray, input_gradients: np.ndarray) -> None:
    samples, lanes = len(features) // network.width, lanes_of(network.values)
    clear_gradient(network)
    for first in range(0, samples, lanes):
        count = min(lanes, samples - first)
        for lane in range(lanes):  # spare lanes repeat a sample, since a leftover value could give a NaN gradient
            load_input(network, lane, features, (first + min(lane, count - 1)) * network.width)
        forward(network, network.weights, count)
        target = floats(cleared_cotangents(network))
        for lane in range(count):
            for k in range(network.outputs):
                target[k * lanes + lane] = cotangents[(first + lane) * network.outputs + k]
        backward(network, count)
        for lane in range(count):
            for k in range(network.width):
                at = (network.cotangents_at + 1 + k) * lanes + lane
                input_gradients[(first + lane) * network.width + k] = floats(network.values)[at]
    sum_gradients(network)


@entry_kernel
def _best_output(network: Network, state: np.ndarray) -> int:
    if len(state) != network.width:
        raise ValueError("this state does not fit the model")
    for k in range(network.width):
        network.values[1 + k] = splat(state[k])
    forward(network, network.weights, np.int64(1))
    values, lanes, best = floats(results(network)), lanes_of(network.values), 0
    for k in range(1, network.outputs):
        if values[k * lanes] > values[best * lanes] or math.isnan(values[k * lanes]):
            best = k
    return best if math.isfinite(values[best * lanes]) else NOT_FINITE


class Simulation:
    """The arguments are those of `Network`. Threads that share one hold its `lock` while they set weights and run."""

    def __init__(
        self,
        stages: Sequence[Stage],
        width: int,
        weights: np.ndarray,
        input_gradients: bool = False,
        batch: int = LANES,
        lanes: int | None = None,
    ) -> None:
        self._arguments = stages, width, weights, input_gradients, batch, lanes
        self.network, self.weights, self.lock = Network(*self._arguments), weights, reentrant_lock()
        states = [simulator for simulator in self.network.simulators if isinstance(simulator, StateVector)]
        self.threads = 0  # which means that a batch is not split into blocks at all
        if sum(state.size * state.gate_count for state in states) >= _THREADED_WORK:
            bytes_each = sum(StateVector.bytes_needed(state.size, self.network.lanes) for state in states)
            self.threads = max(1, min(cpu_count(), MAX_BYTES // bytes_each))

    @cached_property
    def networks(self) -> list[Network]:
        """One for each thread. The buffers of one that gets no work are never touched, and so take no memory."""
        return [self.network, *(Network(*self._arguments) for _ in range(self.threads - 1))]

    @cached_property
    def team(self) -> Team:
        """The threads that share `network`'s work on a single block."""
        if not self.threads:
            return Team([], 1, _this_pool)
        return Team(self.network.simulators, cpu_count(), _this_pool)

    @property
    def shot_seed(self) -> int:
        """The state of the generator from which all noisy circuits draw their shots."""
        return int(self.network.random[0])

    @shot_seed.setter
    def shot_seed(self, seed: int) -> None:
        self.network.random[0] = seed

    def outputs(self, features: np.ndarray) -> np.ndarray:
        features = _checked(features, len(features), self.network.width)
        found, run = np.empty((len(features), self.network.outputs), np.float32), self._outputs
        if self.threads and len(features) > self.network.lanes:
            self.by_blocks(
                len(found), lambda k, rows: run(self.networks[k], features[rows].ravel(), found[rows].ravel())
            )
        else:
            self.team.assisting(run)(self.network, features.ravel(), found.ravel())
        return found

    def gradients(self, features: np.ndarray, cotangents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradients of sum(cotangents × outputs) for the weights and, with `input_gradients`, for the features."""
        features = _checked(features, len(features), self.network.width)
        cotangents = _checked(cotangents, len(features), self.network.outputs)
        for_features = np.empty_like(features)

        def block(thread: int, rows: slice) -> np.ndarray:
            network = self.networks[thread]
            self._gradients(network, features[rows].ravel(), cotangents[rows].ravel(), for_features[rows].ravel())
            return network.gradient.copy()

        if self.threads and len(features):
            return np.sum(self.by_blocks(len(features), block), 0), for_features
        return block(0, slice(None)), for_features

    def fidelities(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The fidelity between the first circuit's states for each row of `first` and the same row of `second`.

        Gates that cannot affect the readouts are never run, so the readouts must depend on every gate.
        """
        network, pairs, run = self.network, self.network.lanes // 2, self._outputs
        # Whole blocks, whose samples lie side by side: half from `first`, then half from `second`.
        rows = np.minimum(np.arange(-(-len(first) // pairs) * pairs), len(first) - 1).reshape(-1, pairs)
        both = [_checked(features, len(first), network.width)[rows] for features in (first, second)]
        blocks, state = np.concatenate(both, 1).reshape(len(rows), -1), network.simulators[0].state["lanes"]
        unused, found = np.empty(network.lanes * network.outputs, np.float32), []
        for group in np.array_split(blocks, min(len(blocks), 1 + len(blocks) * state.nbytes // 2**20)):
            parts = np.empty((len(group), *state.shape), np.float32)
            for number, block in enumerate(group):
                run(network, block, unused)
                parts[number] = state
            states = parts[:, 0::2] + 1j * parts[:, 1::2]
            found.append(np.einsum("bik,bik->bk", states[..., :pairs].conj(), states[..., pairs:]))
        return np.asarray(np.abs(np.concatenate(found).ravel()[: len(first)]) ** 2, float)

    @cached_property
    def best_output(self) -> Callable[[Network, np.ndarray], int]:
        """A function of `network` and one sample's float32 features, which gives the index of the largest output.

        It gives `NOT_FINITE` if any output is NaN, or the largest is infinite.
        """
        return self.team.assisting(specialised(_best_output, self.network, self.weights))

    def by_blocks(self, samples: int, job: Callable[[int, slice], Any]) -> list[Any]:
        """Runs job(thread, rows) on each block. Results are in the blocks' order, whatever the number of cores."""
        starts = range(0, samples, self.network.lanes)
        shares = min(len(self.networks), len(starts))
        found: list[Any] = [None] * len(starts)

        def run_share(share: int) -> None:
            for block in range(share, len(starts), max(1, shares)):
                found[block] = job(share, slice(starts[block], min(starts[block] + starts.step, samples)))

        others = [_pool(os.getpid()).submit(run_share, share) for share in range(1, shares)]
        try:
            run_share(0)
        finally:
            for other in others:
                other.result()
        return found

    @cached_property
    def _outputs(self) -> Any:
        return specialised(_outputs, self.network, self.weights, self.weights)

    @cached_property
    def _gradients(self) -> Any:
        return specialised(_gradients, self.network, self.weights, self.weights, self.weights)


def _checked(array: np.ndarray, samples: int, width: int) -> np.ndarray:
    if array.shape != (samples, width):  # kernels check no bounds
        raise ValueError(f"expected an array of shape {samples, width}, got {array.shape}")
    return np.ascontiguousarray(array, np.float32)


def _this_pool() -> ThreadPoolExecutor:
    return _pool(os.getpid())


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork does not inherit the threads."""
    return ThreadPoolExecutor()
