"""The travelling salesman, on new random cities in each episode."""

from typing import Any

import gymnasium as gym
import numpy as np

_MOST_CITIES, _MOST_SOLVED_EXACTLY = 40, 20


class TravellingSalesman(gym.Env[Any, Any]):
    """From city 0, pick the next city to visit. The reward is minus the growth of the closed tour.

    The return is therefore minus the tour's length. Cities are uniform in the unit square. The observation is the
    distance of each pair (0-1, 0-2, …, 1-2, …), then 1 for each unvisited city, then 1 for the city last visited.
    `info["action_mask"]` allows the unvisited cities.
    """

    def __init__(self, cities: int = 10) -> None:
        if not isinstance(cities, int | np.integer) or not 3 <= cities <= _MOST_CITIES:
            raise ValueError(f"cities must be a whole number from 3 to {_MOST_CITIES}, got {cities!r}")
        self.cities, self._pairs = int(cities), np.triu_indices(cities, 1)
        high = np.r_[np.full(len(self._pairs[0]), np.sqrt(2)), np.ones(2 * cities)]
        self.observation_space = gym.spaces.Box(0, high.astype(np.float32))
        self.action_space = gym.spaces.Discrete(cities)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.positions = self.np_random.random((self.cities, 2))
        self.distances = np.linalg.norm(self.positions[:, None] - self.positions, axis=2)
        self.tour = [0]
        return self._observed()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if action in self.tour or action not in range(self.cities):
            raise ValueError(f"the action must be an unvisited city, got {action!r} after {self.tour}")
        last, between = self.tour[-1], self.distances
        self.tour.append(int(action))
        observation, info = self._observed()
        growth = between[last, action] + between[action, 0] - between[last, 0]
        return observation, -float(growth), len(self.tour) == self.cities, False, info

    def shortest_tour(self) -> float:
        """The length of this episode's best tour, by the dynamic programme of Held and Karp."""
        if self.cities > _MOST_SOLVED_EXACTLY:
            raise ValueError(f"the exact optimum is worked out for up to {_MOST_SOLVED_EXACTLY} cities")
        others = np.arange(self.cities - 1)
        sets = np.arange(2 ** len(others))
        # The shortest path from city 0 through a set of the others, by the city at which it ends.
        paths = np.full((len(sets), len(others)), np.inf)
        paths[1 << others, others] = self.distances[0, 1:]
        for size in range(2, self.cities):
            of_size = sets[np.bitwise_count(sets) == size]
            for end in others:
                ending = of_size[of_size >> end & 1 == 1]
                paths[ending, end] = (paths[ending ^ 1 << end] + self.distances[1:, 1 + end]).min(1)
        return float((paths[-1] + self.distances[1:, 0]).min())

    def _observed(self) -> tuple[np.ndarray, dict[str, Any]]:
        unvisited, last = np.ones(self.cities, np.int8), np.zeros(self.cities)
        unvisited[self.tour], last[self.tour[-1]] = 0, 1
        return np.concatenate([self.distances[self._pairs], unvisited, last], dtype=np.float32), {
            "action_mask": unvisited
        }
