"""The one place where episodes are played: for training and evaluation, on one environment or many."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from tfq_vqdqn.rl.envs.checks import LARGEST_REWARD, checked_step
from tfq_vqdqn.rl.envs.groups import EnvGroup, EnvList, VectorEnvGroup
from tfq_vqdqn.rl.envs.masks import Mask, as_mask, mask_in_info
from tfq_vqdqn.rl.envs.normalisers import Normalisers, RewardMeter, wrapper_stacks
from tfq_vqdqn.rl.spaces.actions import Actions, ContinuousActions, check_allows_any
from tfq_vqdqn.rl.spaces.layout import Layout

# From the observations, masks and policy states of the running episodes to their actions and next policy states.
type Policy = Callable[[list[Any], list[Mask], list[Any]], tuple[Sequence[Any], Sequence[Any]]]


@dataclass(slots=True)
class Transition:
    """One step in one environment, as `Agent.learn` is given it.

    Attributes:
        observation, next_observation: Encoded, as the model takes them. At an episode's end, the next observation is
            its true last one.
        action: As `Agent.act` gave it: counted from 0, or continuous values of about -1 to 1.
        terminated: The episode has reached a terminal state, which has no value.
        truncated: The episode was cut short, by a time limit or the end of `fit`, so its value goes on.
        mask, next_mask: True for each allowed action, or None if all are.
        state, next_state: The policy's own state, and not the environment's, as `Agent.act` was given it and
            as it returned it.
        env: Which of the environments this was, from 0.
        first: Whether this is an episode's first step. Any earlier episode in this environment is then over.
    """

    observation: Any
    action: Any
    reward: float
    next_observation: Any
    terminated: bool = False
    truncated: bool = False
    mask: Mask = None
    next_mask: Mask = None
    state: Any = None
    next_state: Any = None
    env: int = 0
    first: bool = False

    @property
    def done(self) -> bool:
        return self.terminated or self.truncated


@dataclass(slots=True)
class Episode:
    """An episode, running or ended. Its `number` seeds it, so that the same actions bring it to the same point.

    Attributes:
        observation: The latest, as the environment gave it. `features` is its encoded form.
        state: The policy's own state.
        rewards: In the task's own units, whatever `NormalizeReward` makes of them.
        ending: "environment" or "limit" for what ended it; None while it runs, or if it was abandoned.
        logs: What the training loop notes for the history.
    """

    env: int
    number: int
    observation: Any = None
    state: Any = None
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    ending: str | None = None
    logs: dict[str, Any] = field(default_factory=dict)
    features: Any = None
    mask: Mask = None

    @property
    def total_reward(self) -> float:
        return math.fsum(self.rewards)


class Collector:
    """Steps environments with a policy's actions, and sees to seeds, masks, time limits and normalised rewards.

    Args:
        envs: Separate environments, or one vector environment.
        encode: From a list of observations to what the policy takes for each.
        limit: Where to cut an episode, in place of the environment's own time limit.

    Attributes:
        running: The episodes under way, in the order of their environments.
        ended: Episodes that have ended, for the caller to take.
        started: How many episodes have been started, which is the next one's number.
    """

    def __init__(
        self,
        envs: Sequence[Any],
        actions: Actions,
        encode: Callable[[list[Any]], Any],
        first_seed: int,
        limit: int | None,
        obeys_masks: bool,
    ) -> None:
        self.envs: EnvGroup
        if isinstance(envs[0], gym.vector.VectorEnv):
            self.envs = VectorEnvGroup(envs[0], first_seed, limit)
        else:
            self.envs = EnvList(envs, first_seed, limit)
        self.encode = encode
        self.running: list[Episode] = []
        self.ended: deque[Episode] = deque()
        self.started = 0
        self._actions = actions
        self._obeys_masks = obeys_masks and not isinstance(actions, ContinuousActions)
        self._has_masks_outside_info = any(reader is not mask_in_info for reader in self.envs.mask_readers)
        meters = [RewardMeter(stack) for env in envs for stack in wrapper_stacks(env)]
        self._reward_meters = meters if any(meters) else []

    def start_episodes(self, most: float = math.inf) -> list[Episode]:
        """Starts an episode in each idle environment, or in as many as `most`, and returns the new ones."""
        busy = {episode.env for episode in self.running}
        new: list[Episode] = []
        for index in range(self.envs.size):
            if index not in busy and len(new) < most and (start := self.envs.reset(index, self.started)):
                observation, info = start
                features, mask = self.encode([observation])[0], self._read_mask(index, observation, info)
                new.append(Episode(index, self.started, observation, features=features, mask=mask))
                self.started += 1
        self.running = sorted([*self.running, *new], key=lambda episode: episode.env) if busy else new
        return new

    def step(self, policy: Policy, steps_left: float = math.inf) -> list[Transition]:
        """One step in each running episode, or in `steps_left` of them.

        The steps that use up the budget are marked as truncated. Their episodes stay running, as do those that got no
        last step, until the caller abandons them.
        """
        envs, meters, episodes = self.envs, self._reward_meters, self.running
        out_of_steps = len(episodes) >= steps_left
        if out_of_steps and envs.are_separate:  # a vector environment steps all at once, and may pass the budget
            episodes = episodes[: int(steps_left)]
        features, masks, states = [], [], []
        for episode in episodes:
            features.append(episode.features)
            masks.append(episode.mask)
            states.append(episode.state)
        actions, states = policy(features, masks, states) if episodes else ([], [])  # type: ignore[assignment]

        for meter in meters:
            meter.before_step()
        as_env_action = self._actions
        results = envs.step({episode.env: as_env_action[actions[k]] for k, episode in enumerate(episodes)})
        for k, result in enumerate(results):
            if not _is_plain(result):
                results[k] = checked_step(result)
        next_features = self.encode([result[0] for result in results]) if results else ()

        transitions = []
        for k, episode in enumerate(episodes):
            observation, reward, terminated, truncated, info = results[k]
            index, action = episode.env, actions[k]
            episode.actions.append(action)
            episode.rewards.append(meters[index].task_reward(reward, terminated) if meters else reward)
            length = len(episode.actions)
            if terminated or truncated or length >= envs.limit:
                episode.ending = "environment" if terminated or truncated else "limit"
                self.ended.append(episode)
                self.running = [other for other in self.running if other is not episode]
            over = episode.ending is not None
            may_have_mask = not terminated and (info or self._has_masks_outside_info)
            mask = self._read_mask(index, observation, info, over) if may_have_mask else None
            encoded, state, cut = next_features[k], states[k], (over or out_of_steps) and not terminated
            transitions.append(
                Transition(
                    episode.features,
                    action,
                    reward,
                    encoded,
                    terminated,
                    cut,
                    episode.mask,
                    mask,
                    episode.state,
                    state,
                    index,
                    length == 1,
                )
            )
            episode.observation, episode.features, episode.mask, episode.state = observation, encoded, mask, state
        return transitions

    def abandon_episodes(self) -> None:
        """Moves the running episodes that have taken a step to `ended`, and drops the others."""
        self.ended += [episode for episode in self.running if episode.actions]
        self.running = []

    def encode_again(self, encode: Callable[[list[Any]], Any]) -> None:
        """Changes the encoding, also of the running episodes' observations."""
        self.encode = encode
        for episode in self.running:
            episode.features = encode([episode.observation])[0]

    def replay(self, layout: Layout, normalisers: Normalisers) -> None:
        """Brings the environments back to where the running episodes are, after loading or after someone used them.

        If any does not get there, because its episode does not follow from the seed and actions, all are abandoned.
        """
        with normalisers.frozen_at(normalisers.read()):
            # Normalised observations cannot be compared, since the statistics have changed since they were made.
            compared = None if normalisers.change_observations else layout
            fits = self.envs.are_separate and all(episode.env < self.envs.size for episode in self.running)
            if not fits or not all(self._replay_episode(episode, compared) for episode in self.running):
                self.abandon_episodes()
        self.encode_again(self.encode)

    def _replay_episode(self, episode: Episode, layout: Layout | None) -> bool:
        observation, info = self.envs.reset(episode.env, episode.number)  # type: ignore[misc]
        for action in episode.actions:
            (result,) = self.envs.step({episode.env: self._actions[action]})
            observation, _, terminated, truncated, info = checked_step(result)
            if terminated or truncated:
                return False
        if episode.observation is None:  # files of format 2 do not hold it
            episode.observation = observation
        elif layout and not np.allclose(layout.rows([observation]), layout.rows([episode.observation]), atol=1e-6):
            return False
        episode.mask = self._read_mask(episode.env, observation, info)
        return True

    def _read_mask(self, index: int, observation: Any, info: Any, episode_is_over: bool = False) -> Mask:
        given = self.envs.mask_readers[index](observation, info) if self._obeys_masks else None
        if given is None:
            return None
        mask = as_mask(given, len(self._actions))
        assert mask is not None
        if episode_is_over:  # many environments clear the mask at a time limit too
            return mask if mask.any() else None
        check_allows_any(self._actions, mask)
        return mask


def _is_plain(result: Any) -> bool:
    """Whether a step's result needs no conversion. Most do not, and this is far quicker to ask."""
    return (
        type(result) is tuple
        and len(result) == 5
        and type(result[1]) is float
        and type(result[2]) is type(result[3]) is bool
        and -LARGEST_REWARD < result[1] < LARGEST_REWARD
    )
