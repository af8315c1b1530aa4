"""Carries a recurrent model's memory through episodes, so that an algorithm need not know of it."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.rl.collector import Episode, Transition
from tfq_vqdqn.rl.envs.masks import Mask
from tfq_vqdqn.rl.spaces.window import Window

if TYPE_CHECKING:
    from tfq_vqdqn.rl.network_agent import NetworkAgent


class TrainingMemory:
    """Stands between the collector and the algorithm's `act` and `learn`, and gives those windows as observations.

    An episode's state is a pair: the window of its next step, and the algorithm's own state. The step that leaves a
    window is folded into the memory at the window's start, so nothing is forgotten until the episode ends.
    """

    def __init__(self, agent: "NetworkAgent", window: Window) -> None:
        self._agent, self._window, self._oldest = agent, window, slice(window.one_step.width)

    def act(self, observations: list[Any], masks: list[Mask], states: list[Any]) -> tuple[Any, Any]:
        window, (unfinished, own_states) = self._window, zip(*map(_as_pair, states), strict=True)
        rows = list(map(window.ending_with, unfinished, observations))
        actions, next_states = self._agent.act(rows, masks, list(own_states))
        batch = np.array(rows)
        following = window.moved_on(batch, self._agent.learner.next_memory(batch[:, self._oldest]))
        return actions, list(zip(following, next_states, strict=True))

    def learn(self, step: Transition) -> float | None:
        (row, state), (next_row, next_state) = _as_pair(step.state), step.next_state
        return self._agent.learn(
            replace(
                step,
                observation=self._window.ending_with(row, step.observation),
                next_observation=self._window.ending_with(next_row, step.next_observation),
                state=state,
                next_state=next_state,
            )
        )

    def end_episode(self, episode: Episode) -> float | None:
        return self._agent.end_episode(replace(episode, state=_as_pair(episode.state)[1]))


def convert_windows(episodes: list[Episode], function: Callable[[np.ndarray], np.ndarray]) -> None:
    """Applies a function to the window that each episode in training holds."""
    for episode in episodes:
        if episode.state is not None:
            episode.state = function(episode.state[0]), episode.state[1]


def _as_pair(state: Any) -> tuple[Any, Any]:
    return (None, None) if state is None else state


class MemoryReader:
    """A recurrent model's outputs outside training, where it runs just one step for each step of the episode.

    Args:
        step: From windows of one step to the outputs and the next memory, side by side.
        outputs: From such windows to the outputs, if the algorithm has its own way to find them.

    Attributes:
        latest: The windows of the latest call.
    """

    def __init__(
        self, window: Window, step: Callable[[np.ndarray], np.ndarray], outputs: Callable[[np.ndarray], Any] | None
    ) -> None:
        self._window, self._step, self._outputs = window.one_step, step, outputs

    def __call__(self, features: Any, states: list[Any]) -> tuple[np.ndarray, list[Any]]:
        """For a step of each episode: the outputs, and the next states. A state is None at an episode's start."""
        window = self._window
        self.latest = rows = np.array(list(map(window.ending_with, states, features)))
        found = self._step(rows)
        outputs = self._outputs(rows) if self._outputs else found[:, : -window.memory]
        return outputs, list(window.moved_on(rows, found[:, -window.memory :]))

    def along_episode(self, features: np.ndarray) -> np.ndarray:
        """The outputs at each of an episode's steps."""
        found, states = [], [None]
        for one in features:
            outputs, states = self([one], states)
            found.append(outputs[0])
        return np.array(found)
