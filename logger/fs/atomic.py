"""Writes that are whole or absent, whenever the process or the power stops."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from simlog.logger.fs.locks import temporary_name
from simlog.logger.fs.urls import refuse_url
from simlog.schemas.errors import DiskError, SimlogError

_WINDOWS_PATH = 247  # For a folder, which must leave room for a short name.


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
    with temporary_name(path.parent) as temporary:
        yield temporary
        sync_file(temporary)
        rename(temporary, path)
    sync_folder(path.parent)


@contextmanager
def disk_errors(place: Path, kept: str = "") -> Iterator[None]:
    """Turn the system's refusal of a write into a DiskError. `kept` says what is safe."""
    refuse_url(place)
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        failed = Path(error.filename if isinstance(error.filename, str) else place)
        if error.errno in (errno.EEXIST, errno.ENOTDIR):
            files = filter(os.path.isfile, (failed, *failed.parents))
            cause = next((f"{file.name} is a file, and not a folder" for file in files), cause)
        raise DiskError(
            f"{place}: cannot write: {cause}.", f"{kept} {_remedy(error)}".strip()
        ) from error


@contextmanager
def read_errors(path: Path, kind: type[SimlogError], remedy: str) -> Iterator[None]:
    """Name a stored file that is missing or cannot be read."""
    import pyarrow as pa

    try:
        yield
    except FileNotFoundError:
        raise kind(f"{path}: the file is missing.", remedy) from None
    except (OSError, ValueError, KeyError, pa.ArrowException) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise kind(f"{path}: cannot be read: {cause}.", remedy) from None


def _remedy(error: OSError) -> str:
    path = str(error.filename or "")
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "Free some space, or choose another disk."
    if os.name == "nt" and isinstance(error, PermissionError):
        return f"Close any program that has {path or 'it'} open, and check your rights."
    if os.name == "nt" and (length := len(str(Path(path).absolute()))) > _WINDOWS_PATH:
        return f"A path has {length} characters, and Windows allows 259. Choose a shorter folder."
    return "Choose a folder that you can write to."
