"""One training run, from a preset or a config, with or without a folder."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfq_vqdqn.experiments import folder
from tfq_vqdqn.experiments.config import Config
from tfq_vqdqn.experiments.environments import make_env
from tfq_vqdqn.experiments.sources import load_config
from tfq_vqdqn.files import MODEL_FILE, is_empty, locked, replacing, write_text

if TYPE_CHECKING:
    from tfq_vqdqn.agents.agent import Agent

LAST_GOOD = "last-good.keras"


@dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        history: A Keras History of every episode, also those before a resume.
        result: The content of result.json: "mean_return", "solved", "steps_to_solve" and more.
    """

    agent: "Agent"
    history: Any
    result: dict[str, Any]
    config: Config
    folder: Path | None


def train(
    source: str | Path | Mapping[str, Any],
    seed: int | None = None,
    engine: str | None = None,
    episodes: int | None = None,
    steps: int | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    overrides: Mapping[str, Any] | None = None,
    callbacks: Sequence[Any] = (),
    verbose: int = 1,
) -> Run:
    """Trains a preset, an environment id, a TOML file or the same content as a dict.

        run = vq.train("frozen-lake", seed=0, engine="fused", overrides={"model.layers": 4})

    Args:
        out: A new or empty folder for the config, checkpoints, model, episodes and pictures.
        resume: Go on with the run in `out`, to the same end as if it had never stopped.
        overrides: Config keys to change, dotted or nested.
    """
    given = {"seed": seed, "engine": engine, "train.episodes": episodes, "train.steps": steps}
    config = load_config(source, overrides or {}, {key: value for key, value in given.items() if value is not None})
    return train_config(config, None if out is None else Path(out), resume, callbacks, verbose)


def train_config(
    config: Config,
    out: Path | None,
    resume: bool,
    callbacks: Sequence[Any] = (),
    verbose: int = 1,
    on_start: Callable[[Config], None] = lambda config: None,
) -> Run:
    """`on_start` is given the resolved config once nothing stands in the run's way."""
    from tfq_vqdqn.experiments.checking import resolved

    if resume and not out:
        raise ValueError("resume needs the run's folder: pass out")
    if out and not resume and not is_empty(out):
        raise ValueError(f"{out} is not empty, and runs are never overwritten: choose another folder, or resume")
    config = resolved(config)
    with locked(out) if out else nullcontext():
        if out:
            _open_folder(out, config, resume)
        on_start(config)
        return _run(config, out, callbacks, verbose)


def _open_folder(out: Path, config: Config, resume: bool) -> None:
    if is_empty(out, besides=[folder.VERSIONS]):
        for name, text in folder.opening_files(config).items():
            write_text(out / name, text)
    elif not resume:
        raise ValueError(f"another process has just started a run in {out}")
    elif ((stored := folder.read_config(out)).fingerprint(), stored.seed) != (config.fingerprint(), config.seed):
        theirs, ours = stored.to_table(), config.to_table()
        changed = sorted(key for key in {*theirs, *ours} - {"description"} if theirs.get(key) != ours.get(key))
        raise ValueError(f"cannot resume {out}: its {folder.CONFIG} differs in {', '.join(changed)}")


def _run(config: Config, out: Path | None, callbacks: Sequence[Any], verbose: int) -> Run:
    from tfq_vqdqn.agents.loading import load
    from tfq_vqdqn.experiments.building import build_agent
    from tfq_vqdqn.experiments.training import Outcome, train_and_test
    from tfq_vqdqn.models.backend import keras

    checkpoint = out and out / folder.CHECKPOINT
    if out and (out / folder.RESULT).exists():
        agent = load(out)
        outcome = Outcome(folder.read_episodes(out).to_dict("list"), folder.read_json(out / folder.RESULT))
    else:
        with make_env(config.env) as env:
            agent = load(checkpoint) if checkpoint and checkpoint.exists() else build_agent(config, env)
            try:
                outcome = train_and_test(agent, env, config, checkpoint, callbacks, verbose)
            except ValueError as failure:
                if not out:
                    raise
                agent.save(out / LAST_GOOD)
                raise ValueError(f"{failure}. The last good weights are in {out / LAST_GOOD}") from failure
            if out:
                _close_folder(out, agent, env, config, outcome)
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    history = keras.callbacks.History()
    history.epoch, history.history = (list(range(agent.episodes)), {name: list(c) for name, c in outcome.log.items()})
    return Run(agent, history, outcome.result, config, out)


def _close_folder(out: Path, agent: "Agent", env: Any, config: Config, outcome: Any) -> None:
    from tfq_vqdqn.pictures.run import learning_curve, policy_picture

    agent.save(out / MODEL_FILE)
    figures = {
        "learning-curve.png": learning_curve(outcome.log, config.target),
        "policy.png": policy_picture(agent, env),
    }
    for name, figure in figures.items():
        with replacing(out / name) as draft:
            figure.savefig(draft)
    for name, text in folder.closing_files(*outcome).items():
        write_text(out / name, text)
