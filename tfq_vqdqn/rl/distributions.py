"""Distributions over actions, from a model's outputs: a softmax for each discrete part, or a (squashed) Gaussian.

Sampling is in NumPy. `log_prob_and_entropy` is in TensorFlow, since losses are differentiated through it.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfq_vqdqn.rl.envs.masks import Mask, best_allowed, outputs_not_finite
from tfq_vqdqn.rl.spaces.actions import Actions, ContinuousActions, SeveralActions

# The logit of a masked action. It is finite, so that its zero probability times its logarithm is zero.
_MASKED_LOGIT = -1e9


class Categorical:
    """The outputs times `inverse_temperature` are logits. Several parts are drawn independently."""

    def __init__(self, actions: range | SeveralActions, inverse_temperature: float = 1.0) -> None:
        self._single, self._factor = isinstance(actions, range), inverse_temperature
        self._parts = actions.parts if isinstance(actions, SeveralActions) else [slice(0, len(actions))]

    def mode(self, outputs: np.ndarray, mask: Mask) -> Any:
        """The most likely action, for one row of outputs."""
        if self._single:
            return best_allowed(outputs, mask)
        return [best_allowed(outputs[part], None if mask is None else mask[part]) for part in self._parts]

    def sample(self, outputs: np.ndarray, masks: Sequence[Mask], rng: np.random.Generator) -> list[Any]:
        """An action for each row of outputs, by the Gumbel-max trick."""
        noisy_logits = rng.gumbel(size=outputs.shape) + self._factor * outputs
        if self._single and all(mask is None for mask in masks) and math.isfinite(noisy_logits.sum()):
            return noisy_logits.argmax(1).tolist()  # the usual case, in one call
        return list(map(self.mode, noisy_logits, masks))

    def log_prob_and_entropy(self, outputs: Any, actions: Any, masks: Any, log_std: Any = None) -> tuple[Any, Any]:
        """For each row. `masks` is a boolean array of the outputs' shape."""
        from tfq_vqdqn.models.backend import tf

        logits = tf.where(masks, self._factor * outputs, _MASKED_LOGIT)
        log_probs = tf.concat([tf.nn.log_softmax(logits[:, part]) for part in self._parts], 1)
        columns = tf.reshape(actions, [-1, len(self._parts)]) + [part.start for part in self._parts]
        taken = tf.reduce_sum(tf.one_hot(columns, self._parts[-1].stop), 1)
        return tf.reduce_sum(log_probs * taken, 1), -tf.reduce_sum(tf.exp(log_probs) * log_probs, 1)

    def distance(self, first: np.ndarray, second: np.ndarray, mask: Mask) -> float:
        """The total variation between the distributions of two rows of outputs; of several parts, the mean."""
        from scipy.special import softmax

        logits = np.where(True if mask is None else mask, self._factor * np.array([first, second], float), -np.inf)
        return float(np.mean([np.abs(np.subtract(*softmax(logits[:, part], 1))).sum() / 2 for part in self._parts]))


class Gaussian:
    """The outputs are the means, and `log_std` does not depend on the observation. The methods are `Categorical`'s."""

    def __init__(self, log_std: np.ndarray) -> None:
        self.log_std = log_std

    def mode(self, outputs: np.ndarray, mask: Mask) -> Any:
        if not math.isfinite(outputs.sum()):
            raise outputs_not_finite(outputs)
        return outputs

    def sample(self, outputs: np.ndarray, masks: Sequence[Mask], rng: np.random.Generator) -> list[Any]:
        noise = np.exp(self.log_std) * rng.standard_normal(outputs.shape, np.float32)
        return list(self.mode(outputs + noise, None))

    def log_prob_and_entropy(self, outputs: Any, actions: Any, masks: Any, log_std: Any = None) -> tuple[Any, Any]:
        """`log_std` is a tensor, of one row or of one for each action, through which gradients can flow."""
        from tfq_vqdqn.models.backend import tf

        log_normaliser = tf.reduce_sum(log_std + math.log(2 * math.pi) / 2, -1)
        log_probs = -tf.reduce_sum(tf.square((actions - outputs) * tf.exp(-log_std)), 1) / 2 - log_normaliser
        return log_probs, tf.zeros_like(log_probs) + log_normaliser + outputs.shape[1] / 2

    def distance(self, first: np.ndarray, second: np.ndarray, mask: Mask) -> float:
        return math.erf(np.linalg.norm((first - second) / np.exp(self.log_std)) / math.sqrt(8))


class SquashedGaussian(Gaussian):
    """Actions are the tanh of a Gaussian's samples, and so lie between -1 and 1. Greedy play takes tanh(mean)."""

    def mode(self, outputs: np.ndarray, mask: Mask) -> Any:
        return np.tanh(super().mode(outputs, mask))

    def rsample(self, outputs: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each row: an action, its log-probability, and the offset for which it is tanh(outputs + offset)."""
        noise = rng.standard_normal(outputs.shape, np.float32)
        offsets = np.exp(self.log_std) * noise
        unsquashed = outputs + offsets
        size = np.abs(unsquashed)
        # -log(1 - tanh²) is written so that it stays finite where the tanh rounds to 1.
        squeeze = 2 * (size + np.log1p(np.exp(-2 * size)))
        log_probs = squeeze - noise * noise / 2 - (self.log_std + math.log(4 * math.sqrt(2 * math.pi)))
        return np.tanh(unsquashed), log_probs.sum(1), offsets

    def log_prob_and_entropy(self, outputs: Any, actions: Any, masks: Any, log_std: Any = None) -> tuple[Any, Any]:
        raise ValueError("a squashed Gaussian's entropy has no closed form: estimate it from `rsample`")


type Distribution = Categorical | Gaussian


def distribution_for(actions: Actions) -> Distribution:
    if isinstance(actions, ContinuousActions):
        return Gaussian(np.zeros(len(actions), np.float32))
    return Categorical(actions)
