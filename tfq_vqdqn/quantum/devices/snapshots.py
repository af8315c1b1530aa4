"""The calibration snapshots of real devices that come with qiskit-ibm-runtime."""

import re
import warnings
from functools import cache, lru_cache
from typing import Any

from qiskit.providers import BackendV2
from qiskit_ibm_runtime import fake_provider

from tfq_vqdqn.common.settings import suggest


def short_name(name: str) -> str:
    """ "FakeValenciaV2", "ibmq_valencia" and "Valencia" are all "valencia"."""
    return re.sub(r"^(fake|ibmq?)|v2$", "", re.sub(r"[\s_-]", "", name.lower()))


@cache
def snapshot_classes() -> dict[str, Any]:
    classes = {name: value for name, value in vars(fake_provider).items() if isinstance(value, type)}
    # The fractional backend is an invented example, not a real device's calibration.
    names = [name for name, value in classes.items() if issubclass(value, BackendV2) and "Fractional" not in name]
    return {short_name(name): classes[name] for name in sorted(names)}


@lru_cache(maxsize=8)
def snapshot(name: str) -> BackendV2:
    classes = snapshot_classes()
    if name not in classes:
        raise ValueError(f"there is no device {name!r}; {suggest(name, [*classes, 'ideal', 'uniform'])}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some announce that their calibration is only typical
        return classes[name]()
