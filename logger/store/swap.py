"""Putting a new folder in the place of an old one, so that one of them is always whole.

The old one waits under a hidden name. After a kill it is put back, or else the swap is completed.
"""

import re
from contextlib import AbstractContextManager
from pathlib import Path

from simlog.logger.store.atomic import rename, sync_folder
from simlog.logger.store.locks import TEMPORARY_NAME, passing_lock, temporary_name

PREVIOUS = ".previous"


def swap_lock(target: Path, wait_s: float) -> AbstractContextManager[bool]:
    """Hold this around `swap` and `finish_swap`."""
    return passing_lock(target.with_name(f".{target.name}.lock"), wait_s)


def swap(built: Path, target: Path, ours: str) -> None:
    """Make `built` the `target`. Old files whose paths `ours` does not match move over."""
    finish_swap(target, ours)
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
    for path in sorted(previous.rglob("*")):
        inside = path.relative_to(previous)
        own = re.fullmatch(f"{ours}|{TEMPORARY_NAME}", inside.as_posix())
        if not own and (path.is_symlink() or not path.is_dir()):
            (target / inside).parent.mkdir(parents=True, exist_ok=True)
            rename(path, target / inside)
    with temporary_name(target.parent) as gone:  # Half deleted, it must never be put back.
        rename(previous, gone)


def await_swap(target: Path, ours: str) -> None:
    """For a reader: wait for a swap under way, or finish one that was killed."""
    if _previous(target).exists():
        with swap_lock(target, wait_s=10) as free:
            if free:
                finish_swap(target, ours)


def _previous(target: Path) -> Path:
    return target.with_name(f".{target.name}{PREVIOUS}")
