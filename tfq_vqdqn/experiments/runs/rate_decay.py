"""Lowers the learning rate as a run uses up its budget."""

from typing import Any

from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.models.backend import keras

# The rate falls in stages, since setting it in Keras costs as much as many fused steps.
_LEVELS = 50


class RateDecay(keras.callbacks.Callback):
    """Lowers it linearly, between episodes. The rate follows from the agent's counts, so resuming needs no state."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._train, self._level = config.train, 0
        self._first_rate = (config.optimizer if config.has_network else config.agent).learning_rate

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        train, agent = self._train, self.model
        if (level := int(train.share_used(agent.steps, agent.episodes) * _LEVELS)) != self._level:
            self._level = level
            agent.optimizer.learning_rate = self._first_rate * (1 - (1 - train.decay_rates_to) * level / _LEVELS)
