import asyncio
import errno
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import fsspec
import pyarrow as pa
import pytest
import s3fs

import simlog
from simlog.logger.remote import place
from simlog.logger.remote.place import Remote
from simlog.schemas.errors import StorageError
from simlog.schemas.run import StreamInfo
from support.manual import follow
from support.runs import drive, picture, sim, store, ticks
from support.s3 import BUCKET, KEY, SECRET, WEED, s3_server

OLD = Path(__file__).parents[1] / "product" / "format-1"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not WEED.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("SeaweedFS is not installed")
    with s3_server(tmp_path_factory.mktemp("s3")) as env:
        yield env


@pytest.fixture
def s3(server, monkeypatch, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hf")}
    for name, value in (server | offline | {"XDG_CACHE_HOME": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid.uuid4().hex}/Läufe [1]"


@pytest.fixture(params=["s3", "file"])
def url(request, tmp_path):
    return request.getfixturevalue("s3") if request.param == "s3" else f"file://{tmp_path}/far"


@pytest.fixture
def runs(logs):
    tags = [{"mu": 0.5 if seed < 2 else 0.9} for seed in range(5)]
    return [store(logs, {"car": drive(seed)}, f"run{seed}", tags=tags[seed]) for seed in range(5)]


@pytest.fixture
def dataset(runs, logs, tmp_path):
    return simlog.build_dataset(logs=logs, out=tmp_path / "dataset").folder


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    named = {path.relative_to(folder).as_posix(): path for path in files}
    return {name: path.read_bytes() for name, path in named.items() if "/." not in f"/{name}"}


def overwrite(url, data):
    filesystem, path = fsspec.url_to_fs(url, skip_instance_cache=True)
    filesystem.pipe_file(path, data)


@pytest.mark.parametrize("name", ["logs", "dataset", "models/estimator"])
def test_a_copy_comes_back_with_the_same_bytes_and_is_not_sent_twice(url, tmp_path, name):
    source = shutil.copytree(OLD / name, tmp_path / "source")
    sent = simlog.push(source, url)
    back = simlog.pull(url, tmp_path / "back")
    assert contents(tmp_path / "back") == contents(source)
    assert sent.copied == back.copied and not sent.failed
    assert sent.bytes == sum(map(len, contents(source).values())) >= back.bytes > 0
    for again in (simlog.push(source, url), simlog.pull(url, tmp_path / "back")):
        assert (again.copied, again.unchanged, again.bytes) == ([], sent.copied, 0)


def test_runs_are_chosen_by_tags_or_by_their_own_folder(url, runs, logs, tmp_path):
    assert simlog.push(logs, url, where={"mu": 0.5}).copied == ["run0", "run1"]
    assert simlog.push(runs[4].folder, url).copied == ["run4"]
    assert simlog.pull(url, tmp_path / "b", where={"mu": 0.9}).copied == ["run4"]
    assert simlog.pull(f"{url}/run0/", tmp_path / "b").copied == ["run0"]
    assert [run.id for run in simlog.open_runs(logs=tmp_path / "b")] == ["run0", "run4"]


def test_an_edit_on_either_side_is_replaced_only_by_force(url, runs, logs, tmp_path):
    simlog.push(logs, url)
    simlog.pull(url, other := tmp_path / "other")
    runs[0].update({"tyre": "wet"})
    (other / "run0" / "notes.txt").write_text("mine")
    refused = simlog.push(logs, url)
    assert list(refused.failed) == ["run0"] and "another run.json" in refused.failed["run0"]
    assert simlog.push(logs, url, force=True).copied == ["run0"]
    assert list(simlog.pull(url, other).failed) == ["run0"]
    assert "tyre" not in simlog.open_run("run0", other).tags
    pulled = simlog.pull(url, other, force=True)
    assert pulled.bytes == (logs / "run0" / "run.json").stat().st_size
    assert contents(other) == contents(logs) | {"run0/notes.txt": b"mine"}


def test_files_that_one_side_lacks_are_added_and_none_is_lost(url, dataset, tmp_path):
    simlog.push(dataset, url)
    simlog.pull(url, other := tmp_path / "other")
    (dataset / "a.txt").write_text("same")
    (other / "b.txt").write_text("same")
    (dataset / "cache").mkdir()
    (dataset / "cache" / "pixels").write_text("large")
    assert simlog.push(dataset, url).bytes == simlog.push(other, url).bytes == 4
    simlog.pull(url, other)
    assert contents(other)["a.txt"] == contents(other)["b.txt"] == b"same"
    assert not (other / "a.txt").samefile(other / "b.txt") and not (other / "cache").exists()


def test_a_forced_copy_keeps_no_part_of_the_old_dataset(url, dataset, tmp_path):
    shutil.copytree(dataset, larger := tmp_path / "larger")
    (larger / "train" / "part-00001.parquet").write_bytes(b"more")
    (larger / "README.md").write_text("another")
    simlog.push(larger, url)
    simlog.push(dataset, url, force=True)
    simlog.pull(url, larger, force=True)
    assert contents(larger) == contents(dataset)
    assert place.open_remote(url).sizes().keys() == {*contents(dataset), "simlog-files.json"}


@pytest.mark.parametrize("uploads", [0, 3])
def test_a_broken_push_cannot_be_pulled_and_goes_on(url, dataset, tmp_path, monkeypatch, uploads):
    upload, calls = Remote.upload, iter(range(99))

    def breaking(self, file):
        if next(calls) >= uploads:
            raise StorageError("the line is down.")
        upload(self, file)

    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(Remote, "upload", breaking)
        simlog.push(dataset, url)
    with pytest.raises(simlog.SimlogError, match="has not finished"):
        simlog.pull(url, tmp_path / "back")
    there = place.open_remote(url).sizes()
    assert len(there) == uploads + 1
    lacking = [data for name, data in contents(dataset).items() if name not in there]
    assert simlog.push(dataset, url).bytes == sum(map(len, lacking))
    simlog.pull(url, tmp_path / "back")
    assert contents(tmp_path / "back") == contents(dataset)


def test_a_forced_push_keeps_a_file_of_someone_elses(url, runs, logs, tmp_path):
    (notes := runs[0].folder / "notes.txt").write_text("wet")
    simlog.push(runs[0].folder, url)
    notes.unlink()
    with runs[0].edit() as manifest:
        manifest.tags["tyres"] = "new"
    simlog.push(runs[0].folder, url, force=True)
    simlog.pull(url, tmp_path / "back")
    back = simlog.open_run(runs[0].id, tmp_path / "back")
    assert (back.folder / "notes.txt").read_text() == "wet" and back.tags["tyres"] == "new"


@pytest.mark.parametrize("method", ["_put_file", "_cat_file"])
def test_ctrl_c_ends_the_requests_that_hang(s3, runs, logs, tmp_path, monkeypatch, method):
    first, outlasted = threading.Lock(), []
    request = getattr(s3fs.S3FileSystem, method)

    async def hang(self, path, *arguments, **options):
        if path.endswith(".json"):
            return await request(self, path, *arguments, **options)
        if first.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        await asyncio.sleep(30)
        return outlasted.append(path)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    if method == "_cat_file":
        simlog.push(logs, s3)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(s3fs.S3FileSystem, method, hang)
        simlog.push(logs, s3) if method == "_put_file" else simlog.pull(s3, tmp_path / "back")
    assert not outlasted and not [t for t in threading.enumerate() if "transfer" in t.name]
    assert not simlog.push(logs, s3).failed
    assert len(simlog.pull(s3, tmp_path / "back").copied) == len(runs)


def test_a_full_disk_and_a_stopped_server_are_named(s3, dataset, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(fsspec.get_filesystem_class("file"), "put_file", full)
    with pytest.raises(StorageError, match="is full") as raised:
        simlog.push(dataset, f"file://{tmp_path}/far")
    assert "credentials" not in str(raised.value)
    with socket.socket() as closed, pytest.raises(StorageError, match="does not answer"):
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
        simlog.push(dataset, s3)


def test_a_file_url_may_be_encoded_but_not_lie_in_what_is_pushed(dataset, tmp_path):
    simlog.push(dataset, (tmp_path / "my disk").as_uri())
    assert (tmp_path / "my disk/dataset.json").is_file()
    with pytest.raises(simlog.SimlogError, match="is inside"):
        simlog.push(dataset, (dataset / "backup").as_uri())


_KILLED_PULL = """
import itertools, os, signal, sys, simlog
from simlog.logger.remote import place
place.BLOCK_BYTES, blocks, count = 10_000, place.Remote.blocks, itertools.count()
def dying(self, size, start=0):
    for block in blocks(self, size, start):
        if size > 10**5 and next(count) == 30:
            os.kill(os.getpid(), signal.SIGKILL)
        yield block
place.Remote.blocks = dying
simlog.pull(*sys.argv[1:])
"""


@pytest.mark.parametrize("spoiled", [False, True])
def test_a_killed_pull_shows_nothing_and_goes_on_inside_a_file(s3, dataset, tmp_path, spoiled):
    (dataset / "video.bin").write_bytes(os.urandom(10**6))
    total = simlog.push(dataset, s3).bytes
    back = tmp_path / "home" / "back"
    assert subprocess.run([sys.executable, "-c", _KILLED_PULL, s3, back]).returncode == -9
    assert not back.exists()
    if spoiled:
        partial = max(back.with_name(".back.pull").iterdir(), key=lambda p: p.stat().st_size)
        partial.write_bytes(b"x" * 1000)
    assert spoiled != (simlog.pull(s3, back).bytes <= total - 290_000)
    assert contents(back) == contents(dataset) and list(back.parent.iterdir()) == [back]


def test_damage_in_the_store_is_never_pulled_and_force_repairs_it(url, dataset, tmp_path):
    simlog.push(dataset, url)
    part = "train/part-00000.parquet"
    overwrite(f"{url}/{part}", (dataset / part).read_bytes()[::-1])
    with pytest.raises(simlog.SimlogError, match=f"{part} is missing or damaged"):
        simlog.pull(url, tmp_path / "back")
    assert not (tmp_path / "back").exists()
    assert simlog.push(dataset, url, force=True).bytes == (dataset / part).stat().st_size
    simlog.pull(url, tmp_path / "back")


def test_what_is_damaged_or_unfinished_is_not_pushed(dataset, runs, logs, tmp_path):
    url = f"file://{tmp_path}/far"
    for part in (next(runs[1].folder.rglob("*.parquet")), dataset / "train/part-00000.parquet"):
        data = bytearray(part.read_bytes())
        data[len(data) // 2] ^= 1
        part.write_bytes(data)
    with simlog.Recorder(logs) as recorder:
        recorder.write("car", pa.table(drive(9)))
        result = simlog.push(logs, f"{url}/logs")
    assert result.copied == ["run0", "run2", "run3", "run4"] and len(result.failed) == 2
    for source, cause in ((dataset, "cannot be read"), (OLD / "models/unfinished", "not finished")):
        with pytest.raises(simlog.SimlogError, match=cause):
            simlog.push(source, f"{url}/one")
    assert not (tmp_path / "far" / "one").exists()


def test_a_place_that_holds_something_else_is_refused_even_by_force(url, dataset, logs, tmp_path):
    simlog.push(logs, f"{url}/logs")
    simlog.push(dataset, f"{url}/set")
    for call in (
        lambda: simlog.push(dataset, f"{url}/logs", force=True),
        lambda: simlog.push(OLD / "models/ekf", f"{url}/set", force=True),
        lambda: simlog.push(logs, f"{url}/set", force=True),
        lambda: simlog.pull(f"{url}/set", logs, force=True),
        lambda: simlog.pull(f"{url}/logs", dataset, force=True),
        lambda: simlog.pull(f"{url}/nothing", tmp_path / "new"),
    ):
        with pytest.raises(simlog.SimlogError, match=r"is not a|holds a|is a dataset|nothing\."):
            call()


@pytest.mark.parametrize("name", ["../out", "/out", "a/../../out", "C:\\out", ".lock"])
def test_an_index_names_only_files_inside_its_folder(dataset, tmp_path, name):
    simlog.push(dataset, url := f"file://{tmp_path}/far")
    index = json.loads((path := tmp_path / "far" / "simlog-files.json").read_text())
    index["files"][name] = index["files"]["README.md"]
    path.write_text(json.dumps(index))
    with pytest.raises(simlog.SimlogError, match="cannot name a file"):
        simlog.pull(url, tmp_path / "back")


def test_a_dataset_at_a_url_follows_the_store(s3, dataset, logs, tmp_path):
    simlog.push(dataset, s3)
    assert simlog.open_dataset(s3).read().equals(simlog.open_dataset(dataset).read())
    simlog.build_dataset({"rate": 10}, logs=logs, out=dataset)
    simlog.push(dataset, s3, force=True)
    assert simlog.open_dataset(s3).manifest.rate_hz == 10
    assert simlog.open_dataset(Path(s3)).manifest.rate_hz == 10


def test_no_credential_reaches_a_message(s3, dataset, cli, monkeypatch, tmp_path):
    said = [
        cli("push", dataset, f"s3://{KEY}:{SECRET}@{BUCKET}/x", status=2),
        cli("train", f"s3://{BUCKET}/x?secret={SECRET}", "--out", "model", status=2),
        cli("build-dataset", "--out", f"s3://{KEY}:{SECRET}@{BUCKET}/x", status=2),
    ]
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"{SECRET}x")
    said.append(cli("push", dataset, s3, status=1))
    assert "access is denied" in said[-1].stderr and "must be a local path" in said[2].stderr
    assert not re.search(f"{KEY}|0815", "".join(done.stdout + done.stderr for done in said))
    assert not (tmp_path / "s3:").exists()


def test_a_url_is_never_taken_for_a_folder_to_write_in(runs, logs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for call in (
        lambda: simlog.build_dataset(logs=logs, out="s3://fleet/x"),
        lambda: simlog.export_run(runs[0], "s3://fleet/x.csv"),
        lambda: store("s3://fleet/x", {"car": drive(0)}),
    ):
        with pytest.raises(simlog.SimlogError, match=r"s3://fleet/x.* is a URL"):
            call()
    assert list(tmp_path.iterdir()) == [logs]


def test_the_storage_page_works(s3, tmp_path):
    grid = {"vary": {"mu": [0.5, 0.9], "speed_kph": [40, 50, 60], "maneuver": "j-turn"}}
    simlog.run_sweep(grid, logs=tmp_path / "logs", workers=1)
    simlog.build_dataset(logs=tmp_path / "logs", out=tmp_path / "dataset")
    printed = follow("storage.md", tmp_path, swap={"paper-mlp": "paper-mlp --epochs 1"})
    assert "Pulled 3 runs" in printed and "'tag.mu'" in printed
    assert contents(tmp_path / "trained") == contents(tmp_path / "model")
    stored = b"".join(contents(tmp_path / "trained").values())
    assert KEY.encode() not in stored and SECRET.encode() not in stored


_LOAD = """
import datasets, sys
splits = datasets.load_dataset(sys.argv[1])
row = splits["train"][0]
print({name: len(rows) for name, rows in splits.items()}, row["frame"].size, row['tag.who'])
"""


def test_hugging_face_loads_the_splits_and_the_pictures(logs, tmp_path):
    for seed in range(4):
        frames = sim(t := ticks(10, 20)) | {"image": [picture(i) for i in range(len(t))]}
        infos = {"camera": StreamInfo(kind="frames")}
        mapping = {"channels": {"frame": "camera:image"}}
        tags = {"who": "ann: #1", "wet": True}
        store(logs, {"car": drive(seed), "camera": frames}, mapping=mapping, tags=tags, infos=infos)
    recipe = {"channels": ["vx", "frame"], "split": {"train": 0.75, "test": 0.25}}
    built = simlog.build_dataset(recipe, logs=logs, out=tmp_path / "set")
    rows = {name: split.rows for name, split in built.manifest.splits.items() if split.rows}
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hf")}
    command = [sys.executable, "-c", _LOAD, built.folder]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert list(rows) == ["train", "test"]
    assert done.stdout == f"{rows} (64, 36) ann: #1\n", done.stderr
