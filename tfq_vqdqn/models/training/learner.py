"""What every algorithm on a Keras model needs. An algorithm adds only its loss, and its way of gathering steps."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tfq_vqdqn.common.forks import reentrant_lock
from tfq_vqdqn.models.actor_critic import ActorCritic
from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.circuit_layer import Executor, circuit_layers
from tfq_vqdqn.models.engines import Engine, has_tfq
from tfq_vqdqn.models.keras_internals import Graph, build_optimizer
from tfq_vqdqn.models.mlp import MLP
from tfq_vqdqn.models.model_inputs import call_on_features
from tfq_vqdqn.models.on_device import shifted_steps
from tfq_vqdqn.models.on_kernels import circuit_stage
from tfq_vqdqn.models.qnetwork import QNetwork
from tfq_vqdqn.models.staging import chain_of, has_penalties, staged
from tfq_vqdqn.models.training.compile_settings import CompileSettings, own_engine
from tfq_vqdqn.models.training.flat_optimizer import runs_flat
from tfq_vqdqn.models.training.mirror import Mirror
from tfq_vqdqn.models.training.predictor import KernelPredictor, Predictor, new_predictor

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device

_NOT_FINITE = "the update is not finite"


class Learner:
    """Owns a model's weights, the settings of `compile`, and where it all runs.

    Attributes:
        lock: Held by whoever uses the weights, so that threads take turns.
        width: The number of features, once that is known.
        device: The training device, with a stream of shots of its own.
        mirror: The kernels' copy of the weights and optimizer, while they train it.
        missing_device: The name of a training device that a file could not hold.
    """

    def __init__(self, model: keras.Model) -> None:
        self.model, self.lock = model, reentrant_lock()
        self.width = 0
        self.settings: CompileSettings | None = None
        self.device: Device | None = None
        self.mirror: Mirror | None = None
        self.missing_device: str | None = None
        self._trainable: list[tf.Variable] = []
        self._factors: list[float] = []
        self._predictors: dict[Device | None, Predictor] = {}

    @property
    def actor(self) -> keras.Model:
        """The model that acts: all of it, or the part beside a critic."""
        return self.model.actor if isinstance(self.model, ActorCritic) else self.model

    @property
    def critic(self) -> keras.Model | None:
        return self.model.critic if isinstance(self.model, ActorCritic) else None

    @property
    def engine(self) -> Engine:
        return self.settings.engine if self.settings else own_engine(self.model)

    @property
    def is_stale(self) -> bool:
        """Whether layers have been frozen or thawed since `compile`."""
        return list(map(id, self._trainable)) != list(map(id, self.model.trainable_variables))

    def compile(self, settings: CompileSettings, loss_is_a_kernel: bool, complete: bool = True) -> None:
        """Raises, and changes nothing, if these settings cannot run. A model that is not `complete` waits."""
        model, layers = self.model, circuit_layers(self.model)
        if settings.device and not layers:
            raise ValueError("a device runs quantum circuits, and this model has no vq.CircuitLayer")
        device, mirror = settings.device and settings.device.replace(), None
        for layer in layers:
            if settings.engine == "fused":
                circuit_stage(layer.variational, np.zeros(0), device or layer.device)
            elif device:
                device.runner(layer.variational).check_can_evaluate()
        self.release()
        if self.width and complete:
            if not model.trainable_variables:
                raise ValueError("the model has no trainable weights")
            self._factors = settings.factors_for(model)
            build_optimizer(settings.optimizer, model.trainable_variables)
            parts = [part for part in (self.actor, self.critic) if part is not None]
            flat = settings.engine == "fused" and loss_is_a_kernel and runs_flat(settings.optimizer)
            if (
                flat
                and not has_penalties(model)
                and all(map(chain_of, parts))
                and (stages := staged(self.actor, device, model))
            ):
                mirror = Mirror(model, stages, settings)
            self._trainable = model.trainable_variables
        self.settings, self.device, self.mirror, self.missing_device = settings, device, mirror, None
        self.forget_predictors()

    def forget_predictors(self) -> None:
        self._predictors.clear()

    def check_ready(self) -> CompileSettings:
        if self.missing_device:
            raise ValueError(f"the training device {self.missing_device} is not saved: compile with it again")
        if not self.settings:
            raise ValueError("call compile(optimizer=...) before fit")
        return self.settings

    def release(self) -> None:
        """Makes the Keras variables current."""
        with self.lock:
            if self.mirror:
                self.mirror.release()

    def get_weights(self) -> list[np.ndarray]:
        with self.lock:
            if self.mirror and self.mirror.holding:
                return self.mirror.flat.as_list(self.mirror.weights)
            return [variable.numpy() for variable in self.model.weights] if self.model.built else []

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        with self.lock:
            self.release()
            if len(weights) or self.model.built:
                self.model.set_weights(weights)

    def finish_training(self) -> None:
        assert self.settings
        if getattr(self.settings.optimizer, "use_ema", False):
            self.settings.optimizer.finalize_variable_values(self._trainable)

    def predictor(self, device: "Device | None") -> Predictor:
        """On the current weights, for as long as the caller holds the lock."""
        if device not in self._predictors:
            new = new_predictor(self.actor, self.model, self.width, self._noiseless_engine, device)
            self._predictors = {key: kept for key, kept in self._predictors.items() if key is None} | {device: new}
        predictor = self._predictors[device]
        if isinstance(predictor, KernelPredictor):
            predictor.load(self.get_weights())
        else:
            self.release()
        return predictor

    def circuits_per_pass(self, whole: bool = False) -> tuple[int, int]:
        """On hardware, for one sample: the circuits of a forward pass, and the further ones of parameter shift.

        `whole` counts a critic's too.
        """
        circuits = [layer.variational for layer in circuit_layers(self.model if whole else self.actor)]
        shifts = (2 * len(shifted_steps(one, self._input_gradients)) * len(one.settings) for one in circuits)
        return sum(len(one.settings) for one in circuits), sum(shifts)

    # The rest is for an algorithm's TensorFlow code.

    def graph(self, function: Callable[..., list[tf.Tensor]], signature: Sequence[tf.TensorSpec]) -> Graph:
        """A function of arrays, in which circuits run on the training engine and device."""
        executor = Executor(self.engine, self.device, self._input_gradients)

        def on_executor(*tensors: tf.Tensor) -> list[tf.Tensor]:
            with executor.in_use():
                return function(*tensors)

        return Graph(on_executor, signature, eager=bool(self.device and not self.device.simulated))

    def outputs(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        return call_on_features(self.actor, features, training)

    def minimise(self, loss_of_model: Callable[[], tf.Tensor]) -> tf.Tensor:
        """One step of the optimizer on this loss and the model's own. Run the graph through `guarded`."""
        assert self.settings
        variables = self._trainable
        with tf.GradientTape() as tape:
            loss = tf.add_n([loss_of_model(), *(tf.cast(tf.reduce_sum(own), tf.float32) for own in self.model.losses)])
        gradients = tape.gradient(loss, variables)
        size = tf.linalg.global_norm([tf.cast(g, tf.float32) for g in gradients if g is not None])
        with tf.control_dependencies([tf.debugging.check_numerics(loss + size, _NOT_FINITE)]):
            scaled = [(v, tf.identity(v), k) for v, k in zip(variables, self._factors, strict=True) if k != 1]
            self.settings.optimizer.apply_gradients(zip(gradients, variables, strict=True))
            for variable, before, factor in scaled:
                variable.assign(before + factor * (variable - before))
        return loss

    @property
    def _input_gradients(self) -> bool:
        return not isinstance(self.actor, QNetwork) or not isinstance(self.critic, QNetwork | MLP | None)

    @property
    def _noiseless_engine(self) -> Engine:
        """Parameter shift runs without TensorFlow Quantum, but values off the device then need the kernels."""
        return self.engine if has_tfq() else "fused"


def guarded(graph: Graph, *arrays: np.ndarray) -> list[np.ndarray]:
    """The results of a graph that minimises; just [NaN] if its loss or gradient was not finite, and nothing changed."""
    try:
        return graph(*arrays)
    except tf.errors.InvalidArgumentError as error:
        if _NOT_FINITE not in error.message:
            raise
        return [np.array(math.nan)]


def not_finite(steps: int) -> ValueError:
    return ValueError(
        f"the loss or its gradient is NaN or infinite at step {steps}, so that update was not applied: "
        "lower the learning rate, or scale the rewards"
    )
