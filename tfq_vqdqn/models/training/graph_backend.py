"""Runs a learner's models and optimizer as TensorFlow graphs: any Keras model, on either engine or on a backend."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tfq_vqdqn.models.backend import keras, tf, value_of
from tfq_vqdqn.models.circuit_layer import Executor, circuit_layers, takes_shots
from tfq_vqdqn.models.encoded import EncodedModel
from tfq_vqdqn.models.keras_internals import Graph, drawing_from, weight_penalties
from tfq_vqdqn.models.model_inputs import copy_of
from tfq_vqdqn.models.training.optimizer_internals import apply_with_factors
from tfq_vqdqn.models.training.parts import Loss, Objective, Parts, spec_of, traced_once, traced_size

_NOT_FINITE = "the update is not finite"
_MOST_CACHED_TARGETS = 4096


class GraphBackend:
    """See `Learner` for the methods. An update that is not finite returns NaN and changes nothing.

    Circuits are dear on TensorFlow Quantum and by parameter shift. There, equal samples in a batch run once, and the
    target's outputs are kept until it is updated.
    """

    def __init__(self, parts: Parts, executor: Executor) -> None:
        self._parts, self._executor, self.device = parts, executor, executor.device
        self._graphs: dict[Any, Graph] = {}
        self._target_outputs: dict[tuple[str, bytes], np.ndarray] = {}
        self._objective: Any = None
        self._skips_repeats = False

    def train_with(self, optimizer: keras.optimizers.Optimizer, rate_factors: list[float], seed: int) -> None:
        self._optimizer, self._rate_factors, self._seed = optimizer, rate_factors, seed
        self._variables = self._parts.whole.trainable_variables
        # Only a built-in model is known to give equal samples equal outputs, whatever else is in the batch.
        built_in = all(isinstance(model, EncodedModel) for model in self._parts.models.values())
        exact = not takes_shots(self._parts.whole, self.device)
        self._skips_repeats = self._executor.engine == "tfq" and built_in and exact

    def outputs(self, name: str, features: np.ndarray, target: bool) -> np.ndarray:
        def trace() -> Graph:
            copies = self._targets if target else None
            return self._graph(lambda rows: [self._parts.call(name, rows, copies=copies)], [self._features_spec(name)])

        graph = traced_once(self._graphs, (name, target), trace)
        if not self._skips_repeats or len(features) < 2:
            return graph(features)[0]
        known = self._target_outputs if target and len(self._target_outputs) <= _MOST_CACHED_TARGETS else {}
        keys = [(name, sample.tobytes()) for sample in features]
        if new := {key: row for row, key in enumerate(keys) if key not in known}:
            known.update(zip(new, graph(features[list(new.values())])[0], strict=True))
        return np.array([known[key] for key in keys])

    def variable(self, name: str) -> np.ndarray:
        with tf.init_scope():  # a loss may ask for the agent's distribution while it is being traced
            return value_of(self._parts.variables[name]).copy()

    def input_gradients(self, name: str, features: np.ndarray, cotangents: np.ndarray) -> np.ndarray:
        def pull_back(batch: tf.Tensor, weights: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                tape.watch(batch)
                outputs = self._parts.call(name, batch)
            return [tape.gradient(outputs, batch, weights)]

        specs = [self._features_spec(name), spec_of(cotangents)]
        graph = traced_once(self._graphs, (name, "inputs"), lambda: self._graph(pull_back, specs))
        return graph(features, cotangents)[0]

    def minimise(self, loss: Loss, inputs: dict[str, np.ndarray], data: dict[str, np.ndarray]) -> float:
        arrays = [*(array for features in inputs.values() for array in self._distinct(features)), *data.values()]
        sized = self._executor.engine == "fused"  # TensorFlow Quantum is too slow to trace, and to gain from it
        key = loss, *inputs, *data, *(map(traced_size, arrays) if sized else ())

        def trace() -> Graph:
            return self._training_graph(loss, list(inputs), list(data), [spec_of(array, sized) for array in arrays])

        graph = traced_once(self._graphs, key, trace)
        try:
            return float(graph(*arrays)[0])
        except tf.errors.InvalidArgumentError as error:
            if _NOT_FINITE not in error.message:
                raise
            return math.nan

    def step(self, objective: Objective, inputs: dict[str, np.ndarray]) -> float:
        self._objective = objective
        try:
            return self.minimise(self._loss_from_objective, inputs, {})
        finally:
            self._objective = None

    def flat_weights(self) -> np.ndarray:
        return np.concatenate([value_of(variable).ravel() for variable in self._variables])

    def set_flat_weights(self, weights: np.ndarray) -> None:
        def assign(flat: tf.Tensor) -> list[tf.Tensor]:
            for variable, part in zip(self._variables, self._split(flat), strict=True):
                variable.assign(part)
            return [flat]

        traced_once(self._graphs, "assign", lambda: Graph(assign, [spec_of(weights)]))(weights)

    def apply_gradient(self, gradient: np.ndarray) -> float:
        return self.minimise(self._loss_with_gradient, {}, {"gradient": gradient})

    def update_target(self, tau: float) -> None:
        self._target_outputs.clear()
        self._blend(np.array(tau, np.float32))

    def get_target(self) -> list[np.ndarray]:
        if "_targets" not in vars(self):
            return []
        own = [weight for target in self._targets.values() for weight in target.get_weights()]
        return [*own, *map(self.variable, self._parts.variables)]

    def set_target(self, weights: list[np.ndarray]) -> None:
        self._target_outputs.clear()
        remaining = iter(weights)
        for target in self._targets.values():
            target.set_weights([next(remaining) for _ in target.weights])

    def seed_shots(self, seed: int) -> None:
        for device in {self.device or layer.device for layer in circuit_layers(self._parts.whole)} - {None}:
            device.reseed(seed)  # type: ignore[union-attr]

    def sync_weights(self) -> None:
        """The graphs work on the Keras variables themselves."""

    @cached_property
    def _targets(self) -> dict[str, keras.Model]:
        targets = {name: copy_of(model, self._parts.own_width(name)) for name, model in self._parts.models.items()}
        for name, target in targets.items():
            for copied, original in zip(circuit_layers(target), circuit_layers(self._parts.models[name]), strict=True):
                copied.device = original.device  # one stream of shots, not two equal ones
        return targets

    @cached_property
    def _blend(self) -> Graph:
        targets = self._targets

        def blend(tau: tf.Tensor) -> list[tf.Tensor]:
            for name, target in targets.items():
                for old, trained in zip(target.weights, self._parts.models[name].weights, strict=True):
                    share = tf.cast(tau, trained.dtype)
                    old.assign((1 - share) * old + share * trained if trained.dtype.is_floating else trained)
            return [tau]

        return Graph(blend, [tf.TensorSpec([])])

    def _training_graph(self, loss: Loss, names: list[str], keywords: list[str], specs: list[tf.TensorSpec]) -> Graph:
        whole, generator = self._parts.whole, tf.random.Generator.from_seed(0, "philox")

        def train(*tensors: tf.Tensor) -> list[tf.Tensor]:
            arguments = iter(tensors)
            # Dropout follows from the update's number, so that a resumed run repeats it.
            generator.state.assign(tf.stack([0, tf.cast(self._optimizer.iterations, tf.int64), self._seed % 2**63]))
            with tf.GradientTape() as tape, drawing_from(whole, generator):
                outputs: dict[str, tf.Tensor] = {}
                for name in names:
                    # The models run in a fixed order, which decides which of a device's shots each one gets.
                    with tf.control_dependencies(list(outputs.values())):
                        features = tf.identity(next(arguments))
                    outputs[name] = self._parts.call(name, features, training=True)
                    if self._skips_repeats:
                        outputs[name] = tf.gather(outputs[name], next(arguments))
                outputs |= {name: tf.convert_to_tensor(variable) for name, variable in self._parts.variables.items()}
                own_loss = loss(outputs, **dict(zip(keywords, arguments, strict=True)))
                penalties = whole.losses if names else weight_penalties(whole)
                total = tf.add_n([tf.cast(tf.reduce_sum(term), tf.float32) for term in [own_loss, *penalties]])
            gradients = tape.gradient(total, self._variables)
            norm = tf.linalg.global_norm([tf.cast(one, tf.float32) for one in gradients if one is not None])
            with tf.control_dependencies([tf.debugging.check_numerics(total + norm, _NOT_FINITE)]):
                apply_with_factors(self._optimizer, gradients, self._variables, self._rate_factors)
            return [total]

        return self._graph(train, specs)

    def _loss_from_objective(self, outputs: dict[str, tf.Tensor]) -> tf.Tensor:
        """A tensor with the value and the gradients that the present NumPy objective gives."""

        def evaluate(*arrays: np.ndarray) -> list[Any]:
            given = dict(zip(outputs, arrays, strict=True))
            value, gradients = self._objective(given)
            return [np.float32(one) for one in (value, *(gradients.get(name, 0 * given[name]) for name in given))]

        constants = [tf.stop_gradient(tensor) for tensor in outputs.values()]
        value, *gradients = tf.numpy_function(evaluate, constants, [tf.float32] * (1 + len(outputs)))
        linear = tf.add_n([tf.reduce_sum(a * b) for a, b in zip(outputs.values(), gradients, strict=True)])
        return tf.reshape(value, []) + (linear - tf.stop_gradient(linear))

    def _loss_with_gradient(self, outputs: dict[str, tf.Tensor], gradient: tf.Tensor) -> tf.Tensor:
        """A loss that has this gradient, so that regularizers and constraints apply as in any other update."""
        terms = (tf.reduce_sum(part * one) for part, one in zip(self._split(gradient), self._variables, strict=True))
        return tf.add_n([tf.cast(term, tf.float32) for term in terms])

    def _split(self, flat: tf.Tensor) -> list[tf.Tensor]:
        """A tensor like each trainable variable."""
        parts = tf.split(flat, [variable.shape.num_elements() for variable in self._variables])
        pairs = zip(parts, self._variables, strict=True)
        return [tf.cast(tf.reshape(part, variable.shape), variable.dtype) for part, variable in pairs]

    def _distinct(self, features: np.ndarray) -> list[np.ndarray]:
        """The samples to run and, if repeats are skipped, each original sample's place among those."""
        if not self._skips_repeats:
            return [features]
        distinct, places = np.unique(features, axis=0, return_inverse=True)
        return [distinct, places.ravel().astype(np.int64)]

    def _features_spec(self, name: str) -> tf.TensorSpec:
        return tf.TensorSpec([None, self._parts.widths[name]])

    def _graph(self, function: Callable[..., list[tf.Tensor]], specs: Sequence[tf.TensorSpec]) -> Graph:
        def on_executor(*tensors: tf.Tensor) -> list[tf.Tensor]:
            with self._executor.in_use():
                return function(*tensors)

        # A backend's jobs are sent from this thread, where its session is open and Ctrl-C arrives.
        return Graph(on_executor, specs, eager=bool(self.device and not self.device.simulated))
