"""Donkey Car tubs: `manifest.json`, catalogs of records, and a folder `images`."""

import codecs
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import from_json

from simlog.logger.importers import pictures
from simlog.logger.importers.protocol import ImportContext, SourceFiles
from simlog.logger.runs.staged import StagedRun
from simlog.logger.store.parts import check_storable
from simlog.schemas.errors import SimlogError
from simlog.schemas.mapping import Mapping
from simlog.schemas.userfiles import read_bytes

STREAM = "records"
LOOP_HZ = 20
"""Donkey Car's default rate, for a tub whose stamps are not capture times."""
_MANIFEST, _PICTURE = "manifest.json", "cam/image_array"
_INDEX, _STAMP, _ERASED = "_index", "_timestamp_ms", "deleted_indexes"
_MODE, _AUTOPILOT = "user/mode", "autopilot"
_FASTEST_LOOP_MS = 8
_MAX_NUMBER = 2**43  # More milliseconds than this overflow int64 nanoseconds.
_MAX_FIELDS, _MAX_BYTES = 1000, 256 * 2**20
_CHANNELS: dict[str, dict[str, Any]] = {
    "steering_input": {"from": "user/angle", "sign": -1},
    "throttle": {"from": "user/throttle"},
}


class DonkeyImporter(pictures.PictureFolderImporter):
    source = "donkey"
    description = "Donkey Car tubs"

    def find(self, files: Sequence[Path], whole_folder: bool) -> list[SourceFiles]:
        named = [path for path in files if path.name == _MANIFEST or path.suffix == ".catalog"]
        if not named:
            return []
        folder = named[0].parent
        # catalog_10 follows catalog_9.
        catalogs = sorted(folder.glob("*.catalog"), key=lambda path: (len(path.name), path.name))
        manifests = [path for path in [folder / _MANIFEST] if path.is_file()]
        return [SourceFiles(folder, (*manifests, *catalogs))] if catalogs else []

    def fill(self, recording: SourceFiles, staged: StagedRun, context: ImportContext) -> None:
        manifest = staged.manifest
        erased = _erased_indexes(recording.path / _MANIFEST)
        lines = [
            line for path in recording.files if path.name != _MANIFEST for line in _json_lines(path)
        ]
        intact = [line for line in lines if _is_record(line)]
        records = [record for record in intact if record[_INDEX] not in erased]
        if not records:
            raise SimlogError("this tub holds no records.", "Were all of them erased?")
        if len(intact) < len(lines):
            manifest.notes.append(f"Damaged records are left out: {len(lines) - len(intact):,}.")
        if len(records) < len(intact):
            manifest.notes.append(f"Erased records are left out: {len(intact) - len(records):,}.")
        names = [pictures.file_name(record.get(_PICTURE) or "") for record in records]
        keys = dict.fromkeys(key for record in records for key in record)
        if len(keys) > _MAX_FIELDS:
            raise SimlogError(f"its records have over {_MAX_FIELDS:,} fields.", "Is it a tub?")
        columns = {key: _to_array([record.get(key) for record in records]) for key in keys}
        autopilot = [record.get(_MODE) not in (None, "user") for record in records]
        invalid = {}
        if any(autopilot):  # The user's controls are still recorded, but had no effect.
            columns[_AUTOPILOT] = pa.array(autopilot)
            invalid[_AUTOPILOT] = {"from": f"{STREAM}:{_AUTOPILOT}"}
            manifest.notes.append(
                f"The autopilot drove in {sum(autopilot):,} records. Datasets leave them out."
            )
        table = pa.table(columns | {_PICTURE: pa.array(names)})
        staged.write(STREAM, table)

        channels = {
            name: entry | {"from": f"{STREAM}:{entry['from']}"}
            for name, entry in _CHANNELS.items()
            if entry["from"] in keys
        }
        folders = filter(Path.is_dir, [recording.path, recording.path / "images"])
        stamps = table.select([_INDEX, _STAMP])
        paths = pictures.find_pictures(folders)
        if pictures.write_frames(staged, pictures.CAMERA, stamps, names, paths, context.progress):
            channels["frame"] = {"from": f"{pictures.CAMERA}:image"}
        time: dict[str, Any] = {"from": _STAMP, "unit": "ms"}
        steps = np.diff([record[_STAMP] for record in records])
        if len(steps) and np.median(steps) < _FASTEST_LOOP_MS:
            time = {"from": _INDEX, "rate_hz": LOOP_HZ}
            manifest.notes.append(
                f"The stamps are {np.median(steps):g} ms apart, so they are not capture times. "
                f"Time is the record's number at Donkey Car's default of {LOOP_HZ} Hz. "
                f'For another rate, map [time] with from = "{_INDEX}" and rate_hz.'
            )
        manifest.mapping = Mapping.model_validate(
            {"time": time, "channels": channels, "invalid": invalid}
        )
        if "pos/cte" in keys:  # Only the simulator knows the distance from the centre line.
            manifest.simulated = True


def _json_lines(path: Path) -> Iterator[Any]:
    """Each line's JSON value, or None for a line that a crash cut."""
    for line in read_bytes(path, _MAX_BYTES).removeprefix(codecs.BOM_UTF8).splitlines():
        if line := line.strip(b"\0 \t"):
            try:
                yield from_json(line)
            except ValueError:
                yield None


def _is_record(line: Any) -> bool:
    numbers = (line.get(key) if isinstance(line, dict) else None for key in (_INDEX, _STAMP))
    return all(type(number) is int and 0 <= number < _MAX_NUMBER for number in numbers)


def _erased_indexes(path: Path) -> set[int]:
    """The records that the user deleted. They stay in the catalogs."""
    lines = list(_json_lines(path)) if path.is_file() else []
    found = [line[_ERASED] for line in lines if isinstance(line, dict) and _ERASED in line]
    if not found or not isinstance(found[-1], list):
        raise SimlogError(
            f"{_MANIFEST} is missing or damaged, so erased records cannot be told from the rest.",
            'Restore it, or to keep every record write one with the line {"deleted_indexes": []}.',
        )
    return {index for index in found[-1] if isinstance(index, int)}


def _to_array(values: list[Any]) -> pa.Array:
    try:
        array = pa.array(values)
        check_storable(pa.schema([("", array.type)]))
        return array
    except (pa.ArrowException, OverflowError, ValueError):
        return pa.array([None if value is None else json.dumps(value) for value in values])
