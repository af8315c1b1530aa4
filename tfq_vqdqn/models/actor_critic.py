"""All that a policy-gradient agent trains, as one Keras model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tfq_vqdqn.models.backend import keras, register, tf
from tfq_vqdqn.models.hybrid import Hybrid
from tfq_vqdqn.models.mlp import MLP
from tfq_vqdqn.models.qnetwork import QNetwork
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.rl.spaces.encoding import Encoding


@register
class ActorCritic(keras.Model):
    """Calling it calls the actor. The critic takes the actor's features. `spreads` counts the Gaussian's `log_std`."""

    def __init__(
        self, actor: keras.Model, critic: keras.Model | None, spreads: int, name: str = "actor_critic"
    ) -> None:
        super().__init__(name=name, autocast=False)
        self.actor, self.critic = actor, critic
        self.log_std = self.add_weight("log_std", [spreads], "float32", "zeros") if spreads else None
        self.built = True

    def call(self, observations: Any) -> tf.Tensor:
        return self.actor(observations)

    def get_config(self) -> dict[str, Any]:
        models = {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in ("actor", "critic")}
        return {**models, "spreads": 0 if self.log_std is None else self.log_std.shape[0], "name": self.name}

    def get_build_config(self) -> None:
        """Its parts build themselves."""

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ActorCritic":
        return cls(
            **{**config, **{key: keras.saving.deserialize_keras_object(config[key]) for key in ("actor", "critic")}}
        )


def new_critic(
    kind: str, actor: keras.Model, encoding: Encoding, hidden: Sequence[int], seed: int
) -> keras.Model | None:
    """A "network" of these hidden widths, a "circuit" of the actor's own shape, or "none"."""
    # It is only ever given the actor's features, so it needs no scale.
    inputs = replace(encoding, rescale="none", centre=None, spread=None)
    if kind != "circuit":
        return MLP(inputs, [*hidden, 1], "tanh", seed=seed, name="critic") if kind == "network" else None
    if isinstance(actor, Hybrid):
        config = actor.get_config()
        shape = config["before"], [*config["after"][:-1], 1], config["activation"]
        return Hybrid(inputs, actor.quantum.variational, *shape, seed=seed, name="critic")
    if not isinstance(actor, QNetwork):
        raise ValueError('critic="circuit" copies the shape of a QNetwork or Hybrid; pass any other as a Keras model')
    own = actor.quantum.variational
    circuit = VariationalCircuit(own.body, own.measured[:1], own.inputs, own.input_scale, own.qubits)
    return QNetwork(inputs, circuit, output_scale=True, init_spread=actor.quantum.init_spread, seed=seed, name="critic")
