"""Giving the runs of simlog 0.1 the values of their cars, with no driving.

Such a run's id holds a fingerprint of its car. If a file gives the same id today, its values are
the run's. If not, something was edited, and the run's files are marked as of unknown versions.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from simlog.logger.runs.inputs import store_inputs
from simlog.logger.runs.run import Run
from simlog.logger.runs.versions import UNKNOWN, lacks_values
from simlog.logger.store.manifests import entries, read_header
from simlog.scenarios.grid.cells import cell_id
from simlog.scenarios.simulators import Simulator, get_simulator
from simlog.scenarios.sweep.named_files import NamedFiles
from simlog.scenarios.sweep.status import SWEPT, run_id
from simlog.schemas.errors import DamagedRunError, SimlogError
from simlog.schemas.older_game_runs import SOURCE, with_level_as_in_grid
from simlog.schemas.run import RunHeader
from simlog.schemas.state import RESULT_TAGS
from simlog.schemas.tags import TagValue

_MAX_ADDED_TAGS, _MAX_TAGS = 8, 16  # Within these, a cell's own tags are found by trying.


def identify_cars(logs: str | Path) -> None:
    """Give the built-in simulator's runs their car's values, where its file still has them."""
    if runs := list(filter(lacks_values, _swept_runs(Path(logs)))):
        _identify(Path(logs), runs, get_simulator("builtin"))


def identify_inputs(logs: Path, simulator: Simulator) -> None:
    """Give a simulator's runs the values of their cars and files, where those are unchanged."""
    runs = [
        run for run in _swept_runs(logs) if not run.versions or UNKNOWN in run.versions.values()
    ]
    _identify(logs, runs, simulator)


def _swept_runs(logs: Path) -> Iterator[RunHeader]:
    for name in filter(SWEPT.fullmatch, entries(logs)):
        with suppress(DamagedRunError):
            yield read_header(logs / name)


def _identify(logs: Path, runs: list[RunHeader], simulator: Simulator) -> None:
    files, added = NamedFiles(logs), list[set[str]]()
    for run in runs:
        if run.source != simulator.name or (tags := _cell_tags(run, added)) is None:
            continue
        cell = {name: files.path_of(value) or value for name, value in tags.items()}
        # A file may be gone or broken, and the disk read-only. The run then stays as it is.
        with suppress(SimlogError, OSError):
            inputs = simulator.inputs(cell)
            editable = {tag for tag, given in inputs.items() if given.editable}
            if editable and run_id(str(run.cell), cell, simulator) == run.id:
                with Run(logs / run.id).edit() as manifest:
                    store_inputs(logs / run.id, manifest, inputs)
            elif editable - run.versions.keys():
                with Run(logs / run.id).edit() as manifest:
                    manifest.versions |= dict.fromkeys(editable, UNKNOWN)


def _cell_tags(run: RunHeader, added: list[set[str]]) -> Mapping[str, TagValue] | None:
    """A run's tags without those that its simulator or user added, which `added` remembers."""
    tags = {name: value for name, value in run.tags.items() if name not in RESULT_TAGS}

    def choices() -> Iterator[set[str]]:
        yield from added
        for count in range(_MAX_ADDED_TAGS + 1 if len(tags) <= _MAX_TAGS else 2):
            yield from map(set, combinations(tags, count))

    for names in choices():
        own = {name: value for name, value in tags.items() if name not in names}
        for spelt in (own, with_level_as_in_grid(own)) if run.source == SOURCE else (own,):
            if cell_id(spelt) == run.cell:
                if names not in added:
                    added.append(names)
                return spelt
    return None
