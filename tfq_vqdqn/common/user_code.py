"""Tells the user's own code from that of libraries, so that an error there keeps its place."""

import sys
import sysconfig
import traceback
from pathlib import Path

import gymnasium as gym

_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_LIBRARIES = ("tfq_vqdqn", "gymnasium")


def is_library(module: str) -> bool:
    """Whether a run's recorded versions stand for this module's code."""
    top = module.partition(".")[0]
    return top in _LIBRARIES or (top in sys.stdlib_module_names and top != "__main__")


def is_installed(path: str) -> bool:
    return not _PACKAGE_FOLDERS.isdisjoint(Path(path).parts) or path.startswith(sysconfig.get_path("stdlib"))


def place_in_user_code(error: BaseException, inside: bool = False) -> str | None:
    """The file and line from which the user's code raised this, after the package had called that code.

    `inside` says that the package made the first call in the traceback.
    """
    place = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        module, path = frame.f_globals.get("__name__", ""), frame.f_code.co_filename
        if getattr(frame.f_globals.get("__spec__"), "name", module).startswith("tfq_vqdqn."):
            inside = True
        elif inside and not is_library(module) and not path.startswith("<frozen"):
            own = isinstance(frame.f_locals.get("self"), gym.Env) or not (is_installed(path) or path == "<string>")
            place = f"{path}, line {line}" if own and not path.endswith(".pyx") else place
    return place


def with_place(error: BaseException) -> str:
    """The error's message, with its kind and place if the user's code raised it."""
    place = place_in_user_code(error)
    return f"{type(error).__name__}: {error} ({place})" if place else str(error)
