"""The file that says which search a folder belongs to."""

import json
from pathlib import Path
from typing import Any

from tfq_vqdqn.common.files import is_empty, write_text
from tfq_vqdqn.experiments.configs.code_identity import short_digest
from tfq_vqdqn.experiments.configs.schema import Config
from tfq_vqdqn.experiments.runs import folder
from tfq_vqdqn.experiments.studies import study
from tfq_vqdqn.experiments.studies.plan import value_text
from tfq_vqdqn.experiments.tuning.space import SearchOptions, Space

MANIFEST, SCORES, FINAL = "search.json", "scores", "final"
STARTING_CONFIG = "starting config"
_LEAST_WINDOW = 8


def search_identity(start: Config, space: Space, options: SearchOptions, seed: int) -> dict[str, Any]:
    """All that must stay the same in a folder. The numbers of trials and seeds may change."""
    ranges = {
        key: [repr(dimension.distribution), list(map(value_text, dimension.choices or []))]
        for key, dimension in space.items()
    }
    table = json.dumps([ranges, options.max_parameters, options.sampled], sort_keys=True)
    return {STARTING_CONFIG: start.fingerprint(), "[search] table": short_digest(table.encode()), "seed": seed}


def check_holds_a_search(out: Path) -> None:
    if not is_empty(out) and not (out / MANIFEST).exists():
        raise ValueError(f"{out} holds other files than a search: choose another folder")


def claim_folder(out: Path, identity: dict[str, Any], workers: int) -> int:
    """Returns the search's window, which is how many trials are open at once. The caller holds the folder's lock."""
    stored = folder.read_json(out / MANIFEST) if (out / MANIFEST).exists() else {}
    if not is_empty(out / SCORES):  # else the earlier search got nowhere, and there is nothing to lose
        earlier = stored.get("identity") or _identity_from_final_study(out / FINAL)
        if changed := [name for name in earlier if earlier[name] != identity.get(name)]:
            raise ValueError(
                f"{out} holds a search with another {' and '.join(changed)}, and searches are never overwritten: "
                "choose another folder"
            )
    window: int = stored.get("window", max(_LEAST_WINDOW, 2 * workers))
    write_text(out / MANIFEST, folder.as_json({"window": window, "identity": identity}))
    return window


def _identity_from_final_study(final: Path) -> dict[str, Any]:
    """Format 2 stored no identity, but a search that ended has its starting config there."""
    if not (final / study.MANIFEST).exists():
        return {}
    start = folder.read_json(final / study.MANIFEST)["variants"][0]["config"]
    return {STARTING_CONFIG: Config(**start).fingerprint()}
