"""Soft actor-critic (Haarnoja et al. 2018), with a learned temperature and two critics."""

import math
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

import tfq_vqdqn as vq
from tfq_vqdqn import Count, Number, Positive, Share, Whole


class SAC(vq.CriticAgent, vq.ReplayAgent, kind="sac"):
    """SAC for bounded continuous actions. The policy is a Gaussian, squashed by tanh.

        agent = vq.SAC(vq.QNetwork.for_env(env, seed=0), seed=0)
        agent.compile(vq.keras.optimizers.Adam(0.003), engine="fused")
        agent.fit(env, steps=20_000)

    The standard deviation is trained, and does not depend on the observation. One step of the optimizer trains it, the
    actor, the critics and the temperature; `learning_rates` may name "log_std", "critic" and "log_temperature". The
    gradients are worked out by hand, which is several times faster than a call of TensorFlow.

    To change it, override `td_targets` or `policy_gradients`. `Agent` and `ReplayAgent` describe the other arguments.

    Args:
        model: The actor. It gives the Gaussian's means.
        critic: Two ReLU "network"s of the widths `critic_hidden`, or two copies of the actor's "circuit" between Dense
            layers. Or one Keras model, from the actor's features and then the action to a value for each critic.
        tau: The share of the way that the target critics move after each update.
        n_step: How many rewards are summed before bootstrapping.
        warmup: Steps before the first update. Until then, actions are uniformly random.
        update_every: Steps between updates.
        temperature: Where the weight of the entropy bonus starts.
        target_entropy: The entropy that the temperature steers the policy to, for each entry of the action.
        longest_run: A random action of the warm-up is held for up to this many steps: for n or more with probability
            1 / n. That reaches goals which single random steps do not.
        scale_rewards: Whether the critics learn values in units of `agent.value_unit`, the root mean square of the
            rewards so far, so that their size does not matter. The temperature is in that unit too. The unit keeps
            changing, ever more slowly, and the critics follow it by learning.
    """

    critic: Literal["network", "circuit"] = "network"
    critic_hidden: tuple[Annotated[Count, Field(le=4096)], ...] = (64, 64)
    batch_size: Count = 64
    memory: Count = 200_000
    tau: Annotated[Share, Field(gt=0)] = 0.01
    n_step: Count = 1
    warmup: Whole = 1000
    update_every: Count = 1
    temperature: Positive = 0.1
    target_entropy: Annotated[Number, Field(lt=math.log(2))] = -1.0  # no policy on (-1, 1) has more
    longest_run: Count = 1
    scale_rewards: bool = True

    action_kinds = ("continuous",)
    samples_actions = True
    takes_memory = False
    search_space: ClassVar = {
        "gamma": [0.8, 0.9, 0.95, 0.98, 0.99, 0.995],
        "batch_size": [32, 64, 128],
        "update_every": [1, 2, 4, 8],
        "tau": [0.005, 0.01, 0.02, 0.05],
        "n_step": [1, 3, 5, 10],
        "target_entropy": [-2.0, -1.0, -0.5, 0.0],
        "longest_run": [1, 10, 100],
    }

    @classmethod
    def check_spaces(cls, env: Any) -> Any:
        actions: Any = super().check_spaces(env)
        if not actions.is_bounded:
            raise ValueError("SAC needs actions with both bounds: give the space some, or use vq.PPO (agent.kind=ppo)")
        return actions

    @classmethod
    def weight_groups(cls, options: Any, actions: Any) -> list[str]:
        return ["critic", "log_std", "log_temperature"]

    def setup(self) -> None:
        super().setup()
        self.returns = vq.NStepReturns()
        self.squared_rewards = 0.0
        inputs = self.encoding.width + len(self.actions)
        # `self.critic` is the user's own Keras model or None, whereas `self.options.critic` names a kind.
        self.learner.add_model("critic", self.critic or self.make_critic(inputs), inputs)
        self.learner.add_variable("log_std", np.zeros(len(self.actions)))
        self.learner.add_variable("log_temperature", [math.log(self.temperature)])

    def make_critic(self, inputs: int) -> "vq.keras.Model":
        seed = vq.derive_seed(self.seed, "critic")
        return vq.new_q_critics(self.options.critic, self.network, inputs, self.critic_hidden, seed)

    @property
    def distribution(self) -> "vq.SquashedGaussian":
        return vq.SquashedGaussian(self.learner.variable("log_std"))

    @property
    def learned_temperature(self) -> float:
        return math.exp(self.learner.variable("log_temperature")[0])

    @property
    def value_unit(self) -> float:
        """The critics' outputs times this are the soft Q-values. It is 1 without `scale_rewards`."""
        return math.sqrt(self.squared_rewards / self.steps) if self.scale_rewards and self.squared_rewards else 1.0

    def metrics(self) -> dict[str, float]:
        return {"temperature": self.learned_temperature}

    def act(self, observations: list[Any], masks: list[Any], states: list[Any]) -> tuple[Any, Any]:
        """During the warm-up, the state is a random action and the number of further steps for which it is held."""
        if self.steps >= self.options.warmup:
            return self.distribution.sample(self.learner.outputs(observations), masks, self.rng), states
        states = list(map(self._next_random_action, states))
        return [action for action, _ in states], states

    def learn(self, step: vq.Transition) -> float | None:
        options = self.options
        self.squared_rewards += step.reward**2
        for first, total, discount in self.returns.add(step, options.n_step, options.gamma):
            self.buffer.add(first.observation, first.action, total, discount, step.next_observation)
        if self.buffer.added < options.batch_size or self.steps <= options.warmup or self.steps % options.update_every:
            return None
        loss = self.update(self.buffer.sample())
        self.learner.update_target(options.tau)
        return loss

    def update(self, batch: "vq.Batch") -> float:
        """One step of the optimizer on a batch. Returns half the sum of the critics' mean squared errors."""
        gradients = self.policy_gradients(batch.observations)[1]
        targets, size = self.td_targets(batch)[:, None], len(batch.rewards)
        td_errors = []

        def objective(outputs: dict[str, np.ndarray]) -> tuple[float, dict[str, np.ndarray]]:
            td_errors.append(errors := outputs["critic"] - targets)
            return np.vdot(errors, errors) / (2 * size), gradients | {"critic": batch.weights[:, None] / size * errors}

        taken = np.concatenate([batch.observations, batch.actions], 1)
        loss = self.learner.step(objective, {"network": batch.observations, "critic": taken})
        if self.prioritized:
            self.buffer.set_priorities(np.abs(td_errors[0]).mean(1))
        return loss

    def td_targets(self, batch: "vq.Batch") -> np.ndarray:
        """r + γ (Q(s′, a′) - α log π(a′ | s′)), by the lowest target critic, for an a′ drawn from the policy."""
        actions, log_probs, _ = self.distribution.rsample(self.learner.outputs(batch.next_observations), self.rng)
        q = self.learner.outputs(np.concatenate([batch.next_observations, actions], 1), "critic", target=True)
        return batch.rewards / self.value_unit + batch.discounts * (q.min(1) - self.learned_temperature * log_probs)

    def policy_gradients(self, observations: np.ndarray) -> tuple[float, dict[str, np.ndarray]]:
        """The gradients of the actor's loss, which is the mean of α log π(a | s) - Q(s, a).

        Each action a is sampled from the policy, and Q is the lowest of the critics' values for it.

        Returns:
            That loss, which training does not use; and its gradients for the actor's outputs and "log_std", with
            that of the temperature's own loss, -log α (log π + target entropy).
        """
        temperature, (size, width) = self.learned_temperature, observations.shape
        actions, log_probs, offsets = self.distribution.rsample(self.learner.outputs(observations), self.rng)
        inputs = np.concatenate([observations, actions], 1)
        q = self.learner.outputs(inputs, "critic")
        is_lowest = np.arange(q.shape[1]) == q.argmin(1)[:, None]
        action_gradients = self.learner.input_gradients(inputs, is_lowest, "critic")[:, width:]
        # With a = tanh(mean + offset) and offset = σε: ∂a/∂mean = 1 - a², and ∂log π/∂mean = 2a. Since
        # ∂offset/∂log σ = offset, log σ gets the mean's gradient times that, and -α from the -log σ within log π.
        mean_gradients = (2 * temperature * actions - action_gradients * (1 - actions * actions)) / size
        entropy = -log_probs.sum() / size
        return -temperature * entropy - np.vdot(q, is_lowest) / size, {
            "network": mean_gradients,
            "log_std": (mean_gradients * offsets).sum(0) - temperature,
            "log_temperature": entropy - self.target_entropy * actions.shape[1],
        }

    def describe_policy(self) -> dict[str, Any]:
        return {**(super().describe_policy() or {}), "log_std": self.distribution.log_std.tolist(), "squash": "tanh"}

    def cost_of_training(self, steps: int) -> "vq.Estimate":
        actor_forward, actor_shifts = self.learner.circuits_per_sample()
        critic_forward, critic_shifts = self.learner.circuits_per_sample("critic")
        # An update evaluates the actor twice and differentiates it once. It evaluates the critics twice and
        # differentiates them twice. Each of those is a job, and a gradient takes one more, for its forward pass.
        per_sample = 3 * actor_forward + actor_shifts + 4 * critic_forward + 2 * critic_shifts
        jobs_per_update = 4 + (6 if critic_forward else 0)
        acting = max(0, min(steps, self.steps + steps - self.warmup))
        updates = acting // self.update_every
        circuits = acting * actor_forward + updates * self.batch_size * per_sample
        return vq.Estimate(max(1, acting + updates * jobs_per_update), circuits)

    def _next_random_action(self, state: tuple[np.ndarray, int] | None) -> tuple[np.ndarray, int]:
        """An action, and how many more times to repeat it. A run has n or more steps with probability 1 / n."""
        action, repeats_left = state or (None, 0)
        if action is not None and repeats_left:
            return action, repeats_left - 1
        action = self.rng.uniform(-1, 1, len(self.actions)).astype(np.float32)
        return action, min(int(1 / (1 - self.rng.random())), self.longest_run) - 1
