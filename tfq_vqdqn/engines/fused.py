"""The fast engine: the Keras weights and optimizer slots, mirrored in flat arrays and trained by kernels."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.engines import fused_kernels as kernels
from tfq_vqdqn.engines.base import Engine, Training, build_optimizer
from tfq_vqdqn.engines.fused_optimizer import FlatOptimizer, split_like
from tfq_vqdqn.engines.fused_support import check_trainable, dense_layers, loss_shape
from tfq_vqdqn.engines.replay import ReplayMemory
from tfq_vqdqn.forks import uses_threads_of
from tfq_vqdqn.models.backend import keras, tf, value_of
from tfq_vqdqn.models.qnetwork import QNetwork
from tfq_vqdqn.simulator.dense import ACTIVATIONS, DenseLayer, DenseNetwork
from tfq_vqdqn.simulator.density import DensityMatrix
from tfq_vqdqn.simulator.lanes import LANES
from tfq_vqdqn.simulator.limits import MAX_BYTES
from tfq_vqdqn.simulator.native import Struct, specialised
from tfq_vqdqn.simulator.program import lower
from tfq_vqdqn.simulator.statevector import StateVector

if TYPE_CHECKING:
    from tfq_vqdqn.devices.device import Device

# Amplitudes times gates, from which a block is worth handing to another thread.
_THREADED_WORK = 2**16
_SCHEDULE_CHUNK = 4096


class FusedEngine(Engine):
    """Either the engine or Keras holds the current state; it changes hands only when the other needs it."""

    def __init__(
        self, model: keras.Model, width: int, training: Training, double: bool, device: "Device | None"
    ) -> None:
        self._model, self._width, self._training, self._double = model, width, training, double
        self._device = device
        self._variables, self._all_variables = model.trainable_variables, model.weights
        self._weights = np.ones(1 + sum(v.shape.num_elements() for v in self._variables), np.float32)
        self._target = np.ones_like(self._weights)
        self._mirrors = list(zip(self._variables, split_like(self._weights[1:], self._variables), strict=True))
        self._holding = self._trained = False
        self._rates: tuple[Any, int, np.ndarray] = None, 0, np.zeros(0)
        self._schedule = None
        self._threads = 0
        self._update: Any = None
        self._worker = self._new_worker()
        build_optimizer(training.optimizer, self._variables)
        self._optimizer = FlatOptimizer(training.optimizer, self._variables, training.factors_for(self._variables))
        self._all_mirrors = [*self._mirrors, *self._optimizer.mirrors()]

    def q_values(self, features: np.ndarray) -> np.ndarray:
        if not self._holding:
            _read(self._mirrors)
        result = np.empty((len(features), self._worker.actions), np.float32)
        if self._threads and len(features):
            self._by_blocks(len(features), lambda w, a, b: kernels.q_values(w, features[a:b].ravel(), result[a:b]))
        else:
            kernels.q_values(self._worker, features.ravel(), result)
        return result

    def best_action(self, state: np.ndarray) -> int:
        if not self._holding:
            self._take_over()
        return self._best_action(self._worker, state)

    def update(self, memory: ReplayMemory, upcoming: np.ndarray | None) -> float:
        if not self._trained:
            self._take_over()
            self._set_loss(memory.batch_size)
            self._trained = True
            self._update = self._update or specialised(kernels.update, self._worker, memory, self._optimizer)
        if self._schedule:
            self._follow_schedule()
        if not self._threads:
            return self._update(self._worker, memory, self._optimizer)

        def block(worker: kernels.Worker, start: int, stop: int) -> tuple[float, np.ndarray]:
            return kernels.batch_gradient(worker, memory, start, stop), worker.gradient.copy()

        # Summed in the blocks' order, so that the result does not depend on the number of cores.
        losses, gradients = zip(*self._by_blocks(memory.batch_size, block), strict=True)
        np.sum(gradients, axis=0, out=self._worker.gradient)
        return kernels.step(self._worker, self._optimizer, sum(losses))

    def refresh_target(self, tau: float) -> None:
        self._take_over()
        self._target[1:] = self._weights[1:] if tau == 1 else (1 - tau) * self._target[1:] + tau * self._weights[1:]

    def get_weights(self) -> list[np.ndarray]:
        if not self._holding:
            _read(self._mirrors)
        return self._as_model_weights(self._weights)

    def get_target(self) -> list[np.ndarray]:
        return self._as_model_weights(self._target)

    def set_target(self, weights: list[np.ndarray]) -> None:
        given = {id(variable): weight for variable, weight in zip(self._all_variables, weights, strict=True)}
        self._target[1:] = np.concatenate([given[id(variable)].ravel() for variable in self._variables])

    def _as_model_weights(self, flat: np.ndarray) -> list[np.ndarray]:
        """In the model's order, with the weights that are not trained."""
        trained = dict(zip(map(id, self._variables), split_like(flat[1:].copy(), self._variables), strict=True))
        return [trained[id(v)] if id(v) in trained else value_of(v).copy() for v in self._all_variables]

    def seed_shots(self, seed: int) -> None:
        self._worker.simulator.random[0] = seed

    @property
    def shot_state(self) -> Any:
        return int(self._worker.simulator.random[0])

    @shot_state.setter
    def shot_state(self, state: Any) -> None:
        self.seed_shots(state)

    def release(self) -> None:
        if self._trained:
            for variable, mirror in self._all_mirrors:
                tf.raw_ops.AssignVariableOp(resource=variable.handle, value=mirror.copy())
            if self._schedule:
                self._training.optimizer.learning_rate.assign(self._optimizer.rate)
        self._holding = self._trained = False

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        held = self._holding
        self._take_over()
        try:
            yield
        finally:
            if not held:
                self.release()

    def _take_over(self) -> None:
        if self._holding:
            return
        optimizer = self._training.optimizer
        check_trainable(self._model, self._training)
        _read(self._all_mirrors)
        self._optimizer.read_settings()
        rate = optimizer._learning_rate
        self._schedule = rate if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule) else None
        if not self._schedule:
            self._optimizer.update(rate=float(value_of(rate)))
        self._holding = True

    def _set_loss(self, batch_size: int) -> None:
        delta, summed = loss_shape(self._training.loss)
        for worker in self._all_workers:
            worker.update(huber_delta=delta, loss_factor=1.0 if summed else 1 / batch_size, double=int(self._double))

    def _follow_schedule(self) -> None:
        """Asks Keras for many steps' rates at once, since one call costs more than an update."""
        schedule, start, rates = self._rates
        now = int(self._optimizer.iterations[0])
        if schedule is not self._schedule or not start <= now < start + len(rates):
            uses_threads_of("TensorFlow")
            schedule, start = self._schedule, now
            steps = tf.range(now, now + _SCHEDULE_CHUNK, dtype=tf.int64)
            rates = _rates_at(schedule, steps).numpy()
            self._rates = schedule, start, rates
        self._optimizer.update(rate=float(rates[now - start]))

    def _new_worker(self) -> kernels.Worker:
        starts = np.cumsum([1, *(variable.shape.num_elements() for variable in self._variables)])
        at = {id(variable): int(start) for variable, start in zip(self._variables, starts, strict=False)}
        model, scale_at, bias_at = self._model, 0, 0
        simulator: Struct
        if isinstance(model, QNetwork):
            circuit = model.quantum.variational
            scale_at, bias_at = at.get(id(model.head.scale), 0), at.get(id(model.head.bias), 0)
            if self._device:
                simulator = DensityMatrix(self._device.runner(circuit).noisy_circuits(), self._device.shots)
            else:
                simulator = StateVector(lower(circuit))
                if simulator.size * simulator.gate_count >= _THREADED_WORK:
                    room = MAX_BYTES // StateVector.bytes_needed(lower(circuit).bits)
                    self._threads = min(len(os.sched_getaffinity(0)), room)
        else:
            simulator = DenseNetwork(
                [
                    DenseLayer(
                        layer.kernel.shape[0],
                        layer.units,
                        ACTIVATIONS.index(layer.activation.__name__),
                        at[id(layer.kernel)],
                        at.get(id(layer.bias), 0),
                    )
                    for layer in dense_layers(model)
                ]
            )
        return kernels.Worker(simulator, self._width, self._weights, self._target, scale_at, bias_at)

    @cached_property
    def _all_workers(self) -> list[kernels.Worker]:
        """The buffers of a thread that gets no work are never touched, and so take no memory."""
        return [self._worker, *(self._new_worker() for _ in range(self._threads - 1))]

    @cached_property
    def _best_action(self) -> Any:
        return specialised(kernels.best_action, self._worker, np.zeros(self._width, np.float32))

    def _by_blocks(self, samples: int, job: Callable[[kernels.Worker, int, int], Any]) -> list[Any]:
        """Runs job(worker, start, stop) on each block, with successive blocks on different threads."""
        starts = range(0, samples, LANES)
        workers = self._all_workers[: len(starts)]
        results: list[Any] = [None] * len(starts)

        def run_share(share: int) -> None:
            for block in range(share, len(starts), len(workers)):
                results[block] = job(workers[share], starts[block], min(starts[block] + LANES, samples))

        others = [_pool(os.getpid()).submit(run_share, share) for share in range(1, len(workers))]
        try:
            run_share(0)
        finally:
            for other in others:
                other.result()
        return results


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork does not inherit the threads."""
    return ThreadPoolExecutor()


def _read(mirrors: list[tuple[tf.Variable, np.ndarray]]) -> None:
    for variable, mirror in mirrors:
        mirror[...] = value_of(variable)


@tf.function(autograph=False)
def _rates_at(schedule: Any, steps: tf.Tensor) -> tf.Tensor:
    return tf.map_fn(lambda step: tf.cast(schedule(step), tf.float32), steps, fn_output_signature=tf.float32)
