"""Keras 3 models under agents."""

from typing import Any, Self
from weakref import WeakValueDictionary

import keras as keras3
import numpy as np

from tfq_vqdqn.keras3 import CircuitLayer as Keras3Circuit
from tfq_vqdqn.models import keras_internals
from tfq_vqdqn.models.backend import keras, register, tf
from tfq_vqdqn.models.circuit_layer import CircuitLayer, takes_shots
from tfq_vqdqn.models.keras3_adapter.configs import ConfigText, config_of, rebuild, require_instance
from tfq_vqdqn.models.keras_internals import all_layers
from tfq_vqdqn.models.keras_mixtures import refuse_foreign_layers
from tfq_vqdqn.models.safe_config import KERAS3_CONFIG, for_constructor

_adapted_models: WeakValueDictionary[int, "Keras3Model"] = WeakValueDictionary()


def adapt_model(model: Any) -> "Keras3Model":
    """The same wrapper each time, for as long as an agent holds it."""
    require_instance(model, keras3.Model, "model")
    return _adapted_models.get(id(model)) or Keras3Model(model)


@register
class Keras3Model(keras.Model):
    """A Keras 3 model as a Keras 2 model with the same variables.

    Attributes:
        stands_for: The user's model.
        keras2_twin: Its graph in Keras 2, which is called in its place. None if any layer has no twin.
    """

    def __init__(self, model: Any) -> None:
        super().__init__(name=model.name, autocast=False)
        self.__dict__["stands_for"] = model  # hidden from Keras 2, which would take it for one of its own layers
        self.keras2_twin: keras.Model | None = None
        self._twin_layers: dict[str, keras.layers.Layer] = {}
        _adapted_models[id(model)] = self
        self._circuit_twins()  # so that `compile` finds the circuits before the model is built
        first = next(iter(model.layers), None)
        if isinstance(model, keras3.Sequential) and not model.built and isinstance(first, Keras3Circuit):
            model.build((None, first.function.input_count))
        if model.built:
            self._finish_building()

    def build(self, input_shape: Any) -> None:
        with tf.init_scope():
            if None in input_shape[1:]:  # sequences of any length
                self.stands_for.build(tuple(input_shape))
            else:
                self.stands_for(np.zeros([1, *input_shape[1:]], np.float32))
            self._finish_building()

    def _finish_building(self) -> None:
        model = self.stands_for
        for layer in all_layers(model):
            refuse_foreign_layers(layer)
            _refuse_repeats(layer)
        self._circuit_twins()  # its `build` may have made more
        graph = keras_internals.keras3_graph(model)
        if graph is not None:
            self.inputs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in graph.inputs]
            self.keras2_twin = self._checked_twin(graph)
        for weight in model.weights:
            if weight.constraint is not None:
                keras_internals.set_constraint(weight.value, weight.constraint)
            if weight.regularizer is not None:
                self.add_loss(lambda weight=weight: weight.regularizer(weight) if weight.trainable else None)
        self.built = True

    @keras_internals.without_autograph
    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if self.keras2_twin is not None:
            return self.keras2_twin(inputs, training=training)
        model = self.stands_for
        with keras_internals.evaluated_by(self._circuit_twins()):  # which obey the agent's engine and device
            outputs = model(inputs, training=bool(training))
        # The last losses are those of regularised weights, which `_finish_building` has added already.
        losses = model.losses
        regularised = sum(weight.regularizer is not None for weight in model.trainable_weights)
        for loss in losses[: len(losses) - regularised]:
            self.add_loss(loss)
        return outputs

    @property
    def input(self) -> tf.TensorSpec:
        return self.inputs[0]

    @property
    def trainable_weights(self) -> list[tf.Variable]:
        return [weight.value for weight in self.stands_for.trainable_weights]

    @property
    def non_trainable_weights(self) -> list[tf.Variable]:
        trainable = set(map(id, self.trainable_weights))
        return [weight for weight in self.weights if id(weight) not in trainable]

    @property
    def weights(self) -> list[tf.Variable]:
        """In Keras 3's order. Then come the states of random layers, so that a resumed run draws what it would have."""
        model = self.stands_for
        of_metrics = set(map(id, model.metrics_variables))
        variables = {id(variable): variable for variable in [*model.weights, *model.variables]}
        return [variable.value for key, variable in variables.items() if key not in of_metrics]

    def count_params(self) -> int:
        return int(self.stands_for.count_params())

    def save_own_variables(self, store: Any) -> None:
        for number, weight in enumerate(self.weights):
            store[str(number)] = weight.numpy()

    def load_own_variables(self, store: Any) -> None:
        for number, weight in enumerate(self.weights):
            weight.assign(store[str(number)])

    def get_config(self) -> dict[str, Any]:
        return config_of(self.stands_for)

    def get_build_config(self) -> None:
        """Keras 3's config holds it."""

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        text = config[KERAS3_CONFIG]
        if not isinstance(text, ConfigText):
            return cls(rebuild(config, keras3.Model))
        with keras3.saving.custom_object_scope(_own_objects(text.source)):
            return cls(_clone(text.source))

    def _checked_twin(self, graph: Any) -> keras.Model | None:
        """The graph in Keras 2, if every call in it has a twin and the whole gives the model's own outputs."""
        inputs = keras.Input(graph.inputs[0].shape[1:], dtype=graph.inputs[0].dtype)
        if (outputs := self._replay(graph, inputs)) is None:
            return None
        twin = keras.Model(inputs, outputs)
        if takes_shots(twin, None):
            return twin  # sampled outputs cannot be compared
        shape = [2, *(size or 1 for size in inputs.shape[1:])]
        sample = tf.cast(np.random.default_rng(0).uniform(size=shape), inputs.dtype)
        expected = self.stands_for(sample, training=False)
        agrees = tf.is_tensor(expected) and np.allclose(twin(sample), expected, 1e-3, 1e-4, equal_nan=True)
        return twin if agrees else None

    def _replay(self, graph: Any, inputs: Any) -> Any:
        """Makes each call of a Keras 3 graph on Keras 2's symbolic tensors. None if one has no twin."""
        if len(graph.inputs) != 1 or len(graph.outputs) != 1:
            return None
        known = {id(graph.inputs[0]): inputs}
        for node in keras_internals.keras3_calls(graph):
            layer, given = node.operation, [known[id(tensor)] for tensor in node.input_tensors]
            result = None
            if (inner := keras_internals.keras3_graph(layer)) is not None:
                result = self._replay(inner, given[0])
            elif _computes_as_its_twin(layer):
                result = self._twin_of(layer)(given if type(layer) in _MERGING_LAYERS else given[0])
            if result is None:
                return None
            known[id(node.outputs[0])] = result
        return known[id(graph.outputs[0])]

    def _circuit_twins(self) -> list[tuple[Any, CircuitLayer]]:
        """Each circuit layer at any depth, with its twin."""
        circuits = [layer for layer in all_layers(self.stands_for) if isinstance(layer, Keras3Circuit)]
        return [(layer, self._twin_of(layer)) for layer in circuits if _has_twin(layer)]

    def _twin_of(self, layer: Any) -> Any:
        key = str(id(layer))
        if key not in self._twin_layers:
            is_taken = any(twin.name == layer.name for twin in self._twin_layers.values())
            self._twin_layers[key] = _new_twin(layer, name=None if is_taken else layer.name, dtype="float32")
        return self._twin_layers[key]


def _refuse_repeats(model: Any) -> None:
    if isinstance(model, keras3.Sequential) and len(set(map(id, model.layers))) < len(model.layers):
        raise ValueError(
            f"the Sequential {model.name!r} uses a layer twice, which Keras 3 would load as one use: "
            "build that model with keras.Model(inputs, outputs)"
        )


def _own_objects(model: Any) -> dict[str, Any]:
    """The user's layer classes and activations in a model, by the names that its config has for them."""
    parts = [part for layer in all_layers(model) for part in (type(layer), getattr(layer, "activation", None))]
    own = [part for part in parts if hasattr(part, "__name__") and not part.__module__.startswith("keras.")]
    return {keras3.saving.get_registered_name(part): part for part in own}


def _clone(layer: Any) -> Any:
    """A layer or model with new weights. A Lambda has none and is shared, since Keras 3 refuses to rebuild one."""
    if isinstance(layer, keras3.layers.Lambda):
        return layer
    if type(layer) is keras3.Sequential or keras_internals.keras3_graph(layer) is not None:
        return keras3.models.clone_model(layer, clone_function=_clone)
    return type(layer).from_config(for_constructor(type(layer), layer.get_config()))


# Those that mean the same in both versions, by their names in Keras 2.
_SHARED_ACTIVATIONS = {
    keras3.activations.get(name): name
    for name in ("linear", "relu", "tanh", "sigmoid", "elu", "selu", "gelu", "swish", "softplus", "softsign")
}
_RECURRENT_LAYERS = keras3.layers.LSTM, keras3.layers.GRU, keras3.layers.SimpleRNN
_MERGING_LAYERS = keras3.layers.Add, keras3.layers.Multiply, keras3.layers.Concatenate


def _has_twin(circuit: Any) -> bool:
    """Keras 2's layer takes no hardware, and keeps input scales in a variable of their own."""
    device = circuit.function.device
    return (device is None or device.simulated) and not circuit.function.circuit.input_scale


def _computes_as_its_twin(layer: Any) -> bool:
    """Only exact types count, since a subclass may compute anything."""
    kind = type(layer)
    if kind not in (
        Keras3Circuit,
        keras3.layers.Dense,
        keras3.layers.Activation,
        keras3.layers.ReLU,
        *_MERGING_LAYERS,
        *_RECURRENT_LAYERS,
    ):
        return False
    if layer.dtype_policy.name != "float32" or layer.activity_regularizer or getattr(layer, "lora_enabled", False):
        return False
    if kind is Keras3Circuit:
        return _has_twin(layer)
    if kind in _RECURRENT_LAYERS:
        special = layer.dropout, layer.recurrent_dropout, layer.go_backwards, layer.return_state, layer.stateful
        if any(special) or getattr(layer, "recurrent_activation", layer.activation) not in _SHARED_ACTIVATIONS:
            return False
    return not hasattr(layer, "activation") or layer.activation in _SHARED_ACTIVATIONS


def _new_twin(layer: Any, **options: Any) -> keras.layers.Layer:
    if isinstance(layer, Keras3Circuit):
        circuit, device = layer.function.circuit, layer.function.device
        engine: Any = "tfq" if device and device.simulator != "fused" else "fused"
        twin = CircuitLayer(circuit, init_spread=layer.init_spread, seed=0, engine=engine, device=device, **options)
        twin.angles, twin.built = layer.angles.value, True
        return twin
    if type(layer) is keras3.layers.Dense:
        twin = keras.layers.Dense(layer.units, _SHARED_ACTIVATIONS[layer.activation], layer.use_bias, **options)
        twin.kernel, twin.bias = layer.kernel.value, layer.bias.value if layer.use_bias else None
        twin.built = True
        return twin
    if type(layer) in _RECURRENT_LAYERS:
        return _recurrent_twin(layer, **options)
    if type(layer) is keras3.layers.Activation:
        return keras.layers.Activation(_SHARED_ACTIVATIONS[layer.activation], **options)
    return getattr(keras.layers, type(layer).__name__)(**layer.get_config() | options)


def _recurrent_twin(layer: Any, **options: Any) -> keras.layers.Layer:
    """Both versions lay out a cell's weights alike."""
    own = layer.cell
    settings = {name: getattr(own, name) for name in ("units", "use_bias", "reset_after") if hasattr(own, name)}
    for name in ("activation", "recurrent_activation"):
        if hasattr(own, name):
            settings[name] = _SHARED_ACTIVATIONS[getattr(own, name)]
    cell = getattr(keras.layers, type(own).__name__)(**settings, dtype="float32")
    cell.kernel, cell.recurrent_kernel = own.kernel.value, own.recurrent_kernel.value
    cell.bias, cell.built = own.bias.value if own.use_bias else None, True
    return keras.layers.RNN(cell, return_sequences=layer.return_sequences, **options)
