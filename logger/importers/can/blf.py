"""Vector's BLF files. python-can reads the header, and numpy all objects of a block at once.

After the header come containers, mostly compressed. Their contents, joined, are a row of objects:
each has `_OBJECT`, a header with its time, and a body that depends on its type.
"""

import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import polars as pl
from can.io.blf import BLFParseError, BLFReader
from can.util import CAN_FD_DLC
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from simlog.logger.importers.can import frames
from simlog.logger.importers.can.frames import COPY_AGAIN, DATA, ERROR, REMOTE, Unread
from simlog.logger.importers.protocol import MAX_SECONDS
from simlog.schemas.errors import SimlogError

Places = NDArray[np.int64]

_MAX_OBJECT_BYTES = 8 * 2**20
_SIGNATURE = b"LOBJ"
_CONTAINER, _CONTAINER_TYPE = struct.Struct("<4s4xIIH14x"), 10  # Signature, size, type, method
_STORED, _DEFLATED = 0, 2
_DAMAGE: tuple[Any, ...] = (BLFParseError, struct.error, zlib_ng.error)
_BASE_BYTES, _MAX_PADDING = 16, 4
_HEADER_BYTES = {1: 32, 2: 40}  # By version. Both have the flags and the time in one place.
_TEN_MICROSECONDS = 1  # The flags of a time that is not in nanoseconds
_EXTENDED_FLAG = 2**31


def _record(**fields: tuple[str, int]) -> np.dtype[Any]:
    """Each field has its type and its offset."""
    return np.dtype(fields)  # type: ignore[call-overload,no-any-return]


class _Body(NamedTuple):
    fields: np.dtype[Any]
    data_at: int
    kind: str = DATA
    remote_flag: int = 0


_OBJECT = _record(
    version=("<u2", 6), size=("<u4", 8), type=("<u4", 12), flags=("<u4", 16), time=("<u8", 24)
)
_CLASSIC = {"bus": ("<u2", 0), "flags": ("u1", 2), "dlc": ("u1", 3), "id": ("<u4", 4)}
_FD_64 = {"bus": ("u1", 0), "dlc": ("u1", 1), "length": ("u1", 2), "id": ("<u4", 4)}
_ERROR = {"bus": ("<u2", 0), "flags": ("u1", 4), "dlc": ("u1", 10), "id": ("<u4", 16)}
_BODIES = {
    (1, 86): _Body(_record(**_CLASSIC), 8, remote_flag=0x80),
    (100,): _Body(_record(**_CLASSIC, length=("u1", 14)), 20, remote_flag=0x80),
    (101,): _Body(_record(**_FD_64, flags=("<u4", 12), end=("u1", 35)), 40, remote_flag=0x10),
    (73,): _Body(_record(**_ERROR), 24, ERROR),
}
"""By type of object: CAN messages, two kinds of CAN FD message, and error frames."""
_SPARE_BYTES = 256  # After a block, so that a header or a payload can be read from any place


def read_blf(
    path: Path, unread: Unread, progress: Callable[[float], None]
) -> Iterator[pl.DataFrame]:
    size, count, rest = path.stat().st_size, 0, b""
    with path.open("rb") as file:
        try:
            header = BLFReader(file)
        except (BLFParseError, struct.error, ValueError):
            raise SimlogError("this is not a BLF file, or it is cut short.", COPY_AGAIN) from None
        start_ns = round(min(abs(header.start_timestamp), MAX_SECONDS) * 1000) * 10**6
        for block in _blocks(file, unread):
            data = np.frombuffer(b"".join([rest, *block, bytes(_SPARE_BYTES)]), np.uint8)
            places, end = _find_objects(data)
            rest = data[end:-_SPARE_BYTES].tobytes()
            if len(batch := _frames(data, places, start_ns, unread)):
                count += len(batch)
                yield batch
            progress(file.tell() / size)
            if len(rest) > _MAX_OBJECT_BYTES:
                break
    unread.cut_short |= len(rest) >= _BASE_BYTES or size < header.file_size
    if not unread.cut_short:
        unread.events = max(0, header.object_count - count - unread.damaged)


def _blocks(file: BinaryIO, unread: Unread) -> Iterator[list[bytes]]:
    """The contents of some containers at a time, up to the first that is damaged."""
    block, total = [], 0
    try:
        while head := file.read(_CONTAINER.size):
            signature, size, kind, method = _CONTAINER.unpack(head)
            if signature != _SIGNATURE or size < _CONTAINER.size:
                raise BLFParseError
            content = file.read(size - _CONTAINER.size)
            file.read(size % _MAX_PADDING)
            if kind == _CONTAINER_TYPE and method in (_STORED, _DEFLATED):
                block.append(zlib_ng.decompressobj().decompress(content) if method else content)
                total += len(block[-1])
            if total > frames.BLOCK_BYTES:
                yield block
                block, total = [], 0
    except _DAMAGE:
        unread.cut_short = True
    yield block


def _at(data: NDArray[np.uint8], places: Places, record: np.dtype[Any]) -> NDArray[Any]:
    return sliding_window_view(data, record.itemsize)[places].view(record)[:, 0]


def _find_objects(data: NDArray[np.uint8]) -> tuple[Places, int]:
    """Where each whole object starts, and where the last one ends."""
    found = np.flatnonzero(data == _SIGNATURE[0])
    found = found[_at(data, found, np.dtype("S4")) == _SIGNATURE]
    ends = found + _at(data, found, _OBJECT)["size"]
    whole = (ends >= found + _BASE_BYTES) & (ends <= len(data) - _SPARE_BYTES)
    # Objects follow each other, except where one is damaged or a payload holds the signature.
    gaps = found[1:] - ends[:-1]
    follows = whole[:-1] & whole[1:] & (gaps >= 0) & (gaps <= _MAX_PADDING)
    lasts = np.flatnonzero(np.append(~follows, True))
    runs, first, end = [found[:0]], 0, 0
    while first < len(found) and whole[first] and found[first] - end <= _MAX_PADDING:
        last = lasts[lasts.searchsorted(first)]
        runs.append(found[first : last + 1])
        first = int(found.searchsorted(end := int(ends[last])))
    return np.concatenate(runs), end


def _frames(data: NDArray[np.uint8], places: Places, start_ns: int, unread: Unread) -> pl.DataFrame:
    objects, batches = _at(data, places, _OBJECT), []
    for version, header_bytes in _HEADER_BYTES.items():
        for types, body in _BODIES.items():
            rows = np.flatnonzero((objects["version"] == version) & np.isin(objects["type"], types))
            if len(rows):
                batch = _of_one_type(data, places[rows], header_bytes, body)
                unread.damaged += len(rows) - len(batch)
                batches.append(batch.with_columns(pl.col(frames.TIME) + start_ns))
    return frames.in_order(batches)


def _of_one_type(
    data: NDArray[np.uint8], places: Places, header_bytes: int, body: _Body
) -> pl.DataFrame:
    objects, fields = _at(data, places, _OBJECT), _at(data, places + header_bytes, body.fields)
    names, dlc = body.fields.names or (), fields["dlc"]
    tick_ns = np.where(objects["flags"] == _TEN_MICROSECONDS, 10_000, 1)
    remote = fields["flags"] & body.remote_flag > 0
    lengths = fields["length"] if "length" in names else np.minimum(dlc, frames.CLASSIC_BYTES)
    lengths = np.where(remote, 0, lengths.astype(np.int64))
    coded = np.take(CAN_FD_DLC, dlc, mode="clip")
    whole = remote | (lengths == coded) | (lengths == np.minimum(coded, frames.CLASSIC_BYTES))
    whole &= objects["time"] < MAX_SECONDS * 10**9 // tick_ns
    first = header_bytes + body.data_at
    ends = objects["size"].astype(np.int64)
    if "end" in names:  # Other data may follow the payload, whose last zeros may be left out.
        ends = np.where(fields["end"], fields["end"], ends)
    whole &= ends >= first + lengths * ("end" not in names)
    payloads = sliding_window_view(data, max(1, lengths.max()))[places + first]
    if (ends < first + lengths).any():
        payloads *= np.arange(payloads.shape[1]) < (ends - first)[:, None]
    content = payloads[np.arange(payloads.shape[1]) < lengths[:, None]]
    columns = {
        frames.ORDER: places,
        frames.TIME: objects["time"].astype(np.int64) * tick_ns,
        "bus": frames.bus_names(pl.Series(fields["bus"])),
        "id": fields["id"] & frames.ID_MASK,
        "extended": fields["id"] >= _EXTENDED_FLAG,
        "kind": pl.Series([body.kind, REMOTE]).gather(remote.astype(np.uint32)),
        "data": frames.payload_series(content, lengths),
    }
    return pl.DataFrame(columns).filter(whole)
