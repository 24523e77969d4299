import json
import os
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
from simlog.logger.runs import live
from simlog.logger.runs.live import LiveRun
from simlog.logger.store import journal
from simlog.schemas.run import RunManifest
from support.runs import sim, ticks

SCRIPT = Path(__file__).with_name("writer_script.py")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@contextmanager
def writer(logs):
    command = [sys.executable, SCRIPT, logs]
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
    with writer(logs) as first, writer(logs):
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


def test_a_damaged_journal_is_kept_and_no_stream_claims_to_have_lost_nothing(logs):
    folder = dead_run(logs)
    data = (folder / "000000.journal").read_bytes()
    (folder / "000000.journal").write_bytes(data[:-10])  # Only the last part may be torn.
    (folder / "000002.journal").write_bytes(data[:-10])
    manifest = json.loads((folder / "run.json").read_text())
    manifest["streams"] = {"s0": {"folder": "s0", "losses": {}, "lost": 0}}
    (folder / "run.json").write_text(json.dumps(manifest))
    run = simlog.Run(folder)
    assert (run.manifest.streams["s0"].rows, run.manifest.streams["s0"].lost) == (380, None)
    missing, damaged = run.manifest.notes
    assert "missing or unreadable: 1" in missing and "part 0" in damaged
    assert [path.name for path in folder.glob("*.journal*")] == ["000000.journal.damaged"]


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
