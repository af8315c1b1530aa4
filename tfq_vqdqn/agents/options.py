"""The options of agents and of greedy evaluation. Loads without TensorFlow."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tfq_vqdqn.agents.exploration import Exploration, ExponentialEpsilon
from tfq_vqdqn.settings import Count, Number, Settings, Share, Whole

Fraction = Annotated[Share, Field(gt=0)]


class AgentOptions(Settings):
    """Options of every agent.

    Attributes:
        gamma: The discount.
        exploration: The schedule of ε.
        max_episode_steps: Where to cut an episode, in training and evaluation. The default is the
            environment's registered limit, or 10,000 if it has none.
    """

    kind: str
    gamma: Share = 0.99
    exploration: Exploration = ExponentialEpsilon()
    max_episode_steps: Count | None = None


class DQNOptions(AgentOptions):
    """The options of `DQN`.

    Attributes:
        batch_size: Transitions in an update, drawn without replacement. 16 is from TensorFlow Quantum's tutorial.
        memory: Transitions kept for replay. 10,000 is from the same tutorial.
        target_update: Steps between refreshes of the target network: the paper's 20, or 1 if `tau` is below 1.
        tau: The share of the way that a refresh moves the target. 1 copies the weights.
        double: Double DQN: the trained network picks the next action, and the target values it.
        n_step: Rewards summed before bootstrapping.
        warmup: Steps before the first update. Updates also wait until the memory holds more than a batch.
        update_every: Steps between updates.
    """

    kind: Literal["dqn"] = "dqn"
    batch_size: Count = 16
    memory: Count = 10_000
    target_update: Count | None = None
    tau: Fraction = 1.0
    double: bool = False
    n_step: Count = 1
    warmup: Whole = 0
    update_every: Count = 1

    @model_validator(mode="after")
    def _memory_holds_a_batch(self) -> Self:
        if self.memory <= self.batch_size:
            raise ValueError(f"memory ({self.memory}) must be larger than batch_size ({self.batch_size})")
        return self


class QLearningOptions(AgentOptions):
    kind: Literal["q-learning"] = "q-learning"
    learning_rate: Fraction = 0.5


class SARSAOptions(AgentOptions):
    kind: Literal["sarsa"] = "sarsa"
    learning_rate: Fraction = 0.1


class MonteCarloOptions(AgentOptions):
    kind: Literal["monte-carlo"] = "monte-carlo"


def reaches(value: float, target: float | None) -> bool:
    """With a little slack, since returns are sums of floats such as -0.01."""
    return target is not None and value >= target - 1e-9


class EvaluationOptions(Settings):
    """The options of `GreedyEvaluation`.

    Attributes:
        every: Episodes or steps between evaluations.
        per: What `every` counts.
        episodes: Greedy episodes in one evaluation.
        target: The mean return that counts as solved.
        window: How many successive evaluations must average the target.
        confirm: Further episodes to play when an evaluation reaches the target or the best so far. Their mean
            replaces its own, so that luck picks no weights.
        stop: Whether to end training once solved.
        keep_best: Whether to end with the best weights in place of the last.
    """

    every: Count = 1
    per: Literal["episode", "step"] = "episode"
    episodes: Count = 1
    target: Number | None = None
    window: Count = 1
    confirm: Whole = 0
    stop: bool = False
    keep_best: bool = True

    @model_validator(mode="after")
    def _has_needed_target(self) -> Self:
        if self.target is None and (self.stop or self.window > 1):
            raise ValueError("stop and window need a target")
        return self
