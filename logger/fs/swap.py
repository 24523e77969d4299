"""Putting a new folder in the place of an old one, so that one of them is always whole.

The old one waits under a hidden name. After a kill it is put back, or else the swap is completed.
Hold the target's `name_lock` around `swap` and `finish_swap`.
"""

import re
from contextlib import suppress
from os.path import samestat
from pathlib import Path

from simlog.logger.fs.atomic import rename, sync_folder
from simlog.logger.fs.locks import TEMPORARY_NAME, name_lock, temporary_name

PREVIOUS = ".previous"


def swap(built: Path, target: Path, ours: str) -> None:
    """Make `built` the `target`. Old files whose paths `ours` does not match move over."""
    finish_swap(target, ours)
    for inside in _theirs(target, ours):
        with suppress(OSError):  # Where links are possible, such a file is never out of sight.
            (built / inside).parent.mkdir(parents=True, exist_ok=True)
            if not (target / inside).is_symlink():
                (built / inside).hardlink_to(target / inside)
    try:
        if target.exists():
            rename(target, _previous(target))
        rename(built, target)
        sync_folder(target.parent)
    finally:
        finish_swap(target, ours)


def finish_swap(target: Path, ours: str) -> None:
    """Undo or complete a swap that was cut short, if there is one."""
    previous = _previous(target)
    if not previous.exists():
        return
    if not target.exists():
        rename(previous, target)
        return
    for inside in _theirs(previous, ours):
        old, new = previous / inside, target / inside
        # A link that stood for one of our folders gives way. What it points to is left alone.
        if (old.is_symlink() and new.is_dir()) or (
            new.exists() and samestat(old.lstat(), new.lstat())
        ):
            continue
        new.parent.mkdir(parents=True, exist_ok=True)
        rename(old, new)
    with temporary_name(target.parent) as gone:  # Half deleted, it must never be put back.
        rename(previous, gone)


def await_swap(target: Path, ours: str) -> None:
    """For a reader: wait for a swap under way, or finish one that was killed."""
    if _previous(target).exists():
        with name_lock(target, wait_s=10) as free:
            if free:
                finish_swap(target, ours)


def _theirs(folder: Path, ours: str) -> list[Path]:
    files = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    inside = sorted(path.relative_to(folder) for path in files)
    return [one for one in inside if not re.fullmatch(f"{ours}|{TEMPORARY_NAME}", one.as_posix())]


def _previous(target: Path) -> Path:
    return target.with_name(f".{target.name}{PREVIOUS}")
