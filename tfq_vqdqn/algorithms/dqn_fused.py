"""The all-kernel path of DQN. Tests tie it to the loss in `dqn_graph`, whose methods it shares."""

from typing import Any

import numpy as np

from tfq_vqdqn.algorithms import dqn_kernels as kernels
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.training.flat_optimizer import step
from tfq_vqdqn.models.training.mirror import Mirror
from tfq_vqdqn.quantum.simulator.native import specialised
from tfq_vqdqn.quantum.simulator.simulation import Simulation
from tfq_vqdqn.rl.buffers.replay import ReplayBuffer
from tfq_vqdqn.rl.envs.masks import Mask, best_allowed


def kernel_loss(loss: Any) -> tuple[float, bool] | None:
    """Huber's delta (0 for the squared error), and whether the batch is summed; None for any other loss."""
    summed = getattr(loss, "reduction", None) == keras.losses.Reduction.SUM
    if loss is keras.losses.mean_squared_error or type(loss) is keras.losses.MeanSquaredError:
        return 0.0, summed
    if loss is keras.losses.huber:
        return 1.0, summed
    if type(loss) is keras.losses.Huber and loss.get_config()["delta"] > 0:
        return float(loss.get_config()["delta"]), summed
    return None


class KernelUpdate:
    def __init__(self, mirror: Mirror, width: int, loss: Any, batch_size: int, double: bool, gap: float = 0.0) -> None:
        self._mirror, self._target = mirror, np.ones_like(mirror.weights)
        self._simulation = Simulation(mirror.staged.stages, width, mirror.weights, batch=batch_size)
        delta, self._summed = kernel_loss(loss) or (0.0, False)
        self._workers = [
            kernels.Worker(network, self._target, double, gap, delta) for network in self._simulation.networks
        ]
        self._network, self._update = self._simulation.network, None

    def best_action(self, state: np.ndarray, mask: Mask) -> int:
        if not self._mirror.holding:
            self._mirror.take_over()
        if mask is not None:
            return best_allowed(self._simulation.outputs(state[None])[0], mask)
        return self._simulation.best_output(self._network, state)

    def update(self, memory: ReplayBuffer, upcoming: np.ndarray | None) -> float:
        mirror, workers = self._mirror, self._workers
        if not mirror.trained:
            self._begin(memory)
        if mirror.schedule:
            mirror.follow_schedule()
        if not self._simulation.threads:
            return self._update(workers[0], memory, mirror.optimizer)  # type: ignore[misc]

        def block(thread: int, rows: slice) -> tuple[float, np.ndarray]:
            loss = kernels.batch_gradient(workers[thread], memory, rows.start, rows.stop)
            return loss, workers[thread].network.gradient.copy()

        losses, gradients = zip(*self._simulation.by_blocks(memory.batch_size, block), strict=True)
        np.sum(gradients, axis=0, out=self._network.gradient)
        return step(self._network, mirror.optimizer, sum(losses))

    def refresh_target(self, tau: float) -> None:
        self._mirror.take_over()
        weights = self._mirror.weights[1:]
        self._target[1:] = weights if tau == 1 else (1 - tau) * self._target[1:] + tau * weights

    def get_target(self) -> list[np.ndarray]:
        return self._mirror.flat.as_list(self._target)

    def set_target(self, weights: list[np.ndarray]) -> None:
        self._mirror.flat.fill(self._target, weights)

    def forget_weights(self) -> None:
        """The mirror sees to that."""

    def seed_shots(self, seed: int) -> None:
        self._simulation.shot_seed = seed

    @property
    def shot_state(self) -> str:
        return str(self._simulation.shot_seed)

    @shot_state.setter
    def shot_state(self, state: str) -> None:
        self.seed_shots(int(state))

    def _begin(self, memory: ReplayBuffer) -> None:
        if memory.width != self._network.width or memory.action_count != self._network.outputs:
            raise ValueError("the replay memory does not fit the model")
        self._mirror.take_over()
        self._mirror.trained = True
        for worker in self._workers:
            worker.update(loss_factor=1.0 if self._summed else 1 / memory.batch_size)
        self._update = self._update or specialised(kernels.update, self._workers[0], memory, self._mirror.optimizer)
