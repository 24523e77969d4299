"""MoTeC's `.ld` logs. Channels of one rate make one stream, named like `20Hz`.

The format is not published. A file is a header, a linked list of channel records, and each
channel's samples in one piece. All numbers are little-endian.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from simlog.logger.importers.protocol import FileImporter, ImportContext, SourceFiles, first_bytes
from simlog.logger.importers.tables.known import recognise
from simlog.logger.importers.tables.layout import is_unit
from simlog.logger.runs.staged import StagedRun
from simlog.schemas.errors import SimlogError
from simlog.schemas.headers import stated_unit, unique_names
from simlog.schemas.mapping import clock_column
from simlog.schemas.tags import clean_tags

_HEADER_FIELDS = {  # name: type, offset. The driver's name, at 158, is not read.
    "first_channel_at": ("<u4", 8),
    "vehicle": ("S64", 222),
    "venue": ("S64", 350),
}
_CHANNEL_FIELDS = {
    "next_channel_at": ("<u4", 4),
    "samples_at": ("<u4", 8),
    "count": ("<u4", 12),
    "type_family": ("<u2", 18),
    "sample_bytes": ("<u2", 20),
    "rate_hz": ("<u2", 22),
    "shift": ("<i2", 24),
    "multiplier": ("<i2", 26),
    "scale": ("<i2", 28),
    "decimals": ("<i2", 30),
    "name": ("S32", 32),
    "short_name": ("S8", 64),
    "unit": ("S12", 72),
}
_MAGIC = b"\x40\0\0\0"
_FLOAT, _DOUBLE, _INTEGERS = 7, 8, (0, 3, 5)  # Type families
_TYPES = {(_FLOAT, 2): "<f2", (_FLOAT, 4): "<f4", (_DOUBLE, 8): "<f8"}
_TYPES |= {(family, size): f"<i{size}" for family in _INTEGERS for size in (2, 4)}
_MAX_DECIMALS = 30
_MAX_CHANNELS = 20_000
_BATCH_CELLS = 2**21
_MAX_CELLS_PER_BYTE = 50
_COPY_AGAIN = "Copy the file again, or export it from MoTeC i2 as CSV."


@dataclass(frozen=True)
class _LoggedChannel:
    name: str
    unit: str | None
    rate_hz: int
    samples_at: int
    count: int
    """How many samples the channel's record declares."""
    dtype: str | None
    divisor: float
    shift: int
    multiplier: int

    def read(self, file: BinaryIO, first: int, rows: int) -> pa.Array:
        """The scaled values of `rows` samples from `first` on, null past the channel's end."""
        dtype = np.dtype(self.dtype)
        file.seek(self.samples_at + first * dtype.itemsize)
        data = file.read(max(0, min(rows, self.count - first)) * dtype.itemsize)
        with np.errstate(all="ignore"):
            raw = np.frombuffer(data, dtype, len(data) // dtype.itemsize).astype(np.float64)
            values = (raw / self.divisor + self.shift) * self.multiplier
        return pa.concat_arrays([pa.array(values), pa.nulls(rows - len(values), pa.float64())])


class MotecImporter(FileImporter):
    source = "motec"
    description = "MoTeC logs (.ld)"
    endings = (".ld",)

    def fill(self, recording: SourceFiles, staged: StagedRun, context: ImportContext) -> None:
        manifest, size = staged.manifest, recording.path.stat().st_size
        with recording.path.open("rb") as file:
            header = _read_record(file, 0, _HEADER_FIELDS)
            if not first_bytes(recording.path).startswith(_MAGIC):
                raise SimlogError("this is not a MoTeC log.", "Is it the right file?")
            if header is None:
                raise SimlogError("its header is cut short.", _COPY_AGAIN)
            rates = defaultdict(list)
            for channel in _channels(file, header["first_channel_at"]):
                if channel.dtype is None or not channel.rate_hz or not channel.divisor:
                    manifest.notes.append(f"{channel.name} is left out: its type is not known.")
                elif channel.count:
                    rates[channel.rate_hz].append(channel)
            members = [channel for group in rates.values() for channel in group]
            if sum(_samples_in_file(channel, size) for channel in members) > size:
                raise SimlogError("its channels overlap, so the file is damaged.", _COPY_AGAIN)
            if not any(_samples_in_file(channel, size) for channel in members):
                raise SimlogError("this log holds no samples.", _COPY_AGAIN)
            if cut := [c.name for c in members if _samples_in_file(c, size) < c.count]:
                manifest.status = "truncated"
                manifest.notes.append(f"The file is cut short: {len(cut)} channels lack samples.")
            columns = {}
            for done, rate in enumerate(sorted(rates)):
                if kept := [channel for channel in rates[rate] if _samples_in_file(channel, size)]:
                    columns[f"{rate}Hz"] = _write(file, size, f"{rate}Hz", kept, staged)
                context.progress((done + 1) / len(rates))
        tags = {"track": _text(header["venue"]), "car": _text(header["vehicle"])}
        manifest.tags |= clean_tags({name: value for name, value in tags.items() if value})
        recognise(manifest, columns, context.mapping)


def _samples_in_file(channel: _LoggedChannel, size: int) -> int:
    """How many of a channel's samples a file of this size holds."""
    fitting = (size - channel.samples_at) // np.dtype(channel.dtype).itemsize
    return max(0, min(channel.count, fitting))


def _read_record(file: BinaryIO, at: int, fields: dict[str, Any]) -> dict[str, Any] | None:
    """A record's fields by name, or None if the file ends within it."""
    dtype = np.dtype(fields)  # type: ignore[call-overload]
    file.seek(at)
    if len(data := file.read(dtype.itemsize)) < dtype.itemsize:
        return None
    return dict(zip(fields, np.frombuffer(data, dtype).item(), strict=True))


def _channels(file: BinaryIO, at: int) -> Iterator[_LoggedChannel]:
    seen: set[int] = set()
    while at:
        record = _read_record(file, at, _CHANNEL_FIELDS)
        if record is None or at in seen or len(seen) > _MAX_CHANNELS:
            raise SimlogError("its list of channels is cut short or damaged.", _COPY_AGAIN)
        seen.add(at)
        at = record["next_channel_at"]
        # Loggers write the unit as the short name, which may also be a real one, like Gear.
        unit = stated_unit(_text(record["unit"]) or _text(record["short_name"]))
        if not _text(record["unit"]) and not is_unit(unit or ""):
            unit = None
        decimals = record["decimals"]
        yield _LoggedChannel(
            _text(record["name"]),
            unit,
            dtype=_TYPES.get((record["type_family"], record["sample_bytes"])),
            divisor=record["scale"] * 10.0**decimals if abs(decimals) < _MAX_DECIMALS else 0,
            **{
                key: record[key]
                for key in ("rate_hz", "samples_at", "count", "shift", "multiplier")
            },
        )


def _write(
    file: BinaryIO, size: int, stream: str, channels: list[_LoggedChannel], staged: StagedRun
) -> list[str]:
    header = [clock_column("source"), *(channel.name for channel in channels)]
    names = unique_names(header)
    named = zip(names[1:], channels, strict=True)
    staged.declare(stream).units = {name: channel.unit for name, channel in named if channel.unit}
    total, step = max(_samples_in_file(c, size) for c in channels), _BATCH_CELLS // len(names)
    if total * len(channels) > _MAX_CELLS_PER_BYTE * size:
        raise SimlogError("its channels differ vastly in length, so it is damaged.", _COPY_AGAIN)
    for first in range(0, total, step):
        rows = min(step, total - first)
        times = np.arange(first, first + rows, dtype=np.int64) * 10**9 // channels[0].rate_hz
        staged.write(
            stream, pa.table([times, *(c.read(file, first, rows) for c in channels)], names)
        )
    return names


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("cp1252", "replace").strip()
