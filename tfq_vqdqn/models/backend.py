"""Imports TensorFlow, Keras 2 and TensorFlow Quantum if it is there, without their start-up noise."""

import importlib
import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tfq_vqdqn.common.forks import uses_threads_of
from tfq_vqdqn.models.engines import has_tfq


@contextmanager
def _silenced_stderr() -> Iterator[None]:
    """TensorFlow's CUDA plug-ins write straight to file descriptor 2, whatever the log level."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


with _silenced_stderr():
    import tensorflow as tf
    import tf_keras as keras

    tf.config.list_physical_devices()  # the search for a GPU is noisy too

if has_tfq() and tf.keras.layers.Layer is not keras.layers.Layer:
    raise ImportError(
        "tf.keras is already Keras 3, which TensorFlow Quantum cannot use: "
        "restart Python and import tfq_vqdqn before anything that touches tf.keras."
    )


def _create_seed(generator: Any, given: int | None) -> int:
    seeded = getattr(keras.src.backend._SEED_GENERATOR, "generator", None)
    return (seeded or random).randint(1, 10**9) if given is None else given


if keras.__version__.startswith("2.18."):
    # After `set_random_seed`, this release calls randint(1, 1e9), and Python 3.12 no longer takes a float there.
    keras.src.backend.RandomGenerator._create_seed = _create_seed

tfq: Any = importlib.import_module("tensorflow_quantum") if has_tfq() else None

register = keras.saving.register_keras_serializable("tfq_vqdqn")
uses_threads_of("TensorFlow")


def value_of(variable: tf.Variable) -> np.ndarray:
    """A read-only view of the variable's value, at a quarter of the cost of `variable.numpy()`."""
    return np.asarray(memoryview(tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=variable.dtype)))


__all__ = ["keras", "register", "tf", "tfq", "value_of"]
