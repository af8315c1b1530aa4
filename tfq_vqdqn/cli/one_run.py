"""Train one agent, and do things with it."""

import itertools
import json
import sys
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option

from tfq_vqdqn.cli.arguments import (
    SOURCE_HELP,
    Assignments,
    OwnCode,
    RunFolder,
    code_flags,
    command,
    overrides,
)
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.configs.stored import code_names
from tfq_vqdqn.reporting.reports.terminal import print_evaluations

# From this many steps, or a tenth as many episodes, the fused engine's first compilation pays for itself.
_SLOW_STEPS = 1000


def train(
    source: Annotated[str | None, Argument(help=f"{SOURCE_HELP} Optional with --resume.")] = None,
    seed: Annotated[int | None, Option(help="Default 0.")] = None,
    engine: Annotated[str | None, Option(help="tfq (the default where it is installed), fused, or auto.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Short for --set train.steps=N.")] = None,
    out: Annotated[Path | None, Option(help="The run folder; by default runs/NAME-seed-N.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with an interrupted run.")] = False,
    env: OwnCode = None,
    assignments: Assignments = None,
) -> None:
    """Train one agent into a run folder."""
    from tfq_vqdqn.common.files import slug
    from tfq_vqdqn.experiments.runs.folder import CONFIG, is_stored_config, read_config
    from tfq_vqdqn.experiments.runs.run import load_source, train_config
    from tfq_vqdqn.experiments.runs.verdict import beats_random, result_lines

    if source is None and not (resume and out):
        raise ValueError("name a preset, an environment or a .toml file; `vqdqn presets` lists the presets")
    given = {"seed": seed, "engine": engine, "train.steps": steps}
    flags = {key: value for key, value in given.items() if value is not None}
    if source is None:
        read_config(Path(str(out)))  # says what is wrong if this is no run folder
    config = load_source(source or Path(str(out), CONFIG), env or [], overrides(assignments), flags)
    out = out or Path("runs", f"{slug(str(source).removesuffix('.toml'))}-seed-{config.seed}")

    own = code_flags([name for name in code_names(config.to_table()) if ":" in name], config.agent.kind)

    try:
        run = train_config(config, out, resume, on_start=_suggest_fused_engine)
    except (KeyboardInterrupt, SystemExit):
        if (out / CONFIG).exists():
            print(
                "Stopped. Go on with:",
                command("train", "--resume", "--out", str(out), *own),
                file=sys.stderr,
            )
        raise
    print("Saved in", out)
    print(*result_lines(run.result, run.config), sep="\n", end="")
    if beats_random(run.result):
        print()
    else:
        words = [source or str(out / CONFIG), *(part for text in assignments or [] for part in ("--set", text))]
        if steps:
            words += ["--set", f"train.steps={steps}"]
        if is_stored_config(words[0]):
            words += own
        print(" To search for better settings:", command("tune", *words, "--out", f"{out}-search"))


def _suggest_fused_engine(config: Config) -> None:
    from tfq_vqdqn.experiments.configs.checking import checked

    steps = config.train.steps or 10 * (config.train.episodes or 0)
    is_slow = config.engine == "tfq" and config.has_network and steps >= _SLOW_STEPS
    if is_slow and checked(config.replace(engine="auto")).engine == "auto":
        print("Tip: --engine fused trains this model tens to hundreds of times faster.", file=sys.stderr)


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
    """Play a run's agent greedily, without noise and on each device.

    It plays where the final test did: on the config's test.env, if there is one. With a device it draws noise.png.
    """
    from tfq_vqdqn.experiments.runs.saved import SavedRun

    saved = SavedRun(run, env or [])
    make_env, seed = saved.env_maker(), saved.seed if seed is None else seed
    rates: dict[str, Any] = {"depolarizing": depolarizing, "readout": readout}
    names = [name for entry in device or [] for name in entry.lower().split(",")]
    if (depolarizing or readout) and "uniform" not in names:
        names.append("uniform")
    if not names and (scale != 1 or mitigate):
        raise ValueError("--scale and --mitigate need a --device")
    if shots and not names:
        names = ["ideal"]

    from tfq_vqdqn.quantum.devices.device import Device
    from tfq_vqdqn.quantum.devices.options import DeviceOptions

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
        for name, count in itertools.product(names, shots or [1024])
    ]

    agent = saved.agent
    if saved.has_test_env:
        print("Playing on the run's test.env.", file=sys.stderr)
    noiseless, *noisy = (
        agent.evaluate(make_env, episodes, chosen, seed, table=table).to_dict() for chosen in [None, *devices]
    )
    if as_json:
        print(json.dumps({**(noisy or [noiseless])[0], "noiseless": noiseless, "devices": noisy}, indent=1))
    else:
        print_evaluations(noiseless, noisy, states)
    if noisy:
        from tfq_vqdqn.reporting.pictures.noise import noise_picture

        noise_picture(noiseless, noisy).write(saved.beside("noise.png"))
        print(f"Drew {saved.beside('noise.png')}", file=sys.stderr)


def play(
    run: RunFolder,
    episodes: Annotated[int, Option(min=1)] = 1,
    record: Annotated[Path | None, Option(metavar="FILE.gif", help="Record it, in place of showing it.")] = None,
    seed: Annotated[int | None, Option(min=0, help="Seeds the episodes; by default the run's seed.")] = None,
    env: OwnCode = None,
) -> None:
    """Show a run's agent playing greedily, as its environment renders that."""
    from tfq_vqdqn.experiments.runs.saved import SavedRun
    from tfq_vqdqn.reporting.pictures import playback

    if record and record.suffix.lower() != ".gif":
        raise ValueError(f"--record writes a GIF, so its name must end in .gif, got {record}")
    saved = SavedRun(run, env or [])
    maker, seed = saved.env_maker(), saved.seed if seed is None else seed
    if not record:
        print(playback.show(saved.agent, maker, episodes, seed))
        return
    print(played := playback.record(saved.agent, maker, episodes, seed, record))
    whole = sum(played.lengths) + episodes <= playback.MAX_FRAMES
    print(f"Recorded {'it' if whole else f'the first {playback.MAX_FRAMES:,} frames'} in {record}")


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
    from tfq_vqdqn.experiments.runs.saved import SavedRun
    from tfq_vqdqn.rl.envs.normalisers import Normalisers

    saved = SavedRun(run, env or [])
    try:
        observations = observation and [json.loads(text) for text in observation]
    except json.JSONDecodeError as cause:
        raise ValueError(f"--observation takes JSON, such as 12 or [0.1, 0], got {cause.doc!r}") from None
    target = vq.Device(device) if device else None
    agent = saved.agent

    from tfq_vqdqn.experiments.exports.export import MAX_STATES

    if not observations and not 0 < agent.layout.state_count <= MAX_STATES:
        with saved.env_maker()() as task, Normalisers(task).frozen_at(agent.statistics):
            observations = [task.reset(seed=saved.seed)[0]]
    out = out or saved.beside(f"qasm{qasm}{f'-{target.name}' if target else ''}")
    readout = vq.export(agent, out, qasm, observations or None, target)
    print(f"Wrote {len(list(out.glob('*.qasm')))} OpenQASM {qasm} file(s) and {readout}")
