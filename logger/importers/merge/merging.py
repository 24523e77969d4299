"""`simlog import --merge`: the files of one drive, each on its own clock, become one run."""

from collections import abc
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from simlog.logger.importers import importing
from simlog.logger.importers.importing import Imported, PathLike
from simlog.logger.importers.merge.aligning import Piece, align
from simlog.logger.importers.protocol import Importer, Job, Recording
from simlog.logger.importers.tables.layout import column_names
from simlog.logger.runs.catalog import recover_all
from simlog.logger.runs.staged import StagedRun
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.mapping import ChannelSource, Mapping, MappingLike, Sensor, load_mapping
from simlog.schemas.progress import Progress, quiet
from simlog.schemas.run import RunManifest
from simlog.schemas.tags import clean_tags
from simlog.schemas.userfiles import validate

Found = tuple[Importer[Any], Recording]


def merge_paths(
    paths: PathLike | Iterable[PathLike],
    logs: PathLike = "logs",
    mappings: MappingLike | Iterable[MappingLike | None] = (),
    tags: abc.Mapping[str, object] | None = None,
    msg_paths: Iterable[PathLike] = (),
    progress: Progress = quiet,
) -> Imported:
    """Make one run of the recordings at or below `paths`, on the clock of the first.

    A mapping file named like a recording (`imu.toml` for `imu.csv`) is that recording's. So are
    as many mappings as there are recordings, in order. One other mapping is the merged run's.
    Where several recordings map a channel, the first gives it. Each clock's offset is estimated
    from a shared channel, unless the merged run's mapping gives that stream's `shift_s`.
    """
    failed: dict[Path, SimlogError] = {}
    given = importing.as_paths(paths)
    found = list(importing.find_recordings(given, failed))
    for error in failed.values():
        raise error
    if len(found) < 2:
        raise UsageError("merging needs two recordings or more.", "Name each file of the drive.")
    found.sort(key=lambda each: _place(each[1], given))
    listed = [mappings] if isinstance(mappings, str | Path | Mapping | abc.Mapping) else mappings
    own, overall = _share_out([recording.path for _, recording in found], list(listed))
    drive = _Drive(found[0][1].path, found, own)
    job = Job(overall, importing.as_paths(msg_paths), lambda share: None)
    recover_all(Path(logs))
    try:
        return importing.import_one(_Merger(progress), drive, Path(logs), clean_tags(tags), job)
    except OSError as error:
        raise importing.naming(drive.path, error) from None


def _place(recording: Recording, given: Sequence[Path]) -> int:
    """Recordings are found by format, and are wanted in the order in which they were named."""
    own = {recording.path, *recording.files, *recording.path.parents}
    return next((at for at, path in enumerate(given) if path in own), len(given))


def _share_out(
    paths: Sequence[Path], mappings: Sequence[MappingLike | None]
) -> tuple[list[Mapping | None], Mapping | None]:
    """Each recording's mapping, and the merged run's."""
    stems = [path.stem.casefold() for path in paths]
    own: list[Mapping | None] = [None] * len(paths)
    others = []
    for mapping in mappings:
        stem = Path(mapping).stem.casefold() if isinstance(mapping, str | Path) else None
        if stem is not None and stems.count(stem) == 1:
            own[stems.index(stem)] = load_mapping(mapping)
        else:
            others.append(load_mapping(mapping))
    if len(others) == len(mappings) == len(paths):
        return others, None
    if len(others) > 1:
        raise UsageError(
            "it is not clear which mapping is for which file.",
            f"Name each like its file ({paths[0].stem}.toml), or give one for each file, in order.",
        )
    return own, others[0] if others else None


@dataclass(frozen=True)
class _Drive:
    path: Path
    found: list[Found]
    mappings: list[Mapping | None]

    @property
    def files(self) -> list[Path]:
        return [file for _, recording in self.found for file in recording.files]

    @property
    def settings(self) -> JsonValue:
        return [
            each.model_dump_json(exclude_defaults=True) if each else None for each in self.mappings
        ]


class _Merger:
    source = "merged"
    reads = "several recordings of one drive"

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def find(self, files: Sequence[Path], whole_folder: bool) -> list[_Drive]:
        return []

    def can_improve(self, recording: _Drive, stored: RunManifest, job: Job, /) -> bool:
        return any(recording.mappings) and stored.details.get("mappings") != recording.settings

    def fill(self, recording: _Drive, staged: StagedRun, job: Job, /) -> None:
        stems = [each.path.absolute().stem.replace(":", "_") for _, each in recording.found]
        names = column_names(stems, [False] * len(stems))
        pieces = [
            self._read(name, found, staged.scratch / str(at), replace(job, mapping=mapping))
            for at, (name, found, mapping) in enumerate(
                zip(names, recording.found, recording.mappings, strict=True)
            )
        ]
        manifest = staged.manifest
        manifest.mapping.streams = align(pieces, job.mapping or Mapping(), manifest)
        for piece in pieces:
            _copy(piece, staged)
            _adopt_mapping(piece, manifest)
        origins = {piece.reader.manifest.simulated for piece in pieces}
        manifest.simulated = origins.pop() if len(origins) == 1 else None
        manifest.details["mappings"] = recording.settings

    def _read(self, name: str, found: Found, logs: Path, job: Job) -> Piece:
        importer, recording = found
        told = job.telling(self._progress, recording)
        try:
            return Piece(name, importing.import_one(importer, recording, logs, {}, told).run.reader)
        except (SimlogError, OSError) as error:
            raise importing.naming(recording.path, error) from None


def _copy(piece: Piece, staged: StagedRun) -> None:
    manifest, own = staged.manifest, piece.reader.manifest
    for stream, info in own.streams.items():
        staged.declare(piece.renamed(stream), info.model_copy(deep=True))
        for part in info.parts:
            staged.write(piece.renamed(stream), piece.reader.read_part(stream, part))
    manifest.definitions |= own.definitions
    manifest.tags = own.tags | manifest.tags
    manifest.notes += [f"{piece.name}: {note}" for note in own.notes]
    if own.status != "complete":
        manifest.status = own.status


def _adopt_mapping(piece: Piece, manifest: RunManifest) -> None:
    own, merged = piece.reader.manifest.mapping, manifest.mapping

    def moved(source: str | None) -> str:
        for stream in sorted(piece.reader.manifest.streams, key=len, reverse=True):
            if str(source).startswith(f"{stream}:"):
                return piece.renamed(stream) + str(source).removeprefix(stream)
        return str(source)

    given: dict[str, ChannelSource] = {}
    for name, entry in own.channels.items():
        if entry is not None and name in merged.channels:
            manifest.alternatives.setdefault(name, []).append(moved(entry.source))
        elif entry is not None:
            sources = {"source": moved(entry.source), "others": list(map(moved, entry.others))}
            given[name] = entry.model_copy(update=sources)
    merged.channels |= given
    for name, state in own.invalid.items():
        if state is not None:
            merged.invalid[f"{piece.name}_{name}"] = state.model_copy(
                update={"source": moved(state.source)}
            )
    for name, sensor in own.sensors.items():
        if channels := [channel for channel in sensor.channels if channel in given]:
            origin = f"{piece.name} must be named before the other files, since its sensors.{name}"
            kept = validate(Sensor, sensor.model_dump() | {"channels": channels}, origin)
            merged.sensors[f"{piece.name}_{name}" if name in merged.sensors else name] = kept
