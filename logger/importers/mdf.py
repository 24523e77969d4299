"""ASAM MDF measurements, through asammdf. Each channel group makes one stream."""

import gc
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from simlog.logger.importers.protocol import FileImporter, ImportContext, SourceFiles, first_bytes
from simlog.logger.importers.tables.known import recognise
from simlog.logger.importers.tables.layout import is_unit
from simlog.logger.runs.staged import StagedRun
from simlog.schemas.errors import SimlogError, require_extra
from simlog.schemas.headers import stated_unit, unique_names
from simlog.schemas.mapping import clock_column

BATCH_BYTES = 32 * 2**20
_MAGICS = (b"MDF     ", b"UnFinMF ")
_TIME_MASTER = 1  # The sync type of a master channel that counts seconds
_UNFINALIZED_FLAGS = slice(60, 62)  # In the file's identification block
_MAX_SECONDS = 4e9  # Two such times still differ by less than int64 nanoseconds hold.


class MdfImporter(FileImporter):
    source = "mdf"
    description = "MDF measurements (.mf4, .mdf)"
    endings = (".mf4", ".mdf", ".dat")

    def find(self, files: Sequence[Path], whole_folder: bool) -> list[SourceFiles]:
        found = super().find(files, whole_folder)
        return [log for log in found if log.path.suffix.lower() != ".dat" or _is_mdf(log.path)]

    def fill(self, recording: SourceFiles, staged: StagedRun, context: ImportContext) -> None:
        if not _is_mdf(recording.path):
            raise SimlogError("this is not an MDF file.", "Is it the right file?")
        require_extra("asammdf", "formats")
        columns = {}
        with (
            _translating_errors(),
            recording.path.open("rb") as file,
            _open(recording.path, file) as mdf,
        ):
            mdf.configure(read_fragment_size=BATCH_BYTES // 4)
            group_names = [_group_name(group, index) for index, group in enumerate(mdf.groups)]
            for index, stream in enumerate(unique_names(group_names)):
                if names := _write_group(mdf, index, stream, staged):
                    columns[stream] = names
                context.progress((index + 1) / len(group_names))
            staged.manifest.details["started"] = mdf.header.start_time.isoformat()
        if not columns:
            raise SimlogError("this measurement holds no samples.", "Was it closed properly?")
        if any("DataFrame" in name for names in columns.values() for name in names):
            staged.manifest.notes.append(
                "This file holds raw bus frames. To get their signals, decode it with its DBC "
                "file first (asammdf's extract_bus_logging), and import the result."
            )
        recognise(staged.manifest, columns, context.mapping)


def _is_mdf(path: Path) -> bool:
    try:
        return first_bytes(path).startswith(_MAGICS)
    except OSError:
        return False


def _open(path: Path, file: BinaryIO) -> Any:
    from asammdf import MDF

    # Given a file, asammdf reads it in pieces and does not map all of it. One that its logger
    # never closed goes by its path, so that asammdf repairs a copy.
    unfinished = any(file.read(_UNFINALIZED_FLAGS.stop)[_UNFINALIZED_FLAGS])
    file.seek(0)
    try:
        return MDF(path if unfinished else file, use_display_names=False)
    except Exception as error:
        # The half-built reader raises again when it is collected, so collect it silently.
        hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
        error.__traceback__ = error.__context__ = None
        gc.collect()
        sys.unraisablehook = hook
        raise


@contextmanager
def _translating_errors() -> Iterator[None]:
    """asammdf logs tracebacks, and raises many unrelated types for a damaged file."""
    logger = logging.getLogger("asammdf")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    except SimlogError:
        raise
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")
        raise SimlogError(
            f"this MDF file is damaged or cut short: {cause}.", "Copy it from the logger again."
        ) from None
    finally:
        logger.disabled = was_disabled


def _group_name(group: Any, index: int) -> str:
    return str(getattr(group.channel_group, "acq_name", "") or f"group{index}").replace(":", "_")


def _write_group(mdf: Any, number: int, stream: str, staged: StagedRun) -> list[str]:
    group, master = mdf.groups[number], mdf.masters_db.get(number)
    selection = [(None, number, index) for index in range(len(group.channels)) if index != master]
    total = group.channel_group.cycles_nr
    if not selection or not total:
        return []
    # A master that counts angle or distance is no clock, and a group may have no master at all.
    axis = None if master is None else group.channels[master]
    timed = axis is not None and getattr(axis, "sync_type", _TIME_MASTER) == _TIME_MASTER
    step = max(1, BATCH_BYTES // max(8 * len(selection), group.channel_group.samples_byte_nr))
    names: list[str] = []
    for first in range(0, total, step):
        signals = mdf.select(selection, first, raw=True, copy_master=False, record_count=step)
        stamps = np.asarray(signals[0].timestamps, np.float64)
        columns: list[tuple[str, str, Any]] = []
        if timed:
            valid = np.abs(stamps) < _MAX_SECONDS
            times = np.rint(np.where(valid, stamps, 0) * 1e9).astype(np.int64)
            columns.append((clock_column("source"), "", pa.array(times, mask=~valid)))
        elif axis is not None:
            columns.append((axis.name, axis.unit, pa.array(stamps)))
        columns += [column for signal in signals for column in _columns(signal)]
        names = unique_names([name for name, _, _ in columns])
        units = zip(names, (stated_unit(unit) for _, unit, _ in columns), strict=True)
        staged.declare(stream).units = {name: unit for name, unit in units if unit}
        staged.write(stream, pa.table([array for _, _, array in columns], names))
    return names


def _columns(signal: Any) -> Iterator[tuple[str, str, pa.Array]]:
    """A channel's name, unit and values. An enumeration keeps its numbers. A quantity's special
    codes, like 65535 for "not available", go to the column `NAME.code`."""
    raw, invalid, conversion = signal.samples, signal.invalidation_bits, signal.conversion
    unit = stated_unit(signal.unit or getattr(conversion, "unit", "")) or ""
    quantity = raw.dtype.kind in "iu" and raw.ndim == 1 and is_unit(unit) and unit.lower() != "bool"
    coded = None
    if quantity and conversion is not None and conversion.referenced_blocks:
        codes = np.unique(raw)
        labels = conversion.convert(codes, as_object=True)
        coded = np.isin(raw, codes[[isinstance(label, bytes) and bool(label) for label in labels]])
        invalid = coded if invalid is None else coded | np.asarray(invalid, bool)
    values = conversion.convert(raw, ignore_value2text_conversions=True) if conversion else raw
    if (array := _array(values, invalid)) is not None:
        yield signal.name, unit, array
    if coded is not None:
        yield f"{signal.name}.code", "", _array(raw, ~coded)


def _array(samples: NDArray[Any], invalid: NDArray[np.bool_] | None) -> pa.Array | None:
    """None for a structure, whose members are channels of their own."""
    mask = None if invalid is None else np.asarray(invalid, bool)
    if samples.dtype.names and samples[samples.dtype.names[0]].ndim > 1:
        samples = samples[samples.dtype.names[0]]  # An array, followed by its axes.
    if samples.dtype.names:
        return None
    if samples.dtype.kind in "SUO":
        texts = [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in samples]
        return pa.array([text.replace("\0", "") for text in texts], pa.string(), mask=mask)
    if samples.dtype.kind not in "biuf":
        return None
    samples = np.ascontiguousarray(samples, samples.dtype.newbyteorder("="))
    if samples.ndim == 1:
        return pa.array(samples.astype(np.float32) if samples.dtype == "f2" else samples, mask=mask)
    edges = np.arange(len(samples) + 1, dtype=np.int32) * int(np.prod(samples.shape[1:]))
    return pa.ListArray.from_arrays(
        edges, samples.reshape(-1), mask=None if mask is None else pa.array(mask)
    )
