"""The logs folder: finding, listing and recovering its runs."""

import fnmatch
import os
import re
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

from simlog.logger.fs.locks import TEMPORARY, TEMPORARY_NAME, clear_abandoned
from simlog.logger.runs.current import superseded
from simlog.logger.runs.finishing import recover
from simlog.logger.runs.index import RunTable, scan_runs
from simlog.logger.runs.rows import damage_summary
from simlog.logger.runs.run import Run
from simlog.logger.store.manifests import (
    LOCK,
    MANIFEST,
    STAGING,
    TRASH,
    entries,
    is_run,
    lock_run,
    read_header,
    read_manifest,
    run_folder,
)
from simlog.schemas.errors import DamagedRunError, RemovedRunError, SimlogError, suggest
from simlog.schemas.mapping import Mapping
from simlog.schemas.names import NEWEST, name_key
from simlog.schemas.run import RunHeader

_STARTING_S = 60
_FEW_RUNS, _MAX_CANDIDATES = 5, 20


@dataclass
class Listing:
    """What a logs folder holds."""

    runs: list[Run] = field(default_factory=list)
    """Oldest first."""
    damaged: dict[str, DamagedRunError] = field(default_factory=dict)
    """The runs that cannot be opened, by id."""

    def summary(self) -> list[dict[str, Any]]:
        """What `simlog ls --json` prints."""
        damaged = [damage_summary(run_id, error) for run_id, error in self.damaged.items()]
        return [run.summary() for run in self.runs] + damaged


def run_ids(logs: str | Path) -> list[str]:
    return [name for name in entries(logs) if is_run(f"{logs}/{name}")]


def trash_folders(logs: str | Path) -> list[Path]:
    """The folder of each removal that can be undone, the latest first."""
    numbers = [name for name in entries(Path(logs, TRASH)) if re.fullmatch(r"-?[0-9]+", name)]
    return [Path(logs, TRASH, name) for name in sorted(numbers, key=int, reverse=True)]


def list_runs(logs: str | Path = "logs", verify: bool = True) -> Listing:
    """Open every run, sealing those whose recorder died. `verify` looks for missing files."""
    listing, mappings = Listing(), dict[bytes, Mapping]()
    for run_id in run_ids(logs):
        try:
            folder = Path(logs, run_id)
            run = Run(folder, read_manifest(folder, mappings))
            if verify:
                run.reader.verify()
            listing.runs.append(run)
        except DamagedRunError as error:
            listing.damaged[run_id] = error
    listing.runs.sort(key=lambda run: run.manifest.created)
    return listing


def recover_all(logs: str | Path) -> None:
    """Seal the runs whose recorder died, and delete what killed commands had begun.

    A damaged run is left for `ls` to report.
    """
    clear_abandoned(Path(logs))
    clear_abandoned(Path(logs, STAGING))
    with suppress(SimlogError):
        for name in entries(logs):
            with suppress(OSError, SimlogError):
                inside = os.listdir(f"{logs}/{name}")  # noqa: PTH208
                if any(file.endswith(".journal") for file in inside) and MANIFEST in inside:
                    recover(Path(logs, name))
                elif MANIFEST not in inside and LOCK in inside:
                    _delete_if_never_started(Path(logs, name), inside)
                elif any(file.endswith(TEMPORARY) for file in inside):
                    clear_abandoned(Path(logs, name))


def _delete_if_never_started(folder: Path, inside: list[str]) -> None:
    """A recorder that was killed before its first `run.json` leaves a folder with only its lock."""
    empty = all(name == LOCK or re.fullmatch(TEMPORARY_NAME, name) for name in inside)
    if empty and time.time() - folder.stat().st_mtime > _STARTING_S and (lock := lock_run(folder)):
        lock.release()
        if not is_run(folder):
            shutil.rmtree(folder)


def find_run(logs: str | Path, run_id: str) -> Run | None:
    """The run with exactly this id, or None."""
    folder = run_folder(logs, run_id)
    return Run(folder) if folder.is_dir() else None


def open_run(run: Run | str | Path, logs: str | Path = "logs") -> Run:
    """Open a run by its name, its id or the start of that, its folder's path, or `last`."""
    return run if isinstance(run, Run) else Run(locate_run(run, logs))


def locate_run(run: str | Path, logs: str | Path) -> Path:
    """The folder of the run that `open_run` would open, even if that run is damaged."""
    return RunFinder(logs).one(run)


def named_header(folder: Path) -> RunHeader:
    """A header with its name, which an older run has only in the rest of its manifest."""
    header = read_header(folder)
    header.name = header.name or read_manifest(folder).name or header.id
    return header


def run_name(folder: Path) -> str:
    """Its id stands in for the name of a run that cannot be read."""
    try:
        return named_header(folder).name
    except DamagedRunError:
        return folder.name


class RunFinder:
    """Finds the runs that a user means. It reads a folder's names once, and only if it must."""

    def __init__(self, logs: str | Path) -> None:
        self._logs = logs

    def one(self, run: str | Path) -> Path:
        return self._path(run) or Path(self._logs, self._id(str(run).strip()))

    def matching(self, run: str | Path) -> list[Path]:
        """One run, or all whose names fit a pattern with `*` or `?`."""
        key = name_key(str(run))
        if key == "*" and self._ids:
            return [Path(self._logs, run_id) for run_id in self._ids]
        if ("*" in key or "?" in key) and key not in self._by_name:
            names = fnmatch.filter(sorted(self._by_name), key.replace("[", "[[]"))
            if names:
                return [Path(self._logs, each) for name in names for each in self._by_name[name]]
        return [self.one(run)]

    def handle(self, run_id: str) -> str:
        """What to type for a run: its name, or its id if the name would not find it."""
        name = self._names.get(run_id, run_id)
        with suppress(SimlogError):
            if not name.startswith("-") and self.one(name) == Path(self._logs, run_id):
                return name
        return run_id

    @cached_property
    def _table(self) -> RunTable:
        return scan_runs(self._logs, ["name"])

    @cached_property
    def _ids(self) -> list[str]:
        return sorted({*self._table["id"], *self._table.damaged})

    @cached_property
    def _names(self) -> dict[str, str]:
        named = sorted(zip(self._table["id"], self._table["name"], strict=True))
        return {run_id: name or run_id for run_id, name in named}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for run_id, name in self._names.items():
            found.setdefault(name_key(name), []).append(run_id)
        return found

    def _headers(self, ids: list[str]) -> list[RunHeader]:
        headers = []
        for run_id in ids:
            with suppress(DamagedRunError):
                headers.append(named_header(Path(self._logs, run_id)))
        return headers

    @cached_property
    def _trash(self) -> list["RunFinder"]:
        return list(map(RunFinder, trash_folders(self._logs)))

    def _path(self, run: str | Path) -> Path | None:
        folders = (Path(self._logs, run), Path(run))
        return next((f for f in folders if os.path.isfile(f / MANIFEST)), None)  # noqa: PTH113

    def _id(self, text: str) -> str:
        if text == NEWEST and (newest := _newest(self._logs)):
            return newest
        if text in self._ids:
            return text
        started = [run_id for run_id in self._ids if text and run_id.startswith(text)]
        namesakes = self._headers(self._by_name.get(name_key(text), []))
        older = superseded(namesakes)
        named = [run.id for run in namesakes if run.id not in older]
        # A name such as "1" starts many ids by chance, but the start of just one may be meant.
        found = list(dict.fromkeys(named + started)) if len(started) == 1 else named or started
        if not named and any(name_key(text) in trash._by_name for trash in self._trash):
            found = []  # A removed run's name must not pass to another run.
        if len(found) == 1:
            return found[0]
        raise self._ambiguous(text, found, bool(named)) if found else self._unknown(text)

    def _ambiguous(self, text: str, found: list[str], named: bool) -> SimlogError:
        headers = {run.id: run for run in self._headers(found[:_MAX_CANDIDATES])}
        lines = []
        for run_id in found[:_MAX_CANDIDATES]:
            run = headers.get(run_id)
            about = f"{run.name}, stored {run.created:%Y-%m-%d %H:%M} UTC" if run else "damaged"
            lines.append(f"  {run_id}  {about}")
        if len(found) > _MAX_CANDIDATES:
            lines.append(f"  and {len(found) - _MAX_CANDIDATES:,} more")
        verb = "could mean" if named else "starts the ids of"
        return SimlogError(
            "\n".join([f'"{text}" {verb} {len(found):,} runs in {self._logs}:', *lines]),
            "Give one of these ids.",
        )

    def _unknown(self, text: str) -> SimlogError:
        for removed in self._trash:
            if name_key(text) in removed._by_name or any(
                text and run_id.startswith(text) for run_id in removed._ids
            ):
                return RemovedRunError(
                    f'{self._logs}: run "{text}" was removed.',
                    "`simlog rm --undo RUN` restores it.",
                )
        names = list(self._names.values())
        remedy = "`simlog ls` lists the runs, and `last` is the newest."
        if not self._ids:
            remedy = "It holds no runs; name another with --logs."
        elif close := get_close_matches(text, [*names, *self._ids], 1):
            remedy = f'Did you mean "{close[0]}"?'
        elif len(self._ids) <= _FEW_RUNS:
            remedy = suggest("", [self._names.get(run_id, run_id) for run_id in self._ids])
        return SimlogError(f'{self._logs}: there is no run "{text}".', remedy)


def _newest(logs: str | Path) -> str | None:
    """A run that cannot be opened may be the newest, and an older one must not stand in for it."""
    table = scan_runs(logs)
    ids = table["id"]
    last = next((at for at in reversed(range(len(ids))) if ids[at] not in table.damaged), None)
    for run_id, error in table.damaged.items():
        changed = Path(logs, run_id).stat().st_mtime
        if last is None or changed > table["created"][last] / 1e6:
            raise DamagedRunError(error.problem, f"It may be the newest run. {error.remedy}")
    return None if last is None else str(ids[last])
