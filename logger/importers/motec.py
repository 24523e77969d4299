"""MoTeC's `.ld` logs. Channels of one rate make one stream, named like `20Hz`.

The format is not published. A file is a header, a linked list of channel records, and each
channel's samples in one piece. All numbers are little-endian.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from simlog.logger.importers.protocol import Job
from simlog.logger.importers.single import File, FileImporter
from simlog.logger.importers.tables.known import recognise
from simlog.logger.importers.tables.layout import column_names, is_unit
from simlog.logger.runs.staged import StagedRun
from simlog.schemas.errors import SimlogError
from simlog.schemas.headers import stated_unit
from simlog.schemas.mapping import clock_column
from simlog.schemas.tags import clean_tags

# Marker, first channel record, vehicle and venue. The driver's name is skipped.
_HEADER = struct.Struct("<I4xI210x64s64x64s")
_CHANNEL = struct.Struct("<4xIII2xHHHhhhh32s8s12s")
_MARKER = 0x40
_TYPES = {(7, 2): "<f2", (7, 4): "<f4", (8, 8): "<f8"}
_TYPES |= {(family, size): f"<i{size}" for family in (0, 3, 5) for size in (2, 4)}
_MAX_CHANNELS = 20_000
_BATCH_CELLS = 2**21
_MAX_CELLS_A_BYTE = 50
_COPY_AGAIN = "Copy the file again, or export it from MoTeC i2 as CSV."


@dataclass(frozen=True)
class Channel:
    name: str
    unit: str | None
    rate: int
    start: int
    count: int
    dtype: str | None
    divisor: float
    shift: int
    multiplier: int

    def read(self, file: BinaryIO, first: int, rows: int) -> pa.Array:
        """Null past the channel's end."""
        dtype = np.dtype(self.dtype)
        file.seek(self.start + first * dtype.itemsize)
        data = file.read(max(0, min(rows, self.count - first)) * dtype.itemsize)
        with np.errstate(all="ignore"):
            raw = np.frombuffer(data, dtype, len(data) // dtype.itemsize).astype(np.float64)
            values = (raw / self.divisor + self.shift) * self.multiplier
        return pa.concat_arrays([pa.array(values), pa.nulls(rows - len(values), pa.float64())])


class MotecImporter(FileImporter):
    source = "motec"
    reads = "MoTeC logs (.ld)"
    endings = (".ld",)

    def fill(self, recording: File, staged: StagedRun, job: Job, /) -> None:
        manifest, size = staged.manifest, recording.path.stat().st_size
        with recording.path.open("rb") as file:
            head = file.read(_HEADER.size).ljust(_HEADER.size, b"\0")
            marker, first, vehicle, venue = _HEADER.unpack(head)
            if marker != _MARKER:
                raise SimlogError("this is not a MoTeC log.", "Is it the right file?")
            rates = defaultdict(list)
            for channel in _channels(file, first):
                if channel.dtype is None or not channel.rate or not channel.divisor:
                    manifest.notes.append(f"{channel.name} is left out: its type is not known.")
                elif channel.count:
                    rates[channel.rate].append(channel)
            members = [channel for group in rates.values() for channel in group]
            if sum(_held(channel, size) for channel in members) > size:
                raise SimlogError("its channels overlap, so the file is damaged.", _COPY_AGAIN)
            if not any(_held(channel, size) for channel in members):
                raise SimlogError("this log holds no samples.", _COPY_AGAIN)
            if cut := [c.name for c in members if _held(c, size) < c.count]:
                manifest.status = "truncated"
                manifest.notes.append(f"The file is cut short: {len(cut)} channels lack samples.")
            columns = {}
            for done, rate in enumerate(sorted(rates)):
                if kept := [channel for channel in rates[rate] if _held(channel, size)]:
                    columns[f"{rate}Hz"] = _write(file, size, f"{rate}Hz", kept, staged)
                job.progress((done + 1) / len(rates))
        tags = {"track": _text(venue), "car": _text(vehicle)}
        manifest.tags |= clean_tags({name: value for name, value in tags.items() if value})
        recognise(manifest, columns, job.mapping)


def _held(channel: Channel, size: int) -> int:
    """How many of a channel's samples a file of this size holds."""
    return max(0, min(channel.count, (size - channel.start) // np.dtype(channel.dtype).itemsize))


def _channels(file: BinaryIO, at: int) -> Iterator[Channel]:
    seen: set[int] = set()
    while at:
        file.seek(at)
        record = file.read(_CHANNEL.size)
        if len(record) < _CHANNEL.size or at in seen or len(seen) > _MAX_CHANNELS:
            raise SimlogError("its list of channels is cut short or damaged.", _COPY_AGAIN)
        seen.add(at)
        at, start, count, family, width, rate, *rest = _CHANNEL.unpack(record)
        shift, multiplier, scale, decimals, name, short, unit = rest
        divisor = scale * 10.0**decimals if abs(decimals) < 30 else 0
        # Loggers write the unit in the field after the name, and some simulators in the next.
        stated = stated_unit(_text(unit) or _text(short))
        if not _text(unit) and not is_unit(stated or ""):  # Then it is a short name, like Gear.
            stated = None
        dtype = _TYPES.get((family, width))
        yield Channel(_text(name), stated, rate, start, count, dtype, divisor, shift, multiplier)


def _write(
    file: BinaryIO, size: int, stream: str, channels: list[Channel], staged: StagedRun
) -> list[str]:
    header = [clock_column("source"), *(channel.name for channel in channels)]
    names = column_names(header, [False] * len(header))
    stated = {name: c.unit for name, c in zip(names[1:], channels, strict=True) if c.unit}
    staged.declare(stream).units = dict(stated)
    total, step = max(_held(c, size) for c in channels), _BATCH_CELLS // len(names)
    if total * len(channels) > _MAX_CELLS_A_BYTE * size:
        raise SimlogError("its channels differ vastly in length, so it is damaged.", _COPY_AGAIN)
    for first in range(0, total, step):
        rows = min(step, total - first)
        times = np.arange(first, first + rows, dtype=np.int64) * 10**9 // channels[0].rate
        staged.write(
            stream, pa.table([times, *(c.read(file, first, rows) for c in channels)], names)
        )
    return names


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("cp1252", "replace").strip()
