"""A message's signals, taken from a whole array of payloads at once."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from simlog.logger.arrays import from_numpy
from simlog.logger.importers.can.frames import MAX_PAYLOAD_BYTES, payload_matrix
from simlog.logger.importers.codes import code_columns, find_codes, is_quantity
from simlog.schemas.headers import stated_unit, unique_names

Flags = NDArray[np.bool_]

_WORD_BITS, _WORD_BYTES = 64, 8
_FLOAT_BITS = (16, 32, 64)
_FIRST_J1939_CODE = 0xFB  # A parameter's highest byte is reserved from here on.
_MAX_MULTIPLEXER_DEPTH = 32
_NOT_AVAILABLE = "not available"


class Signal:
    """One signal of a DBC file, from cantools' description of it."""

    def __init__(self, name: str, given: Any, j1939: bool) -> None:
        self.name, self.given = name, given
        self.unit = stated_unit(given.unit)
        # Some files label a signed signal's bits, as 32768 for -32768.
        half = 2 ** (given.length - 1) if given.is_signed and not given.is_float else None
        self.labels = {
            int(raw if half is None or raw < half else raw - 2 * half): str(label)
            for raw, label in (given.choices or {}).items()
        }
        self._big_endian = given.byte_order == "big_endian"
        self._byte, bit = divmod(given.start, 8)
        self._skipped_bits = 7 - bit if self._big_endian else bit
        self.end_byte = self._byte + (self._skipped_bits + given.length + 7) // 8
        self.is_number = (
            given.length in (_FLOAT_BITS if given.is_float else range(1, _WORD_BITS + 1))
            and given.start >= 0
            and self.end_byte <= MAX_PAYLOAD_BYTES
        )
        self._codes: dict[int, str] = {}
        self._first_reserved: int | None = None
        if self.is_number and not given.is_float:
            zero = -given.offset / given.scale if given.scale else 0
            self._codes = find_codes(self.labels, self.unit, zero) if given.length > 1 else {}
            self._first_reserved = self._find_reserved(j1939)

    def _find_reserved(self, j1939: bool) -> int | None:
        """The first raw value of those at the top that mean no value without being labelled."""
        given, quantity = self.given, is_quantity(self.unit)
        if given.is_signed or given.length < 8:
            return None
        j1939 = j1939 and given.length % 4 == 0
        first: int = _FIRST_J1939_CODE << given.length - 8 if j1939 else 2**given.length - 1
        excess = first * given.scale + given.offset - (given.maximum or np.inf)
        beyond_range = excess > abs(given.scale) / 2
        reserved = (quantity or beyond_range) if j1939 else (quantity and beyond_range)
        return first if reserved and (j1939 or first not in self.labels) else None

    @property
    def has_codes(self) -> bool:
        return bool(self._codes) or self._first_reserved is not None

    def raw(self, payloads: NDArray[np.uint8]) -> NDArray[Any]:
        """Reads the 64-bit word that starts at the signal's first byte, and one more byte if the
        signal reaches into it. Each row must go on for a word after the signal's first byte."""
        given, skipped = self.given, np.uint64(self._skipped_bits)
        spare = np.uint64(_WORD_BITS - given.length)
        order = ">u8" if self._big_endian else "<u8"
        word = payloads[:, self._byte : self._byte + _WORD_BYTES].view(order)[:, 0]
        # The signal's highest bit is moved to the word's, so that shifting back extends its sign.
        top = word << skipped if self._big_endian else word >> skipped << spare
        if self.end_byte > self._byte + _WORD_BYTES:
            last = payloads[:, self._byte + _WORD_BYTES].astype(np.uint64)
            if self._big_endian:
                top |= last >> np.uint64(8) - skipped
            else:
                top |= last << np.uint64(_WORD_BITS) - skipped << spare
        if given.is_float:
            bits = np.asarray(top >> spare, f"u{given.length // 8}")
            return bits.view(np.dtype(f"f{given.length // 8}"))
        return np.asarray(
            top.view(np.int64) >> np.int64(spare) if given.is_signed else top >> spare
        )

    def physical(self, raw: NDArray[Any]) -> NDArray[Any]:
        """Integers where the scale and offset keep them so, and else floats."""
        given = self.given
        if not given.is_float and given.scale % 1 == 0 and given.offset % 1 == 0:
            largest = 2**given.length * max(1, abs(given.scale)) + abs(given.offset)
            if largest < 2**63:
                values: NDArray[Any] = raw.astype(np.int32 if largest < 2**31 else np.int64)
                values *= int(given.scale)
                values += int(given.offset)
                return values
            if (given.scale, given.offset) == (1, 0):
                return raw
        with np.errstate(all="ignore"):
            return raw.astype(np.float64) * float(given.scale) + float(given.offset)

    def is_code(self, raw: NDArray[Any]) -> Flags:
        coded = _is_in(raw, list(self._codes))
        if self._first_reserved is not None:
            coded |= raw >= np.uint64(self._first_reserved)
        return coded

    def label(self, code: int) -> str:
        return self.labels.get(code) or _NOT_AVAILABLE


class Decoder:
    """Makes the columns of one message."""

    def __init__(self, message: Any, j1939: bool) -> None:
        names = unique_names(signal.name for signal in message.signals)
        signals = [Signal(*named, j1939) for named in zip(names, message.signals, strict=True)]
        self.signals = {signal.name: signal for signal in signals if signal.is_number}
        self.left_out = [signal.name for signal in signals if not signal.is_number]
        self._width = max((s.end_byte for s in self.signals.values()), default=0) + _WORD_BYTES

    def coded_signals(self, data: pl.Series, known: set[str]) -> set[str]:
        """The signals, beyond those `known`, that have a code for no value in these payloads."""
        asked = [s for s in self.signals.values() if s.has_codes and s.name not in known]
        return {s.name for s, raw, sent in self._read(data, asked) if (s.is_code(raw) & sent).any()}

    def columns(self, data: pl.Series, coded: set[str]) -> dict[str, pa.Array]:
        """A signal is null where its frame is too short, or its multiplexer selects others."""
        columns: dict[str, pa.Array] = {}
        for signal, raw, sent in self._read(data, list(self.signals.values())):
            extra: dict[str, pa.Array] = {}
            if signal.name in coded:
                codes = signal.is_code(raw) & sent
                extra, sent = code_columns(signal.name, raw, codes, signal.label), sent & ~codes
            columns |= {signal.name: from_numpy(signal.physical(raw), sent), **extra}
        return columns

    def _read(
        self, data: pl.Series, signals: list[Signal]
    ) -> Iterator[tuple[Signal, NDArray[Any], Flags]]:
        """Each signal with its raw values, and the frames that carry it."""
        if not signals:
            return
        payloads, lengths = payload_matrix(data, self._width)
        for signal in signals:
            yield signal, signal.raw(payloads), self._carried(signal, payloads, lengths)

    def _carried(self, signal: Signal, payloads: NDArray[np.uint8], lengths: NDArray[Any]) -> Flags:
        carried: Flags = lengths >= signal.end_byte
        for _ in range(_MAX_MULTIPLEXER_DEPTH):
            if signal.given.multiplexer_ids is None:
                return carried
            if (multiplexer := self.signals.get(signal.given.multiplexer_signal)) is None:
                break
            carried &= lengths >= multiplexer.end_byte
            carried &= _is_in(multiplexer.raw(payloads), signal.given.multiplexer_ids)
            signal = multiplexer
        return np.zeros_like(carried)


def _is_in(raw: NDArray[Any], numbers: list[int]) -> Flags:
    if raw.dtype.kind != "f":
        limits = np.iinfo(raw.dtype)
        numbers = [number for number in numbers if limits.min <= number <= limits.max]
    wanted = np.array(numbers, raw.dtype)
    return raw == wanted[0] if len(wanted) == 1 else np.isin(raw, wanted)
