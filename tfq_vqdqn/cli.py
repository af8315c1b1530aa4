"""The `vqdqn` command. Each command imports what it needs, so help and config errors come at once."""

import itertools
import json
import os
import shlex
import signal
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Argument, Option

from tfq_vqdqn.configs.stored import NeedsUserCode, code_in
from tfq_vqdqn.reports.terminal import print_evaluations, print_table
from tfq_vqdqn.user_code import place_in_user_code

app = typer.Typer(
    help="Quantum deep Q-learning: train, evaluate under noise, export, and compare over many seeds.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_SOURCE_HELP = "A preset, an environment id (CartPole-v1, or module:Class) or a .toml file."
RunFolder = Annotated[Path, Argument(help="A run folder, or a saved agent.", metavar="DIR")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a config key. Repeatable.")]
OwnCode = Annotated[
    list[str] | None,
    Option("--env", metavar="MODULE:NAME", help="Your environment or other code, which stored files never import."),
]
Seeds = Annotated[int | None, Option(min=1, help="How many seeds.")]
Workers = Annotated[int | None, Option(min=1, help="Local processes; by default one for each core.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")]
# From this many steps, or a tenth as many episodes, the fused engine's first compilation pays for itself.
_SLOW_STEPS = 1000


@app.command()
def train(
    source: Annotated[str | None, Argument(help=f"{_SOURCE_HELP} Optional with --resume.")] = None,
    seed: Annotated[int | None, Option(help="Default 0.")] = None,
    engine: Annotated[str | None, Option(help="tfq (the default where it is installed), fused, or auto.")] = None,
    out: Annotated[Path | None, Option(help="The run folder; by default runs/NAME-seed-N.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with an interrupted run.")] = False,
    env: OwnCode = None,
    assignments: Assignments = None,
) -> None:
    """Train one agent into a run folder."""
    from tfq_vqdqn.configs.checking import checked
    from tfq_vqdqn.files import slug
    from tfq_vqdqn.runs.folder import CONFIG, read_config
    from tfq_vqdqn.runs.run import load_source, train_config

    if source is None and not (resume and out):
        raise ValueError("name a preset, an environment or a .toml file; `vqdqn presets` lists the presets")
    flags = {key: value for key, value in {"seed": seed, "engine": engine}.items() if value is not None}
    if source is None:
        read_config(Path(str(out)))
    config = load_source(source or Path(str(out), CONFIG), env or [], _overrides(assignments), flags)
    out = out or Path("runs", f"{slug(str(source).removesuffix('.toml'))}-seed-{config.seed}")

    def announce(config: Any) -> None:
        slow = config.train.steps >= _SLOW_STEPS if config.train.steps else config.train.episodes >= _SLOW_STEPS / 10
        if (
            config.engine == "tfq"
            and slow
            and config.has_network
            and checked(config.replace(engine="auto")).engine == "auto"
        ):
            print("Tip: --engine fused trains this model tens to hundreds of times faster.", file=sys.stderr)

    try:
        result = train_config(config, out, resume, on_start=announce).result
    except (KeyboardInterrupt, SystemExit):
        if (out / CONFIG).exists():
            own = _env_flags([name for name in code_in(config, trains=True) if ":" in name])
            print(
                "Stopped. Go on with:",
                _command("train", "--resume", "--out", str(out), *own),
                file=sys.stderr,
            )
        raise
    verdict = (
        ""
        if result["solved"] is None
        else f" ({'reaches' if result['solved'] else 'misses'} the target {config.target:g})"
    )
    print(
        f"Trained {result['parameters']} parameters for {result['episodes']} episodes and {result['steps']} steps "
        f"in {result['fit_seconds']:.1f} s.\nGreedy return {result['mean_return']:.4g}{verdict}. Saved in {out}"
    )


@app.command()
def evaluate(
    run: RunFolder,
    device: Annotated[list[str] | None, Option(metavar="NAME", help="A snapshot, or 'ideal'. Repeatable.")] = None,
    shots: Annotated[list[int] | None, Option(min=0, help="Default 1024; 0 for exact values. Repeatable.")] = None,
    episodes: Annotated[int, Option(min=1)] = 20,
    seed: Annotated[int | None, Option(min=0, help="Seeds the episodes and shots; by default the run's seed.")] = None,
    depolarizing: Annotated[float, Option(help="Add a uniform device with this gate error.")] = 0.0,
    readout: Annotated[float, Option(help="Add a uniform device with this readout error.")] = 0.0,
    scale: Annotated[float, Option(help="Multiply the devices' noise.")] = 1.0,
    mitigate: Annotated[bool, Option("--mitigate", help="Undo readout error.")] = False,
    simulator: Annotated[str, Option(help="aer, or the far faster fused.")] = "aer",
    table: Annotated[bool, Option("--table", help="Read every state once, and play on those values.")] = False,
    states: Annotated[bool, Option("--states", help="List each state's action gap.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    env: OwnCode = None,
) -> None:
    """Play a run's agent greedily, without noise and on each device. Draws noise.png if there is a device."""
    from tfq_vqdqn.runs.saved import SavedRun

    saved = SavedRun(run, env or [])
    make_env, seed = saved.env_maker(), saved.seed if seed is None else seed
    rates: dict[str, Any] = {"depolarizing": depolarizing, "readout": readout}
    names = [name for entry in device or [] for name in entry.lower().split(",")]
    names += ["uniform"] * ((depolarizing != 0 or readout != 0) and "uniform" not in names)
    if not names and (scale != 1 or mitigate):
        raise ValueError("--scale and --mitigate need a --device")

    from tfq_vqdqn.devices.device import Device
    from tfq_vqdqn.devices.options import DeviceOptions

    devices = [
        Device.for_run(
            DeviceOptions(
                name=name,
                shots=count,
                scale=scale,
                mitigate=mitigate,
                simulator=cast(Any, simulator),
                **(rates if name == "uniform" else {}),
            ),
            seed,
        )
        for name, count in itertools.product(names or ["ideal"] * bool(shots), shots or [1024])
    ]

    agent = saved.agent
    noiseless, *noisy = (
        agent.evaluate(make_env, episodes, chosen, seed, table=table).to_dict() for chosen in [None, *devices]
    )
    if as_json:
        print(json.dumps({**(noisy or [noiseless])[0], "noiseless": noiseless, "devices": noisy}, indent=1))
    else:
        print_evaluations(noiseless, noisy, states)
    if noisy:
        from tfq_vqdqn.files import replacing
        from tfq_vqdqn.pictures.noise import noise_picture

        with replacing(saved.beside("noise.png")) as draft:
            noise_picture(noiseless, noisy).savefig(draft)
        print(f"Drew {saved.beside('noise.png')}", file=sys.stderr)


@app.command()
def export(
    run: RunFolder,
    qasm: Annotated[int, Option(min=2, max=3, help="The OpenQASM version.")] = 2,
    observation: Annotated[
        list[str] | None,
        Option(help="As JSON, such as 12 or [0.1, 0]. Repeatable. By default all states, or a first one."),
    ] = None,
    device: Annotated[
        str | None, Option(metavar="NAME", help="Write the circuits as transpiled for this device.")
    ] = None,
    out: Annotated[Path | None, Option(help="By default DIR/qasm2 or DIR/qasm3.")] = None,
    env: OwnCode = None,
) -> None:
    """Write a run's circuit as OpenQASM, with a JSON file that turns measured bits into Q-values."""
    import tfq_vqdqn as vq
    from tfq_vqdqn.envs.normalisers import Normalisers
    from tfq_vqdqn.runs.saved import SavedRun

    saved = SavedRun(run, env or [])
    try:
        observations = observation and [json.loads(text) for text in observation]
    except json.JSONDecodeError as cause:
        raise ValueError(f"--observation takes JSON, such as 12 or [0.1, 0], got {cause.doc!r}") from None
    target = device and vq.Device(device)
    agent = saved.agent

    from tfq_vqdqn.exports.export import MAX_STATES

    if not observations and not 0 < agent.layout.state_count <= MAX_STATES:
        with saved.env_maker()() as task, Normalisers(task).frozen_at(agent.statistics):
            observations = [task.reset(seed=saved.seed)[0]]
    out = out or saved.beside(f"qasm{qasm}{f'-{target.name}' if target else ''}")
    readout = vq.export(agent, out, qasm, observations or None, target)
    print(f"Wrote {len(list(out.glob('*.qasm')))} OpenQASM {qasm} file(s) and {readout}")


@app.command()
def study(
    source: Annotated[str, Argument(help=_SOURCE_HELP)],
    out: Annotated[Path, Option(help="The study's folder. Running again does only what is missing.")],
    seeds: Seeds = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    assignments: Assignments = None,
) -> None:
    """Run every variant of a study on many seeds."""
    from tfq_vqdqn.studies.study import study as run_study

    done = run_study(source, out, seeds, workers, scheduler, _overrides(assignments))
    print(f"{done.finished} runs finished, {done.failed} failed, {done.reused} were already there.")
    print("Next:", _command("report", str(out)))
    if done.failed:
        failures = done.results.query("status == 'failed'")
        raise ValueError(f"the first failure, in {out / failures['folder'].iloc[0]}: {failures['error'].iloc[0]}")


@app.command()
def report(folder: Annotated[Path, Argument(help="A study's or a run's folder.", metavar="DIR")]) -> None:
    """Write a study's tables, figures and HTML page into DIR/report."""
    from tfq_vqdqn.reports.study_report import SUMMARY_HEADINGS, write_report
    from tfq_vqdqn.reports.summaries import summary
    from tfq_vqdqn.reports.tables import readable
    from tfq_vqdqn.studies.results import read_results

    results = read_results(folder)
    page = write_report(results)
    shown = ("variant", "parameters", "seeds", "solved", "return", "steps_to_solve")
    table = readable(summary(results), {column: SUMMARY_HEADINGS[column] for column in shown})
    print_table(table.columns, table.to_numpy())
    print(f"Wrote {page}")


@app.command()
def reproduce(
    out: Annotated[Path, Option(help="The study's folder.")],
    quick: Annotated[bool, Option("--quick", help="Only check that everything runs.")] = False,
    seeds: Seeds = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Run the paper's experiments over 20 seeds, beside the tuned settings and the classical methods."""
    from tfq_vqdqn.reports.reproduction import reproduce as run_reproduction

    verdicts, page, failed = run_reproduction(out, seeds, quick, workers=workers, scheduler=scheduler)
    print_table(verdicts.columns, verdicts.to_numpy())
    print(f"Wrote {page}")
    if failed:
        raise ValueError(f"{failed} runs failed; the page lists them")


@app.command()
def presets(name: Annotated[str | None, Argument(help="Print this preset as TOML.")] = None) -> None:
    """List the presets, or print one."""
    import tomli_w

    from tfq_vqdqn.configs.sources import preset, preset_names

    if name:
        print(tomli_w.dumps(preset(name)), end="")
    else:
        print_table(["preset", "description"], [(name, preset(name)["description"]) for name in preset_names()])


@app.command()
def devices() -> None:
    """List the devices whose noise can be simulated."""
    from tfq_vqdqn.devices.snapshots import snapshot, snapshot_classes

    rows = [("ideal", "any"), ("uniform", "any"), *((name, snapshot(name).num_qubits) for name in snapshot_classes())]
    print_table(["device", "qubits"], rows)


def _command(*words: str) -> str:
    """As the user's shell takes it."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(["vqdqn", *words])


def _env_flags(names: list[str]) -> list[str]:
    return [part for name in names for part in ("--env", name)]


def _overrides(assignments: list[str] | None) -> dict[str, Any]:
    from tfq_vqdqn.configs.sources import parse_assignment

    return {key: value for text in assignments or [] for key, value in parse_assignment(text).items()}


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # on Windows, a pipe is not UTF-8
    sys.path.append(os.getcwd())  # for environments named as module:Class
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    warnings.formatwarning = lambda message, *_, **__: f"Note: {message}\n"
    try:
        app()
    except NeedsUserCode as error:
        command = _command(*sys.argv[1:], *_env_flags(error.names))
        sys.exit(f"Error: {error.reason}. If you trust it, run:\n  {command}")
    except (ValueError, OSError) as error:
        if place_in_user_code(error):
            raise
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
