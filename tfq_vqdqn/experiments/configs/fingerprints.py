"""A config's fingerprint, by which studies and searches find the runs that they have already made."""

import json
from typing import Any

from tfq_vqdqn.experiments.configs.code_identity import short_digest
from tfq_vqdqn.experiments.configs.tables import Table

# Keys that the first format lacked, with their defaults. At these values they are left out, so that stored runs keep
# their fingerprints. A new key needs an entry here, unless its default is None.
_LATER_DEFAULTS = {
    "simulator": "aer",
    "reupload": True,
    "frozen": False,
    "output_factor": 1.0,
    "masks": True,
    "same_episodes": False,
    "wrappers": [],
    "steps": 0,
    "head": "linear",
    "cut_returns": False,
    "confirm_quickly": False,
    "gap": 0.0,
    "longest_run": 1,
    "scale_rewards": False,
    "decay_rates_to": 1.0,
}


def fingerprint(table: Table) -> str:
    return short_digest(json.dumps(_without_later_defaults(table), sort_keys=True).encode())


def _without_later_defaults(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_later_defaults(entry) for entry in value]
    if not isinstance(value, dict):
        return value
    kept = {key: entry for key, entry in value.items() if (key, entry) not in _LATER_DEFAULTS.items()}
    return {key: entry if key == "options" else _without_later_defaults(entry) for key, entry in kept.items()}
