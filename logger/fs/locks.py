"""OS locks, which a process releases however it ends, and temporary names that they guard."""

import os
import re
import secrets
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

if TYPE_CHECKING:
    from filelock import BaseFileLock

TEMPORARY = ".tmp"
TEMPORARY_NAME = rf"(\.simlog-[0-9a-f]{{12}})(\.lock)?\{TEMPORARY}"
_PROBING = threading.Lock()


def try_lock(path: Path, wait_s: float = 0) -> "BaseFileLock | None":
    """Take the lock of a file, in a folder that exists. None if another holds it."""
    from filelock import FileLock, Timeout

    path.parent.stat()  # FileLock would make the folder again, if its user has just deleted it.
    lock = FileLock(path, timeout=wait_s, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        return None
    return lock


def is_locked(path: Path) -> bool:
    """Whether another holds the lock of a file. This takes it for a moment, and makes no file."""
    with _PROBING:  # Or one thread would take another's probe for a holder.
        if not path.exists():
            return False
        if lock := try_lock(path):
            lock.release()
        return lock is None


@contextmanager
def transient_lock(path: Path, wait_s: float = 0) -> Iterator[bool]:
    """Hold a lock, and delete its file afterwards. Yields whether it was free."""
    if (lock := try_lock(path, wait_s)) is None:
        yield False
        return
    try:
        yield True
    finally:
        with suppress(OSError):  # Windows refuses, and there `release` deletes it.
            path.unlink()
        lock.release()


def name_lock(target: Path, wait_s: float) -> AbstractContextManager[bool]:
    """A `transient_lock` on the name `target`. `clear_abandoned` knows its file."""
    digits = xxhash.xxh3_64_hexdigest(os.fsencode(target.name))[:12]
    return transient_lock(target.with_name(f".simlog-{digits}.lock{TEMPORARY}"), wait_s)


@contextmanager
def temporary_name(folder: Path) -> Iterator[Path]:
    """A hidden name for a file or folder, which is deleted after the block.

    If this process is killed, `clear_abandoned` deletes it, as does the next call for `folder`.
    """
    _clear_once_a_second(folder.absolute(), int(time.monotonic()))
    while True:  # Another process may be clearing, and take the new lock first.
        name = f".simlog-{secrets.token_hex(6)}"
        with _locked_name(folder, name) as path:
            if path is not None:
                yield path
                return


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A new folder below `parent`, under a `temporary_name`."""
    parent.mkdir(parents=True, exist_ok=True)
    with temporary_name(parent) as folder:
        folder.mkdir()
        yield folder


def clear_abandoned(folder: Path) -> None:
    """Delete what killed processes have left in a folder under temporary names."""
    with suppress(OSError):
        found = map(re.compile(TEMPORARY_NAME).fullmatch, os.listdir(folder))  # noqa: PTH208
        for name in {match[1] for match in found if match}:
            with suppress(OSError), _locked_name(folder, name):
                pass


@lru_cache(maxsize=64)
def _clear_once_a_second(folder: Path, second: int) -> None:
    """Writing many files into one folder must not list it for each."""
    clear_abandoned(folder)


@contextmanager
def _locked_name(folder: Path, name: str) -> Iterator[Path | None]:
    path = folder / f"{name}{TEMPORARY}"
    with transient_lock(folder / f"{name}.lock{TEMPORARY}") as free:
        try:
            yield path if free else None
        finally:
            with suppress(OSError):
                if free and path.is_dir():
                    shutil.rmtree(path, ignore_errors=True)
                elif free:
                    path.unlink()
