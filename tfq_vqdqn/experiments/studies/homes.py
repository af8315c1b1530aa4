"""Where each variant's runs lie. Runs share a folder only if their config, code and libraries are the same."""

import json
import re
from pathlib import Path

from tfq_vqdqn.common.files import slug
from tfq_vqdqn.experiments.configs.code_identity import short_digest
from tfq_vqdqn.experiments.runs import folder
from tfq_vqdqn.experiments.studies.plan import Plan, Variant


def find_homes(runs: Path, plan: Plan) -> list[Path]:
    """A folder NAME-CONFIG-CODE-LIBRARIES for each variant, so a renamed one keeps its runs and a changed one does not.

    A study that is complete under other library versions stays as it is. One that needs a new run starts again.
    """
    current = _digest(folder.library_versions())
    homes = {_identity(path): path for path in sorted(runs.glob("*-*"))}
    for libraries in dict.fromkeys([current, *(identity[2] for identity in homes)]):
        found = [_find(homes, variant, libraries) for variant in plan.variants]
        if all(home and all(folder.is_finished(home / f"seed-{seed}") for seed in plan.seeds) for home in found):
            return [home for home in found if home]
    places = []
    for variant in plan.variants:
        identity = variant.config.fingerprint(), variant.code.digest, current
        new = runs / f"{slug(variant.name)}-{'-'.join(identity)}"
        places.append(_find(homes, variant, current) or homes.setdefault(identity, new))
    return places


def _find(homes: dict[tuple[str, ...], Path], variant: Variant, libraries: str) -> Path | None:
    config = variant.config.fingerprint()
    # Format 1 did not record the code, so its runs count only where none is the user's.
    unrecorded = None if variant.code.has_user_code else homes.get((config, "", libraries))
    return homes.get((config, variant.code.digest, libraries), unrecorded)


def _identity(home: Path) -> tuple[str, ...]:
    if recorded := re.search("-([0-9a-f]{12})-([0-9a-f]{12})-([0-9a-f]{6})$", home.name):
        return recorded.groups()
    versions = {_digest(folder.read_versions(run)) for run in home.glob("seed-*") if folder.is_finished(run)}
    return home.name.rpartition("-")[2], "", "+".join(sorted(versions))


def _digest(versions: dict[str, str]) -> str:
    return short_digest(json.dumps(versions, sort_keys=True).encode())[:6]
