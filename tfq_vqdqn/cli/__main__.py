"""The `vqdqn` command."""

import os
import signal
import sys
import warnings

import typer

from tfq_vqdqn.cli.arguments import code_flags, command
from tfq_vqdqn.cli.looking import analyze, devices, presets
from tfq_vqdqn.cli.many_runs import report, reproduce, study, tune
from tfq_vqdqn.cli.one_run import evaluate, export, play, train
from tfq_vqdqn.common.garbage import collect_garbage_less_often
from tfq_vqdqn.common.user_code import place_in_user_code
from tfq_vqdqn.experiments.configs.stored import NeedsUserCode

app = typer.Typer(
    help="Quantum deep Q-learning: train, evaluate under noise, export, and compare over many seeds.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for function in (train, evaluate, play, export, study, tune, report, reproduce, analyze, presets, devices):
    app.command()(function)


def main() -> None:
    collect_garbage_less_often()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # on Windows, a pipe is not UTF-8
    sys.path.append(os.getcwd())  # for the user's code, named as module:Class
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    warnings.formatwarning = lambda message, *_, **__: f"Note: {message}\n"
    try:
        app()
    except NeedsUserCode as error:
        again = command(*sys.argv[1:], *code_flags(error.names, error.algorithm))
        sys.exit(f"Error: {error.reason}. If you trust it, run:\n  {again}")
    except (ValueError, OSError) as error:
        if place_in_user_code(error):
            raise
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
