"""One training run, from a preset or a config, with or without a folder."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfq_vqdqn.common.display import Rows, Summarised
from tfq_vqdqn.common.files import MODEL_FILE, is_empty, locked, write_text
from tfq_vqdqn.common.user_code import with_place
from tfq_vqdqn.experiments.configs.environments import env_maker, make_env
from tfq_vqdqn.experiments.configs.merging import merged
from tfq_vqdqn.experiments.configs.references import bare_name
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.configs.sources import Source, load_config
from tfq_vqdqn.experiments.configs.stored import code_entries, code_names, put_in_code, refuse_unnamed_code
from tfq_vqdqn.experiments.configs.tables import normalised
from tfq_vqdqn.experiments.runs import folder
from tfq_vqdqn.experiments.runs.verdict import result_lines

if TYPE_CHECKING:
    from tfq_vqdqn.rl.agent import Agent

LAST_GOOD = "last-good.keras"
# A single run has no other seeds to average over, so its test is longer than that of a study's run.
_TEST_STEPS = 50_000


@dataclass(frozen=True, repr=False)
class Run(Summarised):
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

    def described(self) -> tuple[str, Rows]:
        return " ".join(result_lines(self.result, self.config)), []


def train(
    source: Source,
    seed: int | None = None,
    engine: str | None = None,
    episodes: int | None = None,
    steps: int | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    overrides: Mapping[str, Any] | None = None,
    callbacks: Sequence[Any] = (),
    verbose: int = 1,
    code: Sequence[Any] = (),
) -> Run:
    """Trains a preset, an environment (its id, class or function), a TOML file or the same content as a dict.

        run = vq.train("frozen-lake", seed=0, engine="fused", overrides={"model.layers": 4})

    Args:
        source: What to train.
        seed, engine, episodes, steps: Short for the overrides `seed`, `engine`, `train.episodes` and `train.steps`.
        out: A new or empty folder for the config, checkpoints, model, episodes and pictures.
        resume: Go on with the run in `out`, to the same end as if it had never stopped.
        overrides: Config keys to change, dotted or nested.
        callbacks: Keras callbacks, as for `fit`.
        verbose: 0 hides the progress bar.
        code: If `source` is a run folder's config, the code of yours that it needs, as "module:name" or callables.

    Returns:
        The `Run`, with the trained agent and its final test's result.

    Raises:
        ValueError: Before any training, if the config cannot run or `out` holds another run.
    """
    given = {"seed": seed, "engine": engine, "train.episodes": episodes, "train.steps": steps}
    config = load_source(
        source, code, overrides or {}, {key: value for key, value in given.items() if value is not None}
    )
    return train_config(config, None if out is None else Path(out), resume, callbacks, verbose)


def load_source(source: Source, code: Sequence[Any], *overrides: Mapping[str, Any]) -> Config:
    """As `load_config`, but a run folder's config uses only the code that `code` or `overrides` names."""
    if not folder.is_stored_config(source):
        if code:
            raise ValueError("--code, --env and code= are for a stored run; any other source names its code itself")
        config = load_config(source, *overrides)
        return config.replace(test=config.test.replace(steps=_TEST_STEPS)) if config.test_is_unsized else config
    table = folder.read_config(Path(str(source)).parent).to_table()
    changes = [normalised(layer) for layer in overrides]
    for other_env in put_in_code(table, code):
        table["env"]["id"] = other_env
    # Checked before loading, since the general settings make the environment.
    named = [*code, *(name for layer in changes for name in code_names(layer))]
    refuse_unnamed_code(merged([table, *changes]), named)
    return load_config(table, *changes)


def train_config(
    config: Config,
    out: Path | None,
    resume: bool,
    callbacks: Sequence[Any] = (),
    verbose: int = 1,
    on_start: Callable[[Config], None] = lambda config: None,
) -> Run:
    """`on_start` is called with the checked config, just before training starts."""
    from tfq_vqdqn.experiments.configs.checking import checked

    if resume and not out:
        raise ValueError("resume needs the run's folder: pass out")
    if out and not resume and not is_empty(out):
        raise ValueError(f"{out} is not empty, and runs are never overwritten: choose another folder, or resume")
    config = checked(config)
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
    elif _identity(stored := folder.read_config(out)) != _identity(config):
        theirs, ours = stored.to_table(), config.to_table()
        changed = sorted(key for key in {*theirs, *ours} - {"description"} if theirs.get(key) != ours.get(key))
        raise ValueError(f"cannot resume {out}: its {folder.CONFIG} differs in {', '.join(changed)}")


def _identity(config: Config) -> tuple[str, int]:
    """What a resumed run must share with the stored one. The user's code may have moved, and the test be longer."""
    table = config.replace(test=config.test.replace(steps=0)).to_table()
    for entry in code_entries(table):
        entry.table[entry.key] = f"moved:{bare_name(entry.name)}"
    return Config(**table).fingerprint(), config.seed


def _run(config: Config, out: Path | None, callbacks: Sequence[Any], verbose: int) -> Run:
    from tfq_vqdqn.experiments.loading import load
    from tfq_vqdqn.experiments.runs.building import build_agent
    from tfq_vqdqn.experiments.runs.training import Outcome, train_and_test
    from tfq_vqdqn.models.backend import keras

    checkpoint = out and out / folder.CHECKPOINT
    own_classes = {config.algorithm.__name__: config.algorithm}
    if out and folder.is_finished(out):
        agent = load(out, own_classes)
        outcome = Outcome(folder.read_episodes(out).to_dict("list"), folder.read_result(out))
    else:
        make = env_maker(config.env)
        with make() as env:
            agent = load(checkpoint, own_classes) if checkpoint and checkpoint.exists() else build_agent(config, env)
            try:
                outcome = train_and_test(
                    agent, env, make, config, checkpoint, callbacks, verbose, with_random_play=True
                )
            except ValueError as failure:
                if not out:
                    raise
                agent.save(out / LAST_GOOD)
                failure.args = (f"{failure}. The last good weights are in {out / LAST_GOOD}",)
                raise
        if out:
            agent.save(out / MODEL_FILE)
            for name, text in folder.closing_files(*outcome).items():
                write_text(out / name, text)
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
        _draw_pictures(checkpoint.parent, agent, config, outcome.log)
    history = keras.callbacks.History()
    history.epoch = list(range(agent.episodes))
    history.history = {name: list(column) for name, column in outcome.log.items()}
    return Run(agent, history, outcome.result, config, out)


def _draw_pictures(out: Path, agent: "Agent", config: Config, log: Mapping[str, Sequence[Any]]) -> None:
    """Draws those that are missing. The results are saved by now, so a picture that fails only warns."""
    from tfq_vqdqn.reporting.pictures.analysis import descriptors_in_training
    from tfq_vqdqn.reporting.pictures.run import learning_curve, policy_picture

    def policy() -> Any:
        with make_env(config.env) as env:
            return policy_picture(agent, env)

    pictures = {
        "learning-curve.png": lambda: learning_curve(log, config.target, config.agent.environments),
        "policy.png": policy,
        "analysis.png": lambda: descriptors_in_training(log),
    }
    for name, draw in pictures.items():
        try:
            if not (out / name).exists() and (figure := draw()):
                figure.write(out / name)
        except Exception as error:
            warnings.warn(f"{name} could not be drawn: {with_place(error)}", stacklevel=2)
