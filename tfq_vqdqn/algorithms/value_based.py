"""What agents that learn Q-values share: they gather steps from one environment, ε-greedily."""

import math
import random
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import gymnasium as gym
import numpy as np

from tfq_vqdqn.algorithms import archive
from tfq_vqdqn.algorithms.agent import Agent
from tfq_vqdqn.common.seeding import derive_seed
from tfq_vqdqn.rl.callbacks.callback_list import CallbackList
from tfq_vqdqn.rl.envs.masks import Mask, check_allows_any, mask_reader
from tfq_vqdqn.rl.envs.normalisers import Statistics
from tfq_vqdqn.rl.envs.resets import Starter, episode_starter
from tfq_vqdqn.rl.envs.wrappers import checked_reward


@dataclass
class _Episode:
    """Enough to put a new environment back into the middle of an episode, by repeating its actions."""

    first_epsilon: float
    explores: bool
    first_statistics: Statistics
    taken: list[int] = field(default_factory=list)
    total: float = 0.0
    losses: float = 0.0
    updates: int = 0
    state: Any = None
    repeats: int = 0  # further steps for which the latest random action is kept
    learner_part: dict[str, np.ndarray] | None = None  # only once loaded


_PLAIN_FIELDS = ("first_epsilon", "explores", "total", "losses", "updates", "repeats")


class ValueAgent(Agent):
    """Subclasses encode observations as states, choose greedily among them, and learn from each step."""

    log_columns = ("return", "length", "loss", "epsilon", "steps", "finished")
    gives_q_values = True
    longest_run = 1

    def __init__(self, seed: int | None, options: dict[str, Any]) -> None:
        super().__init__(seed, options)
        self.random = random.Random(derive_seed(self.seed, "exploration"))
        self._paused: _Episode | None = None
        self._read_mask: Callable[[Any, Any], Mask] | None = None
        # While this is set, it is shown each observation in training, and says when states are encoded anew.
        self._survey: Callable[[Any], bool] | None = None

    def gather(self, envs: list[Any], last_episode: float, last_step: float, listeners: CallbackList) -> None:
        (env,) = envs
        start, limit = episode_starter(env, derive_seed(self.seed, "episodes")), self.step_limit(env)
        number, self._read_mask = self.episodes, mask_reader(env, len(self.actions), self.options.masks)
        while number < last_episode and self.steps < last_step and not self.stop_training:
            listeners.begin_episode(number)
            self.begin_episode()
            episode, finished = self._play_episode(env, start, number, limit, last_step, listeners)
            loss = episode.losses / episode.updates if episode.updates else math.nan
            row = episode.total, len(episode.taken), loss, episode.first_epsilon, self.steps, int(finished)
            listeners.end_episode(number, self.record(row))
            number += 1

    def _play_episode(
        self, env: gym.Env, start: Starter, number: int, limit: int, last_step: float, listeners: CallbackList
    ) -> tuple[_Episode, bool]:
        exploration, chance, actions, env_step = self.options.exploration, self.random.random, self.actions, env.step
        encode, act, learn, schedule = self.encoder(), self.act, self.learn, exploration.__call__
        before_step, after_step, decays_each_step = (
            listeners.before_step,
            listeners.after_step,
            exploration.per == "step",
        )
        epsilon, read_mask, longest_run = schedule(self.steps, number), self._read_mask, self.longest_run
        assert read_mask
        episode, self._paused = self._paused, None
        if episode:
            self.resume_episode(episode.learner_part or {})
            episode.learner_part = None
        else:
            episode = _Episode(epsilon, chance() < epsilon, self.statistics)
            observation, info = start(number)
            episode.state, mask = encode(observation), read_mask(observation, info)
            check_allows_any(mask)
        state, explores, taken = episode.state, episode.explores, episode.taken
        self.env_was_borrowed, ended, finished = bool(taken), False, False

        while not ended:
            if before_step:
                before_step(len(taken), {})
            if self.env_was_borrowed:
                observation, info = self._repeat(env, start, number, episode)
                if observation is None or not np.array_equal(encode(observation), state):
                    break  # this environment's episodes do not follow from their seeds
                mask = read_mask(observation, info)
            if monotonic() > listeners.next_pulse and taken:
                episode.state, episode.explores = state, explores
                self._pause_for(listeners.pulse, episode)
            if self._survey and self._survey(observation):
                encode = self.encoder()
                state = encode(observation)
            if not explores:
                action = act(state, mask)
            elif episode.repeats and (mask is None or mask[taken[-1]]):
                action, episode.repeats = taken[-1], episode.repeats - 1
            else:
                allowed = range(len(actions)) if mask is None else mask.nonzero()[0]
                action = int(allowed[int(chance() * len(allowed))])
                if longest_run > 1:
                    episode.repeats = min(int(1 / (1 - chance())), longest_run) - 1
            observation, raw_reward, terminated, truncated, info = env_step(actions[action])
            reward, after = checked_reward(raw_reward), encode(observation)
            if (next_mask := None if terminated else read_mask(observation, info)) is not None:
                check_allows_any(next_mask)
            self.steps += 1
            taken.append(action)
            episode.total += reward
            finished = terminated or truncated or len(taken) >= limit
            ended = finished or self.steps >= last_step or self.stop_training
            if decays_each_step:
                epsilon = schedule(self.steps, number)
            explores = episode.repeats > 0 or chance() < epsilon
            loss = learn(state, action, reward, after, terminated, ended, not (explores or ended), mask, next_mask)
            if loss is not None:
                episode.losses += loss
                episode.updates += 1
            if after_step:
                after_step(len(taken) - 1, {"reward": reward} if loss is None else {"reward": reward, "loss": loss})
                ended = ended or self.stop_training
            state, mask = after, next_mask
        return episode, finished

    def _pause_for(self, pulse: Callable[[], None], episode: _Episode) -> None:
        """An agent that is saved meanwhile goes on from this very step."""
        self._paused = episode
        try:
            pulse()
        finally:
            self._paused = None

    def _repeat(self, env: gym.Env, start: Starter, number: int, episode: _Episode) -> tuple[Any, Any]:
        """The observation and info after the episode's actions so far, or None twice if it now ends sooner."""
        self.env_was_borrowed, self.statistics = False, episode.first_statistics
        observation, info = start(number)
        for action in episode.taken:
            observation, _, terminated, truncated, info = env.step(self.actions[action])
            if terminated or truncated:
                return None, None
        return observation, info

    def get_state(self) -> archive.Contents:
        contents = super().get_state()
        contents.header["random"] = self.random.getstate()[1]
        if episode := self._paused:
            contents.header["episode"] = {name: getattr(episode, name) for name in _PLAIN_FIELDS}
            contents.put_named("episode", {"taken": np.array(episode.taken), "state": np.array(episode.state)})
            contents.put_named("episode-statistics", episode.first_statistics)
            contents.put_named("episode-learner", episode.learner_part or self.episode_so_far())
        return contents

    def set_state(self, contents: archive.Contents) -> None:
        super().set_state(contents)
        self.random.setstate((3, tuple(contents.header["random"]), None))
        if plain := contents.header.get("episode"):
            arrays = contents.named("episode")
            self._paused = _Episode(
                **plain,
                first_statistics=contents.named("episode-statistics"),
                taken=arrays["taken"].tolist(),
                state=arrays["state"] if arrays["state"].ndim else arrays["state"].item(),
                learner_part=contents.named("episode-learner"),
            )

    @abstractmethod
    def encoder(self) -> Callable[[Any], Any]:
        """Observation to state."""

    @abstractmethod
    def begin_episode(self) -> None: ...

    def episode_so_far(self) -> dict[str, np.ndarray]:
        """What `learn` carries from step to step within an episode."""
        return {}

    def resume_episode(self, so_far: dict[str, np.ndarray]) -> None:
        """Follows `begin_episode`."""

    @abstractmethod
    def act(self, state: Any, mask: Mask = None) -> int:
        """The greedy action in training, counted from 0."""

    @abstractmethod
    def learn(
        self,
        state: Any,
        action: int,
        reward: float,
        after: Any,
        terminated: bool,
        ended: bool,
        acts_next: bool,
        mask: Mask = None,
        next_mask: Mask = None,
    ) -> float | None:
        """Takes in one step, and returns the loss if it made an update.

        `acts_next` says whether `act` is about to be asked about the state `after`. The masks are those of
        `state` and `after`.
        """
