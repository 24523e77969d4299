"""`record ros2` and `record ac`, when a write fails in mid-drive."""

import resource
import subprocess
import sys

import simlog
from support.game import Game
from support.sweeps import until


def assert_stops_when_writes_fail(process, logs, stream):
    """Limit the size of the recorder's files, and check that it stops and keeps its rows."""

    def rows():
        runs = simlog.list_runs(logs).runs
        return runs and stream in runs[0].manifest.streams and runs[0].reader.info(stream).rows

    rows_before = until(rows)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1000, 1000))
    errors = process.communicate(timeout=60)[1]
    assert process.returncode == 1 and "Traceback" not in errors, errors
    assert "File too large" in errors and "is kept" in errors
    (run,) = simlog.list_runs(logs).runs
    assert run.status == "recovered" and len(run.stream(stream)) >= rows_before


def test_record_ros2_stops_with_a_message(ros, logs):
    peer = ros.peer()
    peer.advertise("/imu")
    recording = ros.record("/imu")
    peer.matched("/imu")
    peer.send("series", ["/imu"], 10**5, 100)
    assert_stops_when_writes_fail(recording.process, logs, "/imu")


def test_record_ac_stops_with_a_message(tmp_path, logs):
    game = Game(tmp_path)
    command = [sys.executable, "-m", "simlog", "record", "ac", "--pages", tmp_path]
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with (
        game.running(),
        subprocess.Popen(
            [*command, "--port", str(game.port)], cwd=tmp_path, text=True, **pipes
        ) as recorder,
    ):
        try:
            assert_stops_when_writes_fail(recorder, logs, "physics")
        finally:
            recorder.kill()
    game.close()
