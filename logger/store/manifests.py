"""Run folders, reading and replacing `run.json`, and the lock that its one writer holds."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from simlog.logger.fs.atomic import replacing
from simlog.logger.fs.locks import try_lock
from simlog.logger.fs.swap import PREVIOUS, await_swap
from simlog.schemas.errors import DamagedRunError, SimlogError, UsageError
from simlog.schemas.mapping import Mapping
from simlog.schemas.run import RUN_FORMAT, RunHeader, RunManifest
from simlog.schemas.stored import parse_stored

if TYPE_CHECKING:
    from filelock import BaseFileLock

MANIFEST = "run.json"
RUN_ID = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
LOCK = ".lock"
RUN_FILES = r"run\.json|\.lock|\d+\.journal|streams/[^/]+/\d+\.parquet|cache/.*"
"""Any other file in a run's folder is the user's."""
STAGING = ".staging"
"""In a logs folder, the parent of the scratch folders of imports and sweeps."""
TRASH = ".trash"
_RUN_CONTENTS = (MANIFEST, "streams", "000000.journal")
RESTORE = "Restore it from a copy, or delete the run's folder and import or drive it again."


def run_folder(logs: str | Path, run_id: str) -> Path:
    if not re.fullmatch(RUN_ID, run_id):
        raise UsageError(f'"{run_id}" cannot be a run id.', "Use letters, digits, - and _.")
    return Path(logs) / run_id


def is_run(folder: str | Path) -> bool:
    """Whether a folder is a run, even one that has lost its `run.json` or cannot be listed."""
    name = os.path.basename(folder)  # noqa: PTH119
    if name.startswith("."):
        return False
    for content in _RUN_CONTENTS:
        try:
            os.stat(f"{folder}/{content}")  # noqa: PTH116
        except PermissionError:
            return bool(re.fullmatch(RUN_ID, name))  # Not a disk's lost+found.
        except OSError:
            continue
        return True
    return False


def entries(logs: str | Path) -> list[str]:
    return sorted(names_in(logs))


def names_in(logs: str | Path) -> set[str]:
    """The names in a logs folder, with any run put back whose replacement was killed."""
    try:
        names = set(os.listdir(logs))  # noqa: PTH208
    except FileNotFoundError:
        return set()
    except OSError as error:
        raise SimlogError(f"{logs}: {error.strerror}.", "Name a folder of runs.") from None
    for name in [name for name in names if name[0] == "." and name.endswith(PREVIOUS)]:
        target = Path(logs, name[1:].removesuffix(PREVIOUS))
        with suppress(OSError):
            if (Path(logs, name) / MANIFEST).exists():
                await_swap(target, RUN_FILES)
                names.add(target.name)
    return names


def read_manifest(folder: Path, mappings: dict[bytes, Mapping] | None = None) -> RunManifest:
    """Manifests that are read with the same `mappings` share those that are equal."""
    path = folder / MANIFEST
    manifest = parse_stored(RunManifest, path, RUN_FORMAT, DamagedRunError, RESTORE, mappings)
    manifest.id = folder.name  # A folder that its user copied or renamed stays a run of its own.
    return manifest


def read_header(folder: Path) -> RunHeader:
    """Quicker than `read_manifest`, since it validates no mapping."""
    header = parse_stored(RunHeader, folder / MANIFEST, RUN_FORMAT, DamagedRunError, RESTORE)
    header.id = folder.name
    return header


def encode_manifest(manifest: RunManifest) -> bytes:
    for info in manifest.streams.values():
        if info.losses is not None:
            info.lost = info.losses.total
    return manifest.model_dump_json(indent=1, by_alias=True).encode() + b"\n"


def write_manifest(folder: Path, manifest: RunManifest) -> None:
    with replacing(folder / MANIFEST) as temporary:
        temporary.write_bytes(encode_manifest(manifest))


def lock_run(folder: Path, wait_s: float = 0) -> "BaseFileLock | None":
    return try_lock(folder / LOCK, wait_s)
