"""Writing files so that a crash or a full disk never damages what was there."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

MODEL_FILE = "model.keras"
# It marks a folder as a stored run.
VERSIONS = "versions.json"
LOCK_NAME = ".lock"
_SCRATCH_PREFIX = ".partial-"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path to write a file or folder to. It takes the place of `path` only once it is whole."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            yield draft
            for file in draft.iterdir() if draft.is_dir() else [draft]:
                with file.open("r+b") as written:  # Windows syncs only what is open for writing
                    os.fsync(written.fileno())
            draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"could not write {path}: {error.strerror or error}") from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder, keeps other processes out of it, and clears what a killed one left half written."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK_NAME, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise ValueError(f"another process is working in {folder}: wait for it, or choose another folder") from None
    try:
        for leftover in list(folder.rglob(f"{_SCRATCH_PREFIX}*")):
            shutil.rmtree(leftover, ignore_errors=True)
        yield
    finally:
        lock.release()


def slug(text: str) -> str:
    """Any text as a readable part of a file name."""
    return re.sub("[^a-z0-9]+", "-", text.lower())[:40].strip("-") or "unnamed"


def is_empty(folder: Path, besides: Sequence[str] = ()) -> bool:
    """Whether the folder is missing, or holds nothing but this module's own files and those named."""
    entries = folder.iterdir() if folder.exists() else ()
    return all(entry.name in (LOCK_NAME, *besides) or entry.name.startswith(_SCRATCH_PREFIX) for entry in entries)
