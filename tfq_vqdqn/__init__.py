"""Quantum deep Q-learning with Cirq, TensorFlow Quantum and Qiskit Aer.

Importing the package registers its environments. Everything else loads on first use, so that nobody waits
for TensorFlow or Qiskit who does not need them.
"""

import importlib
import os
from typing import Any

from tfq_vqdqn import envs

# Both must be set before TensorFlow reads them. TensorFlow Quantum works only with Keras 2.
os.environ["TF_USE_LEGACY_KERAS"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

_HOMES = {
    "keras": "models.registered",
    "CircuitLayer": "models.circuit_layer",
    "QNetwork": "models.qnetwork",
    "Hybrid": "models.hybrid",
    "MLP": "models.mlp",
    "RMSprop": "models.rmsprop",
    "Device": "devices.device",
    "DQN": "agents.dqn",
    "PPO": "agents.ppo",
    "REINFORCE": "agents.reinforce",
    "QLearning": "agents.tabular",
    "SARSA": "agents.tabular",
    "MonteCarlo": "agents.tabular",
    "ConstantEpsilon": "agents.exploration",
    "LinearEpsilon": "agents.exploration",
    "ExponentialEpsilon": "agents.exploration",
    "PaperLakeEpsilon": "agents.exploration",
    "GreedyEvaluation": "callbacks.greedy_evaluation",
    "Evaluation": "evaluation.play",
    "load": "agents.loading",
    "export": "exports.export",
    "Run": "runs.run",
    "train": "runs.run",
    "study": "studies.study",
    "report": "reports.study_report",
}
__all__ = ["envs", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
