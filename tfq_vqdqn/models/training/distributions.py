"""A policy's distribution over actions, from its model's outputs: a softmax for each discrete part, or a Gaussian."""

import math
from typing import Any

import numpy as np
from scipy.special import erf, softmax

from tfq_vqdqn.models.backend import tf
from tfq_vqdqn.rl.envs.masks import Mask, best_allowed
from tfq_vqdqn.rl.spaces.actions import Actions, ContinuousActions, SeveralActions

# Finite, so that a masked action's zero chance times its logarithm is zero.
MASKED = -1e9


class Softmax:
    """Choices are one-hot over the outputs, with a one for each part. `penalties` are MASKED or 0."""

    def __init__(self, actions: range | SeveralActions, inverse_temperature: float) -> None:
        self._single, self._factor = isinstance(actions, range), inverse_temperature
        self._parts = actions.parts if isinstance(actions, SeveralActions) else [slice(0, len(actions))]

    def draw(
        self, outputs: np.ndarray, penalties: Any, log_std: np.ndarray, generator: np.random.Generator
    ) -> np.ndarray:
        """A choice for each row, as `Actions` takes it."""
        scores = generator.gumbel(size=outputs.shape) + self._factor * outputs
        scores = scores if penalties is None else scores + penalties
        if self._single:
            return scores.argmax(1)
        return np.stack([scores[:, part].argmax(1) for part in self._parts], 1)

    def greedy(self, outputs: np.ndarray, mask: Mask) -> Any:
        choices = [best_allowed(outputs[part], None if mask is None else mask[part]) for part in self._parts]
        return choices[0] if self._single else choices

    def as_numbers(self, choices: np.ndarray) -> np.ndarray:
        """As `log_chance_and_entropy` takes them."""
        numbers = np.zeros((len(choices), self._parts[-1].stop), np.float32)
        np.put_along_axis(numbers, choices.reshape(len(choices), -1) + [part.start for part in self._parts], 1, 1)
        return numbers

    def log_chance_and_entropy(self, outputs: Any, penalties: Any, log_std: Any, choices: Any) -> tuple[Any, Any]:
        scores = self._factor * outputs + penalties
        logs = tf.concat([tf.nn.log_softmax(scores[:, part]) for part in self._parts], 1)
        return tf.reduce_sum(logs * choices, 1), -tf.reduce_sum(tf.exp(logs) * logs, 1)

    def distance(self, first: np.ndarray, second: np.ndarray, mask: Mask, log_std: np.ndarray) -> float:
        """The total variation between the distributions of two rows of outputs; of several parts, the mean."""
        scores = self._factor * np.array([first, second], float) + (0 if mask is None else MASKED * ~mask)
        return float(np.mean([np.abs(np.subtract(*softmax(scores[:, part], 1))).sum() / 2 for part in self._parts]))


class Gaussian:
    """The outputs are the means, and the spreads are weights of their own. The methods are those of `Softmax`."""

    def draw(
        self, outputs: np.ndarray, penalties: Any, log_std: np.ndarray, generator: np.random.Generator
    ) -> np.ndarray:
        return outputs + np.exp(log_std) * generator.standard_normal(outputs.shape, np.float32)

    def greedy(self, outputs: np.ndarray, mask: Mask) -> Any:
        return outputs

    def as_numbers(self, choices: np.ndarray) -> np.ndarray:
        return choices.astype(np.float32)

    def log_chance_and_entropy(self, outputs: Any, penalties: Any, log_std: Any, choices: Any) -> tuple[Any, Any]:
        normaliser = tf.reduce_sum(log_std + math.log(2 * math.pi) / 2, 1)
        log_chance = -tf.reduce_sum(tf.square((choices - outputs) * tf.exp(-log_std)), 1) / 2 - normaliser
        return log_chance, tf.zeros_like(log_chance) + normaliser + outputs.shape[1] / 2

    def distance(self, first: np.ndarray, second: np.ndarray, mask: Mask, log_std: np.ndarray) -> float:
        return float(erf(np.linalg.norm((first - second) / np.exp(log_std)) / math.sqrt(8)))


Distribution = Softmax | Gaussian


def distribution_for(actions: Actions, inverse_temperature: float) -> Distribution:
    return Gaussian() if isinstance(actions, ContinuousActions) else Softmax(actions, inverse_temperature)
