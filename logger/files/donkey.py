"""Donkey Car tubs: `manifest.json`, catalogs of records, and a folder `images`."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from simlog.logger.files.importers import Job
from simlog.logger.files.pictures import (
    CAMERA,
    Drive,
    DriveImporter,
    file_name,
    find_pictures,
    write_frames,
)
from simlog.logger.store.staged import StagedRun
from simlog.schemas.errors import SimlogError
from simlog.schemas.mapping import Mapping
from simlog.schemas.userfiles import read_text

STREAM = "records"
LOOP_HZ = 20
"""Donkey Car's default rate, for a tub whose stamps do not say."""
_MANIFEST, _PICTURE = "manifest.json", "cam/image_array"
_INDEX, _STAMP = "_index", "_timestamp_ms"
_FASTEST_LOOP_MS = 8
_CHANNELS: dict[str, dict[str, Any]] = {
    "steering_input": {"from": "user/angle", "sign": -1},
    "throttle": {"from": "user/throttle"},
}


class DonkeyImporter(DriveImporter):
    source = "donkey"
    reads = "Donkey Car tubs"

    def find(self, files: Sequence[Path], whole_folder: bool) -> list[Drive]:
        named = [path for path in files if path.name == _MANIFEST or path.suffix == ".catalog"]
        if not named:
            return []
        folder = named[0].parent
        # catalog_10 follows catalog_9.
        catalogs = sorted(folder.glob("*.catalog"), key=lambda path: (len(path.name), path.name))
        about = [path for path in [folder / _MANIFEST] if path.is_file()]
        return [Drive(folder, (*about, *catalogs))] if catalogs else []

    def fill(self, recording: Drive, staged: StagedRun, job: Job, /) -> None:
        manifest = staged.manifest
        erased = _erased(recording.path / _MANIFEST)
        lines = [
            line for path in recording.files if path.name != _MANIFEST for line in _lines(path)
        ]
        whole = [line for line in lines if _is_record(line)]
        records = [record for record in whole if record[_INDEX] not in erased]
        if not records:
            raise SimlogError("this tub holds no records.", "Were all of them erased?")
        if len(whole) < len(lines):
            manifest.notes.append(f"Damaged records are left out: {len(lines) - len(whole):,}.")
        if len(records) < len(whole):
            manifest.notes.append(f"Erased records are left out: {len(whole) - len(records):,}.")
        names = [file_name(record.get(_PICTURE) or "") for record in records]
        keys = dict.fromkeys(key for record in records for key in record)
        columns = {key: _column([record.get(key) for record in records]) for key in keys}
        table = pa.table(columns | {_PICTURE: pa.array(names)})
        staged.write(STREAM, table)

        channels = {
            name: entry | {"from": f"{STREAM}:{entry['from']}"}
            for name, entry in _CHANNELS.items()
            if entry["from"] in keys
        }
        folders = filter(Path.is_dir, [recording.path, recording.path / "images"])
        stamps = table.select([_INDEX, _STAMP])
        if write_frames(staged, CAMERA, stamps, names, find_pictures(folders), job.progress):
            channels["frame"] = {"from": f"{CAMERA}:image"}
        time: dict[str, Any] = {"from": _STAMP, "unit": "ms"}
        steps = np.diff([record[_STAMP] for record in records])
        if len(steps) and np.median(steps) < _FASTEST_LOOP_MS:
            time = {"from": _INDEX, "rate_hz": LOOP_HZ}
            manifest.notes.append(
                f"The stamps are {np.median(steps):g} ms apart, so they are not capture times. "
                f"Time is the record's number at Donkey Car's default of {LOOP_HZ} Hz. "
                f'For another rate, map [time] with from = "{_INDEX}" and rate_hz.'
            )
        manifest.mapping = Mapping.model_validate({"time": time, "channels": channels})
        if "pos/cte" in keys:  # Only the simulator knows the distance from the centre line.
            manifest.simulated = True


def _lines(path: Path) -> Iterator[Any]:
    """Each line's JSON value, or None for a line that a crash cut."""
    for line in read_text(path).splitlines():
        if line.strip("\0 \t"):
            try:
                yield json.loads(line)
            except (ValueError, RecursionError):
                yield None


def _is_record(line: Any) -> bool:
    return isinstance(line, dict) and all(type(line.get(key)) is int for key in (_INDEX, _STAMP))


def _erased(path: Path) -> set[int]:
    """The records that the user deleted. They stay in the catalogs."""
    lines = list(_lines(path)) if path.is_file() else []
    found = [line["deleted_indexes"] for line in lines if "deleted_indexes" in _keys(line)]
    if not found or not isinstance(found[-1], list):
        raise SimlogError(
            f"{_MANIFEST} is missing or damaged, so erased records cannot be told from the rest.",
            'Restore it, or to keep every record write one with the line {"deleted_indexes": []}.',
        )
    return {index for index in found[-1] if isinstance(index, int)}


def _keys(line: Any) -> Sequence[str]:
    return list(line) if isinstance(line, dict) else []


def _column(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if value is None else json.dumps(value) for value in values])
