"""What `compile` is given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tfq_vqdqn.common.settings import Positive, Settings, suggest
from tfq_vqdqn.models.actor_critic import ActorCritic
from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.circuit_layer import circuit_layers
from tfq_vqdqn.models.either_keras import as_keras2_loss, as_keras2_optimizer
from tfq_vqdqn.models.engines import Engine, check_engine, default_engine
from tfq_vqdqn.models.keras_internals import all_layers

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device


class _Arguments(Settings):
    engine: Engine | None
    learning_rates: dict[str, Positive]


@dataclass(frozen=True)
class CompileSettings:
    """`rate_factors` multiply the optimizer's rate for named weight groups."""

    optimizer: keras.optimizers.Optimizer
    loss: Any
    engine: Engine
    rate_factors: Mapping[str, float] = field(default_factory=dict)
    device: "Device | None" = None

    @classmethod
    def from_arguments(
        cls,
        model: keras.Model,
        optimizer: Any,
        loss: Any,
        engine: Any,
        learning_rates: Mapping[str, float] | None,
        device: "Device | None",
    ) -> "CompileSettings":
        given = _Arguments(engine=engine, learning_rates=dict(learning_rates or {}))
        optimizer, loss = as_keras2_optimizer(optimizer), as_keras2_loss(loss)
        if isinstance(optimizer, str):
            optimizer = keras.optimizers.get(optimizer, use_legacy_optimizer=False)
        if not isinstance(optimizer, keras.optimizers.Optimizer | keras.optimizers.legacy.Optimizer):
            raise ValueError(f"expected a Keras optimizer or its name, got {optimizer!r:.80}")
        if device is None:
            check_engine(given.engine)
        chosen = given.engine or ("tfq" if device and not device.simulated else own_engine(model))
        return cls(optimizer, keras.losses.get(loss), chosen, _factors(optimizer, given.learning_rates), device)

    def factors_for(self, model: keras.Model) -> list[float]:
        """For each trainable variable. A frozen group may have a rate, so that a control keeps its settings."""
        known = {group for variable in model.weights for group in weight_groups(model, variable)}
        for name in self.rate_factors.keys() - known:
            raise ValueError(f"learning_rates: the model has no weight group {name!r}; {suggest(name, known)}")
        named = (
            [self.rate_factors[name] for name in weight_groups(model, variable) if name in self.rate_factors]
            for variable in model.trainable_variables
        )
        return [factors[-1] if factors else 1.0 for factors in named]


def weight_groups(model: keras.Model, variable: tf.Variable) -> list[str]:
    """The names of the layers that hold it, and last its own, such as "output_scale"."""
    layers = [layer for layer in all_layers(model)[1:] if any(variable is weight for weight in layer.weights)]
    holders = [layer.name for layer in layers if not layer.name.startswith("pqc")]
    for name in model.model_names if isinstance(model, ActorCritic) else ():
        if getattr(model, name) in layers:
            if isinstance(layers[-1], keras.layers.Dense):  # a critic's share no group with the actor's
                return [name]
            holders.insert(0, name)
    # "parameters" is what TFQ's PQC calls its angles.
    return [*holders, *variable.name.removesuffix(":0").replace("parameters", "angles").split("/")]


def own_engine(model: keras.Model) -> Engine:
    """The fused engine if a circuit of the model asks for it, and else this machine's default."""
    return "fused" if any(layer.engine == "fused" for layer in circuit_layers(model)) else default_engine()


def _factors(optimizer: keras.optimizers.Optimizer, rates: Mapping[str, float]) -> dict[str, float]:
    if not rates:
        return {}
    base = optimizer.learning_rate
    base = float(base(optimizer.iterations) if callable(base) else base)
    if base <= 0:
        raise ValueError("learning_rates are kept in ratio to the optimizer's rate, which must start above 0")
    return {group: rate / base for group, rate in rates.items()}
