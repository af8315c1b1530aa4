"""What a study asks of its workers before any run: whether each variant can run, and what data it runs on."""

import json
import sys
import warnings
from dataclasses import replace

from tfq_vqdqn.experiments.configs.code_identity import short_digest
from tfq_vqdqn.experiments.studies.data_identity import data_digest
from tfq_vqdqn.experiments.studies.plan import Plan, Variant, checked_variant
from tfq_vqdqn.experiments.studies.pools import Workers, run_jobs
from tfq_vqdqn.experiments.studies.worker import Job, failure_files, opened

_ANSWER = "answer"


def checked_plan(plan: Plan, workers: Workers) -> Plan:
    """Raises ValueError if a variant cannot run.

    Checking needs Cirq, and for a custom model TensorFlow. Local workers load both anyway, so they check, and spare
    this process the import. A variant that they find fault with is checked again here, so that its error or warning
    reaches the caller with its own traceback.
    """
    among_variants = len(plan.variants) > 1
    answers = {}
    if workers.are_local and "cirq" not in sys.modules:
        jobs = ((variant.name, variant.job(0, among_variants)) for variant in plan.variants)
        answers = dict(run_jobs(lambda: jobs, workers, _check_job))
    variants = []
    for variant in plan.variants:
        if answer := answers.get(variant.name, {}).get(_ANSWER):
            variants.append(replace(variant, config=variant.config.replace(**json.loads(answer))))
        else:
            variants.append(checked_variant(variant, among_variants))
    return replace(plan, variants=variants)


def _check_job(job: Job) -> dict[str, bytes]:
    """The top-level keys of the config that checking fills in."""
    from tfq_vqdqn.experiments.configs.checking import checked

    try:
        with opened(job) as (config, make_env, among_variants), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            given, resolved = config.to_table(), checked(config, among_variants, make_env).to_table()
    except Exception as error:
        return failure_files(error)
    changes = {key: value for key, value in resolved.items() if value != given.get(key)}
    return {} if caught else {_ANSWER: json.dumps(changes).encode()}


def with_data_digests(variants: list[Variant], workers: Workers) -> list[Variant]:
    """Workers play the environments, since they have the data that the runs will see, and can afford a crash."""
    distinct = {_environments_key(variant): variant for variant in variants if variant.may_read_data}
    jobs = ((key, variant.job()) for key, variant in distinct.items())
    digests = {
        key: files.get(_ANSWER, b"failed").decode() for key, files in run_jobs(lambda: jobs, workers, _digest_job)
    }
    return [replace(variant, data_digest=digests.get(_environments_key(variant), "")) for variant in variants]


def _environments_key(variant: Variant) -> str:
    return repr((variant.code.digest, variant.config.envs))


def _digest_job(job: Job) -> dict[str, bytes]:
    try:
        with opened(job) as (config, make_env):
            distinct = {repr(env): env for env in config.envs.values()}
            digests = [data_digest(make_env.of(env)) for env in distinct.values()]
        return {_ANSWER: short_digest("".join(digests).encode()).encode()}
    except Exception as error:
        return failure_files(error)
