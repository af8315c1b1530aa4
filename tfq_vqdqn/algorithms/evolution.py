"""An evolution strategy, which learns from the returns of perturbed weights and never differentiates the model."""

from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

import tfq_vqdqn as vq
from tfq_vqdqn import Count, Positive, Share


def centred_ranks(returns: np.ndarray) -> np.ndarray:
    """From -0.5 for the worst to 0.5 for the best. Equal returns share a rank, so that ties pull in no direction."""
    wins_less_losses = np.sign(returns[:, None] - returns).sum(1)
    return wins_less_losses / (2 * (len(returns) - 1))


class EvolutionStrategy(vq.NetworkAgent, kind="es"):
    """The evolution strategy of Salimans et al. (2017), for discrete, multi-discrete and continuous actions.

        agent = vq.EvolutionStrategy(vq.QNetwork.for_env(env, seed=0), population=16, seed=0)
        agent.compile(vq.keras.optimizers.Adam(0.1), engine="fused")
        agent.fit(env, steps=50_000)

    Each member of a generation plays one episode, greedily, with Gaussian noise on the trainable weights. The ranks of
    their returns estimate a gradient for the optimizer. So a step costs one reading of the circuit, and an update none.

    The agent's own weights are the centre of the population, and they alone are evaluated, saved and shown to
    callbacks. The history has the members' returns, and its loss is minus a generation's mean return. With several
    environments, the next generation starts while the last members of the earlier one still play.

    To change it, override `fitness` or `gradient`. `Agent` describes the other arguments.

    Args:
        model: Gives a score for each discrete action, of which the largest is taken, or a continuous action itself.
        population: Members in a generation. It is even, since they come in pairs with opposite noise.
        sigma: The standard deviation of the noise on each weight.
        gamma: Discounts the rewards in a member's return. At 1 that is their plain sum.

    Attributes:
        generations: How many have been started.
    """

    gamma: Share = 1.0
    population: Annotated[Count, Field(le=4096)] = 16
    sigma: Positive = 0.1

    needs_gradients = False
    takes_memory = False  # the memory would be carried on by other weights than the member's
    search_space: ClassVar = {"population": [4, 8, 16, 32, 64], "sigma": {"low": 0.01, "high": 1.0, "log": True}}

    @classmethod
    def check_options(cls, options: Any) -> None:
        if options.population % 2:
            raise ValueError(f"population ({options.population}) must be even, since members come in mirrored pairs")

    def setup(self) -> None:
        self.generations = 0
        self.waiting: list[list[int]] = []  # the members that have yet to play, each as [generation, index]
        self.returns: dict[int, np.ndarray] = {}  # of each unfinished generation; NaN until that member has played

    def on_change(self) -> None:
        self._noise: dict[int, np.ndarray] = {}  # freezing a layer changes the number of weights

    def act(self, observations: list[Any], masks: list[Any], states: list[Any]) -> tuple[Any, Any]:
        """An episode's state is the member that plays it."""
        while len(self.waiting) < states.count(None):
            self._start_generation()
        waiting, mode = iter(self.waiting), self.distribution.mode
        members, actions = [state or next(waiting) for state in states], []
        for observation, mask, (generation, index) in zip(observations, masks, members, strict=True):
            with self.learner.perturbed(self.sigma * self.noise(generation)[index]):
                actions.append(mode(self.learner.outputs([observation])[0], mask))
        return actions, members

    def learn(self, step: vq.Transition) -> None:
        if step.first:  # only now, so that a member keeps its turn if the device fails in `act`
            self.waiting.remove(step.next_state)

    def end_episode(self, episode: vq.Episode) -> float | None:
        if episode.ending is None:  # part of an episode says little, so that member plays again
            self.waiting.insert(0, episode.state)
            return None
        generation, index = episode.state
        returns = self.returns[generation]
        returns[index] = self.fitness(episode)
        if np.isnan(returns).any():
            return None
        noise = self.noise(generation)
        del self.returns[generation], self._noise[generation]
        self.learner.apply_gradient(-self.gradient(returns, noise))  # optimizers descend
        return -float(returns.mean())

    def fitness(self, episode: vq.Episode) -> float:
        """What members are ranked by: the return, in the task's own units."""
        if self.gamma == 1:
            return episode.total_reward
        return float(self.gamma ** np.arange(len(episode.rewards)) @ episode.rewards)

    def gradient(self, returns: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The direction in which the weights do better, from each member's return and its row of `noise`."""
        return centred_ranks(returns) @ noise / (len(returns) * self.sigma)

    def noise(self, generation: int) -> np.ndarray:
        """Standard normal, (members, trainable weights). It follows from the seed, and so need not be saved."""
        if generation not in self._noise:
            rng = np.random.default_rng(vq.derive_seed(self.seed, "noise", generation))
            pairs, weights = len(self.returns[generation]) // 2, len(self.learner.flat_weights())
            noise = np.repeat(rng.standard_normal((pairs, weights), np.float32), 2, axis=0)
            noise[1::2] *= -1
            self._noise[generation] = noise
        return self._noise[generation]

    def cost_of_training(self, steps: int) -> "vq.Estimate":
        """Members differ in their weights, so each step is a job of its own."""
        return vq.Estimate(max(1, steps), self.cost_of_reading(steps).circuits)

    def _start_generation(self) -> None:
        self.returns[self.generations] = np.full(self.population, np.nan)
        self.waiting += [[self.generations, index] for index in range(self.population)]
        self.generations += 1
