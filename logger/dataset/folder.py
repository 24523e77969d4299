"""Putting a new dataset in the place of an old one, so that one of them is always whole."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from simlog.logger.store.atomic import disk_errors, rename, sync_folder, sync_tree
from simlog.logger.store.scratch import scratch_folder
from simlog.schemas.errors import SimlogError

MANIFEST = "dataset.json"
CARD = "README.md"
_OURS = re.compile(
    r"dataset\.json|README\.md|contact-sheet\.jpg|overview\.png|"
    r"(train|validation|test)/part-\d+\.parquet|cache/.*"
)


def _previous(out: Path) -> Path:
    return out.with_name(f".{out.name}.previous")


def finish_swap(out: Path) -> None:
    """Undo or complete a swap that was killed. Files that a user put in the old folder move on."""
    previous = _previous(out)
    if not previous.exists():
        return
    if not out.exists():
        rename(previous, out)
        return
    for path in sorted(previous.rglob("*")):
        inside = path.relative_to(previous)
        if (path.is_symlink() or not path.is_dir()) and not _OURS.fullmatch(inside.as_posix()):
            (out / inside).parent.mkdir(parents=True, exist_ok=True)
            rename(path, out / inside)
    shutil.rmtree(previous)


def _is_dataset(folder: Path) -> bool:
    with suppress(OSError), (folder / MANIFEST).open("rb") as file:
        return b'"rate_hz"' in file.read(256)
    return False


@contextmanager
def replacing_dataset(out: Path) -> Iterator[tuple[Path, Path]]:
    """Yield a folder to build in, which becomes `out` on success, and one for scratch files."""
    target = out.resolve()
    if target == Path.cwd() or target in Path.cwd().parents:
        raise SimlogError(f"{out} holds the current folder.", "Name a folder of its own in --out.")
    work = target.with_name(f".{target.name}.building")
    with disk_errors(out, "Any earlier dataset there is unchanged."):
        finish_swap(target)
        if (
            target.exists()
            and not _is_dataset(target)
            and (target.is_file() or any(target.iterdir()))
        ):
            raise SimlogError(f"{out} exists, and is not a dataset.", "Name a new or empty folder.")
        try:
            with scratch_folder(work) as scratch:
                built = scratch / "dataset"
                built.mkdir()
                yield built, scratch
                sync_tree(built)
                if target.exists():
                    rename(target, _previous(target))
                try:
                    rename(built, target)
                    sync_folder(target.parent)
                finally:
                    finish_swap(target)
        finally:
            with suppress(OSError):
                work.rmdir()
