"""A circuit between Dense layers."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from tfq_vqdqn.common.seeding import derive_seed, resolve_seed
from tfq_vqdqn.models.backend import keras, register
from tfq_vqdqn.models.circuit_layer import CircuitLayer
from tfq_vqdqn.models.encoded import EncodedModel
from tfq_vqdqn.models.engines import Engine
from tfq_vqdqn.models.mlp import dense_layers, draw_dense_weights
from tfq_vqdqn.models.options import HybridArguments, takes_keywords
from tfq_vqdqn.models.plans import plan_model
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.rl.spaces.encoding import Encoding

if TYPE_CHECKING:
    from tfq_vqdqn.common.figure import Figure
    from tfq_vqdqn.quantum.devices.device import Device


@register
class Hybrid(EncodedModel):
    """Dense layers make the circuit's inputs, and others turn its expectation values into the outputs.

        model = vq.Hybrid.for_env(gym.make("LunarLander-v3"), qubits=4, layers=2, seed=0)

    Args:
        encoding: How observations become features.
        circuit: The circuit, with its inputs and observables.
        before, after: The widths of the Dense layers on each side, the output layer included.
        activation: That of every Dense layer but the last.
        frozen: Whether the circuit keeps its starting weights.
        init_spread, seed, engine, device: As for `CircuitLayer`.
    """

    def __init__(
        self,
        encoding: Encoding,
        circuit: VariationalCircuit,
        before: Sequence[int],
        after: Sequence[int],
        activation: str = "tanh",
        frozen: bool = False,
        init_spread: float = 1.0,
        seed: int | None = None,
        engine: Engine | None = None,
        device: "Device | None" = None,
        name: str = "hybrid",
        **options: Any,
    ) -> None:
        super().__init__(encoding, after[-1], name=name, **options)
        self.before = dense_layers(encoding.width, before, activation, activation)
        self.quantum = CircuitLayer(
            circuit,
            init_spread=init_spread,
            engine=engine,
            device=device,
            trainable=not frozen,
            name="circuit",
            dtype="float32",
        )
        self.after = dense_layers(len(circuit.observables), after, activation, "linear", first=len(before))
        self.built = self.quantum.built = True
        self.initialize(seed)

    @classmethod
    @takes_keywords(HybridArguments)
    def for_env(cls, env: gym.Env, **arguments: Any) -> "Hybrid":
        """A hybrid model that suits the environment.

            model = vq.Hybrid.for_env(gym.make("Acrobot-v1"), qubits=4, layers=2, after=[16], seed=0)

        Args:
            env: The environment whose observations the model takes, and for whose actions it has outputs.
            {options}
            seed: Seeds the starting weights.
            engine, device: As for `CircuitLayer`.

        Returns:
            A built model, ready for an agent or for Keras's own `fit`.

        Raises:
            ValueError: If an option is unknown, or does not suit the environment.
        """
        plan = plan_model(HybridArguments(**arguments), env)
        chosen, (before, after) = plan.options, plan.dense
        assert plan.circuit
        return cls(
            plan.encoding,
            plan.circuit,
            before,
            after,
            activation=chosen.activation,
            frozen=chosen.frozen,
            init_spread=chosen.init_spread,
            seed=chosen.seed,
            engine=chosen.engine,
            device=chosen.device,
        )

    @property
    def chain(self) -> list[keras.layers.Layer]:
        return [*self.before, self.quantum, *self.after]

    def draw(self, path: str | Path | None = None) -> "Figure":
        """The circuit alone, as `CircuitLayer.draw` gives it."""
        return self.quantum.draw(path)

    def initialize(self, seed: int | None) -> None:
        seed = resolve_seed(seed)
        super().initialize(seed)
        self.quantum.initialize(seed)
        draw_dense_weights([*self.before, *self.after], derive_seed(seed, "dense"))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **self.quantum.engine_and_device_config(),
            "circuit": self.quantum.variational.json,
            "before": [layer.units for layer in self.before],
            "after": [layer.units for layer in self.after],
            "activation": self.before[0].activation.__name__,
            "init_spread": self.quantum.init_spread,
        }
