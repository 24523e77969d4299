import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import simlog
from simlog.logger.store import atomic, journal, live, sealing
from simlog.logger.store.live import LiveRun
from simlog.schemas.run import RunManifest
from support.runs import sim, ticks

SCRIPT = Path(__file__).with_name("writer_script.py")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@contextmanager
def writer(logs, *args):
    command = [sys.executable, SCRIPT, logs, *map(str, args)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def written(process):
    lines = [line.split() for line in process.stdout if line.endswith("\n")]
    return [(int(number), float(when)) for number, when in lines]


def numbers(run, stream="s0"):
    found = run.stream(stream)["number"].to_list()
    assert found == list(range(len(found)))
    return found


@pytest.mark.parametrize("seed", range(6))
def test_a_kill_at_any_moment_loses_at_most_a_quarter_second(logs, seed):
    streams = 12 if seed % 2 else 1
    with writer(logs, 300, streams, seed % 2) as process:
        time.sleep(random.Random(seed).uniform(0.5, 1.5))
        killed = time.time()
        process.kill()
        due = max(number for number, when in written(process) if when < killed - 0.25)
    (run,) = simlog.list_runs(logs).runs
    assert (run.status, run.tags) == ("recovered", {"mu": 0.4})
    assert all(len(numbers(run, f"s{stream}")) > due for stream in range(streams))
    assert not list(run.folder.glob("*.journal"))
    assert run.channels()["vx"].to_list() == numbers(run)


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_ctrl_c_and_sigterm_seal_every_sample(logs, name):
    with writer(logs) as process:
        time.sleep(0.3)
        process.send_signal(getattr(signal, name))
        last = written(process)[-1][0]
        process.wait()
    (folder,) = logs.iterdir()
    assert json.loads((folder / "run.json").read_text())["status"] == "complete"
    assert pq.read_table(next(folder.glob("streams/*"))).num_rows > last


def test_live_recorders_share_a_folder_and_are_read_in_place(logs, cli):
    with writer(logs, 300) as first, writer(logs, 300):
        time.sleep(0.5)
        assert [run["status"] for run in json.loads(cli("ls", "--json").stdout)] == [
            "recording"
        ] * 2
        counts = [len(numbers(simlog.list_runs(logs).runs[0])) for _ in range(20)]
        assert counts == sorted(counts) and counts[0] > 0
        with pytest.raises(simlog.SimlogError, match="being recorded"):
            simlog.list_runs(logs).runs[0].update(tags={"a": 1})
        first.kill()
        first.wait()
        assert [run.status for run in simlog.list_runs(logs).runs] == ["recovered", "recording"]


def in_small_disk(folder, script):
    """Run a shell script with a 2 MB file system at `folder`, in a mount namespace of its own."""
    unshare = ["unshare", "-m"] + (["-r"] if os.geteuid() else [])
    mount = f'mount -t tmpfs -o size=2m tmpfs "{folder}" || exit 99\n'
    done = subprocess.run([*unshare, "sh", "-c", mount + script], capture_output=True, text=True)
    if done.returncode == 99 or "unshare:" in done.stderr:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("cannot mount a small disk")
    return done


@pytest.mark.skipif(sys.platform != "linux", reason="needs a mount namespace")
def test_a_full_disk_stops_with_a_message_and_keeps_what_was_written(tmp_path):
    disk, python = tmp_path / "disk", sys.executable
    disk.mkdir()
    done = in_small_disk(
        disk,
        f"""
        cd "{tmp_path}"
        "{python}" "{SCRIPT}" disk/logs 4000 > progress 2> error &
        until [ -s progress ]; do sleep 0.05; done
        sleep 0.4; cat /dev/zero > disk/filler 2> /dev/null
        while kill -0 $! 2> /dev/null; do cat /dev/zero >> disk/filler 2> /dev/null; done
        cat /dev/zero >> disk/filler 2> /dev/null
        "{python}" -m simlog ls --logs disk/logs --json > full.json
        mount -o remount,ro disk
        "{python}" -m simlog ls --logs disk/logs --json > read-only.json
        "{python}" -m simlog export 2 --stream s0 --logs disk/logs --out rows.parquet
        mount -o remount,rw,size=50m disk
        "{python}" -m simlog ls --logs disk/logs --json > freed.json
        """,
    )
    assert "No space left on device" in (tmp_path / "error").read_text(), done.stderr
    assert "Traceback" not in (tmp_path / "error").read_text() + done.stderr
    full, read_only, freed = (
        json.loads((tmp_path / f"{name}.json").read_text())[0]
        for name in ("full", "read-only", "freed")
    )
    assert freed["status"] in ("recovered", "truncated")
    rows = freed["streams"]["s0"]["rows"]
    assert rows > 0 and full["streams"] == read_only["streams"] == freed["streams"]
    assert pq.read_table(tmp_path / "rows.parquet")["number"].to_pylist() == list(range(rows))


def dead_run(logs, batches=20):
    """The folder that a killed recorder leaves."""
    with LiveRun(logs.with_name("alive"), RunManifest(source="test")) as run:
        for number in range(batches):
            run.write("s0", pa.table({"number": np.arange(10) + 10 * number}))
        folder = logs / "dead"
        folder.mkdir(parents=True)
        for name in ("run.json", "000000.journal"):
            (folder / name).write_bytes((run.folder / name).read_bytes())
    return folder


def test_a_journal_cut_anywhere_gives_its_whole_batches(logs, tmp_path):
    data = (dead_run(logs, 3) / "000000.journal").read_bytes()
    counts = []
    for size in range(len(data) + 1):
        (tmp_path / "cut").write_bytes(data[:size] + b"\0" * 40)
        table = journal.read_journal(tmp_path / "cut").tables.get("s0")
        counts.append(0 if table is None else table.num_rows)
    assert counts == sorted(counts) and set(counts) == {0, 10, 20, 30}


def test_damage_inside_a_journal_costs_only_its_own_batch(logs):
    path = dead_run(logs) / "000000.journal"
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path.write_bytes(data)
    run = simlog.open_run("dead", logs)
    assert len(run.stream("s0")) == 190
    assert "damaged bytes" in run.manifest.notes[0]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("step", range(4))
def test_recovery_that_is_itself_killed_neither_loses_nor_doubles_rows(logs, monkeypatch, step):
    folder, steps = dead_run(logs), iter(range(9))

    def fragile(action):
        def run(*args):
            if next(steps) == step:
                raise Killed
            action(*args)

        return run

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(atomic, "rename", fragile(atomic.rename))
        patch.setattr(sealing, "drop_journal", fragile(sealing.drop_journal))
        simlog.Run(folder)
    assert len(numbers(simlog.Run(folder))) == 200


def test_a_new_recording_seals_a_dead_one(logs):
    folder = dead_run(logs)
    simlog.Recorder(logs).close()
    assert json.loads((folder / "run.json").read_text())["status"] == "recovered"


def test_rows_are_synced_while_recording_without_a_further_write(logs, monkeypatch):
    synced = []
    monkeypatch.setattr(journal.JournalWriter, "sync", lambda self: synced.append(self.size))
    with LiveRun(logs, RunManifest(source="test")) as run:
        run.write("s", pa.table(sim(ticks(1), vx=1.0)))
        deadline = time.monotonic() + 30
        while run.bytes_written not in synced and time.monotonic() < deadline:
            time.sleep(0.01)
        assert run.bytes_written in synced
    assert live.SYNC_S + 0.25 < 1


def test_memory_stays_flat_while_parts_rotate(logs):
    batch, peaks = pa.table({"value": np.random.default_rng(0).random(20_000)}), []
    before = pa.total_allocated_bytes()
    with LiveRun(logs, RunManifest(source="test"), part_bytes=2**20) as run:
        for _ in range(400):
            run.write("s", batch)
            peaks.append(pa.total_allocated_bytes() - before)
    sealed = simlog.Run(run.folder)
    assert sealed.manifest.streams["s"].rows == len(sealed.stream("s")) == 8_000_000
    assert len(sealed.manifest.streams["s"].parts) > 50
    assert max(peaks) < 8 * 2**20
