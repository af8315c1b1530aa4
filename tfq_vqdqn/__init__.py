"""Quantum deep Q-learning with Cirq, TensorFlow Quantum and Qiskit Aer.

Importing the package registers its environments. Everything else loads on first use, so that nobody waits
for TensorFlow or Qiskit who does not need them.
"""

import importlib
import os
from typing import Any

import lazy_loader

from tfq_vqdqn.models.engines import has_tfq
from tfq_vqdqn.rl import envs  # noqa: F401  # which registers them

# TensorFlow reads both settings as it loads. TensorFlow Quantum works only if `tf.keras` is Keras 2.
if has_tfq():
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

# The names are listed in __init__.pyi, where editors and type checkers read them too.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    globals()[name] = _load(name)
    return globals()[name]
