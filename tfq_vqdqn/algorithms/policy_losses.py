"""Advantages and the policy-gradient losses, as small pure functions."""

import numpy as np

from tfq_vqdqn.models.backend import tf


def generalised_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    ended: np.ndarray,
    gamma: float,
    smoothing: float,
) -> np.ndarray:
    """GAE along the first axis. An episode that `ended` and has not `terminated` bootstraps, as does the last step."""
    errors = rewards + gamma * next_values * ~terminated - values
    carried = gamma * smoothing * ~ended
    # Each pass doubles the number of later errors that an entry has summed.
    reach = 1
    while reach < len(errors):
        errors[:-reach] = errors[:-reach] + carried[:-reach] * errors[reach:]
        carried[:-reach] = carried[:-reach] * carried[reach:]
        reach *= 2
    return errors


def standardised(values: tf.Tensor) -> tf.Tensor:
    """By the sample's standard deviation. A single value stays as it is."""
    count, centred = tf.cast(tf.size(values), tf.float32), values - tf.reduce_mean(values)
    spread = tf.sqrt(tf.reduce_sum(tf.square(centred)) / tf.maximum(count - 1, 1))
    return tf.where(count > 1, centred / (spread + 1e-8), values)


def reinforce_loss(log_chances: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_mean(log_chances * advantages)


def clipped_loss(log_chances: tf.Tensor, old_log_chances: tf.Tensor, advantages: tf.Tensor, clip: float) -> tf.Tensor:
    """PPO's surrogate."""
    ratios = tf.exp(log_chances - old_log_chances)
    return -tf.reduce_mean(tf.minimum(ratios * advantages, tf.clip_by_value(ratios, 1 - clip, 1 + clip) * advantages))


def value_loss(values: tf.Tensor, returns: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.square(values - returns))
