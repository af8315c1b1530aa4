"""Builds Keras objects from stored configs, without running or importing code that those name.

Keras imports any module that a config names. So no name in a file reaches Keras as it is written: each one is looked
up here, among the allowed parts of Keras and the objects that the user has registered, and its entry is written anew.
"""

import importlib
import inspect
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.keras_internals import graph_classes

# Layers whose configs hold only numbers, names and other configs. Left out are those that hold code, such as Lambda,
# and those that open a file, such as StringLookup.
_LAYERS = re.compile(
    r"InputLayer|Layer|Identity|Dense|EinsumDense|Embedding|Masking|Activation|Softmax|ELU|(P|Leaky|Thresholded)?ReLU"
    r"|(Batch|Layer|Group|Unit|RMS|Spectral)?Normalization|Rescaling|Resizing|CenterCrop|Random[A-Z]\w+"
    r"|CategoryEncoding|Discretization|Hashing|HashedCrossing|IntegerLookup"
    r"|(Alpha|Gaussian)?Dropout|SpatialDropout\dD|GaussianNoise|ActivityRegularization"
    r"|Add|Subtract|Multiply|Average|Maximum|Minimum|Concatenate|Dot"
    r"|Flatten|Reshape|Permute|RepeatVector|(Cropping|UpSampling|ZeroPadding|LocallyConnected)\dD"
    r"|(Depthwise|Separable)?Conv(olution)?\dD(Transpose)?|(Global)?(Max|Average|Avg)Pool(ing)?\dD"
    r"|(Simple)?RNN|GRU|LSTM|(SimpleRNN|GRU|LSTM)Cell|StackedRNNCells|ConvLSTM\dD|Bidirectional|TimeDistributed"
    r"|(Additive|MultiHead|GroupQuery)?Attention"
)
# What arithmetic on symbolic tensors turns into, in a functional model of Keras 2.
_OPERATION_LAYERS = "TFOpLambda", "SlicingOpLambda"
_OPERATIONS = re.compile(
    r"(math|nn|linalg|__operators__)\.[a-z]\w*|concat|reshape|stack|split|squeeze|expand_dims|cast|clip_by_value"
    r"|one_hot|identity|transpose|(compat\.v1\.)?(gather|shape|squeeze|transpose)"
)
_PLAIN_VALUES = {f"__{kind}__" for kind in ("tuple", "slice", "ellipsis", "bytes", "numpy", "tensor", "keras_tensor")}
_NAMING_KEYS = "module", "class_name", "registered_name"
_LOOKUP_FUNCTIONS = "get", "serialize", "deserialize"
# Keras decodes the text after this marker as further JSON, which would pass unchecked.
_NESTED_JSON = "_COMPOSITE_TYPE"

# The key under which the Keras 3 adapter stores an object's config, as JSON text.
KERAS3_CONFIG = "keras3_config"


@dataclass(frozen=True)
class AllowList:
    """What a config of one version of Keras may name.

    Attributes:
        classes: The allowed names in each module of Keras.
        activations, losses: The allowed functions, by name.
        registered: Gives the object that the user has registered under a name, or None.
    """

    classes: Mapping[str, set[str]]
    activations: Mapping[str, Callable[..., Any]]
    losses: Mapping[str, Callable[..., Any]]
    registered: Callable[[str], Any]

    @classmethod
    def of(cls, library: Any, further_classes: Mapping[str, set[str]], registered: Callable[[str], Any]) -> "AllowList":
        """The public parts of Keras 2 or 3 that a model, an optimizer or a loss is made of."""
        classes = {
            "keras": {"Sequential", "Model"},
            "keras.layers": set(filter(_LAYERS.fullmatch, subclass_names(library.layers, library.layers.Layer))),
            "keras.initializers": subclass_names(library.initializers, library.initializers.Initializer),
            "keras.regularizers": subclass_names(library.regularizers, library.regularizers.Regularizer),
            "keras.constraints": subclass_names(library.constraints, library.constraints.Constraint),
            "keras.losses": subclass_names(library.losses, library.losses.Loss),
            "keras.optimizers.schedules": subclass_names(
                library.optimizers.schedules, library.optimizers.schedules.LearningRateSchedule
            ),
        }
        for module, names in further_classes.items():
            classes[module] = classes.get(module, set()) | names
        return cls(classes, _functions(library.activations), _functions(library.losses), registered)


def subclass_names(module: Any, base: type) -> set[str]:
    return {name for name, value in vars(module).items() if isinstance(value, type) and issubclass(value, base)}


def _functions(module: Any) -> dict[str, Callable[..., Any]]:
    found = {name: value for name, value in vars(module).items() if callable(value) and not isinstance(value, type)}
    return {name: value for name, value in found.items() if not name.startswith("_") and name not in _LOOKUP_FUNCTIONS}


@cache
def _keras2_allow_list() -> AllowList:
    optimizers = keras.optimizers
    further_classes = {
        "keras.optimizers": subclass_names(optimizers, optimizers.Optimizer),
        "keras.optimizers.experimental": subclass_names(optimizers.experimental, optimizers.Optimizer),
        "keras.optimizers.legacy": subclass_names(optimizers.legacy, optimizers.legacy.Optimizer),
        "keras.mixed_precision": {"Policy"},
        **graph_classes(),
    }
    return AllowList.of(keras, further_classes, _registered_with_keras2)


def _registered_with_keras2(name: str) -> Any:
    if name.startswith("tfq_vqdqn>Keras3"):
        importlib.import_module("tfq_vqdqn.models.keras3_adapter")  # which registers its wrappers
    return keras.saving.get_registered_object(name)


def rebuild(config: Any) -> Any:
    """A model, optimizer or loss from its stored config. A bare name is that of a loss function.

    Raises:
        ValueError: If the config is damaged, or names anything but allowed parts of Keras and registered objects.
    """
    if isinstance(config, str):
        config = {"module": "keras.losses", "class_name": "function", "config": config}
    return rebuild_with(keras, _keras2_allow_list(), config)


def rebuild_with(library: Any, allowed: AllowList, config: Any) -> Any:
    """As `rebuild`, with either version of Keras."""
    try:
        rewriter = _Rewriter(allowed)
        rewritten = rewriter.rewrite(json.loads(json.dumps(config)))
        with library.saving.custom_object_scope(rewriter.own_objects):
            return library.saving.deserialize_keras_object(rewritten, safe_mode=True)
    except ValueError:
        raise
    except Exception as cause:  # a damaged config can make a constructor fail in any way
        reason = str(cause).strip().rpartition("\n")[2]
        raise ValueError(f"Keras cannot build what it describes ({type(cause).__name__}: {reason:.200})") from cause


def refuse_code(entry: dict[str, Any]) -> dict[str, Any]:
    """Raises for a layer that `rebuild` would never build. As a hook of `json.loads`, it checks a config on saving."""
    if isinstance(entry.get(KERAS3_CONFIG), str):
        json.loads(entry[KERAS3_CONFIG], object_hook=refuse_code)
    name, config = entry.get("class_name"), entry.get("config")
    if not isinstance(name, str):
        return entry
    options = config if isinstance(config, dict) else {}
    if name in _OPERATION_LAYERS:
        is_code = not _OPERATIONS.fullmatch(str(options.get("function")))
    else:
        is_code = name in ("Lambda", "__lambda__")
    if is_code:
        raise ValueError(f"a {name} layer is code, which an agent file cannot hold: write it as a registered layer")
    opens_a_file = name == "IntegerLookup" and isinstance(options.get("vocabulary"), str)
    if opens_a_file or (entry.get("module") == "keras.layers" and not _LAYERS.fullmatch(name)):
        raise ValueError(f"an agent file cannot hold this {name:.60} layer: write it as a registered layer")
    return entry


def for_constructor(own_class: Any, config: dict[str, Any]) -> dict[str, Any]:
    """Keras 3 adds `dtype` and `trainable` to the config that it infers, even if the constructor takes neither."""
    is_inferred = hasattr(own_class, "get_config") and own_class.get_config.__module__.startswith("keras.")
    if not is_inferred:
        return config
    parameters = inspect.signature(own_class.__init__).parameters
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        return config
    added = {"dtype", "trainable"} if config.get("trainable") else {"dtype"}  # a frozen layer must not thaw unnoticed
    return {key: value for key, value in config.items() if key in parameters or key not in added}


class _Rewriter:
    """Copies a config, with every class and function in it checked and named anew.

    Attributes:
        own_objects: The functions and registered classes that the copy uses, under the names that it has for them.
    """

    def __init__(self, allowed: AllowList) -> None:
        self._allowed = allowed
        self.own_objects: dict[str, Any] = {}

    def rewrite(self, value: Any, key: str = "") -> Any:
        if isinstance(value, list):
            return [self.rewrite(item, key) for item in value]
        if isinstance(value, str):
            return self._text(value, key)
        if not isinstance(value, dict):
            return value
        if "class_name" not in value or not ("config" in value or "module" in value):
            return {name: self.rewrite(item, name) for name, item in value.items()}
        name = refuse_code(value)["class_name"]
        if name == "function":
            return self._function(value)
        if name in _PLAIN_VALUES:
            return {"class_name": name, "config": self.rewrite(value.get("config"))}
        # An agent has its own optimizer and loss, so those that a model was once compiled with are not built.
        rest = {part: item for part, item in value.items() if part not in (*_NAMING_KEYS, "compile_config")}
        entry = self._class(value) | self.rewrite(rest)
        if (own := self.own_objects.get(entry["class_name"])) and isinstance(entry.get("config"), dict):
            entry["config"] = for_constructor(own, entry["config"])
        return entry

    def _text(self, text: str, key: str) -> str:
        if text == _NESTED_JSON:
            raise ValueError("it holds a sparse or ragged constant, which an agent file cannot hold")
        if key.endswith("activation") and callable(own := self._allowed.registered(text)):
            self.own_objects[text] = own
        return text

    def _check_activations(self, options: dict[str, Any]) -> None:
        """As an activation's name, Keras would take that of any function which its own module imports."""
        known = self._allowed.activations.keys() | self._allowed.classes["keras.layers"]
        for key, name in options.items():
            is_named = key.endswith("activation") and isinstance(name, str)
            if is_named and name not in known and self._allowed.registered(name) is None:
                raise _unknown(name)

    def _function(self, entry: dict[str, Any]) -> dict[str, Any]:
        name, allowed = entry["config"], self._allowed
        function = allowed.registered(name) or allowed.activations.get(name) or allowed.losses.get(name)
        if not callable(function):
            raise _unknown(name)
        self.own_objects[name] = function
        return {"module": None, "class_name": "function", "config": name, "registered_name": name}

    def _class(self, entry: dict[str, Any]) -> dict[str, Any]:
        name, module = entry["class_name"], entry.get("module")
        if name in self._allowed.classes.get(module, ()):  # type: ignore[arg-type]
            self._check_activations(entry["config"] or {})
            return {"module": module, "class_name": name, "registered_name": None}
        own = self._allowed.registered(entry.get("registered_name") or name)
        if isinstance(own, type):
            # Wrappers such as TimeDistributed look only at `class_name`, and other classes only at `registered_name`.
            alias = f"{own.__name__}@{id(own)}"
            self.own_objects[alias] = own
            return {"module": None, "class_name": alias, "registered_name": alias}
        if "module" not in entry and any(name in names for names in self._allowed.classes.values()):
            self._check_activations(entry["config"] or {})
            return {"class_name": name}  # Keras's older form, which it looks up without importing
        raise _unknown(f"{module}.{name}" if module else name)


def _unknown(name: Any) -> ValueError:
    return ValueError(f"it names {name!r:.120}, which is not part of Keras; pass it in custom_objects")
