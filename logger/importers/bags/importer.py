"""Fills a run from a ROS 2 bag."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pyarrow as pa

from simlog.logger.fs.atomic import disk_errors
from simlog.logger.importers.bags import finding, mcap_file, sqlite_pages
from simlog.logger.importers.bags.blocks import ZSTD_MAGIC, DataFile, UnreadableError, ros1_error
from simlog.logger.importers.bags.finding import Bag
from simlog.logger.importers.bags.sqlite_file import SqliteFile
from simlog.logger.importers.bags.streams import Definitions, Stream, Streams
from simlog.logger.importers.protocol import Job
from simlog.logger.ros.cdr import UNDECODED
from simlog.logger.ros.frames import holds_frames, to_frames
from simlog.logger.ros.mappings import TopicMapper
from simlog.logger.ros.named_channels import named_mapping
from simlog.logger.ros.topics import RAW
from simlog.logger.ros.types import TypeLibrary, full_name
from simlog.logger.runs.staged import StagedRun
from simlog.schemas.errors import SimlogError, suggest
from simlog.schemas.mapping import CLOCK_TYPE
from simlog.schemas.run import Losses, RunManifest, StreamInfo


class BagImporter:
    source = "bag"
    reads = "ROS 2 bags (folders, .mcap, .db3)"

    def find(self, files: Sequence[Path], whole_folder: bool) -> list[Bag]:
        return finding.find_bags(files, whole_folder)

    def can_improve(self, bag: Bag, stored: RunManifest, job: Job) -> bool:
        """Whether the user's folders define a type that the stored run could not decode."""
        wanted = [info for info in stored.streams.values() if info.details.get("undecoded")]
        return bool(wanted and job.msg_paths and TypeLibrary(job.msg_paths).files)

    def fill(self, bag: Bag, staged: StagedRun, job: Job) -> None:
        earlier = job.stored.definitions if job.stored else {}
        reading = BagReading(bag, Definitions(TypeLibrary(job.msg_paths), earlier), staged.scratch)
        manifest, mapper = staged.manifest, TopicMapper()
        for stream, batch in reading.batches():
            info = manifest.streams.get(stream.name)
            info = info or staged.declare(stream.name, _describe(stream, batch))
            mapper.observe(stream.name, str(info.type), batch)
            if batch.num_rows or not info.rows:
                rows = _frames(batch, str(info.type)) if info.kind == "frames" else batch
                staged.write(stream.name, rows)
            job.progress(reading.share)
        manifest.streams = dict(sorted(manifest.streams.items()))
        manifest.mapping, manifest.alternatives = mapper.mapping(), mapper.alternatives()
        _report_damage(bag, reading, manifest)
        for stream in sorted(reading.streams.all, key=lambda stream: stream.name):
            _report_stream(stream, manifest)
        if any(info.type == CLOCK_TYPE and info.rows for info in manifest.streams.values()):
            manifest.simulated = True


def read_bag(
    path: str | Path,
    msg_paths: str | Path | Iterable[str | Path] = (),
    *,
    topics: str | Iterable[str] | None = None,
) -> dict[str, pa.Table]:
    """Each topic of a ROS 2 bag as a table in memory, without making a run.

    `path` is the bag's folder or file, and `msg_paths` are folders of `.msg` files for the types
    that it does not define. `topics` are the ones to read, by default all. A damaged bag is
    refused: `import_paths` gets what is readable of it.
    """
    path = Path(path)
    path = path.parent if path.name == finding.METADATA and path.is_file() else path
    library = TypeLibrary([msg_paths] if isinstance(msg_paths, str | Path) else msg_paths)
    wanted = None if topics is None else [topics] if isinstance(topics, str) else list(topics)
    batches: dict[str, list[pa.RecordBatch]] = {}
    try:
        reading = BagReading(_only_bag(path), Definitions(library), None, wanted)
        for stream, batch in reading.batches():
            batches.setdefault(stream.name, []).append(batch)
    except OSError as error:
        raise SimlogError(
            f"{error.filename or path}: {error.strerror}.", "Check the path."
        ) from None
    if reading.faults:
        raise SimlogError(f"{path}: {reading.faults[0]}.", "Import it to get what is readable.")
    known = [stream.topic.name for stream in reading.streams.all]
    for topic in wanted or ():
        if topic.lstrip("/") not in (name.lstrip("/") for name in known):
            raise SimlogError(f"{path}: has no topic {topic}.", suggest(topic, known))
    return {name: pa.Table.from_batches(some) for name, some in batches.items()}


def _only_bag(path: Path) -> Bag:
    inside = path.glob("[!.]*")
    bags = finding.find_bags(
        sorted(filter(Path.is_file, inside)) if path.is_dir() else [path], path.is_dir()
    )
    if len(bags) != 1:
        raise SimlogError(
            f"{path}: holds {len(bags) or 'no'} bags.", "Name one bag's folder or file."
        )
    return bags[0]


class BagReading:
    """One pass over the data files of a bag."""

    def __init__(
        self,
        bag: Bag,
        definitions: Definitions,
        scratch: Path | None,
        topics: Iterable[str] | None = None,
    ) -> None:
        self.streams = Streams(definitions, topics)
        self.faults: list[str] = [f"{name} is missing" for name in bag.missing]
        self.counts: Counter[str] = Counter()
        """How many messages the data files say that each stream has."""
        self.share = 0.0
        self._bag, self._scratch = bag, scratch

    def batches(self) -> Iterator[tuple[Stream, pa.RecordBatch]]:
        """Every message, decoded. Those of one stream come in the order of the files."""
        unreadable = []
        for done, part in enumerate(self._bag.parts):
            with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
                try:
                    file = self._open(part, Path(scratch))
                    with closing(file.blocks()) as blocks:
                        for block in blocks:
                            self.share = (done + file.share) / len(self._bag.parts)
                            yield from self.streams.add(block, file.topics)
                except UnreadableError as error:
                    unreadable.append(error)
                    self.faults.append(f"{part.name} cannot be read")
                    continue
            for channel in file.topics:
                stream = self.streams.all[self.streams.number(file.topics, channel)]
                self.counts[stream.name] += file.counts.get(channel, 0)
            self.faults += [f"{part.name} {fault}" for fault in file.faults]
        if unreadable and not self.streams.all:
            raise unreadable[0]
        if self.faults and not self.streams.all:
            raise UnreadableError(
                f"{self._bag.path}: no message can be read: {self.faults[0]}.",
                "Copy the bag again from where it was recorded.",
            )
        yield from self.streams.finish()

    def _open(self, part: Path, scratch: Path) -> DataFile:
        path, first = part, finding.first_bytes(part)
        if first.startswith(ZSTD_MAGIC):
            path = scratch / "decompressed"
            _decompress(part, path)
            first = finding.first_bytes(path)
        if first.startswith(finding.ROS1_MAGIC):
            raise ros1_error(part)
        if first.startswith(sqlite_pages.MAGIC):
            return SqliteFile(path, scratch, part)
        if first.startswith(mcap_file.MAGIC) or ".db3" not in part.name.lower():
            return mcap_file.McapFile(path, part)
        return SqliteFile(path, scratch, part)


def _decompress(source: Path, target: Path) -> None:
    """Write all that can be decompressed. The reader of the copy notices if it stops early."""
    import zstandard

    with source.open("rb") as packed, disk_errors(target.parent), target.open("wb") as plain:
        reader = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
        try:
            while piece := reader.read1(2**17):
                plain.write(piece)
        except zstandard.ZstdError as error:
            if "checksum" in str(error):
                raise UnreadableError(
                    f"{source}: its checksum does not match.", "Copy the bag again."
                ) from None


def _frames(batch: pa.RecordBatch, type_name: str) -> pa.Table:
    """Making PNGs is nearly all the work of a camera's topic, and Pillow frees the GIL for it."""
    workers = min(8, os.cpu_count() or 1)
    size = max(1, -(-len(batch) // workers))
    shares = [batch.slice(first, size) for first in range(0, max(1, len(batch)), size)]
    with ThreadPoolExecutor(workers) as pool:
        return pa.Table.from_batches(list(pool.map(to_frames, shares, [type_name] * workers)))


def _describe(stream: Stream, batch: pa.RecordBatch) -> StreamInfo:
    topic = stream.topic
    info = StreamInfo(type=full_name(topic.type) or None)
    if holds_frames(batch.schema, str(info.type)):
        info.kind = "frames"
    details = {"offered_qos_profiles": topic.qos, "type_hash": topic.type_hash}
    details |= {"topic": topic.name} if topic.name != stream.name else {}
    details |= {"encoding": topic.encoding} if topic.encoding != "cdr" else {}
    info.details.update((key, value) for key, value in details.items() if value)
    return info


def _report_stream(stream: Stream, manifest: RunManifest) -> None:
    info, decoder = manifest.streams[stream.name], stream.decoder
    assert decoder is not None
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


def _report_damage(bag: Bag, reading: BagReading, manifest: RunManifest) -> None:
    if not reading.faults:
        return
    manifest.status = "truncated"
    rows = sum(info.rows for info in manifest.streams.values())
    manifest.notes.append(
        f"The bag is truncated: {'; '.join(reading.faults)}."
        f" The {rows} messages that could be read were imported."
    )
    for name, info in manifest.streams.items():
        lost = max(reading.counts[name], bag.counts[name]) - info.rows
        if lost > 0:
            info.losses = Losses(causes={"unreadable": lost})
