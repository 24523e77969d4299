"""An ERG result becomes a run: its quantities, their mapping, and its scenario as tags."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
import pyarrow as pa

from simlog.logger.importers.carmaker.erg import Erg, erg_path, info_path
from simlog.logger.importers.carmaker.infofile import InfoFile
from simlog.logger.importers.carmaker.quantities import QUANTITIES, TIME, map_quantities
from simlog.logger.importers.protocol import Job
from simlog.logger.runs.staged import StagedRun
from simlog.logger.signals.fields import to_floats
from simlog.schemas.errors import SimlogError
from simlog.schemas.run import RunManifest, StreamInfo
from simlog.schemas.tags import TagValue, clean_tags

SOURCE = "carmaker"
STREAM = "erg"
CELL_NAME = "simlog_cell"
"""The NamedValue by which a result names the grid cell that it came from."""

_NUMBERS = re.compile(r"[-+.\deE ]+")
_CORNERING = 2.0  # m/s^2
_MU_TOLERANCE = 0.011


@dataclass(frozen=True)
class Result:
    path: Path
    files: tuple[Path, ...]


class ErgImporter:
    source = SOURCE
    reads = "CarMaker results (.erg with .erg.info)"

    def find(self, files: Sequence[Path], whole_folder: bool) -> list[Result]:
        found: dict[Path, Result] = {}
        for file in files:
            if file.name.lower().endswith((".erg", ".erg.info")):
                erg = erg_path(file)
                pair = (erg, info_path(erg))
                found.setdefault(erg, Result(file, tuple(one for one in pair if one.is_file())))
        return list(found.values())

    def fill(self, recording: Result, staged: StagedRun, job: Job, /) -> None:
        erg = Erg(recording.path)
        if TIME not in (q.name for q in erg.quantities) and not (job.mapping and job.mapping.time):
            raise SimlogError(
                f"{erg.path}: there is no quantity {TIME}.",
                "Add it to CarMaker's output quantities, or name another in a mapping's [time].",
            )
        write_result(erg, staged, job.progress)
        tags = scenario_tags(erg.info)
        if (cell := tags.pop(CELL_NAME, None)) is not None:
            staged.manifest.cell = str(cell).removeprefix("cell-")
            if reason := _contradiction(erg, tags.get("mu")):
                staged.manifest.reject(reason)
        staged.manifest.tags |= tags

    def can_improve(self, recording: Result, stored: RunManifest, job: Job, /) -> bool:
        return False


def write_result(
    erg: Erg, staged: StagedRun, progress: Callable[[float], None] = lambda share: None
) -> None:
    """Write a result's quantities, with their mapping and what is known of the simulation."""
    if not erg.rows:
        raise SimlogError(
            f"{erg.path}: this result has no rows.",
            "Set CarMaker's storage mode to Save all, and simulate again.",
        )
    manifest = staged.manifest
    units = {quantity.name: quantity.unit for quantity in erg.quantities}
    manifest.simulated = True
    manifest.mapping, manifest.alternatives = map_quantities(units, STREAM)
    # The rest of the description stays out: it holds folders, and user and host names.
    if version := erg.info.text("CarMaker.Version"):
        manifest.details["carmaker_version"] = version
    info = staged.declare(STREAM, StreamInfo(type="CarMaker ERG"))
    info.units = {name: unit for name, unit in units.items() if unit}

    watched = [
        next((name for name in QUANTITIES[channel] if name in units), None)
        for channel in ("steering_wheel_angle", "ay")
    ]
    peaks, done = np.zeros(2), 0
    for table in erg.batches():
        staged.write(STREAM, table)
        peaks = np.fmax(peaks, [_peak(table, name) for name in watched])
        done += table.num_rows
        progress(done / erg.rows)
    if watched[0] and peaks[0] == 0 and peaks[1] > _CORNERING:
        manifest.notes.append(
            f"{watched[0]} is 0 throughout, although the car corners at {peaks[1]:.1f} m/s^2. "
            "Something else steers it, so do not train on steering_wheel_angle."
        )
    if erg.spare_bytes:
        manifest.status = "truncated"
        manifest.notes.append(f"The file ends {erg.spare_bytes} bytes into a row, left out here.")


def scenario_tags(info: InfoFile) -> dict[str, TagValue]:
    """`testrun`, `car`, every NamedValue, and each KeyValue that sets numbers."""
    overrides = dict(_listed(info, "KeyValues", "Key"))
    car = overrides.get("TestRun:Vehicle") or overrides.get("Vehicle")
    texts = {
        **{key: value for key, value in overrides.items() if _NUMBERS.fullmatch(value)},
        "testrun": info.text("Testrun"),
        "car": info.text("TestRun.Vehicle"),
        **{name.lower(): value for name, value in _listed(info, "NamedValues", "Name")},
        **({"car": car} if car else {}),
    }
    return clean_tags({name: kept for name, text in texts.items() if (kept := anonymous(text))})


def anonymous(text: str) -> str:
    """A value less what may name a user or a host: the folders of a full path, or all of the
    name that CarMaker gives to an unsaved file."""
    path = PureWindowsPath(text)
    if path.name.startswith(".tmp_"):
        return ""
    return path.name if path.root or text.startswith(("~/", "SimOutput/")) else text


def _contradiction(erg: Erg, mu: TagValue | None) -> str | None:
    """A series only labels its runs, so the road that CarMaker used may have another friction."""
    first = next(erg.batches(2**20))
    name = next((name for name in QUANTITIES["mu"] if name in first.column_names), None)
    if name is None or mu is None or isinstance(mu, str):
        return None
    measured = to_floats(first[name])
    measured = measured[measured > 0]  # A wheel that has yet to touch the road reports 0.
    if not len(measured) or abs(measured[0] - mu) <= _MU_TOLERANCE:
        return None
    return f"mu is {measured[0]:.3g}, not {mu:g}"


def _listed(info: InfoFile, group: str, name: str) -> Iterator[tuple[str, str]]:
    for number in itertools.count():
        if not (key := info.text(f"{group}.{number}.{name}")):
            return
        yield key, info.text(f"{group}.{number}.Value")


def _peak(table: pa.Table, name: str | None) -> float:
    return float(np.fmax.reduce(np.abs(to_floats(table[name])))) if name else 0.0
