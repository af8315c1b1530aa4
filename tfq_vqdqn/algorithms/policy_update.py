"""Trains an actor and its critic on a TensorFlow loss of their outputs: in one graph, or around the kernels."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tfq_vqdqn.models.backend import tf, value_of
from tfq_vqdqn.models.keras_internals import Graph
from tfq_vqdqn.models.model_inputs import call_on_features
from tfq_vqdqn.models.staging import staged
from tfq_vqdqn.models.training.flat_optimizer import step
from tfq_vqdqn.models.training.learner import Learner, guarded
from tfq_vqdqn.quantum.simulator.simulation import Simulation


class Experience(NamedTuple):
    """What a loss knows of each step besides the models' present outputs. The old ones are those that it acted on."""

    choices: Any
    penalties: Any
    old_outputs: Any
    old_log_std: Any
    advantages: Any
    returns: Any

    @classmethod
    def signature(cls, outputs: int) -> "Experience":
        table, numbers = tf.TensorSpec([None, outputs]), tf.TensorSpec([None])
        return cls(table, table, table, table, numbers, numbers)


# Of the actor's outputs, the critic's values, the Gaussian's log_std, and the experience.
Loss = Callable[[tf.Tensor, tf.Tensor, tf.Tensor, Experience], tf.Tensor]


class GraphPolicyUpdate:
    """For any models and optimizer, on either engine."""

    def __init__(self, learner: Learner, outputs: int, loss: Loss) -> None:
        self._learner, self._whole, self._outputs, self._loss = learner, learner.model, outputs, loss
        self._features = tf.TensorSpec([None, learner.width])

    def outputs(self, features: np.ndarray) -> np.ndarray:
        return self._actor(features)[0]

    def values(self, features: np.ndarray) -> np.ndarray:
        return self._critic(features)[0]

    def log_std(self) -> np.ndarray:
        return value_of(self._whole.log_std) if self._whole.log_std is not None else np.zeros(self._outputs, np.float32)

    def update(self, features: np.ndarray, experience: Experience) -> float:
        """Returns the loss. If that is not finite, changes nothing."""
        return float(guarded(self._train, features, *experience)[0])

    def seed_shots(self, seed: int) -> None:
        if self._learner.device:
            self._learner.device.reseed(seed)

    def _values(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        critic = self._whole.critic
        return tf.zeros_like(features[:, 0]) if critic is None else call_on_features(critic, features, training)[:, 0]

    @cached_property
    def _actor(self) -> Graph:
        return self._learner.graph(lambda features: [self._learner.outputs(features)], [self._features])

    @cached_property
    def _critic(self) -> Graph:
        return self._learner.graph(lambda features: [self._values(features)], [self._features])

    @cached_property
    def _train(self) -> Graph:
        learner, spreads = self._learner, self._whole.log_std

        def train(features: tf.Tensor, *experience: tf.Tensor) -> list[tf.Tensor]:
            def loss() -> tf.Tensor:
                log_std = tf.zeros(self._outputs) if spreads is None else spreads
                outputs = learner.outputs(features, training=True)
                with tf.control_dependencies([outputs]):  # fixes which of a device's shots each model gets
                    values = self._values(tf.identity(features), training=True)
                return self._loss(outputs, values, log_std, Experience(*experience))

            return [learner.minimise(loss)]

        return learner.graph(train, [self._features, *Experience.signature(self._outputs)])


class KernelPolicyUpdate:
    """The kernels run both models and the optimizer, and TensorFlow only the loss. The methods are as above."""

    def __init__(self, learner: Learner, outputs: int, loss: Loss) -> None:
        assert learner.mirror
        whole, self._mirror = learner.model, learner.mirror
        parts = [staged(model, learner.device, whole) for model in (whole.actor, whole.critic) if model is not None]
        self._models = [Simulation(part.stages, learner.width, self._mirror.weights) for part in parts if part]
        self._noisy = [model for model, part in zip(self._models, parts, strict=True) if part and part.device]
        self._spreads = None if whole.log_std is None else self._mirror.flat.place_of(whole.log_std)
        self._no_spreads = np.zeros(outputs, np.float32)

        def loss_and_slopes(*tensors: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                tape.watch(given := list(tensors[:3]))
                value = loss(given[0], given[1], given[2], Experience(*tensors[3:]))
            return [value, *tape.gradient(value, given, unconnected_gradients=tf.UnconnectedGradients.ZERO)]

        own = tf.TensorSpec([None, outputs]), tf.TensorSpec([None]), tf.TensorSpec([outputs])
        self._slopes = Graph(loss_and_slopes, [*own, *Experience.signature(outputs)])

    def outputs(self, features: np.ndarray) -> np.ndarray:
        self._mirror.take_over()
        return self._models[0].outputs(features)

    def values(self, features: np.ndarray) -> np.ndarray:
        self._mirror.take_over()
        return self._models[1].outputs(features)[:, 0] if len(self._models) > 1 else np.zeros(len(features), np.float32)

    def log_std(self) -> np.ndarray:
        self._mirror.take_over()
        return self._no_spreads if self._spreads is None else self._mirror.weights[self._spreads].copy()

    def update(self, features: np.ndarray, experience: Experience) -> float:
        mirror, models = self._mirror, self._models
        seeds = [model.shot_seed for model in self._noisy]
        loss, *slopes, for_spreads = self._slopes(
            self.outputs(features), self.values(features), self.log_std(), *experience
        )
        for model, seed in zip(self._noisy, seeds, strict=True):  # the way back sees the same shots
            model.shot_seed = seed
        pairs = zip(models, (slopes[0], slopes[1][:, None]), strict=False)
        gradient = models[0].network.gradient
        gradient[:] = sum(model.gradients(features, own)[0] for model, own in pairs)
        if self._spreads is not None:
            gradient[self._spreads] = for_spreads
        mirror.trained = True
        if mirror.schedule:
            mirror.follow_schedule()
        return float(step(models[0].network, mirror.optimizer, float(loss)))

    def seed_shots(self, seed: int) -> None:
        for number, model in enumerate(self._noisy):
            model.shot_seed = seed << 1 | number
