"""Frames become streams: one of all frames as they were, and one for each message of the DBC.

It takes two passes, with a spool between them: a stream's name depends on whether another bus
sends its message too, and its columns on whether any frame holds a code for no value.
"""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO

import polars as pl
import pyarrow as pa

from simlog.logger.importers.can.decoding import Decoder
from simlog.logger.importers.can.definitions import Definitions, Match
from simlog.logger.importers.can.frames import DATA, ERROR, REMOTE, TIME, Unread, bus_name
from simlog.logger.importers.codes import store_labels
from simlog.logger.importers.protocol import DbcFile, listed
from simlog.logger.runs.staged import StagedRun
from simlog.schemas.errors import SimlogError
from simlog.schemas.headers import unique_names
from simlog.schemas.run import RunManifest

RAW_STREAM = "raw_frames"
_MAX_STREAMS = 5000
_BATCH_FRAMES = 2**18
_KEY = ["bus", "id", "extended"]


@dataclass
class _Stream:
    """The frames of one message, from one sender on one bus."""

    number: int
    match: Match
    decoder: Decoder
    coded: set[str] = field(default_factory=set)
    short: int = 0


class FrameStore:
    def __init__(self, staged: StagedRun, dbc: Sequence[DbcFile]) -> None:
        self._staged, self._dbc = staged, dbc
        self._definitions = Definitions(dbc)
        self._numbers: dict[tuple[str, int, bool], int | None] = {}
        self._by_match: dict[Match, _Stream] = {}
        self._streams: list[_Stream] = []
        self._unknown: Counter[tuple[str, int]] = Counter()
        self._kinds: Counter[str] = Counter()

    def store(self, batches: Iterable[pl.DataFrame], unread: Unread) -> None:
        """Write the streams, and note what could not be decoded."""
        with (self._staged.scratch / "frames").open("w+b") as spool:
            pieces = sum(self._sort(batch, spool) for batch in _joined(batches))
            names = self._declare()
            spool.seek(0)
            for _ in range(pieces):
                number, times, payloads = pickle.load(spool)
                stream = self._streams[number]
                columns = stream.decoder.columns(payloads, stream.coded)
                self._staged.write(names[number], pa.table({TIME: times.to_arrow()} | columns))
        _note_unread(self._staged.manifest, unread)
        self._note_frames()
        self._note_signals(names)

    def require_signals(self) -> None:
        """Raise an error if no frame was decoded."""
        if self._streams:
            return
        if not self._kinds[DATA]:
            raise SimlogError(
                "it holds no CAN data frame that can be read.",
                "Was the bus connected? A text log must give ids as numbers, not as names.",
            )
        if not self._dbc:
            raise dbc_needed()
        buses = listed(sorted({bus for bus, _ in self._unknown}))
        raise SimlogError(
            f"none of its frames is in {listed([file.name for file in self._dbc])}. "
            f"The commonest ids are {self._commonest_unknown()}, on {buses}.",
            "Give the DBC file of this vehicle and bus with --dbc.",
        )

    def _sort(self, batch: pl.DataFrame, spool: IO[bytes]) -> int:
        """Store the frames, and spool those of each stream. Returns the number of pieces."""
        self._staged.write(RAW_STREAM, batch.to_arrow())
        self._kinds.update(dict(batch["kind"].value_counts().iter_rows()))
        data = batch.filter(pl.col("kind") == DATA)
        rows = data.select(_KEY).with_row_index().group_by(_KEY, maintain_order=True).all()
        senders: dict[int, list[pl.Series]] = {}
        for key, own in zip(rows.select(_KEY).iter_rows(), rows["index"], strict=True):
            if (number := self._stream_number(*key)) is None:
                self._unknown[key[:2]] += len(own)
            else:
                senders.setdefault(number, []).append(own)
        times, payloads = data[TIME].rechunk(), data["data"].rechunk()
        for number, lists in senders.items():
            stream, own = self._streams[number], pl.concat(lists).sort()
            piece = payloads.gather(own)
            stream.coded |= stream.decoder.coded_signals(piece, stream.coded)
            stream.short += int((piece.bin.size() < stream.match.message.length).sum())
            pickle.dump((number, times.gather(own), piece), spool)
        return len(senders)

    def _stream_number(self, bus: str, identifier: int, extended: bool) -> int | None:
        key = (bus, identifier, extended)
        if key not in self._numbers:
            match = self._definitions.find(*key)
            if match is not None and match not in self._by_match:
                if len(self._streams) == _MAX_STREAMS:
                    raise SimlogError(
                        f"its frames would make over {_MAX_STREAMS:,} streams.",
                        "Give a DBC file with only the messages that you need.",
                    )
                stream = _Stream(len(self._streams), match, Decoder(match.message, match.j1939))
                self._by_match[match] = stream
                self._streams.append(stream)
            self._numbers[key] = None if match is None else self._by_match[match].number
        return self._numbers[key]

    def _declare(self) -> list[str]:
        """Declare each stream under its message's name, with the bus and id where those differ."""
        namesakes: dict[str, list[Match]] = {}
        for match in self._by_match:
            namesakes.setdefault(match.message.name, []).append(match)
        wanted = []
        for match in self._by_match:
            name, others = match.message.name, namesakes[match.message.name]
            if any(other.bus != match.bus for other in others):
                name += "@" + match.bus.replace(":", "_")
            if any(other.bus == match.bus and other is not match for other in others):
                name += f"@0x{match.id:X}"
            wanted.append(name)
        taken = list(self._staged.manifest.streams)
        names = unique_names([*taken, *wanted])[len(taken) :]
        for name, stream in sorted(zip(names, self._streams, strict=True)):
            info, signals = self._staged.declare(name), stream.decoder.signals.values()
            info.units = {signal.name: signal.unit for signal in signals if signal.unit}
            info.details = {"bus": stream.match.bus, "id": stream.match.id}
            info.details["maxima"] = {s.name: s.given.maximum for s in signals if s.given.maximum}
            for signal in signals:
                store_labels(info, signal.name, signal.labels)
        return names

    def _commonest_unknown(self) -> str:
        ids = dict.fromkeys(f"0x{number:X}" for (_, number), _ in self._unknown.most_common(100))
        return listed(list(ids))

    def _note_frames(self) -> None:
        manifest, kinds = self._staged.manifest, self._kinds
        unknown, notes = self._unknown.total(), manifest.notes
        manifest.details["can_frames"] = {
            "decoded": kinds[DATA] - unknown,
            "not_in_dbc": unknown,
            "remote": kinds[REMOTE],
            "error": kinds[ERROR],
        }
        if not self._dbc:
            notes.append(" ".join(["The CAN frames are not decoded.", dbc_needed().remedy]))
        elif unknown:
            notes.append(
                f"{unknown:,} of {kinds.total():,} frames have no entry in the DBC, and are only "
                f"in {RAW_STREAM}. Their ids are {self._commonest_unknown()}."
            )
        if kinds[REMOTE] or kinds[ERROR]:
            notes.append(
                f"{kinds[ERROR]:,} error frames and {kinds[REMOTE]:,} remote frames are only in "
                f"{RAW_STREAM}."
            )
        decoded = sorted({match.bus for match in self._by_match})
        if len({*map(bus_name, decoded)} - self._definitions.named_buses) > 1:
            notes.append(
                f"The same definitions were applied to {listed(decoded)}. If a DBC file is for "
                f"one bus only, import again with --dbc {decoded[0]}=FILE."
            )
        present = {bus_name(bus) for bus, _, _ in self._numbers}
        if absent := self._definitions.named_buses - present:
            notes.append(f"No frame is on {listed(sorted(absent))}, for which a DBC was given.")

    def _note_signals(self, names: list[str]) -> None:
        notes, streams = self._staged.manifest.notes, sorted(zip(names, self._streams, strict=True))
        if short := [name for name, stream in streams if stream.short]:
            notes.append(
                f"{sum(stream.short for stream in self._streams):,} frames of {listed(short)} are "
                "shorter than the DBC says. The signals that they lack are null."
            )
        if coded := [f"{name}:{signal}" for name, s in streams for signal in sorted(s.coded)]:
            notes.append(f"Codes for no value are null, and kept in NAME.code: {listed(coded)}.")
        if odd := [f"{name}:{signal}" for name, s in streams for signal in s.decoder.left_out]:
            notes.append(
                f"These are not numbers of up to 64 bits within one frame, so their bytes are only "
                f"in {RAW_STREAM}: {listed(odd)}."
            )


def _joined(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Each stream's piece of a batch costs some time in Python, so small batches are joined."""
    held: list[pl.DataFrame] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= _BATCH_FRAMES:
            yield pl.concat(held)
            held = []
    if held:
        yield pl.concat(held)


def dbc_needed() -> SimlogError:
    return SimlogError(
        "it holds raw CAN frames, which mean nothing without their DBC file.",
        "Import it with --dbc FILE, once for each DBC file of the vehicle.",
    )


def _note_unread(manifest: RunManifest, unread: Unread) -> None:
    if unread.damaged:
        manifest.notes.append(f"Damaged frames are left out: {unread.damaged:,}.")
    if unread.events:
        manifest.notes.append(f"Entries that are not CAN frames are left out: {unread.events:,}.")
    if unread.cut_short:
        manifest.status = "truncated"
        manifest.notes.append("The file is cut short or damaged. The frames up to there are kept.")
