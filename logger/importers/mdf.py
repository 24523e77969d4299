"""ASAM MDF measurements, through asammdf. Each channel group makes one stream."""

import errno
import gc
import io
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from simlog.logger.importers.codes import code_columns, find_codes, store_labels
from simlog.logger.importers.mdf_conversions import physical
from simlog.logger.importers.mdf_formulas import take_over_formulas
from simlog.logger.importers.protocol import (
    DbcFile,
    FileImporter,
    ImportContext,
    SourceFiles,
    first_bytes,
    nanoseconds,
    silenced,
)
from simlog.logger.importers.tables.known import recognise
from simlog.logger.runs.staged import StagedRun
from simlog.schemas.errors import SimlogError, require_extra
from simlog.schemas.headers import stated_unit, unique_names
from simlog.schemas.mapping import clock_column
from simlog.schemas.run import RunManifest
from simlog.schemas.userfiles import BYTE_ORDER_MARK, decode_text, unix_lines

BATCH_BYTES = 32 * 2**20
_MAGICS = (b"MDF     ", b"UnFinMF ")
_CAN_STRUCTURES = ("CAN_DataFrame", "CAN_RemoteFrame", "CAN_ErrorFrame")
_TABLE_KEYS = ("val", "param_val", "lower")  # What asammdf calls the raw value of a table's entry
_TIME_MASTER = 1  # The sync type of a master channel that counts seconds
_UNFINALIZED_FLAGS = slice(60, 62)  # In the file's identification block
_LAST_BLOCK_OR_LIST = 0b10100  # Those flags, for the length of the last data block and its list
_HEADER_ADDRESS = 64
_ALL_INVALID = 1  # A channel's flag
_VIRTUAL = 6  # The type of a channel whose raw value is the record's index
_ENCODINGS = {6: "latin-1", 7: "utf-8", 8: "utf-16-le", 9: "utf-16-be"}  # By data type


class MdfImporter(FileImporter):
    source = "mdf"
    description = "MDF measurements (.mf4, .mdf)"
    endings = (".mf4", ".mdf", ".dat")

    def find(self, files: Sequence[Path], whole_folder: bool) -> list[SourceFiles]:
        found = super().find(files, whole_folder)
        return [log for log in found if log.path.suffix.lower() != ".dat" or _is_mdf(log.path)]

    def can_improve(
        self, recording: SourceFiles, stored: RunManifest, context: ImportContext
    ) -> bool:
        # simlog 0.1 stored frames as any other channels, with this note.
        frames = "can_frames" in stored.details or "raw bus frames" in " ".join(stored.notes)
        return frames and context.brings_other_dbc(stored)

    def fill(self, recording: SourceFiles, staged: StagedRun, context: ImportContext) -> None:
        if not _is_mdf(recording.path):
            raise SimlogError("this is not an MDF file.", "Is it the right file?")
        require_extra("asammdf", "formats")
        columns = {}
        with (
            _translating_errors(),
            recording.path.open("rb") as file,
            _open(recording.path, file, staged.scratch) as mdf,
        ):
            # Each batch is then one fragment. In joining several, asammdf drops invalidation
            # bits, cuts text, and leaves uninitialised memory in place of a damaged block.
            mdf.configure(read_fragment_size=sys.maxsize)
            _prepare_formulas(mdf, staged.manifest)
            group_names = [_group_name(group, index) for index, group in enumerate(mdf.groups)]
            frame_groups = {}
            for index, stream in enumerate(unique_names(group_names)):
                group = mdf.groups[index]
                _limit_to_stored_records(mdf, index, stream, staged.manifest)
                if not group.channel_group.cycles_nr or index not in mdf.virtual_groups:
                    continue
                if structure := _frame_structure(group):
                    frame_groups[index] = structure
                if structure and not _has_signals(group, structure, mdf.masters_db.get(index)):
                    continue
                if names := _write_group(mdf, index, stream, staged):
                    columns[stream] = names
                context.progress((index + 1) / len(group_names))
            if frame_groups:
                _write_frames(mdf, frame_groups, staged, context, alone=not columns)
            staged.manifest.details["started"] = mdf.header.start_time.isoformat()
        if not columns and not frame_groups:
            raise SimlogError("this measurement holds no samples.", "Was it closed properly?")
        recognise(staged, columns, context.mapping)


def _prepare_formulas(mdf: Any, manifest: RunManifest) -> None:
    for number, group in enumerate(mdf.groups):
        for index, channel in enumerate(group.channels):
            if take_over_formulas(channel.conversion):
                continue
            problem = f"simlog cannot evaluate the formula of {channel.name}"
            if index == mdf.masters_db.get(number):
                raise SimlogError(f"{problem}.", "Export the file again, with physical values.")
            channel.name, channel.unit, channel.conversion = f"{channel.name}.raw", "", None
            manifest.notes.append(f"{problem}, so {channel.name} has its raw values.")


def _limit_to_stored_records(mdf: Any, number: int, stream: str, manifest: RunManifest) -> None:
    """asammdf trusts a group's count of records, and makes up those that the file lacks."""
    group = mdf.groups[number]
    header = group.channel_group
    if not header.cycles_nr or not group.channels:
        return
    size = header.samples_byte_nr
    if not group.uses_ld:  # Otherwise the invalidation bits have blocks of their own.
        size += getattr(header, "invalidation_bytes_nr", 0)
    stored = sum(block.original_size for block in group.get_data_blocks()) // max(1, size)
    if stored < header.cycles_nr:
        manifest.status = "truncated"
        manifest.notes.append(f"{stream} has {stored:,} of its {header.cycles_nr:,} records.")
        header.cycles_nr = mdf.virtual_groups[mdf.virtual_groups_map[number]].cycles_nr = stored


def _frame_structure(group: Any) -> str | None:
    """The name of the structure in which a group holds CAN frames, if it does."""
    names = (channel.name.partition(".")[0] for channel in group.channels)
    return next((name for name in names if name in _CAN_STRUCTURES), None)


def _has_signals(group: Any, structure: str, master: int | None) -> bool:
    """Whether a group of frames holds more than its time and the structure's own members."""
    paths = (c.name.split(".") for index, c in enumerate(group.channels) if index != master)
    return any(path[0] != structure or len(path) > 2 for path in paths)


def _write_frames(
    mdf: Any, groups: dict[int, str], staged: StagedRun, context: ImportContext, alone: bool
) -> None:
    """Decode with the user's DBC files, or else with those that the file holds."""
    from simlog.logger.importers.can.frames import Unread
    from simlog.logger.importers.can.mdf_frames import read_frames
    from simlog.logger.importers.can.storing import FrameStore, dbc_needed

    dbc = context.dbc or list(_embedded_dbc(mdf, groups))
    if alone and not dbc:
        raise dbc_needed()
    store, unread = FrameStore(staged, dbc), Unread()
    store.store(read_frames(mdf, groups, unread, context.progress), unread)
    if alone:
        store.require_signals()
    staged.manifest.details["dbc"] = context.dbc_digest


def _embedded_dbc(mdf: Any, groups: dict[int, str]) -> Iterator[DbcFile]:
    """Each embedded DBC file, for the buses of the groups that refer to it, or else for all."""
    from simlog.logger.importers.can.mdf_frames import buses_of

    for index, attachment in enumerate(getattr(mdf, "attachments", ())):
        name = PureWindowsPath(attachment.file_name).name
        if name.lower().endswith(".dbc") and (data := attachment.extract()):
            text = unix_lines(decode_text(data, name)[0].removeprefix(BYTE_ORDER_MARK))
            users = {
                number: structure
                for number, structure in groups.items()
                if any(channel.attachment == index for channel in mdf.groups[number].channels)
            }
            buses = buses_of(mdf, users)
            yield from [DbcFile(name, text, bus) for bus in buses] or [DbcFile(name, text)]


def _is_mdf(path: Path) -> bool:
    try:
        return first_bytes(path).startswith(_MAGICS)
    except OSError:
        return False


def _open(path: Path, file: BinaryIO, scratch: Path) -> Any:
    from asammdf import MDF

    # Given a file, asammdf reads it in pieces and does not map all of it. One that its logger
    # never closed goes by its path, so that asammdf repairs a copy.
    unfinished = int.from_bytes(file.read(_UNFINALIZED_FLAGS.stop)[_UNFINALIZED_FLAGS], "little")
    if unfinished & _LAST_BLOCK_OR_LIST and _has_chained_lists(file):
        raise SimlogError(  # asammdf's repair would never end.
            "its logger never closed this MDF file, and simlog cannot repair one of its layout.",
            "Finalize it with the tool of the logger's maker, and import that copy.",
        )
    file.seek(0)
    try:
        with redirect_stdout(io.StringIO()):  # It prints the traceback of a failed repair.
            return MDF(
                path if unfinished else file,
                use_display_names=False,
                process_bus_logging=False,
                temporary_folder=scratch,
            )
    except Exception as error:
        # The half-built reader raises again when it is collected, so collect it silently.
        hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
        error.__traceback__ = error.__context__ = None
        gc.collect()
        sys.unraisablehook = hook
        raise


def _has_chained_lists(file: BinaryIO) -> bool:
    """Whether a data group of MDF 4 lists its blocks in more than one list."""

    def link(address: int, kind: bytes, number: int = 0) -> int:
        """A link of the block at `address`, or 0 if that block is of another kind."""
        file.seek(address)
        found, target = struct.unpack(f"<4s{20 + 8 * number}xQ", file.read(32 + 8 * number))
        return int(target) if found == kind else 0

    group, seen = link(_HEADER_ADDRESS, b"##HD"), {0}
    while group not in seen:
        seen.add(group)
        data = link(group, b"##DG", 2)
        file.seek(data)
        if file.read(4) in (b"##HL", b"##DL") and link(link(data, b"##HL") or data, b"##DL"):
            return True
        group = link(group, b"##DG")
    return False


@contextmanager
def _translating_errors() -> Iterator[None]:
    """asammdf logs tracebacks, and raises many unrelated types for a damaged file."""
    try:
        with silenced("asammdf"):
            yield
    except SimlogError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")
        raise SimlogError(
            f"this MDF file is damaged or cut short: {cause}.", "Copy it from the logger again."
        ) from None


def _group_name(group: Any, index: int) -> str:
    return str(getattr(group.channel_group, "acq_name", "") or f"group{index}").replace(":", "_")


def _write_group(mdf: Any, number: int, stream: str, staged: StagedRun) -> list[str]:
    """Write a group, with those that borrow its master, as version 4.2 lets columns do."""
    groups = {member: mdf.groups[member] for member in mdf.virtual_groups[number].groups}
    selection = [
        (None, member, index)
        for member, group in groups.items()
        for index in range(len(group.channels))
        if index != mdf.masters_db.get(member)
    ]
    if not selection:
        return []
    channels = [groups[member].channels[index] for _, member, index in selection]
    # A master that counts angle or distance is no clock, and a group may have no master at all.
    master = mdf.masters_db.get(number)
    axis = None if master is None else groups[number].channels[master]
    timed = axis is not None and getattr(axis, "sync_type", _TIME_MASTER) == _TIME_MASTER
    record_bytes = sum(group.channel_group.samples_byte_nr for group in groups.values())
    step = max(1, BATCH_BYTES // max(8 * len(selection), record_bytes))
    total = groups[number].channel_group.cycles_nr
    channel_names = unique_names(channel.name for channel in channels)
    names: list[str] = []
    for first in range(0, total, step):
        count = min(step, total - first)
        try:
            signals = mdf.select(selection, first, raw=True, copy_master=False, record_count=count)
        except KeyError:  # asammdf swallows the cause, and then misses the channels.
            raise ValueError(f"the records of {stream} cannot be read") from None
        stamps = np.asarray(signals[0].timestamps, np.float64)
        columns: list[tuple[str, str, Any]] = []
        if timed:
            columns.append((clock_column("source"), "", nanoseconds(stamps)))
        elif axis is not None:
            columns.append((axis.name, axis.unit, pa.array(stamps)))
        for signal, channel, name in zip(signals, channels, channel_names, strict=True):
            signal.name = name
            if mdf.version >= "4":
                _correct(signal, channel, first)
            labels = _labels(signal.conversion)
            store_labels(staged.declare(stream), name, labels)
            columns += _columns(signal, labels)
        names = unique_names([name for name, _, _ in columns])
        units = zip(names, (stated_unit(unit) for _, unit, _ in columns), strict=True)
        staged.declare(stream).units = {name: unit for name, unit in units if unit}
        staged.write(stream, pa.table([array for _, _, array in columns], names))
    return names


def _correct(signal: Any, channel: Any, first: int) -> None:
    """Apply the rules of MDF 4 that asammdf misses, to a batch that starts at record `first`."""
    signal.unit = channel.unit or signal.unit  # It overrides the conversion's.
    signal.encoding = _ENCODINGS.get(channel.data_type)
    if channel.channel_type == _VIRTUAL:
        signal.samples = np.arange(first, first + len(signal.samples))
    if channel.flags & _ALL_INVALID:
        signal.invalidation_bits = np.ones(len(signal.samples), bool)


def _columns(signal: Any, labels: dict[int, str]) -> Iterator[tuple[str, str, pa.Array]]:
    """A channel's name, unit and values. A named state keeps its number. Codes for no value, like
    65535 for "not available", go to the columns `NAME.code` and `NAME.text`."""
    raw, invalid, conversion = signal.samples, signal.invalidation_bits, signal.conversion
    unit = stated_unit(signal.unit or getattr(conversion, "unit", "")) or ""
    values = physical(conversion, raw)
    encoding = (signal.encoding if values is raw else None) or "utf-8"
    extra = {}
    table = find_codes(labels, unit, zero=0)
    if table and raw.dtype.kind in "iu" and raw.ndim == 1:
        raw = raw.astype(raw.dtype.newbyteorder("="))
        present = np.unique(raw)
        named = conversion.convert(present, as_object=True)
        texts = {int(code): _label(text) for code, text in zip(present, named, strict=True)}
        codes = [code for code, text in texts.items() if text in table.values()]
        coded = np.isin(raw, np.array(codes, raw.dtype))
        extra = code_columns(signal.name, raw, coded, texts.__getitem__)
        invalid = coded if invalid is None else coded | np.asarray(invalid, bool)
    if (array := _array(values, invalid, encoding)) is not None:
        yield signal.name, unit, array
    yield from ((name, "", column) for name, column in extra.items())


def _labels(conversion: Any) -> dict[int, str]:
    """A conversion's value table. A range of values with one label stands under its first."""
    labels = {}
    for key, text in (getattr(conversion, "referenced_blocks", None) or {}).items():
        if key.startswith("text_") and (label := _label(text)):
            ending = key.removeprefix("text")
            starts = (getattr(conversion, f"{name}{ending}", None) for name in _TABLE_KEYS)
            if (start := next((s for s in starts if s is not None), None)) is not None:
                labels[int(start)] = label
    return labels


def _label(text: object) -> str:
    return text.decode(errors="replace").replace("\0", "") if isinstance(text, bytes) else ""


def _text(value: object, encoding: str) -> str:
    """Text ends at its first zero. NumPy drops zero bytes at the end, which UTF-16 needs."""
    text = (
        (value + bytes(3)).decode(encoding, "replace") if isinstance(value, bytes) else str(value)
    )
    return text.partition("\0")[0]


def _array(
    samples: NDArray[Any], invalid: NDArray[np.bool_] | None, encoding: str
) -> pa.Array | None:
    """None for a structure, whose members are channels of their own."""
    mask = None if invalid is None else np.asarray(invalid, bool)
    if samples.dtype.names and samples[samples.dtype.names[0]].ndim > 1:
        samples = samples[samples.dtype.names[0]]  # An array, followed by its axes.
    if samples.dtype.names:
        return None
    if samples.dtype.kind in "SUO":
        return pa.array([_text(value, encoding) for value in samples], pa.string(), mask=mask)
    if samples.dtype.kind == "c":
        samples = np.stack([samples.real, samples.imag], axis=-1)
    if samples.dtype.kind not in "biuf":
        return None
    samples = np.ascontiguousarray(samples, samples.dtype.newbyteorder("="))
    if samples.ndim == 1:
        return pa.array(samples.astype(np.float32) if samples.dtype == "f2" else samples, mask=mask)
    edges = np.arange(len(samples) + 1, dtype=np.int32) * int(np.prod(samples.shape[1:]))
    return pa.ListArray.from_arrays(
        edges, samples.reshape(-1), mask=None if mask is None else pa.array(mask)
    )
