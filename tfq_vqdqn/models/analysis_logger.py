"""The analysis of an agent's circuits during training."""

import math
from typing import Any

import numpy as np

from tfq_vqdqn.common.settings import Count, Settings
from tfq_vqdqn.models.analysis import analyze, network_and_circuits
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.quantum.descriptors import QUANTITIES, Sampling
from tfq_vqdqn.rl.spaces.encoding import Encoding

_MOST_LISTED = 4096


class _Schedule(Settings):
    every: Count


class AnalysisLogger(keras.callbacks.Callback):
    """Adds "gradient_variance", "entanglement" and "expressibility" to the logs, after every `every` episodes.

    They are those of `analyze` on the weights of the moment, over `observations`: by default all of a small discrete
    space, and otherwise random ones within the range that the model's scale covers.
    """

    def __init__(self, every: int = 10, samples: int = 256, observations: Any = None) -> None:
        super().__init__()
        self._every, self._observations = _Schedule(every=every).every, observations
        self._samples = Sampling(samples=samples, seed=0).samples

    def on_train_begin(self, logs: Any = None) -> None:
        network_and_circuits(self.model)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        agent, found = self.model, None
        if (epoch + 1) % self._every == 0:
            given = _typical(agent.encoding, self._samples) if self._observations is None else self._observations
            found = analyze(agent, self._samples, observations=given)
        for name in QUANTITIES:
            logs[name] = getattr(found, name, math.nan)
            column = agent.log.setdefault(name, [])
            column.extend(math.nan for _ in range(len(column), epoch))  # episodes from before this callback
            column.append(logs[name])


def _typical(encoding: Encoding, count: int) -> np.ndarray:
    layout, generator = encoding.layout, np.random.default_rng(0)
    if 0 < layout.state_count <= _MOST_LISTED:
        return encoding.all_rows()
    (centre, half_range), (low, high) = encoding.scale, layout.bounds
    rows = centre + half_range * generator.uniform(-1, 1, (count, layout.width))
    return np.where(layout.discrete, np.clip(rows.round(), low, high), rows)
