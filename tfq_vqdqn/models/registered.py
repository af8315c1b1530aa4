"""Keras, with the package's own classes known to it, so that it can load files which name them."""

from tfq_vqdqn.models import actor_critic, hybrid, lstm, mlp, qnetwork, rmsprop
from tfq_vqdqn.models.backend import keras

__all__ = ["actor_critic", "hybrid", "keras", "lstm", "mlp", "qnetwork", "rmsprop"]
