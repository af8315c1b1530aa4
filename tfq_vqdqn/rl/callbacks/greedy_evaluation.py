"""A callback that plays greedily during training, keeps the best weights and can stop when solved."""

import math
import weakref
from collections.abc import Callable
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
import numpy as np

from tfq_vqdqn.common.seeding import derive_seed
from tfq_vqdqn.common.settings import shows_options
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.rl.envs.normalisers import Statistics
from tfq_vqdqn.rl.evaluation.options import EvaluationOptions, reaches

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device


class _Candidate(NamedTuple):
    """All that decides how an agent plays."""

    weights: list[np.ndarray]
    statistics: Statistics


@shows_options(EvaluationOptions)
class GreedyEvaluation(keras.callbacks.Callback):
    """Adds "greedy_return" to the logs: the latest evaluation in that episode, or NaN.

        best = vq.GreedyEvaluation(target=0.95, stop=True)
        agent.fit(env, episodes=300, callbacks=[best])

    Given to another agent, it starts afresh.

    Args:
        env: Where to play: an environment, or a function that makes one. The default is the training environment.
            That cannot be reset in the middle of a training episode, so an evaluation that is due then keeps a copy
            of the weights, and plays them when the episode has ended.
        device: Play under this device's noise.
        {options}

    Attributes:
        records: (training steps, training episodes, mean return) for each evaluation.
        best_return: The highest mean return; of equals, the latest counts. Solved weights beat all others.
        solved_at: (steps, episodes) when the target was first met, or None.
        steps_spent: The environment steps that evaluation has cost.
        all_steps_to_solve: The steps of training and of evaluation together when the target was first met, or None.
    """

    def __init__(
        self, env: gym.Env | Callable[[], gym.Env] | None = None, device: "Device | None" = None, **options: Any
    ) -> None:
        super().__init__()
        self.options = EvaluationOptions(**options)
        self.env = env
        self.device = device and device.replace()  # its own stream of shots
        self.on_evaluation: Callable[[int, float], None] | None = None
        self.playing = False
        self._agent: weakref.ref[Any] | None = None
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.records: list[tuple[int, int, float]] = []
        self.best_return = -math.inf
        self.solved_at: tuple[int, int] | None = None
        self.steps_spent = 0
        self.all_steps_to_solve: int | None = None
        self._evaluated_at: int | None = None  # the agent's steps when the weights in place were last evaluated
        self._best, self._best_is_solved = _Candidate([], {}), False
        self._latest = math.nan

    @property
    def best_weights(self) -> list[np.ndarray]:
        return self._best.weights

    def set_model(self, model: Any) -> None:
        if self._agent and self._agent() is not model:
            self._start_afresh()
        self._agent = weakref.ref(model)
        super().set_model(model)

    def on_train_begin(self, logs: Any = None) -> None:
        self._waiting: list[tuple[int, _Candidate]] = []
        self._env = self.model._loop.given if self.env is None else self.env
        self._shares_env = False
        if not callable(self._env):
            if not isinstance(self._env, gym.Env):
                raise ValueError(
                    "with several training environments, give GreedyEvaluation one, or a function that makes one"
                )
            self.model._actions_in(self._env)
            self._shares_env = self.model._loop.uses(self._env)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.options.per == "step" and self.model.steps % self.options.every == 0:
            if self._shares_env:
                self._waiting.append((self.model.steps, self._current()))
            else:
                self._evaluate(self.model.steps, self.model.episodes + 1)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._waiting:
            self._evaluate_waiting(epoch + 1)
        if self.options.per == "episode" and (epoch + 1) % self.options.every == 0:
            self._evaluate(self.model.steps, epoch + 1)
        logs["greedy_return"], self._latest = self._latest, math.nan

    def on_train_end(self, logs: Any = None) -> None:
        if self._evaluated_at != self.model.steps:
            self._evaluate(self.model.steps, self.model.episodes)
        self._latest = math.nan
        if self.options.keep_best:
            self._put_in_place(self._best)

    def get_state(self) -> dict[str, Any]:
        """What a checkpoint needs, in a form that JSON can hold."""
        return {
            "records": list(self.records),
            "best": [self._best_is_solved, self.best_return, [weight.tolist() for weight in self.best_weights]],
            "best_statistics": {
                key: [value.tolist(), value.dtype.name] for key, value in self._best.statistics.items()
            },
            "latest": self._latest,
            "solved_at": self.solved_at,
            "steps_spent": self.steps_spent,
            "all_steps_to_solve": self.all_steps_to_solve,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.records = [tuple(record) for record in state["records"]]
        self._evaluated_at = self.records[-1][0] if self.records else None
        self._best_is_solved, self.best_return, weights = state["best"]
        statistics = {key: np.array(*value) for key, value in state.get("best_statistics", {}).items()}
        self._best = _Candidate([np.array(weight) for weight in weights], statistics)
        self._latest = state.get("latest", math.nan)
        self.solved_at = state["solved_at"] and tuple(state["solved_at"])
        self.steps_spent, self.all_steps_to_solve = state["steps_spent"], state.get("all_steps_to_solve")

    def _current(self) -> _Candidate:
        return _Candidate(self.model.get_weights(), self.model.statistics)

    def _put_in_place(self, candidate: _Candidate) -> None:
        self.model.set_weights(candidate.weights)
        self.model.statistics = candidate.statistics

    def _evaluate_waiting(self, episodes: int) -> None:
        """If one of them ends training, its weights stay, as they would have without the wait."""
        waiting, self._waiting, trained, stopping = self._waiting, [], self._current(), self.model.stop_training
        for steps, candidate in waiting:
            self._put_in_place(candidate)
            self._evaluate(steps, episodes)
            if self.model.stop_training and not stopping:
                return
        self._put_in_place(trained)
        self._evaluated_at = steps

    def _play(self, episodes: int, purpose: str, steps: int, least_steps: int = 0) -> float:
        seed = derive_seed(self.model.seed, purpose, 0 if self.options.same_episodes else steps)
        if self.device:
            self.device.reseed(seed)
        self.playing = True
        try:
            result = self.model.evaluate(self._env, episodes, self.device, seed, steps=least_steps)
        finally:
            self.playing = False
        self.steps_spent += sum(result.lengths)
        return float(result.mean_return)

    def _evaluate(self, steps: int, episodes: int) -> None:
        options = self.options
        score = self._play(options.episodes, "evaluation", steps, options.steps)
        if options.confirm_quickly:
            returns: list[float] = []
            while len(returns) < options.confirm and reaches(score, options.target):
                returns.append(self._play(1, f"confirmation {len(returns)}", steps))
                score = fmean(returns)
        elif options.confirm and (reaches(score, options.target) or score >= self.best_return):
            score = self._play(options.confirm, "confirmation", steps)
        self._latest, self._evaluated_at = score, self.model.steps
        self.records.append((steps, episodes, score))
        recent = [record[2] for record in self.records[-options.window :]]
        solved = len(recent) == options.window and reaches(fmean(recent), options.target)
        if (solved, score) >= (self._best_is_solved, self.best_return):
            self._best_is_solved, self.best_return, self._best = solved, score, self._current()
        if solved:
            if not self.solved_at:
                self.solved_at, self.all_steps_to_solve = (steps, episodes), self.model.steps + self.steps_spent
            self.model.stop_training |= options.stop
        if self.on_evaluation:
            self.on_evaluation(episodes - 1, score)
