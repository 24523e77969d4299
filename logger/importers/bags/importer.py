"""Fills a run from a bag."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pyarrow as pa

from simlog.logger.fs.atomic import disk_errors
from simlog.logger.importers.bags import finding, mcap_file, sqlite_pages
from simlog.logger.importers.bags.blocks import ROS1_MAGIC, ZSTD_MAGIC, BagFileError, DataFile
from simlog.logger.importers.bags.finding import Bag
from simlog.logger.importers.bags.sqlite_file import SqliteFile
from simlog.logger.importers.bags.streams import BagStream, DefinitionFinder, TopicStreams
from simlog.logger.importers.protocol import ImportContext, error_with_path, first_bytes
from simlog.logger.importers.tables.exported import restore_export
from simlog.logger.ros.cdr import UNDECODED
from simlog.logger.ros.frames import holds_frames, to_frames
from simlog.logger.ros.mappings import TopicMapper
from simlog.logger.ros.named_channels import named_mapping
from simlog.logger.ros.qos import OFFERED_QOS
from simlog.logger.ros.run_record import RunRecord
from simlog.logger.ros.topics import NODES, RAW
from simlog.logger.ros.types import TypeLibrary, full_name
from simlog.logger.runs.staged import StagedRun
from simlog.schemas.errors import SimlogError, suggest
from simlog.schemas.mapping import CLOCK_TYPE, Mapping
from simlog.schemas.run import Losses, RunManifest, StreamInfo


class BagImporter:
    source = "bag"
    description = "ROS bags (folders, .mcap, .db3, .bag)"

    def find(self, files: Sequence[Path], whole_folder: bool) -> list[Bag]:
        return finding.find_bags(files, whole_folder)

    def can_improve(self, recording: Bag, stored: RunManifest, context: ImportContext) -> bool:
        """Whether the user's folders define a type that the stored run could not decode."""
        undecoded = [info for info in stored.streams.values() if info.details.get("undecoded")]
        return bool(undecoded and context.msg_paths and TypeLibrary(context.msg_paths).files)

    def fill(self, recording: Bag, staged: StagedRun, context: ImportContext) -> None:
        earlier = context.stored.definitions if context.stored else {}
        definitions = DefinitionFinder(TypeLibrary(context.msg_paths), earlier)
        reader = BagReader(recording, definitions, staged.scratch, copies=False)
        manifest, mapper = staged.manifest, TopicMapper()
        for stream, batch in reader.batches():
            info = manifest.streams.get(stream.name)
            info = info or staged.declare(stream.name, _describe(stream, batch))
            mapper.observe(stream.name, str(info.type), batch)
            if (record := reader.run_record) and record.topic in ("", stream.name):
                batch = record.with_flags(batch, info.rows)
            if batch.num_rows or not info.rows:
                rows = _frames(batch, str(info.type)) if info.kind == "frames" else batch
                staged.write(stream.name, rows)
            context.progress(reader.fraction_read)
        manifest.streams = dict(sorted(manifest.streams.items()))
        for stream in reader.streams.wanted:
            # rosbag2 lists the QoS of each publisher that it found, and has one channel for all.
            listed = stream.topic.qos.count("reliability")
            mapper.describe_publishers(stream.name, stream.nodes, listed)
        choice = mapper.choose(context.mapping)
        manifest.mapping, manifest.alternatives = choice.mapping, choice.alternatives
        manifest.notes += choice.notes
        _report_damage(recording, reader, manifest)
        for stream in sorted(reader.streams.wanted, key=lambda stream: stream.name):
            _report_stream(stream, manifest)
        if reader.run_record:
            _restore_run(reader.run_record, staged, context)
        if any(info.type == CLOCK_TYPE and info.rows for info in manifest.streams.values()):
            manifest.simulated = True


def read_bag(
    path: str | Path,
    msg_paths: str | Path | Iterable[str | Path] = (),
    *,
    topics: str | Iterable[str] | None = None,
) -> dict[str, pa.Table]:
    """Each topic of a ROS 1 or ROS 2 bag as a table in memory, without making a run.

    `path` is the bag's folder or file, and `msg_paths` are folders of `.msg` files for the types
    that it does not define. `topics` are the ones to read, by default all. A damaged bag is
    refused: `import_paths` gets what is readable of it.
    """
    path = finding.bag_folder_of(Path(path))
    library = TypeLibrary([msg_paths] if isinstance(msg_paths, str | Path) else msg_paths)
    wanted = None
    if topics is not None:
        wanted = [topics] if isinstance(topics, str) else list(topics)
    batches: dict[str, list[pa.RecordBatch]] = {}
    try:
        reader = BagReader(_only_bag(path), DefinitionFinder(library), None, wanted)
        for stream, batch in reader.batches():
            batches.setdefault(stream.name, []).append(batch)
    except OSError as error:
        raise error_with_path(path, error) from None
    if reader.faults:
        raise SimlogError(f"{path}: {reader.faults[0]}.", "Import it to get what is readable.")
    known = [stream.topic.name for stream in reader.streams.all]
    for topic in wanted or ():
        if topic.lstrip("/") not in (name.lstrip("/") for name in known):
            raise SimlogError(f"{path}: has no topic {topic}.", suggest(topic, known))
    return {name: pa.Table.from_batches(parts) for name, parts in batches.items()}


def _only_bag(path: Path) -> Bag:
    files = sorted(filter(Path.is_file, path.glob("[!.]*"))) if path.is_dir() else [path]
    bags = finding.find_bags(files, path.is_dir())
    if len(bags) != 1:
        raise SimlogError(
            f"{path}: holds {len(bags) or 'no'} bags.", "Name one bag's folder or file."
        )
    return bags[0]


class BagReader:
    """One pass over the data files of a bag."""

    def __init__(
        self,
        bag: Bag,
        definitions: DefinitionFinder,
        scratch: Path | None,
        topics: Iterable[str] | None = None,
        copies: bool = True,
    ) -> None:
        self.streams = TopicStreams(definitions, topics, copies)
        self.faults: list[str] = [f"{name} is missing" for name in bag.missing]
        self.counts: Counter[str] = Counter()
        """How many messages the data files declare for each stream."""
        self.run_record: RunRecord | None = None
        self.fraction_read = 0.0
        self._bag, self._scratch = bag, scratch

    def batches(self) -> Iterator[tuple[BagStream, pa.RecordBatch]]:
        """Every message, decoded. Those of one stream come in the order of the files."""
        unreadable = []
        for done, part in enumerate(self._bag.parts):
            with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
                try:
                    file = self._open(part, Path(scratch))
                    with closing(file.blocks()) as blocks:
                        for block in blocks:
                            self.fraction_read = (done + file.fraction_read) / len(self._bag.parts)
                            self.run_record = self.run_record or file.run_record
                            yield from self.streams.add(block, file)
                except BagFileError as error:
                    unreadable.append(error)
                    self.faults.append(f"{part.name} cannot be read")
                    continue
            for channel in file.topics:
                stream = self.streams.all[self.streams.number(file.topics, channel)]
                self.counts[stream.name] += file.counts.get(channel, 0)
            self.run_record = self.run_record or file.run_record
            self.faults += [f"{part.name} {fault}" for fault in file.faults]
        if unreadable and not self.streams.all:
            raise unreadable[0]
        if self.faults and not self.streams.all:
            problem = f"{self._bag.path}: no message can be read: {self.faults[0]}."
            raise BagFileError(problem)
        yield from self.streams.finish()

    def _open(self, part: Path, scratch: Path) -> DataFile:
        path, magic = part, first_bytes(part)
        if magic.startswith(ZSTD_MAGIC):
            path = scratch / "decompressed"
            _decompress(part, path)
            magic = first_bytes(path)
        named_bag = finding.is_named_ros1(part) and not magic.startswith(finding.MAGICS)
        if magic.startswith(ROS1_MAGIC) or named_bag:
            from simlog.logger.importers.bags.ros1_file import Ros1File  # It loads rosbags.

            return Ros1File(path, part)
        named_db3 = ".db3" in part.name.lower() and not magic.startswith(mcap_file.MAGIC)
        if magic.startswith(sqlite_pages.MAGIC) or named_db3:
            return SqliteFile(path, part, scratch)
        return mcap_file.McapFile(path, part)


def _decompress(source: Path, target: Path) -> None:
    """Write all that can be decompressed. The reader of the copy notices if it stops early."""
    import zstandard

    with source.open("rb") as compressed, disk_errors(target.parent), target.open("wb") as plain:
        reader = zstandard.ZstdDecompressor().stream_reader(compressed, read_across_frames=True)
        try:
            while chunk := reader.read1(2**17):
                plain.write(chunk)
        except zstandard.ZstdError as error:
            if "checksum" in str(error):
                raise BagFileError(f"{source}: its checksum does not match.") from None


def _frames(batch: pa.RecordBatch, type_name: str) -> pa.Table:
    """Making PNGs is nearly all the work of a camera's topic, and Pillow frees the GIL for it."""
    workers = min(8, os.cpu_count() or 1)
    size = max(1, -(-len(batch) // workers))
    slices = [batch.slice(first, size) for first in range(0, max(1, len(batch)), size)]
    with ThreadPoolExecutor(workers) as pool:
        return pa.Table.from_batches(list(pool.map(to_frames, slices, [type_name] * workers)))


def _describe(stream: BagStream, batch: pa.RecordBatch) -> StreamInfo:
    topic = stream.topic
    info = StreamInfo(type=full_name(topic.type) or None)
    if holds_frames(batch.schema, str(info.type)):
        info.kind = "frames"
    details = {OFFERED_QOS: topic.qos, "type_hash": topic.type_hash}
    if topic.name != stream.name:
        details["topic"] = topic.name
    if topic.encoding != "cdr":
        details["encoding"] = topic.encoding
    info.details.update((key, value) for key, value in details.items() if value)
    return info


def _report_stream(stream: BagStream, manifest: RunManifest) -> None:
    info, decoder = manifest.streams[stream.name], stream.decoder
    assert decoder is not None
    if any(stream.nodes):
        info.details[NODES] = list(stream.nodes)
    if decoder.message is None:
        if info.rows and stream.problem:
            info.details["undecoded"] = info.rows
            why = f"{stream.problem.problem} {stream.problem.remedy}".strip()
            manifest.notes.append(f'{stream.name} is kept as bytes in the column "{RAW}": {why}')
        return
    definition = decoder.message.definition
    if manifest.definitions.setdefault(decoder.message.name, definition) != definition:
        info.details["definition"] = definition  # Two topics have two versions of one type.
    if decoder.undecoded:
        info.details["undecoded"] = decoder.undecoded
        manifest.notes.append(
            f"{decoder.undecoded} of {info.rows} messages on {stream.name} do not fit {info.type};"
            f' their bytes are in the column "{UNDECODED}".'
            + ("" if stream.topic.definition else " If its definition differs, give --msg DIR.")
        )
    if info.rows:
        named = named_mapping(stream.name, decoder.message)
        manifest.mapping = manifest.mapping.overridden_by(named)


def _restore_run(record: RunRecord, staged: StagedRun, context: ImportContext) -> None:
    """Give an export the origin, state, mapping, marks and invalid states of its run."""
    manifest = staged.manifest
    filled = [name for name, info in manifest.streams.items() if info.rows]
    if filled:
        with suppress(ValueError):
            kept = Mapping.model_validate(record.header.mapping)
            manifest.mapping = manifest.mapping.overridden_by(kept)
        mapping = manifest.mapping.model_dump(by_alias=True, exclude_defaults=True)
        header = record.header.model_copy(update={"mapping": mapping})
        stream = record.topic if record.topic in filled else filled[0]
        restore_export(staged.reader(), stream, header, context.mapping)


def _report_damage(bag: Bag, reader: BagReader, manifest: RunManifest) -> None:
    if not reader.faults:
        return
    manifest.status = "truncated"
    rows = sum(info.rows for info in manifest.streams.values())
    manifest.notes.append(
        f"The bag is truncated: {'; '.join(reader.faults)}."
        f" The {rows} messages that could be read were imported."
    )
    for name, info in manifest.streams.items():
        lost = max(reader.counts[name], bag.counts[name]) - info.rows
        if lost > 0:
            info.losses = Losses(causes={"unreadable": lost})
