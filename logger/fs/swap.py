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


def swap(built: Path, target: Path, owned: str) -> None:
    """Make `built` the `target`. `owned` matches simlog's paths; the user's files move over."""
    finish_swap(target, owned)
    for relative in _user_files(target, owned):
        with suppress(OSError):  # Where links are possible, such a file never disappears.
            (built / relative).parent.mkdir(parents=True, exist_ok=True)
            if not (target / relative).is_symlink():
                (built / relative).hardlink_to(target / relative)
    try:
        if target.exists():
            rename(target, _previous(target))
        rename(built, target)
        sync_folder(target.parent)
    finally:
        finish_swap(target, owned)


def finish_swap(target: Path, owned: str) -> None:
    """Undo or complete a swap that was cut short, if there is one."""
    previous = _previous(target)
    if not previous.exists():
        return
    if not target.exists():
        rename(previous, target)
        return
    for relative in _user_files(previous, owned):
        old, new = previous / relative, target / relative
        # A link that stood for one of our folders gives way. What it points to is left alone.
        if (old.is_symlink() and new.is_dir()) or (
            new.exists() and samestat(old.lstat(), new.lstat())
        ):
            continue
        new.parent.mkdir(parents=True, exist_ok=True)
        rename(old, new)
    with temporary_name(target.parent) as gone:  # Half deleted, it must never be put back.
        rename(previous, gone)


def await_swap(target: Path, owned: str) -> None:
    """For a reader: wait for a swap under way, or finish one that was killed."""
    if _previous(target).exists():
        with name_lock(target, wait_s=10) as free:
            if free:
                finish_swap(target, owned)


def _user_files(folder: Path, owned: str) -> list[Path]:
    files = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    relative = sorted(path.relative_to(folder) for path in files)
    return [
        path for path in relative if not re.fullmatch(f"{owned}|{TEMPORARY_NAME}", path.as_posix())
    ]


def _previous(target: Path) -> Path:
    return target.with_name(f".{target.name}{PREVIOUS}")
