"""One DQN update as a kernel, for any simulator with `forward` and `backward`."""

import math

import numpy as np

from tfq_vqdqn.engines.fused_optimizer import FlatOptimizer, apply_gradient, squared_norm
from tfq_vqdqn.engines.replay import ReplayMemory
from tfq_vqdqn.simulator.lanes import LANES, Pointer, advance, floats, lane_sum, splat, vectors
from tfq_vqdqn.simulator.native import Struct, dispatch, entry_kernel, fill, inline_kernel, kernel

_forward, _backward = dispatch("forward"), dispatch("backward")


class Worker(Struct):
    """One thread's simulator and buffers. Workers share the weights, whose entry 0 is the constant 1.

    `scale_at` and `bias_at` are where the output scales and biases start in the weights, or 0 for none.
    """

    def __init__(
        self, simulator: Struct, width: int, weights: np.ndarray, target: np.ndarray, scale_at: int, bias_at: int
    ) -> None:
        features = vectors(1 + width)
        features["lanes"][0] = 1
        super().__init__(
            simulator=simulator,
            width=width,
            actions=simulator.outputs,
            size=len(weights),
            weights=weights,
            target=target,
            scale_at=scale_at,
            bias_at=bias_at,
            double=0,
            huber_delta=0.0,
            loss_factor=1.0,
            features=features,
            goals=vectors(1),
            gradients=vectors(len(weights)),
            gradient=np.zeros(len(weights), np.float32),
            **{name: vectors(simulator.outputs) for name in ("values", "q", "target_q", "slopes")},
        )


@inline_kernel
def _load(worker: Worker, lane: int, source: Pointer, start: int) -> None:
    for k in range(worker.width):
        floats(worker.features)[(1 + k) * LANES + lane] = source[start + k]


@kernel
def _evaluate(worker: Worker, weights: Pointer, count: int, q: Pointer) -> None:
    _forward(worker.simulator, weights, worker.features, count, worker.values)
    for action in range(worker.actions):
        value = worker.values[action]
        if worker.scale_at:
            value *= weights[worker.scale_at + action]
        q[action] = value + weights[worker.bias_at + action] if worker.bias_at else value


@inline_kernel
def _best(worker: Worker, q: Pointer, lane: int) -> int:
    best, top = 0, floats(q)[lane]
    for action in range(1, worker.actions):
        value = floats(q)[action * LANES + lane]
        best, top = (action if value > top else best), max(value, top)
    return best


@kernel
def _block_gradient(worker: Worker, memory: ReplayMemory, rows: Pointer, count: int) -> float:
    """Adds the gradient of up to LANES transitions to the worker's, and returns their summed loss."""
    for lane in range(count):
        _load(worker, lane, memory.next_states, rows[lane] * worker.width)
    _evaluate(worker, worker.target, count, worker.target_q)
    if worker.double:
        _evaluate(worker, worker.weights, count, worker.q)
    for lane in range(count):
        row, best = rows[lane], _best(worker, worker.q if worker.double else worker.target_q, lane)
        value = floats(worker.target_q)[best * LANES + lane]
        floats(worker.goals)[lane] = memory.rewards[row] + memory.discounts[row] * value
        _load(worker, lane, memory.states, row * worker.width)
    _evaluate(worker, worker.weights, count, worker.q)

    fill(worker.slopes, worker.actions, 0)
    loss = 0.0
    for lane in range(count):
        at = memory.actions[rows[lane]] * LANES + lane
        error = floats(worker.q)[at] - floats(worker.goals)[lane]
        if worker.huber_delta:
            slope = min(max(error, -worker.huber_delta), worker.huber_delta)
            loss += slope * (error - slope / 2)
        else:
            slope = 2 * error
            loss += error * error
        floats(worker.slopes)[at] = slope * worker.loss_factor
    for action in range(worker.actions):
        if worker.bias_at:
            worker.gradients[worker.bias_at + action] += worker.slopes[action]
        if worker.scale_at:
            worker.gradients[worker.scale_at + action] += worker.slopes[action] * worker.values[action]
            worker.slopes[action] *= worker.weights[worker.scale_at + action]
    _backward(worker.simulator, worker.weights, worker.features, count, worker.slopes, worker.gradients)
    return loss * worker.loss_factor


@kernel
def _batch_gradient(worker: Worker, memory: ReplayMemory, start: int, stop: int) -> float:
    loss = 0.0
    for first in range(start, stop, LANES):
        loss += _block_gradient(worker, memory, advance(memory.batch, first), min(LANES, stop - first))
    for k in range(worker.size):
        worker.gradient[k] = lane_sum(worker.gradients[k])
        worker.gradients[k] = splat(0)
    return loss


@kernel
def _step(worker: Worker, optimizer: FlatOptimizer, loss: float) -> float:
    gradient = advance(worker.gradient, 1)
    if not math.isfinite(np.float32(loss + squared_norm(gradient, optimizer.size))):
        return math.nan
    apply_gradient(optimizer, advance(worker.weights, 1), gradient)
    return loss


@entry_kernel
def update(worker: Worker, memory: ReplayMemory, optimizer: FlatOptimizer) -> float:
    return _step(worker, optimizer, _batch_gradient(worker, memory, 0, memory.batch_size))


@entry_kernel
def batch_gradient(worker: Worker, memory: ReplayMemory, start: int, stop: int) -> float:
    """Leaves the gradient of part of the batch in `worker.gradient`, and returns its share of the loss."""
    return _batch_gradient(worker, memory, start, stop)


@entry_kernel
def step(worker: Worker, optimizer: FlatOptimizer, loss: float) -> float:
    """Applies `worker.gradient`."""
    return _step(worker, optimizer, loss)


@entry_kernel
def best_action(worker: Worker, state: np.ndarray) -> int:
    if len(state) != worker.width:
        raise ValueError("this state does not fit the model")
    for k in range(worker.width):
        worker.features[1 + k] = splat(state[k])
    _evaluate(worker, worker.weights, np.int64(1), worker.q)
    return _best(worker, worker.q, 0)


@entry_kernel
def q_values(worker: Worker, features: np.ndarray, result: np.ndarray) -> None:
    """`features` is flat, one state after another."""
    for first in range(0, len(result), LANES):
        count = min(LANES, len(result) - first)
        for lane in range(count):
            _load(worker, lane, features, (first + lane) * worker.width)
        _evaluate(worker, worker.weights, count, worker.q)
        for lane in range(count):
            for action in range(worker.actions):
                result[first + lane, action] = floats(worker.q)[action * LANES + lane]
