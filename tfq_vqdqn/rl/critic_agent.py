"""The base of algorithms that train a critic beside their actor."""

from typing import TYPE_CHECKING, Any

from tfq_vqdqn.rl.network_agent import NetworkAgent

if TYPE_CHECKING:
    from tfq_vqdqn.models.backend import keras


class CriticAgent(NetworkAgent):
    """Lets `critic` be an option, a Keras model given in its place, and as `agent.critic` the model that results.

    A subclass declares the options `critic` and `critic_hidden`, and in `setup` adds a model named "critic".
    """

    def __init__(self, model: "keras.Model", *, seed: int | None = None, **options: Any) -> None:
        self._given_critic = None if isinstance(options.get("critic", ""), str) else options.pop("critic")
        self._critic_shape: Any = None
        super().__init__(model, seed=seed, **options)

    @property
    def critic(self) -> Any:
        """The critic's Keras model, with the present weights. It is made at the first `bind` or `fit`."""
        return self.learner.keras_model("critic") or self._given_critic

    def on_change(self) -> None:
        shape = self.options.critic, self.options.critic_hidden
        if self._critic_shape not in (None, shape):
            raise ValueError("the critic is built, so its options cannot change")
        self._critic_shape = shape
        super().on_change()
