"""The options of agents. Loads without TensorFlow."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tfq_vqdqn.agents.exploration import Exploration, ExponentialEpsilon
from tfq_vqdqn.settings import Count, Settings, Share, Whole

Fraction = Annotated[Share, Field(gt=0)]


class AgentOptions(Settings):
    """Options of every agent.

    Attributes:
        gamma: The discount.
        exploration: The schedule of ε.
        max_episode_steps: Where to cut an episode, in training and evaluation. The default is the
            environment's own time limit, or 10,000 if it has none.
        masks: Whether to obey the environment's action masks.
    """

    kind: str
    gamma: Share = 0.99
    exploration: Exploration = ExponentialEpsilon()
    max_episode_steps: Count | None = None
    masks: bool = True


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

    @property
    def steps_between_refreshes(self) -> int:
        return self.target_update or (20 if self.tau == 1 else 1)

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
