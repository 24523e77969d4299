"""The logs folder: finding, listing and recovering its runs."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from simlog.logger.store.manifests import MANIFEST, run_folder
from simlog.logger.store.run import Run
from simlog.logger.store.sealing import recover
from simlog.schemas.errors import DamagedRunError, SimlogError, suggest


@dataclass
class Listing:
    runs: list[Run] = field(default_factory=list)
    """Oldest first."""
    damaged: dict[str, DamagedRunError] = field(default_factory=dict)
    """The runs that cannot be opened, by id."""

    def summary(self) -> list[dict[str, Any]]:
        """What `simlog ls --json` prints."""
        blank: dict[str, Any] = {"status": "damaged", "source": None, "tags": {}, "streams": {}}
        return [run.summary() for run in self.runs] + [
            {"id": run_id, **blank, "error": error.problem}
            for run_id, error in self.damaged.items()
        ]


def is_run(folder: Path) -> bool:
    """Also of one that has lost its `run.json`."""
    signs = (MANIFEST, "streams", "000000.journal")
    return not folder.name.startswith(".") and any((folder / name).exists() for name in signs)


def run_ids(logs: str | Path) -> list[str]:
    with suppress(FileNotFoundError), os.scandir(logs) as entries:
        return sorted(entry.name for entry in entries if is_run(Path(entry)))
    return []


def list_runs(logs: str | Path = "logs", verify: bool = True) -> Listing:
    """Open every run, sealing those whose recorder died. `verify` looks for missing files."""
    listing = Listing()
    for run_id in run_ids(logs):
        try:
            run = Run(Path(logs, run_id))
            if verify:
                run.reader.verify()
            listing.runs.append(run)
        except DamagedRunError as error:
            listing.damaged[run_id] = error
    listing.runs.sort(key=lambda run: run.manifest.created)
    return listing


def recover_all(logs: str | Path) -> None:
    """Seal the runs whose recorder died. A damaged one is left for `ls` to report."""
    with suppress(OSError):
        for folder in {journal.parent for journal in Path(logs).glob("*/*.journal")}:
            with suppress(SimlogError):
                recover(folder)


def find_run(logs: str | Path, run_id: str) -> Run | None:
    """The run with exactly this id, or None."""
    folder = run_folder(logs, run_id)
    return Run(folder) if folder.is_dir() else None


def open_run(run: Run | str | Path, logs: str | Path = "logs") -> Run:
    """Open a run by its id, the start of its id, the path of its folder, or `last` for the newest."""
    if isinstance(run, Run):
        return run
    for folder in (Path(logs, run), Path(run)):
        if (folder / MANIFEST).is_file():
            return Run(folder)
    if run == "last" and (runs := list_runs(logs, verify=False).runs):
        return runs[-1]
    ids = run_ids(logs)
    found = [run_id for run_id in ids if run_id.startswith(str(run).strip())]
    if len(found) == 1:
        return Run(Path(logs, found[0]))
    if found:
        raise SimlogError(
            f'"{run}" starts the ids of {len(found)} runs in {logs}.', suggest("", found)
        )
    remedy = suggest(str(run), ids) if ids else "It holds no runs; name another with --logs."
    raise SimlogError(f'{logs}: there is no run "{run}".', remedy)
