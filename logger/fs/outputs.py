"""The one rule for a path that a user names as output: without `force`, nothing there is lost.

A file is replaced only with `force`, unless its new bytes are the same. The owner of a folder, such
as a dataset or a model, tells `refuse_loss` what replacing that folder would lose.
"""

import filecmp
import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from simlog.logger.fs.atomic import disk_errors, rename, sync_file, sync_folder
from simlog.logger.fs.locks import TEMPORARY_NAME, scratch_folder
from simlog.schemas.errors import SimlogError


def refuse_loss(out: Path, loss: str | None, force: bool) -> None:
    """Raise unless `loss` is None or `force` is set. `loss` is a phrase that follows the path."""
    if loss and not force:
        raise SimlogError(
            f"{out} {loss}, so nothing was written.",
            "Move it, name another place in --out, or replace it with --force.",
        )


def refuse_foreign_folder(out: Path, kind: str, ignored: str = "") -> None:
    """For an `out` that is not a `kind`: it must be new or empty, with or without `force`."""
    names = os.listdir(out) if out.is_dir() else []  # noqa: PTH208
    if out.is_file() or not all(re.fullmatch(f"{ignored}|{TEMPORARY_NAME}", n) for n in names):
        raise SimlogError(f"{out} exists, and is not a {kind}.", "Name a new or empty folder.")


def holds_current_folder(out: Path) -> bool:
    """Such a folder cannot be swapped for a new one."""
    return Path.cwd().is_relative_to(out.resolve())


@contextmanager
def output_files(folder: Path, force: bool) -> Iterator[Path]:
    """Yield a hidden folder to write in. Its files then move to `folder`: all of them, or none."""
    with disk_errors(folder), scratch_folder(folder) as staging:
        yield staging
        _place(staging, folder, force)


@contextmanager
def output_file(path: Path, force: bool) -> Iterator[Path]:
    """Yield a hidden name to write to, which becomes `path`. Files written beside it move too."""
    _refuse_non_file(path)
    target = Path(os.path.realpath(path)) if path.is_symlink() else path
    with disk_errors(path), scratch_folder(target.parent) as staging:
        yield staging / target.name
        sync_file(staging / target.name)
        _place(staging, target.parent, force)


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write files by their paths below `folder`."""
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def _refuse_non_file(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise SimlogError(f"{path} exists, and is not a file.", "Move it, or name another place.")


def _place(staging: Path, folder: Path, force: bool) -> None:
    moves: list[tuple[Path, Path]] = []
    differing: list[tuple[Path, Path]] = []
    # Deepest first, so that a file appears after the folder of pictures that it names.
    for parent, _, names in os.walk(staging, topdown=False):
        for new in (Path(parent, name) for name in sorted(names)):
            target = folder / new.relative_to(staging)
            _refuse_non_file(target)
            if target.is_file() and filecmp.cmp(new, target, shallow=False):
                continue
            moves.append((new, target))
            if os.path.lexists(target):
                differing.append((new, target))
    if differing:
        loss = "exists with other content"
        if len(differing) > 1:
            loss += f" (one of {len(differing):,} such files)"
        refuse_loss(differing[0][1], loss, force)
    for new, target in differing:
        with suppress(OSError):  # A private file stays private. Some file systems have no modes.
            new.chmod(target.stat().st_mode | stat.S_IWUSR)
        sync_file(new)  # A power cut must leave the old file or the new one.
    for new, target in moves:
        target.parent.mkdir(parents=True, exist_ok=True)
        rename(new, target)
    sync_folder(folder)
