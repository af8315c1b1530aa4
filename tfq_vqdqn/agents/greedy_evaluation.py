"""A callback that plays greedily during training, keeps the best weights and can stop when solved."""

import copy
import math
from statistics import fmean
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from tfq_vqdqn.agents.options import EvaluationOptions, reaches
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.seeding import derive_seed

if TYPE_CHECKING:
    from tfq_vqdqn.devices.device import Device


class GreedyEvaluation(keras.callbacks.Callback):
    """Adds "greedy_return" to the logs: the latest evaluation in that episode, or NaN.

        best = vq.GreedyEvaluation(target=0.95, stop=True)
        agent.fit(env, episodes=300, callbacks=[best])

    It plays on `env`, by default a copy of the training environment, and on `device` if given. The other
    options are those of `EvaluationOptions`.

    Attributes:
        records: (training steps, training episodes, mean return) for each evaluation.
        best_return: The highest mean return; of equals, the latest counts. Solved weights beat all others.
        solved_at: (steps, episodes) when the target was first met, or None.
        steps_spent: The environment steps that evaluation has cost.
    """

    adds_logs = True

    def __init__(self, env: gym.Env | None = None, device: "Device | None" = None, **options: Any) -> None:
        super().__init__()
        self.options = EvaluationOptions(**options)
        self.env = env
        self.device = device and device.replace()  # its own stream of shots
        self.records: list[tuple[int, int, float]] = []
        self.best_return = -math.inf
        self.best_weights: list[np.ndarray] = []
        self.solved_at: tuple[int, int] | None = None
        self.steps_spent = 0
        self._best_is_solved = False
        self._latest = math.nan

    def _implements_train_batch_hooks(self) -> bool:
        return self.options.per == "step"

    def on_train_begin(self, logs: Any = None) -> None:
        training_env = self.model.training_env
        self._env = self.env
        if self._env is None or self._env is training_env:
            try:
                self._env = copy.deepcopy(training_env)
            except TypeError as cause:
                raise ValueError(f"cannot copy the environment ({cause}): pass GreedyEvaluation a second one") from None
        self.model.bind(self._env)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.model.steps % self.options.every == 0:
            self._evaluate(self.model.episodes + 1)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.options.per == "episode" and (epoch + 1) % self.options.every == 0:
            self._evaluate(epoch + 1)
        logs["greedy_return"], self._latest = self._latest, math.nan

    def on_train_end(self, logs: Any = None) -> None:
        if not self.records or self.records[-1][0] != self.model.steps:
            self._evaluate(self.model.episodes)
        if self.options.keep_best:
            self.model.set_weights(self.best_weights)

    def _play(self, episodes: int, purpose: str) -> float:
        seed = derive_seed(self.model.seed, purpose, self.model.steps)
        if self.device:
            self.device.reseed(seed)
        result = self.model.evaluate(self._env, episodes, self.device, seed)
        self.steps_spent += sum(result.lengths)
        return float(result.mean_return)

    def _evaluate(self, episodes_so_far: int) -> None:
        options = self.options
        score = self._play(options.episodes, "evaluation")
        if options.confirm and (reaches(score, options.target) or score >= self.best_return):
            score = self._play(options.confirm, "confirmation")
        self._latest = score
        self.records.append((self.model.steps, episodes_so_far, score))
        recent = [record[2] for record in self.records[-options.window :]]
        solved = len(recent) == options.window and reaches(fmean(recent), options.target)
        if (solved, score) >= (self._best_is_solved, self.best_return):
            self._best_is_solved, self.best_return, self.best_weights = (solved, score, self.model.get_weights())
        if solved:
            self.solved_at = self.solved_at or (self.model.steps, episodes_so_far)
            self.model.stop_training |= options.stop

    def get_state(self) -> dict[str, Any]:
        """What a checkpoint needs, in a form that JSON can hold."""
        return {
            "records": list(self.records),
            "best": [self._best_is_solved, self.best_return, [weight.tolist() for weight in self.best_weights]],
            "solved_at": self.solved_at,
            "steps_spent": self.steps_spent,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.records = [tuple(record) for record in state["records"]]
        self._best_is_solved, self.best_return, weights = state["best"]
        self.best_weights = [np.array(weight) for weight in weights]
        self.solved_at = state["solved_at"] and tuple(state["solved_at"])
        self.steps_spent = state["steps_spent"]
