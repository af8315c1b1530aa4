"""One run of a study, in any process on any machine. It needs no shared disk."""

import importlib
import sys
import tempfile
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from tfq_vqdqn.common.files import MODEL_FILE
from tfq_vqdqn.common.user_code import place_in_user_code
from tfq_vqdqn.experiments.configs.code_identity import find_source, read_source
from tfq_vqdqn.experiments.runs import folder

FAILURE = "failure.json"

# The digest that each of the user's modules had when this process first ran it.
_loaded: dict[str, str] = {}


class Job(NamedTuple):
    """What a worker is sent.

    Attributes:
        work: The config and the environment's maker. It is pickled, so that nothing is imported before `modules`
            have been checked.
        code: The digest of the user's code and data.
        modules: The digest of each of the user's source files.
    """

    work: bytes
    seed: int
    code: str
    modules: dict[str, str]


def load_libraries() -> None:
    """Imports what every run needs, which takes seconds."""
    importlib.import_module("tfq_vqdqn.experiments.runs.training")


def run_job(job: Job) -> dict[str, bytes]:
    """The files of the run's folder, or of its failure."""
    from tfq_vqdqn.experiments.runs.building import build_agent
    from tfq_vqdqn.experiments.runs.training import train_and_test

    try:
        with opened(job) as (config, make_env), make_env() as env, tempfile.TemporaryDirectory() as scratch:
            config = config.replace(seed=job.seed)
            agent = build_agent(config, env, recycle=job.code)
            texts = folder.opening_files(config) | folder.closing_files(*train_and_test(agent, env, make_env, config))
            agent.save(Path(scratch, MODEL_FILE))
            model = Path(scratch, MODEL_FILE).read_bytes()
        return {MODEL_FILE: model} | {name: text.encode() for name, text in texts.items()}
    except Exception as error:
        return failure_files(error)


@contextmanager
def opened(job: Job) -> Iterator[Any]:
    """The job's work, with warnings off, since each would come once for every seed."""
    _use_same_source(job.modules)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield cloudpickle.loads(job.work)
    finally:
        sys.stdout.flush()  # a local worker is killed at the end, which would lose what the user's code printed


def _use_same_source(modules: dict[str, str]) -> None:
    """A cluster's worker may hold a module from before an edit, or have another copy of its file."""
    if any(_loaded.get(name, digest) != digest for name, digest in modules.items()):
        importlib.invalidate_caches()
        for name in modules:
            sys.modules.pop(name, None)
            _loaded.pop(name, None)
    for name in modules.keys() - _loaded.keys():
        if (spec := find_source(name)) and read_source(spec)[0] != modules[name]:
            raise ValueError(f"{spec.origin} differs from the file that the study was started with")
        _loaded[name] = modules[name]


def failure_files(error: BaseException) -> dict[str, bytes]:
    place = place_in_user_code(error)
    message = f"{type(error).__name__}: {error}" + (f" ({place})" if place else "")
    record = {"error": message, "traceback": "".join(traceback.format_exception(error))}
    return {FAILURE: folder.as_json(record).encode(errors="replace")}
