"""The options of agents. Loads without TensorFlow."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tfq_vqdqn.algorithms.exploration import Exploration, ExponentialEpsilon
from tfq_vqdqn.common.settings import Count, NonNegative, Number, Positive, Settings, Share, Whole

Fraction = Annotated[Share, Field(gt=0)]


class AgentOptions(Settings):
    """Options of every agent.

    Attributes:
        gamma: The discount.
        max_episode_steps: Where to cut an episode, in training and evaluation. The default is the
            environment's own time limit, or 10,000 if it has none.
        masks: Whether to obey the environment's action masks.
    """

    kind: str
    gamma: Share = 0.99
    max_episode_steps: Count | None = None
    masks: bool = True


class ValueOptions(AgentOptions):
    """Options of the agents that learn Q-values. `exploration` is the schedule of ε."""

    exploration: Exploration = ExponentialEpsilon()


class DQNOptions(ValueOptions):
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
        cut_returns: Whether those sums stop before a random action, so that it is not held against the earlier ones.
        gap: Advantage learning: each target is lowered by this share of its action's distance from the best. The
            policy and the best values stay as they are, and the gaps between actions grow by 1 / (1 - gap).
        longest_run: A random action is repeated for up to this many steps, and for n or more with a chance of 1 / n
            (εz-greedy, Dabney et al. 2021). That reaches goals which single random steps do not.
        scale_rewards: Whether the model learns values in units of `agent.reward_unit`, the median size of the first
            rewards, so that their size does not matter.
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
    cut_returns: bool = False
    gap: Annotated[Share, Field(lt=1)] = 0.0
    longest_run: Count = 1
    scale_rewards: bool = False

    @property
    def steps_between_refreshes(self) -> int:
        return self.target_update or (20 if self.tau == 1 else 1)

    @model_validator(mode="after")
    def _memory_holds_a_batch(self) -> Self:
        if self.memory <= self.batch_size:
            raise ValueError(f"memory ({self.memory}) must be larger than batch_size ({self.batch_size})")
        return self


class QLearningOptions(ValueOptions):
    kind: Literal["q-learning"] = "q-learning"
    learning_rate: Fraction = 0.5


class SARSAOptions(ValueOptions):
    kind: Literal["sarsa"] = "sarsa"
    learning_rate: Fraction = 0.1


class MonteCarloOptions(ValueOptions):
    kind: Literal["monte-carlo"] = "monte-carlo"


# The weight groups that a policy has beside its actor's.
POLICY_GROUPS = ("critic", "log_std")


class PolicyOptions(AgentOptions):
    """Options of the policy-gradient agents. Defaults are those of Stable-Baselines3 where it has the option.

    Attributes:
        environments: How many to play at once, where `fit` is given a function that makes them.
        critic: A tanh "network" of the widths `critic_hidden`, or a "circuit" of the actor's shape.
        value_weight: The weight of the critic's squared error in the loss.
        entropy: The weight of the entropy bonus.
        standardise: Whether to standardise the advantages of each batch.
        inverse_temperature: Multiplies the outputs before the softmax.
        log_std: For a Box: where the logarithm of the Gaussian's spread starts. 0 is half of the actions' range.
    """

    environments: Annotated[Count, Field(le=4096)] = 1
    critic: Literal["network", "circuit", "none"] = "network"
    critic_hidden: tuple[Annotated[Count, Field(le=4096)], ...] = (64, 64)
    value_weight: NonNegative = 0.5
    entropy: NonNegative = 0.0
    standardise: bool = True
    inverse_temperature: Positive = 1.0
    log_std: Number = 0.0


class PPOOptions(PolicyOptions):
    """The options of `PPO`.

    Attributes:
        rollout: Steps between updates, over all environments. Half of Stable-Baselines3's.
        batch_size: Steps in one batch. Circuits run sooner on larger ones than its 64.
        epochs: Passes over each rollout. 4 is from CleanQRL.
        gae_lambda: GAE's smoothing: 0 trusts the critic, and 1 the rewards.
        clip: How far from 1 an action's chance may usefully move, as a ratio.
    """

    kind: Literal["ppo"] = "ppo"
    critic: Literal["network", "circuit"] = "network"
    rollout: Annotated[Count, Field(le=10**7)] = 1024
    batch_size: Count = 256
    epochs: Count = 4
    gae_lambda: Share = 0.95
    clip: Positive = 0.2


class REINFORCEOptions(PolicyOptions):
    """The options of `REINFORCE`. Its baseline is the `critic`; with "none", a time limit has no value to go on.

    Attributes:
        batch_episodes: Episodes in one update. 10 is from TensorFlow Quantum's tutorial.
    """

    kind: Literal["reinforce"] = "reinforce"
    batch_episodes: Count = 10
