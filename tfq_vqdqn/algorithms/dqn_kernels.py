"""One DQN update as a kernel."""

import math

import numpy as np

from tfq_vqdqn.models.training.flat_optimizer import FlatOptimizer, guarded_step
from tfq_vqdqn.quantum.simulator.lanes import Pointer, advance, floats, lanes_of, vectors
from tfq_vqdqn.quantum.simulator.native import Struct, early_inline_kernel, entry_kernel, inline_kernel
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
from tfq_vqdqn.rl.buffers.replay import ReplayBuffer


class Worker(Struct):
    """One thread's network, with the target network's weights and the settings of the loss.

    Args:
        double: Whether the online network chooses the next action, as in double DQN.
        gap: The share of the action gap, max Q - Q(action), that is taken off the TD target (advantage learning).
        huber_delta: Where the Huber loss turns linear, or 0 for the squared error.
    """

    def __init__(self, network: Network, target: np.ndarray, double: bool, gap: float, huber_delta: float) -> None:
        super().__init__(
            network=network,
            target=target,
            double=int(double),
            gap=gap,
            huber_delta=huber_delta,
            loss_factor=1.0,
            td_targets=vectors(1, network.lanes),
            target_q=vectors(network.outputs, network.lanes),
        )


@inline_kernel
def _best_action(q: Pointer, lane: int, blocked: Pointer, actions: int) -> int:
    """Like NumPy's argmax it picks a NaN, which then reaches the loss and stops the update."""
    best, top = 0, np.float32(-np.inf)
    for action in range(actions):
        value = np.float32(-np.inf) if blocked[action] else floats(q)[action * lanes_of(q) + lane]
        if value > top or math.isnan(value):
            best, top = action, value
    return best


@early_inline_kernel
def _block_gradient(worker: Worker, memory: ReplayBuffer, first: int, count: int) -> float:
    """Adds the gradient of one block of transitions to the network's, and returns their summed loss."""
    network, rows = worker.network, advance(memory.batch, first)
    q, lanes = results(network), lanes_of(network.values)
    for lane in range(count):
        load_input(network, lane, memory.next_states, rows[lane] * network.width)
    forward(network, worker.target, count)
    for action in range(network.outputs):
        worker.target_q[action] = q[action]
    if worker.double:
        forward(network, network.weights, count)
    for lane in range(count):
        row = rows[lane]
        best = _best_action(q, lane, advance(memory.blocked, row * network.outputs), network.outputs)
        value = floats(worker.target_q)[best * lanes + lane]
        floats(worker.td_targets)[lane] = memory.rewards[row] + memory.discounts[row] * value
    for lane in range(lanes):  # spare lanes repeat a sample, since a leftover value could give a NaN gradient
        load_input(network, lane, memory.states, rows[min(lane, count - 1)] * network.width)
    forward(network, network.weights, count)

    cotangents, loss = cleared_cotangents(network), 0.0
    for lane in range(count):
        at = memory.actions[rows[lane]] * lanes + lane
        error = floats(q)[at] - floats(worker.td_targets)[lane]
        if worker.gap:
            best = _best_action(q, lane, advance(memory.own_blocked, rows[lane] * network.outputs), network.outputs)
            error += np.float32(worker.gap) * (floats(q)[best * lanes + lane] - floats(q)[at])
        if worker.huber_delta:
            cotangent = min(max(error, -worker.huber_delta), worker.huber_delta)
            loss += cotangent * (error - cotangent / 2)
        else:
            cotangent = 2 * error
            loss += error * error
        floats(cotangents)[at] = cotangent * worker.loss_factor * memory.weights[first + lane]
        memory.td_errors[first + lane] = error
    backward(network, count)
    return loss * worker.loss_factor


@early_inline_kernel
def _batch_gradient(worker: Worker, memory: ReplayBuffer, start: int, stop: int) -> float:
    loss, lanes = 0.0, worker.network.lanes
    clear_gradient(worker.network)
    for first in range(start, stop, lanes):
        loss += _block_gradient(worker, memory, first, min(lanes, stop - first))
    sum_gradients(worker.network)
    return loss


@entry_kernel
def update(worker: Worker, memory: ReplayBuffer, optimizer: FlatOptimizer) -> float:
    """Takes one optimizer step on the memory's current batch, and returns the loss as `guarded_step` does."""
    return guarded_step(worker.network, optimizer, _batch_gradient(worker, memory, 0, memory.batch_size))


@entry_kernel
def batch_gradient(worker: Worker, memory: ReplayBuffer, start: int, stop: int) -> float:
    """Leaves the gradient of part of the batch in the network's `gradient`, and returns its share of the loss."""
    return _batch_gradient(worker, memory, start, stop)
