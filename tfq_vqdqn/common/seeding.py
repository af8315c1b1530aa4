"""Independent random streams from one seed."""

import hashlib
import secrets
from numbers import Integral


def resolve_seed(seed: int | None) -> int:
    """The seed itself, or a fresh one for None."""
    if seed is None:
        return secrets.randbits(31)
    if not isinstance(seed, Integral) or seed < 0:
        raise ValueError(f"seed must be a whole number of at least 0, got {seed!r}")
    return int(seed)


def derive_seed(seed: int, *purpose: object) -> int:
    """A 31-bit seed that is unrelated to those of neighbouring seeds and of other purposes."""
    digest = hashlib.blake2b(repr((seed, *purpose)).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little") >> 1
