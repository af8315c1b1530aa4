"""Trains and tests the agent of one checked config."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from tfq_vqdqn.experiments.configs.environments import EnvMaker
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.runs.checkpoints import Checkpoint
from tfq_vqdqn.experiments.runs.formats import COSTS_OF_SOLVING
from tfq_vqdqn.experiments.runs.parameters import count_parameters
from tfq_vqdqn.experiments.runs.rate_decay import RateDecay
from tfq_vqdqn.experiments.runs.testing import Tester
from tfq_vqdqn.models.analysis_logger import AnalysisLogger
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.rl.agent import Agent
from tfq_vqdqn.rl.callbacks.greedy_evaluation import GreedyEvaluation
from tfq_vqdqn.rl.evaluation.exact import q_errors


class Outcome(NamedTuple):
    """`log` is the agent's, with the greedy returns. `result` is the content of result.json."""

    log: dict[str, list[Any]]
    result: dict[str, Any]


def train_and_test(
    agent: Agent,
    env: gym.Env,
    make_env: EnvMaker,
    config: Config,
    checkpoint_path: Path | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    verbose: int = 0,
    with_random_play: bool = False,
    diagnostics: bool = True,
) -> Outcome:
    """`agent` is new, or loaded from a checkpoint of this config. `env` is one of those that `make_env` makes.

    Without `diagnostics`, the result has no Q-value errors and no sampled return, which a search does not need.
    """
    tester = Tester(agent, make_env, config)
    with tester.evaluation() as evaluation, ExitStack() as stack:
        listeners = [evaluation] if evaluation else []
        if evaluation and agent.notes:
            evaluation.set_state(agent.notes["evaluation"])
        listeners += [*_schedules(agent, config), *callbacks]
        if checkpoint_path:
            checkpoint = Checkpoint(checkpoint_path, config.train.checkpoint_seconds, evaluation)
            stack.enter_context(checkpoint.catching_signals())
            listeners.append(checkpoint)
        episodes_left = config.train.episodes and config.train.episodes - agent.episodes
        steps_left = config.train.steps and config.train.steps - agent.steps
        several = config.agent.environments > 1
        started = time.perf_counter()
        agent.fit(make_env if several else env, episodes_left, steps_left, listeners, verbose)
        seconds = time.perf_counter() - started + agent.notes.get("fit_seconds", 0)
    agent.notes = {}

    tested = tester.final_test(with_sampling=diagnostics)
    evaluation_steps = evaluation.steps_spent if evaluation else 0
    result = {
        "seed": config.seed,
        "engine": agent.engine,
        "path": agent.path,
        "simulator": tester.device.simulator if tester.device else None,
        **count_parameters(agent)._asdict(),
        **tested,
        **_costs_of_solving(bool(tested["solved"]), agent, evaluation),
        **(q_errors(agent, env) if diagnostics and agent.gives_q_values else {}),
        "steps": agent.steps,
        "episodes": agent.episodes,
        "evaluation_steps": evaluation_steps,
        "circuit_evaluations": agent.hardware_cost(evaluation_steps),
        "fit_seconds": seconds,
    }
    if with_random_play:
        result["random"] = tester.random_play()
    log = dict(agent.log)
    if evaluation:
        by_episode = {episode - 1: score for _, episode, score in evaluation.records}
        log["greedy_return"] = [by_episode.get(episode, math.nan) for episode in range(agent.episodes)]
    return Outcome(log, result)


def _schedules(agent: Agent, config: Config) -> Iterator[keras.callbacks.Callback]:
    """The callbacks that the `train` table asks for."""
    if config.train.decay_rates_to != 1 and getattr(agent, "optimizer", None):
        yield RateDecay(config)
    if config.train.analyze_every and config.quantum:
        yield AnalysisLogger(config.train.analyze_every)


def _costs_of_solving(solved: bool, agent: Agent, evaluation: GreedyEvaluation | None) -> dict[str, int | None]:
    """Up to the first evaluation that reached its target. If only the final test did, the whole of training."""
    if not solved:
        return dict.fromkeys(COSTS_OF_SOLVING)
    if evaluation and evaluation.solved_at:
        (steps, episodes), all_steps = evaluation.solved_at, evaluation.all_steps_to_solve
    else:
        steps, episodes = agent.steps, agent.episodes
        all_steps = steps + (evaluation.steps_spent if evaluation else 0)
    return dict(zip(COSTS_OF_SOLVING, (steps, all_steps, episodes), strict=True))
