"""Where each variant's runs lie. Runs share a folder only if their config, code, data and libraries are the same."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from tfq_vqdqn.common.files import slug, write_text
from tfq_vqdqn.experiments.configs.code_identity import short_digest
from tfq_vqdqn.experiments.runs import folder
from tfq_vqdqn.experiments.studies.plan import Plan, Variant

# In a folder from before data was part of the identity: the data that it has since been taken to stand for.
_ADOPTED = "adopted.json"


class _Identity(NamedTuple):
    """The three digests in a folder's name. `code` covers the data too."""

    config: str
    code: str
    libraries: str


def find_run_folders(runs: Path, plan: Plan) -> list[Path]:
    """A folder NAME-CONFIG-CODE-LIBRARIES for each variant, so a renamed one keeps its runs and a changed one does not.

    A study that is complete stays as it is, even if it was made with other library versions or did not record its
    data. One that needs a new run starts again.
    """
    libraries = _versions_digest(folder.library_versions())
    stored = {_identity_of(path): path for path in sorted(runs.glob("*-*"))}
    for versions in dict.fromkeys([libraries, *(identity.libraries for identity in stored)]):
        complete = [_complete_folder(stored, variant, versions, plan.seeds) for variant in plan.variants]
        if len(folders := [path for path in complete if path]) == len(complete):
            for path, variant in zip(folders, plan.variants, strict=True):
                if variant.data_digest and _identity_of(path).code != variant.code_and_data:
                    write_text(path / _ADOPTED, folder.as_json({"code": variant.code_and_data}))
            return folders
    folders = []
    for variant in plan.variants:
        identity = _Identity(variant.config.fingerprint(), variant.code_and_data, libraries)
        new = runs / f"{slug(variant.name)}-{'-'.join(identity)}"
        folders.append(_matching_folder(stored, variant, libraries) or stored.setdefault(identity, new))
    return folders


def _matching_folder(stored: dict[_Identity, Path], variant: Variant, libraries: str) -> Path | None:
    config = variant.config.fingerprint()
    # Format 1 did not record the code, so its runs count only where none is the user's.
    unrecorded = None if variant.code.has_user_code else stored.get(_Identity(config, "", libraries))
    return stored.get(_Identity(config, variant.code_and_data, libraries), unrecorded)


def _complete_folder(stored: dict[_Identity, Path], variant: Variant, libraries: str, seeds: range) -> Path | None:
    without_data = _Identity(variant.config.fingerprint(), variant.code.digest, libraries)
    path = _matching_folder(stored, variant, libraries) or stored.get(without_data)
    return path if path and all(folder.is_finished(path / f"seed-{seed}") for seed in seeds) else None


def _identity_of(path: Path) -> _Identity:
    if named := re.search("-([0-9a-f]{12})-([0-9a-f]{12})-([0-9a-f]{6})$", path.name):
        identity = _Identity(*named.groups())
    else:  # format 1 named only the config
        finished = filter(folder.is_finished, path.glob("seed-*"))
        versions = {_versions_digest(folder.read_versions(run)) for run in finished}
        identity = _Identity(path.name.rpartition("-")[2], "", "+".join(sorted(versions)))
    if (path / _ADOPTED).exists():
        return identity._replace(code=folder.read_json(path / _ADOPTED)["code"])
    return identity


def _versions_digest(versions: dict[str, str]) -> str:
    return short_digest(json.dumps(versions, sort_keys=True).encode())[:6]
