"""Removing runs so that they can come back, and deleting them for good.

A removal renames each run's folder into `.trash/NUMBER/` in its logs folder, so a run is whole,
in one place or the other, whenever the command is killed.
"""

import fnmatch
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from simlog.logger.fs.atomic import disk_errors, rename, sync_folder
from simlog.logger.fs.locks import clear_abandoned, name_lock, temporary_name
from simlog.logger.runs.catalog import (
    RunFinder,
    named_header,
    run_ids,
    run_name,
    trash_folders,
)
from simlog.logger.runs.current import superseded
from simlog.logger.runs.dataset_users import datasets_using
from simlog.logger.runs.run import Run
from simlog.logger.runs.selecting import Runs, Where, as_list, locate_runs
from simlog.logger.store.manifests import TRASH, lock_run, read_manifest
from simlog.schemas.errors import (
    DamagedRunError,
    RemovedRunError,
    RunBusyError,
    SimlogError,
    UsageError,
    suggest,
)
from simlog.schemas.names import name_key
from simlog.schemas.progress import Notify, WarningText, quiet
from simlog.schemas.run import RunHeader

_LOCK_WAIT_S = 60


@dataclass
class RemovedRun:
    """A run that was removed, restored or deleted."""

    id: str
    name: str
    bytes: int
    datasets: list[Path] = field(default_factory=list)
    """Those that hold rows of it, as far as they were found."""
    note: str | None = None


def remove_runs(
    runs: Runs = (),
    *,
    where: Where = None,
    logs: str | Path = "logs",
    datasets: Iterable[str | Path] = (),
    dry_run: bool = False,
    notify: Notify = quiet,
) -> list[RemovedRun]:
    """Move runs into the trash of `logs`. If one is being recorded, none is removed.

    Datasets that use them are looked for around `logs` and the current folder, and in `datasets`.
    """
    named, logs = as_list(runs), Path(logs)
    if not named and not where:
        raise UsageError("no run is named.", "Name some, use --where, or write '*' for all.")
    folders = locate_runs(_not_yet_removed(named, logs, notify), logs, where)
    if where:  # The tags of a damaged run are not known.
        folders = [folder for folder in folders if _header(folder)]
    folders = [_own_folder(folder, logs) for folder in folders]
    for folder in folders:
        with suppress(DamagedRunError):
            if Run(folder).status == "recording":
                raise _busy(folder)
    removed = _described(folders, logs, datasets)
    _note_successors(removed, logs)
    if not dry_run:
        with _changing_trash(logs):
            target = _new_folder(logs)
            for folder in folders:
                _move_out(folder, target)
    return removed


def removed_runs(
    runs: str | Sequence[str] = (),
    *,
    logs: str | Path = "logs",
    datasets: Iterable[str | Path] = (),
) -> list[RemovedRun]:
    """The runs in the trash of `logs`, or the named ones of them. The last removed come first."""
    return _described(_in_trash(Path(logs), runs), Path(logs), datasets)


def restore_runs(runs: str | Sequence[str] = (), *, logs: str | Path = "logs") -> list[RemovedRun]:
    """Bring back the named runs, or else those of the last removal, with all your work on them.

    If one was imported or driven again meanwhile, that newer copy takes its place in the trash.
    """
    logs = Path(logs)
    if not _in_trash(logs, runs):
        raise SimlogError(f"{logs}: no run is in the trash.", "Name another folder with --logs.")
    with _changing_trash(logs):
        found = _in_trash(logs, runs)
        latest = {folder.name: folder for folder in reversed(found)}.values()
        folders = sorted(folder for folder in latest if runs or folder.parent == found[0].parent)
        restored, displaced = [_describe(folder) for folder in folders], None
        for folder, run in zip(folders, restored, strict=True):
            if os.path.lexists(logs / folder.name):
                # Below all others, so that the next undo goes further back, and not in a circle.
                displaced = displaced or _new_folder(logs, oldest=True)
                _move_out(logs / folder.name, displaced)
                run.note = "It had been stored again. That copy is now in the trash."
            rename(folder, logs / folder.name)
    return restored


def purge_runs(
    runs: str | Sequence[str] = (),
    *,
    logs: str | Path = "logs",
    datasets: Iterable[str | Path] = (),
    force: bool = False,
) -> list[RemovedRun]:
    """Delete the runs in the trash for good, or the named ones of them.

    That takes `force` if a dataset uses one, and could then never be built again.
    """
    logs = Path(logs)
    if not (logs / TRASH).is_dir() and not runs:
        return []
    with _changing_trash(logs):
        folders = _in_trash(logs, runs)
        purged = _described(folders, logs, datasets)
        for run in purged:
            if run.datasets and not force:
                raise SimlogError(
                    f"{run.datasets[0]} uses run {run.name}, so nothing was deleted.",
                    "It could never be built again. Bring the run back with `simlog rm --undo "
                    f"{run.id}`, or delete it with --force.",
                )
        for folder in folders:
            if folder.is_symlink():  # What it points to is left alone.
                folder.unlink()
                continue
            with temporary_name(logs / TRASH) as gone:  # Half deleted, it must never come back.
                rename(folder, gone)
    return purged


def _not_yet_removed(
    named: list[Run | str | Path], logs: Path, notify: Notify
) -> list[Run | str | Path]:
    """So that a removal that was killed half way can be typed again."""
    finder, left, errors = RunFinder(logs), list[Run | str | Path](), []
    for run in named:
        try:
            left += [run] if isinstance(run, Run) else finder.matching(run)
        except RemovedRunError as error:
            errors.append(error)
    if errors and not left:
        raise errors[0]
    for earlier in errors:
        notify(WarningText(earlier.problem))
    return left


def _own_folder(folder: Path, logs: Path) -> Path:
    absolute = Path(os.path.abspath(folder))  # noqa: PTH100
    if absolute.parent.resolve() != logs.resolve():
        raise UsageError(
            f"{folder} is not in {logs}.", f"To remove it, add --logs {absolute.parent}"
        )
    return logs / absolute.name


def _header(folder: Path) -> RunHeader | None:
    with suppress(DamagedRunError):
        return named_header(folder)
    return None


def _describe(folder: Path) -> RemovedRun:
    size = 0
    for parent, _, names in [] if folder.is_symlink() else os.walk(folder):
        with suppress(OSError):
            size += sum(Path(parent, name).lstat().st_size for name in names)
    return RemovedRun(folder.name, run_name(folder), size)


def _described(
    folders: Sequence[Path], logs: Path, datasets: Iterable[str | Path]
) -> list[RemovedRun]:
    runs, users = list(map(_describe, folders)), datasets_using(logs, datasets)
    for run, folder in zip(runs, folders, strict=True):
        if run.id in users and not _is_spare(folder, logs / run.id):
            run.datasets = users[run.id]
    return runs


def _is_spare(folder: Path, stored: Path) -> bool:
    """Whether a removed run is in the logs again, and lacks none of the earlier work on it."""
    if folder == stored or not stored.exists():
        return False
    try:
        removed, kept = read_manifest(folder), read_manifest(stored)
    except DamagedRunError:
        return _header(stored) is not None
    work = {"tags", "mapping", "marks", "waived"}
    is_same = removed.model_dump(include=work) == kept.model_dump(include=work)
    return is_same or removed.created > kept.created


def _note_successors(removed: list[RemovedRun], logs: Path) -> None:
    """Say what takes a removed run's place: an older run, or the next sweep's."""
    by_id = {run.id: run for run in removed}
    headers = {h.id: h for h in (_header(logs / name) for name in run_ids(logs)) if h}
    before = superseded(headers.values())
    after = superseded(header for header in headers.values() if header.id not in by_id)
    for run in removed:
        if run.id in headers and headers[run.id].cell and run.id not in before:
            run.note = "A sweep of its grid drives the cell again."
    for old, current in before.items():
        if current.id in by_id and old not in by_id and old not in after:
            by_id[current.id].note = f"It superseded run {old}, which is current again."


def _in_trash(logs: Path, runs: str | Sequence[str]) -> list[Path]:
    """The folders of the removed runs that fit any of `runs`. The last removed come first."""
    folders = [parent / name for parent in trash_folders(logs) for name in run_ids(parent)]
    if not runs:
        return folders
    names = {folder: run_name(folder) for folder in folders}
    chosen: set[Path] = set()
    for text in [runs] if isinstance(runs, str) else runs:
        pattern = name_key(text).replace("[", "[[]")
        found = [f for f in folders if fnmatch.fnmatchcase(name_key(names[f]), pattern)]
        found = found or [f for f in folders if text and f.name.startswith(text)]
        ids = sorted({folder.name for folder in found})
        if not ids:
            problem = f'{logs}: no run "{text}" is in the trash.'
            raise SimlogError(problem, suggest(text, names.values()))
        if len(ids) > 1 and not {"*", "?"} & set(text):
            raise SimlogError(f'"{text}" could mean {len(ids)} removed runs.', suggest("", ids))
        chosen.update(found)
    return [folder for folder in folders if folder in chosen]


@contextmanager
def _changing_trash(logs: Path) -> Iterator[None]:
    with disk_errors(logs), name_lock(logs / TRASH, _LOCK_WAIT_S) as free:
        if not free:
            raise SimlogError(f"{logs}: another `simlog rm` is at work.", "Wait for it.")
        clear_abandoned(logs / TRASH)
        try:
            yield
        finally:
            for folder in [*trash_folders(logs), logs / TRASH]:
                with suppress(OSError):
                    folder.rmdir()  # Only if it is empty.
            sync_folder(logs)


def _new_folder(logs: Path, oldest: bool = False) -> Path:
    numbers = [int(folder.name) for folder in trash_folders(logs)] or [0]
    folder = logs / TRASH / str(min(numbers) - 1 if oldest else max(numbers) + 1)
    folder.mkdir(parents=True)
    sync_folder(folder.parent)
    return folder


def _move_out(folder: Path, target: Path) -> None:
    if (lock := lock_run(folder, wait_s=5)) is None:
        raise _busy(folder)
    try:
        if os.name == "nt":  # It cannot rename a folder that holds a lock.
            lock.release()
        rename(folder, target / folder.name)
        sync_folder(target)
    finally:
        lock.release()


def _busy(folder: Path) -> RunBusyError:
    name = run_name(folder)
    return RunBusyError(f"run {name} is being recorded or changed.", "Try again when that ends.")
