"""A .mat file becomes a run."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from simlog.logger.arrays import from_numpy
from simlog.logger.importers.matlab.exported import take_export
from simlog.logger.importers.matlab.signals import Found
from simlog.logger.importers.matlab.streams import Stream, arrange
from simlog.logger.importers.matlab.variables import (
    COPY_AGAIN,
    HEADER_BYTES,
    Contents,
    read_variables,
)
from simlog.logger.importers.protocol import (
    FileImporter,
    ImportContext,
    SourceFiles,
    listed,
    nanoseconds,
)
from simlog.logger.importers.tables.exported import restore_export
from simlog.logger.importers.tables.importer import STREAM
from simlog.logger.importers.tables.known import recognise
from simlog.logger.runs.staged import StagedRun
from simlog.logger.workers import WorkerDiedError
from simlog.schemas.errors import SimlogError, require_extra
from simlog.schemas.headers import split_header, unique_names
from simlog.schemas.mapping import clock_column
from simlog.schemas.run import RunManifest

_BATCH_CELLS = 2**21
_MAX_STREAMS, _MAX_COLUMNS = 5000, 20_000
_MAX_CONSTANTS, _MAX_TEXT_LENGTH = 1000, 1000
_VERSIONS_5, _VERSIONS_7_3 = (b"\0\1IM", b"\1\0MI"), (b"\0\2IM", b"\2\0MI")  # The header's end
_SAVE = "; save('plain.mat', 'p')"
# By class, the MATLAB code that saves an object X as plain data.
_CONVERSIONS = {
    "timeseries": "p.time = X.Time; p.signals = struct('values', X.Data, 'label', X.Name)" + _SAVE,
    "table": "writetable(X, 'plain.csv')",
    "timetable": "writetimetable(X, 'plain.csv')",
    "Simulink.SimulationData.Dataset": "writetimetable(extractTimetable(X), 'plain.csv')",
    "Simulink.SimulationOutput": "for n = who(X)', p.(n{1}) = get(X, n{1}); end" + _SAVE,
    "datetime": "X = posixtime(X); save('plain.mat')",
    "duration": "X = seconds(X); save('plain.mat')",
    "string": "X = cellstr(X); save('plain.mat')",
    "categorical": "X = cellstr(X); save('plain.mat')",
    "sparse": "X = full(X); save('plain.mat')",
    "complex": "p = struct('re', real(X), 'im', imag(X))" + _SAVE,
}
_SAVE_7_3 = "If MATLAB loads the file, save it again with '-v7.3'."
_SAVE_VECTORS = "In MATLAB, save the signals as vectors of numbers, or as a struct of them."


class MatlabImporter(FileImporter):
    source = "matlab"
    description = "MATLAB files (.mat)"
    endings = (".mat",)

    def find(self, files: Sequence[Path], whole_folder: bool) -> list[SourceFiles]:
        """Other programs end their files in .mat too."""
        found = super().find(files, whole_folder)
        return [file for file in found if not whole_folder or _version(file.path)]

    def fill(self, recording: SourceFiles, staged: StagedRun, context: ImportContext) -> None:
        manifest, spool = staged.manifest, staged.scratch / "arrays"
        contents = _read(recording.path, spool, context)
        mapped = np.memmap(spool, mode="r") if spool.stat().st_size else np.zeros(0, np.uint8)
        found, export = Found(mapped), take_export(contents.variables, mapped)
        found.add_struct((), contents.variables)
        streams = arrange(found)
        if not streams and not export:
            raise _no_signals_error(contents, found)
        if len(streams) > _MAX_STREAMS or any(
            len(s.columns) > _MAX_COLUMNS for s in streams.values()
        ):
            raise SimlogError(
                f"it holds over {_MAX_STREAMS:,} streams, or over {_MAX_COLUMNS:,} signals in one.",
                "Save only the variables that you need.",
            )
        columns = {}
        for name, stream in streams.items():
            columns[name] = _write(name, stream, staged)
            context.progress(len(columns) / len(streams))
        _note(manifest, contents, found)
        if export:
            header, table = export
            staged.write(stream_name := unique_names([*streams, STREAM])[-1], table)
            if restore_export(staged.reader(), stream_name, header, context.mapping):
                return
            columns[stream_name] = table.column_names
        recognise(staged, columns, context.mapping)


def _version(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            header = file.read(HEADER_BYTES)
    except OSError:
        return None
    if 0 in header[:4]:  # Version 4 starts with a small number, and the others with text.
        return "4" if header[:4].count(0) >= 2 else None
    ending = header[HEADER_BYTES - 4 :]
    return "5" if ending in _VERSIONS_5 else "7.3" if ending in _VERSIONS_7_3 else None


def _read(path: Path, spool: Path, context: ImportContext) -> Contents:
    if (version := _version(path)) is None:
        raise SimlogError(
            "this is not a binary MATLAB file.",
            "Save it with save(FILE, '-v7'), in Octave too. If it is a table, rename it to .txt.",
        )
    if version == "7.3":
        require_extra("h5py", "formats")
    try:
        (done,) = context.worker.map(read_variables, [(path.absolute(), version, spool.absolute())])
        return done.result()
    except WorkerDiedError:
        raise SimlogError("it is damaged, or too large for the memory.", COPY_AGAIN) from None


def _write(name: str, stream: Stream, staged: StagedRun) -> list[str]:
    seconds = stream.seconds
    clock = [] if seconds is None else [clock_column("source")]
    names = unique_names([*clock, *(column.name for column in stream.columns)])
    units = [column.unit or split_header(column.name)[1] for column in stream.columns]
    stated = zip(names[len(clock) :], units, strict=True)
    staged.declare(name).units = {column: unit for column, unit in stated if unit}
    step = _BATCH_CELLS // len(names)
    for first in range(0, stream.rows, step):
        rows = slice(first, first + step)
        times = [] if seconds is None else [nanoseconds(seconds[rows])]
        arrays = [_to_arrow(column.values[rows]) for column in stream.columns]
        staged.write(name, pa.table([*times, *arrays], names))
    return names


def _to_arrow(values: NDArray[Any]) -> pa.Array:
    """MATLAB stores doubles as small integers where they fit, so those are doubles again here."""
    if values.dtype == object:
        return pa.array(map(_json_value, values), pa.string())
    exact = values.dtype.itemsize == 8 or values.dtype == np.float32
    dtype = values.dtype if exact else np.dtype(np.float64)
    # A copy, since the spool goes. Arrow's pool reuses memory, and numpy would ask for more.
    copy = np.frombuffer(pa.allocate_buffer(len(values) * dtype.itemsize), dtype)
    copy[:] = values
    return from_numpy(copy)


def _json_value(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_json_value, value))
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _note(manifest: RunManifest, contents: Contents, found: Found) -> None:
    if contents.cut_short or contents.damaged:
        manifest.status = "truncated"
    if contents.cut_short:
        manifest.notes.append("The file is cut short. The variables before the cut are kept.")
    if contents.damaged:
        manifest.notes.append(f"Left out: {listed(contents.damaged)} cannot be read. {_SAVE_7_3}")
    manifest.notes += [f"Left out: {sentence}" for sentence in _conversions(found)]
    kept: dict[str, Any] = {}
    left_out = []
    for name, value in found.constants.items():
        if len(kept) < _MAX_CONSTANTS and len(str(value)) <= _MAX_TEXT_LENGTH:
            kept[_json_value(name)] = _json_value(value)
        else:
            left_out.append(name)
    if kept:
        manifest.details["constants"] = kept
    if left_out:
        manifest.notes.append(f"Too many or too long to keep as constants: {listed(left_out)}.")


def _conversions(found: Found) -> list[str]:
    """A sentence for each class of values that cannot be read, with the way to save the first."""
    by_class: dict[str, list[str]] = {}
    for name, kind in found.unreadable.items():
        by_class.setdefault(kind, []).append(name)
    sentences = []
    for kind, names in by_class.items():
        code = _CONVERSIONS.get(kind, "").replace("X", names[0])
        advice = f"To save it as plain data, run in MATLAB: {code}" if code else _SAVE_VECTORS
        sentences.append(f"{listed(names)} ({kind}) cannot be read. {advice}")
    return sentences


def _no_signals_error(contents: Contents, found: Found) -> SimlogError:
    if contents.cut_short or contents.damaged:
        return SimlogError("it is damaged or cut short.", COPY_AGAIN)
    if found.unreadable:
        return SimlogError("it holds no signal as plain data.", "\n".join(_conversions(found)))
    held = f", only {listed(list(found.constants))}" if found.constants else ""
    return SimlogError(f"it holds no vectors{held}.", _SAVE_VECTORS)
