"""Plays episodes on a crowd of environments, and keeps each one's place so that a saved agent can go on from there."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from tfq_vqdqn.models.training.distributions import MASKED
from tfq_vqdqn.rl.envs.crowd import Crowd, Outcome, OwnCrowd
from tfq_vqdqn.rl.envs.masks import check_allows_any
from tfq_vqdqn.rl.spaces.actions import Actions, SeveralActions


@dataclass
class Episode:
    """`number` seeds it. With the choices made so far, that is all that its environment has been told."""

    number: int
    total: float = 0.0
    choices: list[Any] = field(default_factory=list)


class Seats:
    """The episode under way in each environment, or None between two, with its latest features and mask."""

    def __init__(self, size: int, width: int, actions: Actions) -> None:
        self.episodes: list[Episode | None] = [None] * size
        self.features = np.zeros((size, width), np.float32)
        self.penalties = np.zeros((size, len(actions)), np.float32)
        self.masked, self._actions = False, actions

    def fill(self, crowd: Crowd, numbers: Callable[[], int], encode: Callable[[list[Any]], np.ndarray]) -> None:
        """Starts an episode in each free seat that can begin one."""
        for seat, episode in enumerate(self.episodes):
            if episode is None and (first := crowd.begin(seat, number := numbers())):
                self.episodes[seat] = Episode(number)
                self.features[seat] = encode([first.observation])[0]
                self.take_mask(seat, first)

    def take_mask(self, seat: int, outcome: Outcome) -> None:
        if outcome.mask is not None:
            for part in self._actions.parts if isinstance(self._actions, SeveralActions) else [slice(None)]:
                check_allows_any(outcome.mask[part])
            self.penalties[seat], self.masked = MASKED * ~outcome.mask, True
        elif self.masked:
            self.penalties[seat] = 0

    def put_back(self, crowd: Crowd, encode: Callable[[list[Any]], np.ndarray] | None) -> bool:
        """Repeats each episode so far, and says whether all are where they were. Without `encode`, on trust."""
        if not isinstance(crowd, OwnCrowd):
            return False
        for seat, episode in enumerate(self.episodes):
            if episode is None or (outcome := crowd.begin(seat, episode.number)) is None:
                continue
            for choice in episode.choices:
                outcome = crowd.step_one(seat, self._actions[choice])
                if outcome.terminated or outcome.truncated:
                    return False
            if encode and not np.allclose(encode([outcome.observation])[0], self.features[seat], atol=1e-4):
                return False
        return True

    def get_state(self) -> tuple[list[Any], dict[str, np.ndarray]]:
        episodes = [one and {**asdict(one), "choices": np.array(one.choices).tolist()} for one in self.episodes]
        return episodes, {"features": self.features, "penalties": self.penalties}

    def set_state(self, episodes: list[Any], arrays: dict[str, np.ndarray]) -> None:
        self.episodes = [one and Episode(**one) for one in episodes]
        self.features[:], self.penalties[:] = arrays["features"], arrays["penalties"]
        self.masked = bool(self.penalties.any())
