"""Deep Q-learning with replay and a target network."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

import tfq_vqdqn as vq
from tfq_vqdqn import Count, Share, Whole

# `FusedUpdate` does the work of these methods in compiled code, so it must stand aside if one is overridden.
_FUSED_METHODS = ("update", "td_targets", "loss", "q_values")


class DQN(vq.NetworkAgent, vq.ReplayAgent, vq.ValueAgent, kind="dqn"):
    """DQN on any Keras model. With a `QNetwork` it is the paper's VQ-DQN.

        agent = vq.DQN(vq.QNetwork.for_env(env), gamma=0.9, batch_size=5, memory=80, seed=0)
        agent.compile(optimizer=vq.keras.optimizers.RMSprop(0.01))
        agent.fit(env, episodes=300)

    To change it, override `td_targets`, `loss`, `make_explorer` or `make_buffer`. `Agent`, `ReplayAgent` and
    `ValueAgent` describe the other arguments.

    Args:
        model: Gives a Q-value for each action.
        target_update: Steps between updates of the target network: the paper's 20, or 1 if `tau` is below 1.
        tau: The share of the way that such an update moves the target. 1 copies the weights.
        double: Double DQN: the trained network picks the next action, and the target network values it.
        n_step: How many rewards are summed before bootstrapping.
        warmup: Steps before the first update. Updates also wait until the buffer holds more than a batch.
        update_every: Steps between updates.
        cut_returns: Whether an n-step return ends before an exploratory action, as in Watkins's Q(λ).
        gap: Advantage learning: each target is lowered by this share of its action's distance from the best. The
            policy and the best values stay as they are, and the gaps between actions grow by 1 / (1 - gap).
        longest_run: A random action is repeated for up to this many steps (εz-greedy, Dabney et al. 2021). That
            reaches goals which single random steps do not.
        scale_rewards: Whether the model learns values in units of `agent.reward_unit`, the median size of the first
            rewards, so that their size does not matter.
    """

    target_update: Count | None = None
    tau: Annotated[Share, Field(gt=0)] = 1.0
    double: bool = False
    n_step: Count = 1
    warmup: Whole = 0
    update_every: Count = 1
    cut_returns: bool = False
    gap: Annotated[Share, Field(lt=1)] = 0.0
    longest_run: Count = 1
    scale_rewards: bool = False

    takes_loss = True
    search_space: ClassVar = {
        "batch_size": [8, 16, 32, 64],
        "update_every": [1, 2, 4, 8],
        "memory": [1000, 5000, 20_000, 100_000],
        "target_update": [10, 30, 100, 300],
        "n_step": [1, 3, 5, 10],
        "double": [False, True],
        "gap": [0.0, 0.3, 0.6],
        "longest_run": [1, 10, 100],
    }

    def compile(  # type: ignore[override]
        self,
        optimizer: Any = "rmsprop",
        loss: Any = "mse",
        engine: str | None = None,
        learning_rates: Mapping[str, float] | None = None,
        device: "vq.Device | None" = None,
    ) -> None:
        """As `NetworkAgent.compile`, with the paper's optimizer by default and the loss second, as in Keras."""
        super().compile(optimizer, engine, learning_rates, device, loss)

    def setup(self) -> None:
        super().setup()
        self.returns = vq.NStepReturns()
        self.reward_scale = vq.RewardScale()
        self._fused: Any = None

    def on_change(self) -> None:
        from tfq_vqdqn.algorithms.dqn_fused import FusedUpdate

        super().on_change()
        unchanged = all(getattr(type(self), name) is getattr(DQN, name) for name in _FUSED_METHODS)
        unchanged &= type(self.buffer) in (vq.ReplayBuffer, vq.PrioritizedReplayBuffer)
        self._fused = FusedUpdate.of(self.learner, self.options) if unchanged else None

    def q_values(self, observation: Any) -> np.ndarray:
        return self.learner.outputs(observation[None])[0] * self.reward_unit

    def best_action(self, observation: Any, mask: "vq.Mask") -> int:
        if self._fused and mask is None:
            return self._fused.best_action(observation)
        return super().best_action(observation, mask)

    def learn(self, step: vq.Transition) -> float | None:
        options, steps, loss = self.options, self.steps, None
        if steps == 1:
            self.learner.update_target()
        self._remember(step, options)
        if self.buffer.added > options.batch_size and steps > options.warmup and steps % options.update_every == 0:
            loss = self._fused.update(self.buffer) if self._fused else self.update(self.buffer.sample())
        if steps % (options.target_update or (20 if options.tau == 1 else 1)) == 0:
            self.learner.update_target(options.tau)
        return loss

    def update(self, batch: "vq.Batch") -> float:
        """One step of the optimizer on a batch. Returns the loss."""
        data = {"actions": batch.actions, "targets": self.td_targets(batch), "masks": batch.masks}
        if not self.prioritized:
            return self.learner.minimise(self.loss, {"network": batch.observations}, **data)
        td_errors = self._td_errors(batch, data["targets"])
        loss = self.learner.minimise(
            self._weighted_loss, {"network": batch.observations}, weights=batch.weights, **data
        )
        self.buffer.set_priorities(td_errors)
        return loss

    def td_targets(self, batch: "vq.Batch") -> np.ndarray:
        """r + γ Q(s′, a′) by the target network, where a′ is the best allowed action."""
        next_q = self.learner.outputs(batch.next_observations, target=True)
        ranking = self.learner.outputs(batch.next_observations) if self.double else next_q
        best = np.where(batch.next_masks, ranking, -np.inf).argmax(1)
        return batch.rewards + batch.discounts * next_q[np.arange(len(best)), best]

    def loss(self, outputs: dict[str, Any], actions: Any, targets: Any, masks: Any) -> Any:
        """The loss from `compile` between the targets and the Q-values of the actions taken. All are tensors."""
        tf, q = vq.tf, outputs["network"]
        taken = tf.reduce_sum(q * tf.one_hot(actions, q.shape[1]), 1)
        if self.gap:
            best = tf.reduce_max(tf.where(masks, q, -np.inf), 1)
            targets -= self.gap * tf.stop_gradient(best - taken)
        return tf.reduce_mean(self.learner.loss_function(targets[:, None], taken[:, None]))

    @property
    def reward_unit(self) -> float:
        """The network's outputs times this are the Q-values. It is 1 without `scale_rewards`."""
        return self.reward_scale.size if "reward_scale" in vars(self) else 1.0

    def predict(self, observations: Any, device: "vq.Device | None" = None) -> np.ndarray:
        return super().predict(observations, device) * self.reward_unit

    def hardware_cost(self, evaluation_steps: int) -> int:
        """An upper bound, since it counts a forward pass for the random actions too."""
        updates = int(self.optimizer.iterations.numpy()) if self.optimizer else 0
        return updates * self._circuits_per_update() + self.cost_of_reading(self.steps + evaluation_steps).circuits

    def cost_of_training(self, steps: int) -> "vq.Estimate":
        last_step_without_update = max(self.steps, self.warmup, self.steps + self.batch_size - self.buffer.added)
        updates = max(0, (self.steps + steps) // self.update_every - last_step_without_update // self.update_every)
        # Only greedy actions run the circuit. For a long budget, a sample of its steps gives their share.
        sampled = range(self.steps, self.steps + steps, 1 + steps // 10**5)
        greedy = round(sum(1 - self.exploration(step, self.episodes) for step in sampled) * sampled.step)
        jobs_each, circuits_each = 3 + self.double + self.prioritized, self._circuits_per_update()
        circuits = updates * circuits_each + self.cost_of_reading(greedy).circuits
        tip = f"Each update takes {jobs_each} jobs and {circuits_each:,} circuits."
        return vq.Estimate(max(1, updates * jobs_each + greedy), circuits, tip=tip)

    def _remember(self, step: vq.Transition, options: Any) -> None:
        buffer, scale, after = self.buffer, self.reward_scale, step.next_observation
        if options.scale_rewards and not scale.settled:
            conversion = scale.add(step.reward, self.steps)
            if conversion != 1:  # the unit has changed, and the stored rewards must follow
                buffer.rewards[: len(buffer)] *= conversion
        if options.n_step == 1:
            discount = 0.0 if step.terminated else options.gamma
            buffer.add(
                step.observation, step.action, step.reward / scale.size, discount, after, step.next_mask, step.mask
            )
            return
        explorer_state = step.next_state
        cut = options.cut_returns and self.explorer.next_is_random(explorer_state)
        for first, total, discount in self.returns.add(step, options.n_step, options.gamma, cut):
            buffer.add(first.observation, first.action, total / scale.size, discount, after, step.next_mask, first.mask)

    def _td_errors(self, batch: "vq.Batch", targets: np.ndarray) -> np.ndarray:
        q = self.learner.outputs(batch.observations)
        taken, best = q[np.arange(len(q)), batch.actions], np.where(batch.masks, q, -np.inf).max(1)
        return taken - (targets - self.gap * (best - taken))

    def _weighted_loss(self, outputs: dict[str, Any], weights: Any, **data: Any) -> Any:
        """Applies prioritized replay's importance weights to any `loss`. Its value stays, and its gradients scale."""
        q, constant = outputs["network"], vq.tf.stop_gradient(outputs["network"])
        return self.loss(outputs | {"network": constant + weights[:, None] * (q - constant)}, **data)

    def _circuits_per_update(self) -> int:
        forward, shifts = self.learner.circuits_per_sample()
        return self.batch_size * ((2 + self.double + self.prioritized) * forward + shifts)
