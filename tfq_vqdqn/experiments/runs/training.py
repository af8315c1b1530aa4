"""Trains and tests the agent of one resolved config."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from tfq_vqdqn.algorithms.agent import Agent
from tfq_vqdqn.algorithms.evaluating import evaluate
from tfq_vqdqn.common.seeding import derive_seed
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.runs.building import run_device
from tfq_vqdqn.experiments.runs.checkpoints import Checkpoint
from tfq_vqdqn.experiments.runs.parameters import count_parameters
from tfq_vqdqn.experiments.runs.rate_decay import RateDecay
from tfq_vqdqn.models.analysis import AnalysisLogger
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.rl.callbacks.greedy_evaluation import GreedyEvaluation
from tfq_vqdqn.rl.evaluation.exact import q_errors
from tfq_vqdqn.rl.evaluation.options import reaches
from tfq_vqdqn.rl.evaluation.random_play import random_policy

_RANDOM_EPISODES = 20


class Outcome(NamedTuple):
    """`log` is the agent's, with the greedy returns. `result` is the content of result.json."""

    log: dict[str, list[Any]]
    result: dict[str, Any]


def train_and_test(
    agent: Agent,
    env: gym.Env,
    make_env: Callable[[], gym.Env],
    config: Config,
    checkpoint_path: Path | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    verbose: int = 0,
) -> Outcome:
    """`agent` is new, or loaded from a checkpoint of this config."""
    device = run_device(config.device, config.seed)
    with make_env() as test_env:
        played = make_env if device else test_env  # on a device, episodes share its calls
        evaluation = GreedyEvaluation(played, device, **dict(config.evaluation)) if config.evaluation else None
        if evaluation and agent.notes:
            evaluation.set_state(agent.notes["evaluation"])
        checkpoint = checkpoint_path and Checkpoint(checkpoint_path, config.train.checkpoint_seconds, evaluation)
        episodes, steps = config.train.episodes, config.train.steps
        started = time.perf_counter()
        with checkpoint.catching_signals() if checkpoint else nullcontext():
            decay = (
                RateDecay(config) if config.train.decay_rates_to != 1 and getattr(agent, "optimizer", None) else None
            )
            analysis = (
                AnalysisLogger(config.train.analyze_every) if config.train.analyze_every and config.quantum else None
            )
            listeners = [callback for callback in (evaluation, decay, analysis, *callbacks, checkpoint) if callback]
            several = getattr(config.agent, "environments", 1) > 1
            agent.fit(
                make_env if several else env,
                episodes and episodes - agent.episodes,
                steps and steps - agent.steps,
                listeners,
                verbose,
            )
        seconds = time.perf_counter() - started + agent.notes.get("fit_seconds", 0)
        agent.notes = {}

        final = agent.evaluate(played, config.test.episodes, device, steps=min(config.test.steps, agent.steps))
        errors = q_errors(agent, test_env) if agent.gives_q_values else {}
        on_devices = []
        for options in config.test.device_grid() if agent.cost_of_reading(1).circuits else []:
            tested = agent.evaluate(make_env, config.test.episodes, run_device(options, config.seed)).to_dict()
            del tested["states"]
            on_devices.append(tested)

    log = dict(agent.log)
    if evaluation:
        by_episode = {episode - 1: score for _, episode, score in evaluation.records}
        log["greedy_return"] = [by_episode.get(episode, math.nan) for episode in range(agent.episodes)]
    solved = None if config.target is None else reaches(final.mean_return, config.target)
    evaluation_steps = evaluation.steps_spent if evaluation else 0
    result = {
        "seed": config.seed,
        "engine": agent.engine,
        "path": agent.path,
        "simulator": device and device.simulator,
        **count_parameters(agent)._asdict(),
        "mean_return": final.mean_return,
        "interval": final.interval,
        "sampled_return": None,
        "test_episodes": len(final.returns),
        "cut": final.cut,
        "solved": solved,
        **_cost_of_solving(bool(solved), agent, evaluation),
        **errors,
        "steps": agent.steps,
        "episodes": agent.episodes,
        "evaluation_steps": evaluation_steps,
        "circuit_evaluations": agent.hardware_cost(evaluation_steps),
        "fit_seconds": seconds,
        "devices": on_devices,
    }
    return Outcome(log, result)


def _cost_of_solving(solved: bool, agent: Agent, evaluation: GreedyEvaluation | None) -> dict[str, int | None]:
    """Up to the first evaluation that reached its target. If only the final test did, the whole of training."""
    keys = "steps_to_solve", "all_steps_to_solve", "episodes_to_solve"
    if not solved:
        return dict.fromkeys(keys)
    if evaluation and evaluation.solved_at:
        (steps, episodes), all_steps = evaluation.solved_at, evaluation.all_steps_to_solve
    else:
        steps, episodes = agent.steps, agent.episodes
        all_steps = steps + (evaluation.steps_spent if evaluation else 0)
    return dict(zip(keys, (steps, all_steps, episodes), strict=True))


def random_play(agent: Agent, env: gym.Env, config: Config) -> dict[str, Any]:
    policy, steps = random_policy(agent.actions, derive_seed(agent.seed, "random")), min(config.test.steps, agent.steps)
    played = evaluate(agent, env, _RANDOM_EPISODES, None, None, None, False, steps // 2, policy)
    return {"mean_return": played.mean_return, "interval": played.interval, "episodes": len(played.returns)}
