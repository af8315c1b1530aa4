"""A run's evaluations during training, and its final test."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import gymnasium as gym

from tfq_vqdqn.common.seeding import derive_seed
from tfq_vqdqn.experiments.configs.environments import EnvMaker
from tfq_vqdqn.experiments.configs.schema import Config, EnvConfig
from tfq_vqdqn.experiments.runs.building import run_device
from tfq_vqdqn.rl.agent import Agent
from tfq_vqdqn.rl.callbacks.greedy_evaluation import GreedyEvaluation
from tfq_vqdqn.rl.envs.wrappers import DEFAULT_STEP_LIMIT
from tfq_vqdqn.rl.evaluation.evaluate import evaluate
from tfq_vqdqn.rl.evaluation.options import reaches
from tfq_vqdqn.rl.evaluation.random_play import random_policy
from tfq_vqdqn.rl.evaluation.result import Evaluation

_RANDOM_EPISODES = 20
# On an endless task, an evaluation still plays several episodes once the agent has found a way to end them.
_LEAST_STEPS_IF_ENDLESS = 1000


class Tester:
    """Plays the agent on `evaluation.env` and `test.env`.

    A task is endless if it has no time limit and random play does not end it within the default limit. Each episode
    then costs that whole limit, so play is sized in steps, and keeps to a share of the training's.
    """

    def __init__(self, agent: Agent, make_env: EnvMaker, config: Config) -> None:
        self._agent, self._make_env, self._config = agent, make_env, config
        self.device = run_device(config.device, config.seed)
        self._probes: dict[str, Evaluation | None] = {}

    @contextmanager
    def evaluation(self) -> Iterator[GreedyEvaluation | None]:
        """The callback that evaluates during training, if the config has one."""
        config = self._config
        if config.evaluation is None:
            yield None
            return
        options = {key: value for key, value in config.evaluation if key != "env"}
        if self._endless_episode(config.evaluation_env):
            options |= {"episodes": 1, "steps": max(options["steps"], _LEAST_STEPS_IF_ENDLESS)}
            if options["per"] == "step":
                options["every"] = max(options["every"], DEFAULT_STEP_LIMIT)
        with self._opened(config.evaluation_env) as env:
            yield GreedyEvaluation(env, self.device, **options)

    def final_test(self, with_sampling: bool) -> dict[str, Any]:
        """Its entries of result.json."""
        agent, config = self._agent, self._config
        episodes = 1 if config.test.steps and self._endless_episode(config.test_env) else config.test.episodes
        with self._opened(config.test_env) as env:
            greedy = agent.evaluate(env, episodes, self.device, steps=self._test_steps)
            sampled = None
            if with_sampling and agent.samples_actions:
                sampled = agent.evaluate(env, episodes, self.device, steps=self._test_steps, sample=True).mean_return
        return {
            "mean_return": greedy.mean_return,
            "interval": greedy.interval,
            "sampled_return": sampled,
            "test_episodes": len(greedy.returns),
            "cut": greedy.cut,
            "separate_test_env": config.test_env != config.env,
            "solved": None if config.target is None else reaches(greedy.mean_return, config.target),
            "devices": list(self._on_devices(min(config.test.episodes, len(greedy.returns)))),
        }

    def random_play(self) -> dict[str, Any]:
        """The level that the final test must beat."""
        played = self._endless_episode(self._config.test_env) or self._play_randomly_on_test_env()
        return {"mean_return": played.mean_return, "interval": played.interval, "episodes": len(played.returns)}

    @property
    def _test_steps(self) -> int:
        return min(self._config.test.steps, self._agent.steps)

    def _on_devices(self, episodes: int) -> Iterator[dict[str, Any]]:
        config = self._config
        if not self._agent.cost_of_reading(1).circuits:
            return
        for options in config.test.device_grid():
            device = run_device(options, config.seed)
            tested = self._agent.evaluate(self._make_env.of(config.test_env), episodes, device).to_dict()
            del tested["states"]
            yield tested

    @contextmanager
    def _opened(self, config: EnvConfig) -> Iterator[Any]:
        """An environment. For a device it is the maker, so that episodes are played side by side and share jobs."""
        make_env = self._make_env.of(config)
        if self.device:
            yield make_env
        else:
            with make_env() as env:
                yield env

    def _endless_episode(self, config: EnvConfig) -> Evaluation | None:
        """An episode of random play that had to be cut, if the task is endless. Every seed gets the same answer."""
        key = repr(config)
        if key not in self._probes:
            self._probes[key] = None
            with self._make_env.of(config)() as env:
                if not self._config.agent.max_episode_steps and self._agent.step_limit(env) == DEFAULT_STEP_LIMIT:
                    played = self._play_randomly(env, episodes=1, seed=0)
                    self._probes[key] = played if played.cut else None
        return self._probes[key]

    def _play_randomly_on_test_env(self) -> Evaluation:
        with closing(self._make_env.of(self._config.test_env)()) as env:
            return self._play_randomly(env, _RANDOM_EPISODES, self._agent.seed, self._test_steps // 2)

    def _play_randomly(self, env: gym.Env, episodes: int, seed: int, steps: int = 0) -> Evaluation:
        policy = random_policy(self._agent.actions, derive_seed(seed, "random"))
        return evaluate(self._agent, env, episodes, None, seed, None, False, steps, policy)
