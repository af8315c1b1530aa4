"""Keeps compiled kernels on disk. This is the one place that uses the private names of Numba's cache.

Numba numbers its files in an index that processes update without a lock, so two of them can leave one kernel's code
under another's name. Here a file is named after what it holds, and there is no index.
"""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile


@cache
def source_digest() -> str:
    """Numba would miss edits to a kernel's callees in other files."""
    here = Path(__file__).parent
    sources = ((path, path.read_bytes()) for path in sorted(here.parents[1].rglob("*.py")))
    kernels = [source for path, source in sources if path.parent == here or b"simulator.native import" in source]
    return _digest(b"".join(kernels) + numba.__version__.encode())


def keep_on_disk(dispatcher: Any) -> None:
    with suppress(RuntimeError):  # neither the package's folder nor the user's cache is writable
        kept = FunctionCache(dispatcher.py_func)
        kept._cache_file = _NamedFiles(kept.cache_path, kept._impl.filename_base)
        dispatcher._cache = kept


class _NamedFiles(IndexDataCacheFile):
    def __init__(self, folder: str, kernel: str) -> None:
        super().__init__(folder, kernel, None)
        self._folder, self._kernel = Path(folder), kernel

    def load(self, key: Any) -> Any:
        try:
            return self._load_data(self._name(key))
        except Exception:  # missing, or cut short by a power failure: it is compiled again
            return None

    def save(self, key: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk only costs the next process time
            self._save_data(self._name(key), data)
            for path in self._folder.glob(f"{self._kernel}.*.nbc"):
                if source_digest() not in path.name:
                    path.unlink()

    def _name(self, key: Any) -> str:
        return f"{self._kernel}.{source_digest()}.{_digest(repr(key).encode())}.nbc"


def _digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()
