import shutil
import sqlite3
from contextlib import closing

import pytest
import zstandard
from mcap.reader import make_reader
from mcap.writer import CompressionType

from simlog.logger.importers.importing import import_paths
from support.bags import cdr, fill_db3, imu_messages, write_db3, write_mcap, write_metadata

MESSAGES = imu_messages(1000)
NONE = CompressionType.NONE


def numbers(run):
    return run.reader.read("/imu")["angular_velocity.z"].to_pylist()


def cut(path, share):
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * share)])
    return path


def chunks(path):
    with path.open("rb") as file:
        return make_reader(file).get_summary().chunk_indexes


def overwrite(path, place, data):
    with path.open("rb+") as file:
        file.seek(place)
        file.write(data)


@pytest.mark.parametrize("share", [0.07, 0.333, 0.7, 0.96])
@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_mcap(path, MESSAGES, compression=NONE, chunk_size=50_000),
        lambda path: write_mcap(path, MESSAGES, use_chunking=False),
        lambda path: write_db3(path, MESSAGES),
    ],
    ids=["chunks", "unchunked", "db3"],
)
def test_a_cut_bag_gives_every_message_that_is_still_whole(tmp_path, imported, write, share):
    path = cut(write(tmp_path / "bag"), share)
    data = path.read_bytes()
    if data.startswith(b"SQLite"):  # Not what a moved row left behind in an inner page.
        pages = (data[at : at + 4096] for at in range(0, len(data), 4096))
        data = b"".join(page for page in pages if page[0] == 13)
    run = imported(path)
    assert numbers(run) == [n for n, message in enumerate(MESSAGES) if message[3] in data]
    assert run.status == "truncated"
    assert "truncated" in run.manifest.notes[0]


@pytest.mark.parametrize("compression", [CompressionType.ZSTD, CompressionType.LZ4])
def test_a_cut_compressed_chunk_gives_its_whole_blocks(tmp_path, imported, compression):
    run = imported(cut(write_mcap(tmp_path / "a.mcap", MESSAGES, compression=compression), 0.4))
    assert len(numbers(run)) > 300
    assert numbers(run) == list(range(len(numbers(run))))


def test_a_cut_file_of_whole_file_compression_gives_its_start(tmp_path, imported):
    packed = tmp_path / "a.db3.zstd"
    packed.write_bytes(zstandard.compress(write_db3(tmp_path / "a.db3", MESSAGES).read_bytes()))
    run = imported(cut(packed, 0.8))
    assert (run.status, numbers(run)[:500]) == ("truncated", list(range(500)))


def test_zeros_left_by_a_power_cut_end_the_bag(tmp_path, imported):
    path = write_mcap(tmp_path / "a.mcap", MESSAGES, chunk_size=50_000)
    path.write_bytes(path.read_bytes()[: chunks(path)[3].chunk_start_offset] + bytes(100_000))
    run = imported(path)
    assert (run.status, numbers(run)[:400]) == ("truncated", list(range(400)))


@pytest.mark.parametrize("compression", list(CompressionType))
@pytest.mark.parametrize(("chunk", "place"), [(0, 900), (2, 900), (2, 0), (2, 3), (2, 7), (2, 29)])
def test_a_damaged_chunk_costs_only_its_own_messages(tmp_path, imported, compression, chunk, place):
    path = write_mcap(tmp_path / "a.mcap", MESSAGES, compression=compression, chunk_size=50_000)
    index = chunks(path)[chunk]
    overwrite(path, index.chunk_start_offset + place, b"\x5a")
    run = imported(path)
    span = range(index.message_start_time, index.message_end_time + 1)
    kept = [n for n, message in enumerate(MESSAGES) if message[2] not in span]
    assert numbers(run) in (kept, list(range(1000)))
    lost = 1000 - len(numbers(run))
    assert (run.status, run.manifest.streams["/imu"].lost) == ("truncated", lost or None)


def test_a_wrong_message_index_is_ignored(tmp_path, imported):
    path = write_mcap(tmp_path / "a.mcap", MESSAGES, chunk_size=50_000)
    overwrite(path, chunks(path)[1].message_index_offsets[1] + 15 + 24, b"\x77")
    assert numbers(imported(path)) == list(range(1000))


def test_rows_beyond_a_damaged_database_page_are_found(tmp_path, imported):
    kind = "std_msgs/msg/String"
    texts = [str(number) * 9000 for number in range(5)]  # Each overflows into further pages.
    path = write_db3(
        tmp_path / "a.db3", MESSAGES + [("/s", kind, 1, cdr(kind, data=t)) for t in texts]
    )
    overwrite(path, path.read_bytes().index(MESSAGES[500][3]) // 4096 * 4096, bytes(4096))
    run = imported(path)
    assert 985 <= len(numbers(run)) < 1000
    assert numbers(run) == sorted(set(numbers(run)))
    assert (run.status, run.reader.read("/s")["data"].to_pylist()) == ("truncated", texts)


def test_a_crashed_recorders_wal_is_read_and_left_alone(tmp_path, imported):
    (tmp_path / "live").mkdir()
    with closing(sqlite3.connect(tmp_path / "live" / "a_0.db3")) as database:
        database.execute("PRAGMA journal_mode = WAL")
        fill_db3(database, MESSAGES[:400])
        database.execute("PRAGMA wal_checkpoint")
        fill_db3(database, MESSAGES[400:])
        crashed = shutil.copytree(tmp_path / "live", tmp_path / "crashed")
    before = {file: file.read_bytes() for file in crashed.iterdir()}
    run = imported(crashed)
    assert (run.status, numbers(run)) == ("truncated", list(range(1000)))
    assert imported(list(before)).id == run.id
    assert {file: file.read_bytes() for file in crashed.iterdir()} == before
    assert imported(tmp_path / "live").status == "complete"
    assert [file.name for file in (tmp_path / "live").iterdir()] == ["a_0.db3"]


def test_a_missing_or_empty_part_is_named_and_its_messages_counted(tmp_path, imported):
    write_db3(tmp_path / "b" / "b_0.db3", MESSAGES[:100])
    write_db3(tmp_path / "b" / "b_2.db3", MESSAGES[200:300])
    (tmp_path / "b" / "b_3.db3").touch()
    write_metadata(tmp_path / "b", [f"b_{n}.db3" for n in range(4)], {"/imu": 300})
    run = imported(tmp_path / "b")
    assert (run.status, run.manifest.streams["/imu"].lost) == ("truncated", 100)
    assert "b_1.db3 is missing; b_3.db3 cannot be read" in run.manifest.notes[0]


@pytest.mark.parametrize("text", ["", "{[", "- a", "rosbag2_bagfile_information: 3", "\0\0"])
def test_damaged_metadata_does_not_matter(tmp_path, imported, text):
    write_db3(tmp_path / "b" / "b_0.db3", MESSAGES[:5])
    (tmp_path / "b" / "metadata.yaml").write_text(text)
    assert numbers(imported(tmp_path / "b")) == list(range(5))


def test_one_damaged_id_hides_no_later_row(tmp_path, imported):
    path = write_db3(tmp_path / "a.db3", MESSAGES)
    data = path.read_bytes()
    overwrite(path, data.rindex(bytes([0x82, 45, 6, 0]), 0, data.index(MESSAGES[300][3])), b"\xff")
    assert numbers(imported(cut(path, 0.9)))[:800] == list(range(800))


def test_an_unknown_compression_is_named(tmp_path, logs):
    path = write_mcap(tmp_path / "a.mcap", MESSAGES, chunk_size=50_000)
    path.write_bytes(path.read_bytes().replace(b"zstd", b"brot"))
    assert 'compressed with "brot"' in str(import_paths(path, logs).failed[path])
