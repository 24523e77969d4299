"""Reading and replacing `run.json`, and the lock that its one writer holds."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from simlog.logger.store.atomic import replacing
from simlog.schemas.errors import DamagedRunError, UsageError
from simlog.schemas.run import RUN_FORMAT, RunManifest
from simlog.schemas.stored import parse_stored

if TYPE_CHECKING:
    from filelock import BaseFileLock

MANIFEST = "run.json"
RESTORE = "Restore it from a copy, or delete the run's folder and import it again."


def run_folder(logs: str | Path, run_id: str) -> Path:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", run_id):
        raise UsageError(f'"{run_id}" cannot be a run id.', "Use letters, digits, - and _.")
    return Path(logs) / run_id


def read_manifest(folder: Path) -> RunManifest:
    manifest = parse_stored(RunManifest, folder / MANIFEST, RUN_FORMAT, DamagedRunError, RESTORE)
    manifest.id = folder.name  # A folder that its user copied or renamed stays a run of its own.
    return manifest


def encode_manifest(manifest: RunManifest) -> bytes:
    for info in manifest.streams.values():
        if info.losses is not None:
            info.lost = info.losses.total
    return manifest.model_dump_json(indent=1, by_alias=True).encode() + b"\n"


def write_manifest(folder: Path, manifest: RunManifest) -> None:
    with replacing(folder / MANIFEST) as temporary:
        temporary.write_bytes(encode_manifest(manifest))


def try_lock(path: Path, wait_s: float = 0) -> "BaseFileLock | None":
    """Take an OS lock, which a dead process gives up. None if another holds it."""
    from filelock import FileLock, Timeout

    lock = FileLock(path, timeout=wait_s, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        return None
    return lock


def lock_run(folder: Path, wait_s: float = 0) -> "BaseFileLock | None":
    return try_lock(folder / ".lock", wait_s)
