"""DQN's fast path: targets, loss, gradient and optimizer in one kernel. Tests tie it to `DQN.update`."""

from typing import Any

import numpy as np

from tfq_vqdqn.algorithms import dqn_kernels
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.training.flat_optimizer import step
from tfq_vqdqn.models.training.kernel_backend import KernelBackend
from tfq_vqdqn.models.training.learner import Learner, checked_loss
from tfq_vqdqn.quantum.simulator.native import specialised
from tfq_vqdqn.quantum.simulator.simulation import NOT_FINITE
from tfq_vqdqn.rl.buffers.replay import ReplayBuffer
from tfq_vqdqn.rl.envs.masks import outputs_not_finite


class FusedUpdate:
    def __init__(self, backend: KernelBackend, options: Any, huber_delta: float, sums_batch: bool) -> None:
        self._backend, self._is_noisy = backend, backend.device is not None
        self._simulation = backend.simulation("network", options.batch_size)
        self._network = self._simulation.network
        self._workers = [
            dqn_kernels.Worker(network, backend.target_weights, options.double, options.gap, huber_delta)
            for network in self._simulation.networks
        ]
        for worker in self._workers:
            worker.update(loss_factor=1.0 if sums_batch else 1 / options.batch_size)
        self._kernel: Any = None

    @classmethod
    def of(cls, learner: Learner, options: Any) -> "FusedUpdate | None":
        """None unless the kernels train the model, and the loss is the squared error or Huber's."""
        if not learner.kernels or (delta := _huber_delta(learner.loss_function)) is None:
            return None
        sums_batch = getattr(learner.loss_function, "reduction", None) == keras.losses.Reduction.SUM
        return cls(learner.kernels, options, delta, sums_batch)

    def best_action(self, observation: np.ndarray) -> int:
        if not self._backend.is_current:
            self._backend.take_over()
        if self._is_noisy:
            self._backend.draw_shots("network", self._simulation)
        action = self._simulation.best_output(self._network, observation)
        if action == NOT_FINITE:
            raise outputs_not_finite(self._simulation.outputs(observation[None])[0])
        return action

    def update(self, buffer: ReplayBuffer) -> float:
        backend = self._backend
        if not self._kernel:
            if buffer.width != self._network.width or buffer.action_count != self._network.outputs:
                raise ValueError("the replay buffer does not fit the model")  # kernels check no bounds
            backend.start_target()
            self._kernel = specialised(dqn_kernels.update, self._workers[0], buffer, backend.optimizer)
        buffer.draw()
        backend.begin_update()
        if self._is_noisy:
            backend.draw_shots("network", self._simulation)
        if self._simulation.threads:
            loss = self._update_on_threads(buffer)
        else:
            loss = self._kernel(self._workers[0], buffer, backend.optimizer)
        if loss != loss:  # NaN
            return checked_loss(loss)
        buffer.set_priorities(buffer.td_errors)
        return loss

    def _update_on_threads(self, buffer: ReplayBuffer) -> float:
        def block(thread: int, rows: slice) -> tuple[float, np.ndarray]:
            worker = self._workers[thread]
            return dqn_kernels.batch_gradient(worker, buffer, rows.start, rows.stop), worker.network.gradient.copy()

        losses, gradients = zip(*self._simulation.by_blocks(buffer.batch_size, block), strict=True)
        np.sum(gradients, axis=0, out=self._network.gradient)
        return step(self._network, self._backend.optimizer, sum(losses))


def _huber_delta(loss: Any) -> float | None:
    """0 stands for the squared error, and None for a loss that the kernel lacks."""
    if loss is keras.losses.mean_squared_error or type(loss) is keras.losses.MeanSquaredError:
        return 0.0
    if loss is keras.losses.huber:
        return 1.0
    if type(loss) is keras.losses.Huber and loss.get_config()["delta"] > 0:
        return float(loss.get_config()["delta"])
    return None
