"""CarMaker's binary results: `run.erg`, described by `run.erg.info`.

| Bytes | Meaning                                      |
|-------|----------------------------------------------|
| 0-7   | `CM-ERG` and two zero bytes                  |
| 8     | the format's version, 1                      |
| 9     | 0 for little endian, 1 for big endian        |
| 10-11 | the size of a record                         |
| 16-   | records up to the end, with no count or mark |
"""

import itertools
import math
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from simlog.logger.arrays import from_numpy
from simlog.logger.importers.carmaker.infofile import InfoFile
from simlog.schemas.errors import SimlogError

MAGIC = b"CM-ERG\0\0"
_HEADER = struct.Struct("8sBB2s4x")
HEADER_BYTES = _HEADER.size
_VERSION = 1
_LITTLE_ENDIAN, _BIG_ENDIAN = 0, 1
BATCH_BYTES = 16 * 2**20
_BLOCK_BYTES = 2**19  # Records are turned into columns in blocks that stay in the cache.

_TYPES = {
    "Double": "f8",
    "Float": "f4",
    "LongLong": "i8",
    "ULongLong": "u8",
    "Long": "i4",
    "ULong": "u4",
    "Int": "i4",
    "UInt": "u4",
    "Short": "i2",
    "UShort": "u2",
    "Char": "i1",
    "UChar": "u1",
}
_PADDING = re.compile(r"([1-7]) Bytes?")
_PAIR_HINT = "Keep the .erg and the .erg.info file of one simulation together, unchanged."


@dataclass(frozen=True)
class Quantity:
    name: str
    unit: str | None
    dtype: "np.dtype[Any]"
    position: int
    """In the record, in bytes."""
    factor: float = 1.0
    offset: float = 0.0


def erg_path(path: str | Path) -> Path:
    """The `.erg` file of a result that is named by either of its two files."""
    path = Path(path)
    return path.with_suffix("") if path.suffix.lower() == ".info" else path


def info_path(erg: Path) -> Path:
    usual, upper = Path(f"{erg}.info"), Path(f"{erg}.INFO")
    return upper if upper.is_file() and not usual.is_file() else usual


class Erg:
    """One result. Opening it reads only its description."""

    def __init__(self, path: str | Path) -> None:
        self.path = erg_path(path)
        self.info_path = info_path(self.path)
        for needed, content in ((self.path, "values"), (self.info_path, "names and types")):
            if not needed.is_file():
                raise SimlogError(
                    f"{path}: {needed.name} is missing, and it holds the result's {content}.",
                    _PAIR_HINT,
                )
        self.info = InfoFile.read(self.info_path)
        if (kind := self.info.text("File.Format", "erg")).lower() != "erg":
            raise SimlogError(
                f'{self.info_path}: the format is "{kind}", and simlog reads "erg".',
                "Set DStore.Format = erg in Data/Config/OutputQuantities, and simulate again.",
            )
        order, self.record_bytes = self._read_header()
        self.quantities = self._describe(order)
        size = self.path.stat().st_size - HEADER_BYTES
        self.rows, self.spare_bytes = divmod(size, self.record_bytes)
        """`spare_bytes` is what a simulation that was cut off left of its last record."""

    def batches(self, batch_bytes: int = BATCH_BYTES) -> Iterator[pa.Table]:
        """The records in order, a column a quantity, with any factor and offset applied."""
        batch_rows = max(1, batch_bytes // self.record_bytes)
        block_rows = max(256, _BLOCK_BYTES // self.record_bytes)
        record = np.dtype(
            {
                "names": [quantity.name for quantity in self.quantities],
                "formats": [quantity.dtype for quantity in self.quantities],
                "offsets": [quantity.position for quantity in self.quantities],
                "itemsize": self.record_bytes,
            }
        )
        with self.path.open("rb") as file:
            file.seek(HEADER_BYTES)
            for first in range(0, self.rows, batch_rows):
                rows = min(batch_rows, self.rows - first)
                columns = [np.empty(rows, q.dtype.newbyteorder("=")) for q in self.quantities]
                for start in range(0, rows, block_rows):
                    count = min(block_rows, rows - start)
                    data = file.read(count * self.record_bytes)
                    if len(data) < count * self.record_bytes:
                        raise SimlogError(
                            f"{self.path}: the file shrank while it was read.",
                            "Import it when CarMaker has finished.",
                        )
                    records = np.frombuffer(data, record)
                    for quantity, column in zip(self.quantities, columns, strict=True):
                        column[start : start + count] = records[quantity.name]
                pairs = zip(self.quantities, columns, strict=True)
                yield pa.table({q.name: _to_arrow(q, column) for q, column in pairs})

    def _read_header(self) -> tuple[str, int]:
        with self.path.open("rb") as file:
            header = file.read(HEADER_BYTES)
        if len(header) < HEADER_BYTES or not header.startswith(MAGIC):
            raise SimlogError(
                f"{self.path}: this is not a CarMaker result, which starts with 16 bytes of "
                f'header marked "CM-ERG". Found {header[:24]!r}.',
                "Copy the file again, or fetch it if it is a Git LFS pointer.",
            )
        _, version, order, record_bytes = _HEADER.unpack(header)
        if version != _VERSION or order not in (_LITTLE_ENDIAN, _BIG_ENDIAN):
            raise SimlogError(
                f"{self.path}: ERG version {version} with byte order {order}; simlog reads "
                "version 1 with byte order 0 or 1.",
                "Save the result in the standard ERG format.",
            )
        big = order == _BIG_ENDIAN
        declared = self.info.text("File.ByteOrder")
        if declared and (declared == "BigEndian") != big:
            raise SimlogError(f"{self.info_path}: {declared} is not the data's order.", _PAIR_HINT)
        return ">" if big else "<", int.from_bytes(record_bytes, "big" if big else "little")

    def _describe(self, order: str) -> list[Quantity]:
        quantities: dict[str, Quantity] = {}
        position = 0
        for number in itertools.count(1):
            if not (name := self.info.text(f"File.At.{number}.Name")):
                break
            kind = self.info.text(f"File.At.{number}.Type")
            if padding := _PADDING.fullmatch(kind):
                position += int(padding[1])
                continue
            if kind not in _TYPES:
                raise SimlogError(
                    f'{self.info_path}: {name} has the unknown type "{kind}".',
                    f"The types are {', '.join(_TYPES)}.",
                )
            unique = name if name not in quantities else f"{name}#{number}"
            quantities[unique] = Quantity(
                unique,
                self.info.text(f"Quantity.{name}.Unit") or None,
                np.dtype(order + _TYPES[kind]),
                position,
                self._number(f"Quantity.{name}.Factor", 1.0),
                self._number(f"Quantity.{name}.Offset", 0.0),
            )
            position += quantities[unique].dtype.itemsize
        if position != self.record_bytes:
            raise SimlogError(
                f"{self.path}: its records have {self.record_bytes} bytes, but "
                f"{self.info_path.name} describes {position}.",
                _PAIR_HINT,
            )
        if not quantities:
            raise SimlogError(
                f"{self.path}: this result is empty: it has no columns and no rows.",
                "Choose output quantities in CarMaker, and simulate again.",
            )
        return list(quantities.values())

    def _number(self, key: str, default: float) -> float:
        with suppress(ValueError):
            if math.isfinite(number := float(self.info.text(key) or default)):
                return number
        raise SimlogError(
            f"{self.info_path}: {key} is {self.info.text(key)!r:.60}, not a number.", _PAIR_HINT
        )


def _to_arrow(quantity: Quantity, values: NDArray[Any]) -> pa.Array:
    if quantity.factor != 1 or quantity.offset:
        with np.errstate(all="ignore"):
            values = values.astype(np.float64) * quantity.factor + quantity.offset
    return from_numpy(values)
