"""What policy-gradient agents share: they gather steps from several environments by sampling their own policy."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from time import monotonic
from typing import Any

import gymnasium as gym
import numpy as np

from tfq_vqdqn.algorithms import archive
from tfq_vqdqn.algorithms.gathering import Seats
from tfq_vqdqn.algorithms.policy_agent import PolicyAgent
from tfq_vqdqn.common.seeding import derive_seed
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.rl.buffers.rollout import Rollout, Steps
from tfq_vqdqn.rl.callbacks.callback_list import CallbackList
from tfq_vqdqn.rl.envs.crowd import Crowd, OwnCrowd, VectorCrowd
from tfq_vqdqn.rl.envs.normalisers import Normalisers


class OnPolicyAgent(PolicyAgent):
    """Subclasses say when the rollout is enough, and learn from it."""

    log_columns = ("return", "length", "loss", "steps", "finished")

    def __init__(self, model: keras.Model, *, seed: int | None = None, **options: Any) -> None:
        super().__init__(model, seed, options)
        self._rollout, self._losses = Rollout(), list[float]()
        self._seats: Seats | None = None
        self._unlogged: list[list[Any]] = []  # episodes that have ended, of which callbacks have not yet heard
        self._started = 0

    @abstractmethod
    def has_enough(self, rollout: Rollout) -> bool: ...

    @abstractmethod
    def learn(self, steps: Steps) -> tuple[list[float], Steps | None]:
        """Returns the loss of each update, and the steps to keep for the next."""

    def training_envs(self, env: Any, stack: ExitStack) -> list[Any]:
        if isinstance(env, Sequence):
            envs = list(env)
        else:
            envs = [stack.enter_context(env()) for _ in range(self.options.environments)] if callable(env) else [env]
        if len({id(getattr(one, "unwrapped", one)) for one in envs}) < max(1, len(envs)):
            raise ValueError("training on several environments needs separate ones, not the same one again")
        for other in envs[1:]:
            self.bind(other)
            Normalisers(other).share(Normalisers(envs[0]))
        return envs

    def gather(self, envs: list[Any], last_episode: float, last_step: float, listeners: CallbackList) -> None:
        vector = isinstance(envs[0], gym.vector.VectorEnv)
        shared = derive_seed(self.seed, "episodes", *[self.steps] * vector), len(self.actions), self.options.masks
        crowd = VectorCrowd(envs[0], *shared) if vector else OwnCrowd(envs, *shared)
        # A vector environment cannot be cut short, and sees to its own time limit.
        limit = math.inf if vector else self.step_limit(envs[0])
        self._follow_scale()
        if self._seats and len(self._seats.episodes) == crowd.size:
            self._put_back(crowd, envs)
        else:
            self._cut_episodes(log=False)
            self._seats = Seats(crowd.size, self.observer.encoding.width, self.actions)
        if self._rollout.width != crowd.size:
            self._rollout.keep(None)

        listeners.begin_episode(self.episodes)
        while self._log_episodes(last_episode, listeners) and self.steps < last_step:
            if self.env_was_borrowed:
                self._put_back(crowd, envs)
            if monotonic() > listeners.next_pulse:
                listeners.pulse()
            self._step(crowd, limit, last_step, listeners)
        self._cut_episodes(log=True)
        self.stop_training, stopped = False, self.stop_training
        self._log_episodes(last_episode, listeners, cut=True)
        self.stop_training |= stopped
        self._seats, self._unlogged = None, []

    def _step(self, crowd: Crowd, limit: float, last_step: float, listeners: CallbackList) -> None:
        """One step in each environment, and an update if that is due."""
        seats, actions, lock = self._seats, self.actions, self._learner.lock
        assert seats
        if None in seats.episodes:
            self._follow_scale()
            seats.fill(crowd, self._next_number, self._encode)
        playing = [seat for seat, episode in enumerate(seats.episodes) if episode]
        playing = playing[: int(min(len(playing), last_step - self.steps))] if crowd.repeats_episodes else playing
        if listeners.before_step:
            for number in range(len(playing)):
                listeners.before_step(self.steps + number, {})
        with lock:
            if self._noisy:
                self._update.seed_shots(derive_seed(self.seed, "shots", self.steps))
            outputs, log_std = self._update.outputs(seats.features), self._update.log_std()
        choices = self._distribution.draw(outputs, seats.penalties if seats.masked else None, log_std, self._generator)
        listed, given = choices.tolist(), [None] * crowd.size
        for seat in playing:
            given[seat] = actions[listed[seat]]
        penalties, outcomes = seats.penalties.copy(), crowd.step(given)

        after = self._encode([outcomes[seat].observation for seat in playing])  # type: ignore[union-attr]
        features, rewards = seats.features.copy(), np.zeros(crowd.size)
        terminated, ended, real = np.zeros((3, crowd.size), bool)
        seats.features[playing if len(playing) < crowd.size else slice(None)] = after
        for number, seat in enumerate(playing, self.steps + 1):
            outcome, episode = outcomes[seat], seats.episodes[seat]
            assert outcome and episode
            rewards[seat], real[seat] = outcome.reward, True
            episode.total += outcome.reward
            episode.choices.append(listed[seat])
            if outcome.terminated or outcome.truncated or len(episode.choices) >= limit:
                terminated[seat], ended[seat], seats.episodes[seat] = outcome.terminated, True, None
                self._unlogged.append([episode.total, len(episode.choices), number, 1])
            elif outcome.mask is not None or seats.masked:
                seats.take_mask(seat, outcome)
        row = features, outputs, log_std, penalties, choices, rewards, seats.features.copy(), terminated, ended, real
        self._rollout.add(Steps(*row))
        if self.has_enough(self._rollout):
            with lock:
                losses, kept = self.learn(self._rollout.stacked())
            self._losses += losses
            self._rollout.keep(kept)
        if not listeners.after_step:
            self.steps += len(playing)
            return
        for seat in playing:
            self.steps += 1
            listeners.after_step(self.steps - 1, {"reward": rewards[seat]})

    def _encode(self, observations: list[Any]) -> np.ndarray:
        observer = self.observer
        for observation in observations if observer.survey else ():
            if observer.survey and observer.observe(observation, self.episodes):
                self._follow_scale()
        return observer.encoding(observations)

    def _follow_scale(self) -> None:
        if earlier := self.observer.follow_model():
            for features in (*self._rollout.features(), *([self._seats.features] if self._seats else [])):
                self.observer.encoding.convert(features, earlier)

    def _next_number(self) -> int:
        self._started += 1
        return self._started - 1

    def _put_back(self, crowd: Crowd, envs: list[Any]) -> None:
        assert self._seats
        self.env_was_borrowed, normalisers = False, [Normalisers(env) for env in envs]
        with ExitStack() as stack:
            for own in normalisers:
                stack.enter_context(own.frozen_at({}))
            if not self._seats.put_back(crowd, None if any(normalisers) else self.observer.encoding):
                self._cut_episodes(log=False)

    def _cut_episodes(self, log: bool) -> None:
        self._rollout.cut()
        for seat, episode in enumerate(self._seats.episodes if self._seats else []):
            if episode and episode.choices and log:
                self._unlogged.append([episode.total, len(episode.choices), self.steps, 0])
            self._seats.episodes[seat] = None  # type: ignore[union-attr]

    def _log_episodes(self, last_episode: float, listeners: CallbackList, cut: bool = False) -> bool:
        """Tells callbacks of the episodes that have ended, and says whether to go on."""
        while self._unlogged and self.episodes < last_episode and (cut or not self.stop_training):
            total, length, steps, finished = self._unlogged.pop(0)
            loss, self._losses = sum(self._losses) / len(self._losses) if self._losses else math.nan, []
            listeners.end_episode(self.episodes, self.record((total, length, loss, steps, finished)))
            if self.episodes < last_episode and not cut:
                listeners.begin_episode(self.episodes)
        return self.episodes < last_episode and not self.stop_training

    def get_state(self) -> archive.Contents:
        contents = super().get_state()
        episodes, arrays = self._seats.get_state() if self._seats else (None, {})
        own = {"episodes": episodes, "started": self._started, "unlogged": self._unlogged, "losses": self._losses}
        contents.header["gathering"] = own
        contents.put_named("seats", arrays)
        contents.put_named("rollout", self._rollout.get_state())
        return contents

    def set_state(self, contents: archive.Contents) -> None:
        super().set_state(contents)
        own = contents.header["gathering"]
        self._started, self._unlogged, self._losses = own["started"], own["unlogged"], own["losses"]
        self._rollout.set_state(contents.named("rollout"))
        if own["episodes"]:
            self._seats = Seats(len(own["episodes"]), self.observer.encoding.width, self.actions)
            self._seats.set_state(own["episodes"], contents.named("seats"))
