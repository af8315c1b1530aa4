"""What several commands take, and how to write a command for the user to run next."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

SOURCE_HELP = "A preset, an environment id (CartPole-v1, or module:Class) or a .toml file."
RunFolder = Annotated[Path, Argument(help="A run folder, or a saved agent.", metavar="DIR")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a config key. Repeatable.")]
OwnCode = Annotated[
    list[str] | None,
    Option(
        "--env",
        "--code",
        metavar="MODULE:NAME",
        help="Your environment, model or algorithm. A stored run imports only what you name here. Repeatable.",
    ),
]
Seeds = Annotated[int | None, Option(min=1, help="How many seeds.")]
Workers = Annotated[int | None, Option(min=1, help="Local processes; by default one for each core.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")]


def command(*words: str) -> str:
    """A `vqdqn` command line, quoted for the user's shell."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(["vqdqn", *words])


def code_flags(names: list[str], algorithm: str) -> list[str]:
    """The two flags do the same. Each name gets the one that reads better."""
    return [word for name in names for word in ("--code" if name == algorithm else "--env", name)]


def overrides(assignments: list[str] | None) -> dict[str, Any]:
    from tfq_vqdqn.experiments.configs.sources import parse_assignment

    return {key: value for text in assignments or [] for key, value in parse_assignment(text).items()}
