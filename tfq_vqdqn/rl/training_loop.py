"""One call of `fit`: the agent acts, the collector steps, the agent learns, and callbacks hear of it."""

import math
from collections.abc import Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from tfq_vqdqn.common.seeding import derive_seed
from tfq_vqdqn.rl.collector import Collector, Episode
from tfq_vqdqn.rl.envs.masks import Mask
from tfq_vqdqn.rl.envs.normalisers import Normalisers

if TYPE_CHECKING:
    from tfq_vqdqn.rl.agent import Agent
    from tfq_vqdqn.rl.callbacks.callback_list import CallbackList

_STORED_FIELDS = ("env", "number", "state", "actions", "rewards", "ending", "logs")


def no_progress() -> dict[str, Any]:
    """What `TrainingLoop.get_state` gives for an agent that has not trained."""
    return {"started": 0, "running": [], "ended": [], "loss_sum": 0.0, "updates": 0}


class TrainingLoop:
    """To callbacks, an epoch lasts from the end of one episode to the end of the next, in whichever environment.

    Args:
        given: What `fit` was given, from which `envs` were made.
        progress: From `get_state`, to go on where an earlier loop was.
    """

    def __init__(self, agent: "Agent", given: Any, envs: Sequence[Any], progress: dict[str, Any]) -> None:
        self.agent, self.given, self.envs = agent, given, envs
        self._algorithm = agent._in_training()
        self.normalisers = Normalisers(*envs)
        self.normalisers.write(agent.statistics)
        if isinstance(envs[0], gym.vector.VectorEnv):  # it is seeded just once, so each call of `fit` needs a new seed
            seed = derive_seed(agent.seed, "episodes", agent.steps)
        else:
            seed = derive_seed(agent.seed, "episodes")
        options = agent.options
        self.collector = Collector(envs, agent.actions, agent._encode, seed, options.max_episode_steps, options.masks)
        self.collector.started = progress["started"]
        self.collector.running = [Episode(**fields) for fields in progress["running"]]
        self.collector.ended += [Episode(**fields) for fields in progress["ended"]]
        self._loss_sum, self._updates = progress["loss_sum"], progress["updates"]
        self._needs_replay = bool(self.collector.running)

    def run(self, last_episode: float, last_step: float, callbacks: "CallbackList") -> None:
        agent, collector = self.agent, self.collector
        while agent.episodes < last_episode:
            if agent.steps >= last_step or agent.stop_training:
                collector.abandon_episodes()
                if not collector.ended:
                    break
            callbacks.begin_episode(agent.episodes)
            self._play_until_an_episode_ends(last_step, callbacks)
            if collector.ended:
                self._end_episode(episode := collector.ended.popleft())
                callbacks.end_episode(agent.episodes, self._log(episode))
        for episode in (*collector.ended, *collector.running):  # those of other environments, past the budget
            if episode.actions:
                self._end_episode(episode)
        collector.running = []
        collector.ended.clear()

    def lend(self, env: gym.Env) -> bool:
        """Whether this is one of the training environments. If so, its episode is replayed before the next step."""
        if not self.uses(env):
            return False
        for episode in self.collector.running:  # the environment may reuse the array that it gave
            episode.observation = self._flat_observation(episode)
        self._needs_replay = bool(self.collector.running)
        return True

    def uses(self, env: gym.Env) -> bool:
        """Whether this is one of the training environments, under whatever wrappers."""
        return any(env.unwrapped is own.unwrapped for own in self.envs)

    def get_state(self) -> dict[str, Any]:
        def stored(episode: Episode) -> dict[str, Any]:
            fields = {name: getattr(episode, name) for name in _STORED_FIELDS}
            return fields | {"observation": self._flat_observation(episode)}

        return {
            "started": self.collector.started,
            "running": [stored(episode) for episode in self.collector.running],
            "ended": [stored(episode) for episode in self.collector.ended],
            "loss_sum": self._loss_sum,
            "updates": self._updates,
        }

    def _play_until_an_episode_ends(self, last_step: float, callbacks: "CallbackList") -> None:
        agent, collector, lock = self.agent, self.collector, self.agent._lock
        before_step, after_step, learn, act = (
            callbacks.before_step,
            callbacks.after_step,
            self._algorithm.learn,
            self._act,
        )
        size, first_step = collector.envs.size, agent.steps
        while not collector.ended:
            if agent.steps >= last_step or agent.stop_training:
                collector.abandon_episodes()
                return
            if monotonic() > callbacks.next_pulse and collector.running:
                callbacks.pulse()
            if before_step:
                for offset in range(size):
                    before_step(agent.steps - first_step + offset, {})
            if self._needs_replay:
                self._needs_replay = False
                collector.replay(agent.layout, self.normalisers)
                if collector.ended:
                    return
            if len(collector.running) < size:
                agent._before_episodes()
                for episode in collector.start_episodes(
                    last_step - agent.steps if collector.envs.are_separate else size
                ):
                    episode.logs = agent.metrics()
            if agent._before_acting:
                agent._before_acting(collector.running)

            for transition in collector.step(act, last_step - agent.steps):
                with lock:
                    agent.steps += 1
                    loss = learn(transition)
                if loss is not None:
                    self._loss_sum += loss
                    self._updates += 1
                for episode in collector.ended:
                    if episode.env == transition.env:
                        episode.logs["steps"] = agent.steps
                if after_step:
                    logs = {"reward": transition.reward} | ({} if loss is None else {"loss": loss})
                    after_step(agent.steps - first_step - 1, logs)

    def _act(self, observations: list[Any], masks: list[Mask], states: list[Any]) -> Any:
        with self.agent._lock:
            return self._algorithm.act(observations, masks, states)

    def _end_episode(self, episode: Episode) -> None:
        with self.agent._lock:
            loss = self._algorithm.end_episode(episode)
        if loss is not None:
            self._loss_sum += loss
            self._updates += 1

    def _log(self, episode: Episode) -> dict[str, Any]:
        """Adds an episode to the agent's log, and returns it as the callbacks' logs."""
        agent = self.agent
        loss = self._loss_sum / self._updates if self._updates else math.nan
        self._loss_sum, self._updates = 0.0, 0
        logs = {"return": episode.total_reward, "length": len(episode.rewards), "loss": loss, **episode.logs}
        logs.setdefault("steps", agent.steps)
        logs["finished"] = int(episode.ending is not None)
        for name, value in logs.items():
            agent.log[name].append(value)
        agent.episodes += 1
        return logs

    def _flat_observation(self, episode: Episode) -> Any:
        return None if episode.observation is None else self.agent.layout.rows([episode.observation])[0].copy()
