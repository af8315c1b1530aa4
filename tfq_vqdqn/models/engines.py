"""The two engines, and which of them this machine has. Loads without TensorFlow."""

from functools import cache
from importlib.util import find_spec
from typing import Literal

Engine = Literal["tfq", "fused"]


@cache
def has_tfq() -> bool:
    return find_spec("tensorflow_quantum") is not None


def default_engine() -> Engine:
    return "tfq" if has_tfq() else "fused"


def check_engine(engine: str | None) -> None:
    if engine == "tfq" and not has_tfq():
        raise ValueError(
            'engine="tfq" cannot run here, because TensorFlow Quantum is not installed: it has wheels only for '
            'Linux x86-64 and Python up to 3.12, so use engine="fused".'
        )
