"""The output of candump, from Linux's can-utils. Polars reads a whole block of lines at once.

(1631416514.717133) can0 0D2#0000FFFF             -l or -L; `##` and a digit start CAN FD data
(1631416514.717133)  can0  0D2   [4]  00 00 FF FF    -ta or -tz
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl

from simlog.logger.importers.can import frames
from simlog.logger.importers.can.frames import DATA, ERROR, REMOTE, TIME, Unread
from simlog.logger.importers.tables.text import TruncatedTextError, text_blocks
from simlog.schemas.errors import SimlogError

_ERROR_FLAG = 2**29
_STANDARD_ID_DIGITS = 3
_MAX_FALLING_SHARE = 0.25  # Of the steps of time. Under -td, about half fall.
_MIN_FRAMES_TO_JUDGE = 20
_PRINTED = (
    r"^\s*(\(\d+\.\d+\))\s+(\S+)\s+(?:[RT]X \S \S\s+)?([[:xdigit:]]{3,8})\s+\[(\d+)\]"
    r"\s*(remote request|(?:[[:xdigit:]]{2}\b ?)*)"
)
_RECORD_AGAIN = "Record with candump -l, or with candump -ta."


def read_candump(
    path: Path, unread: Unread, progress: Callable[[float], None]
) -> Iterator[pl.DataFrame]:
    found = False
    try:
        for block in text_blocks(path, progress, frames.BLOCK_BYTES):
            logged = (mark := block.find(b"#")) >= 0 and block.find(b"[", 0, mark) < 0
            while logged and b"  " in block:  # The names of several buses are aligned.
                block = block.replace(b"  ", b" ")
            lines = frames.lines_of(block)
            batch = _parse(lines if logged else _as_logged(lines))
            if block.endswith(b"\n"):
                unread.damaged += len(lines) - len(batch)
            else:
                unread.cut_short = len(batch) < len(lines)
            if len(batch):
                if not found:
                    _refuse_intervals(batch[TIME])
                found = True
                yield batch
    except TruncatedTextError:
        unread.cut_short = True
    if not found:
        raise SimlogError("no line holds a whole frame with its time.", _RECORD_AGAIN)


def _as_logged(lines: pl.Series) -> pl.Series:
    """Lines as candump prints them, in the form of its log files. Null where one is cut."""
    parts = lines.str.extract_groups(_PRINTED).struct.rename_fields(list("tbind")).struct.unnest()
    digits = pl.col("d").str.replace("remote request", "R").str.replace_all(" ", "", literal=True)
    whole = digits.str.len_bytes() == 2 * pl.col("n").cast(pl.Int64, strict=False)
    logged = pl.format("{} {} {}#{}", "t", "b", "i", digits)
    return parts.select(pl.when(whole | (digits == "R")).then(logged)).to_series()


def _parse(lines: pl.Series) -> pl.DataFrame:
    """The frames of the lines that hold one."""
    stamp, bus, frame, _ = _split(lines, " ", 4)
    seconds, fraction = _split(stamp.str.strip_prefix("(").str.strip_suffix(")"), ".", 2)
    written_id, digits = _split(frame, "#", 2)
    number = written_id.str.to_integer(base=16, strict=False)
    data, remote = digits.str.decode("hex", strict=False), digits.str.starts_with("R")
    if data.has_nulls():
        payload = pl.when(remote).then(pl.lit("")).when(digits.str.starts_with("#"))
        # CAN FD's flags come before the data, and a raw length code may follow it.
        plain = payload.then(digits.str.slice(2)).otherwise(_split(digits, "_", 2)[0])
        data = pl.select(plain.str.decode("hex", strict=False)).to_series()
    kinds = remote.cast(pl.UInt32).set((number >= _ERROR_FLAG).fill_null(False), 2)
    batch = pl.DataFrame(
        {
            TIME: frames.nanoseconds(seconds, fraction),
            "bus": bus,
            "id": (number & frames.ID_MASK).cast(pl.UInt32),
            "extended": written_id.str.len_bytes() > _STANDARD_ID_DIGITS,
            "kind": pl.Series([DATA, REMOTE, ERROR]).gather(kinds),
            "data": data,
        }
    )
    return batch.drop_nulls().filter(pl.col("data").bin.size() <= frames.MAX_PAYLOAD_BYTES)


def _split(text: pl.Series, separator: str, count: int) -> list[pl.Series]:
    return text.str.splitn(separator, count).struct.unnest().get_columns()


def _refuse_intervals(times: pl.Series) -> None:
    falling = (times.diff() < 0).sum()
    if len(times) >= _MIN_FRAMES_TO_JUDGE and falling > _MAX_FALLING_SHARE * len(times):
        raise SimlogError(
            "its times do not rise: they may be the intervals that candump -td prints.",
            _RECORD_AGAIN,
        )
