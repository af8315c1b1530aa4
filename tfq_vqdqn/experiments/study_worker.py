"""One run of a study, in any process on any machine. It needs no shared disk."""

import tempfile
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from tfq_vqdqn.experiments import folder
from tfq_vqdqn.experiments.config import Config
from tfq_vqdqn.experiments.environments import make_env
from tfq_vqdqn.files import MODEL_FILE

FAILURE = "failure.json"


class Job(NamedTuple):
    """`spec` carries an environment that only the submitting process has registered."""

    config: Config
    spec: EnvSpec | None


def run_job(job: Job) -> dict[str, bytes]:
    """The files of the run's folder, or of its failure."""
    from tfq_vqdqn.experiments.building import build_agent
    from tfq_vqdqn.experiments.training import train_and_test

    config = job.config
    if job.spec:
        gym.registry[job.spec.id] = job.spec
    try:
        with make_env(config.env) as env, tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # each would come once for every seed
            agent = build_agent(config, env, recycle=True)
            texts = folder.opening_files(config) | folder.closing_files(*train_and_test(agent, env, config))
            agent.save(Path(scratch, MODEL_FILE))
            model = Path(scratch, MODEL_FILE).read_bytes()
        return {MODEL_FILE: model} | {name: text.encode() for name, text in texts.items()}
    except Exception as error:
        return failure_files(error)


def failure_files(error: BaseException) -> dict[str, bytes]:
    record = {"error": f"{type(error).__name__}: {error}", "traceback": "".join(traceback.format_exception(error))}
    return {FAILURE: folder.as_json(record).encode(errors="replace")}
