"""Writes that are whole or absent, whenever the process or the power stops."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from simlog.schemas.errors import DiskError

TEMPORARY = ".tmp"


def sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def sync_folder(path: Path) -> None:
    """Make the names in a folder durable. Windows does so by itself, and some mounts cannot."""
    with suppress(OSError):
        handle = os.open(path, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def sync_tree(folder: Path) -> None:
    for path in folder.rglob("*"):
        (sync_folder if path.is_dir() else sync_file)(path)
    sync_folder(folder)


def rename(source: Path, target: Path) -> None:
    """Windows refuses a rename while a reader or a virus scanner has either name open."""
    for _ in range(100 if os.name == "nt" else 0):
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(0.02)
    source.replace(target)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name to write to, which becomes `path` if the block succeeds."""
    temporary = path.with_name(f".{uuid.uuid4().hex[:12]}{TEMPORARY}")
    try:
        yield temporary
        sync_file(temporary)
        rename(temporary, path)
        sync_folder(path.parent)
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def disk_errors(place: Path, kept: str = "") -> Iterator[None]:
    """Turn the system's refusal of a write into a DiskError. `kept` says what is safe."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise DiskError(
            f"{place}: cannot write: {cause}.",
            f"{kept} Free some space, or choose a folder that you can write to.".strip(),
        ) from error
