"""What `LiveRecorder` gives to any source, shown on a toy game of some thirty lines."""

import errno
import gc
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pyarrow as pa
import pytest

import simlog
from simlog.logger.bridges.recording import LiveRecorder
from simlog.logger.bridges.source import Batch, EndOfRun, Source, SourceInfo
from simlog.logger.store.journal import JournalWriter
from simlog.schemas.errors import DiskError
from simlog.schemas.mapping import Mapping
from simlog.schemas.run import Losses, StreamInfo
from support import game_toy
from support.game_folder import until
from support.game_toy import ToyGame


def rows_recorded(recorder):
    return sum(stream.rows for stream in recorder.status().topics)


def test_a_toy_game_gives_a_status_and_a_sealed_run_with_channels(logs):
    with LiveRecorder(ToyGame(), logs, tags={"tyres": "soft"}) as recorder:
        until(lambda: rows_recorded(recorder) > 400 and recorder.status().disk_seconds_left)
        status = recorder.status()
    (run,) = recorder.runs
    (car,) = status.topics
    assert (status.run_id, car.topic) == (run.id, "car")
    assert car.rate_hz == pytest.approx(100, rel=0.5)
    assert (run.status, run.manifest.source, run.manifest.simulated) == ("complete", "toy", True)
    assert run.tags == {"track": "oval", "tyres": "soft"}
    channels = run.channels()
    assert channels.columns == ["t_ns", "episode", "vx"]  # Its `frame` is only a counter.
    assert channels["vx"].to_list() == [step / 100 for step in range(len(channels))]
    with pytest.raises(simlog.SimlogError, match="has been started"):
        recorder.start()


@pytest.fixture
def toy_process(logs):
    command = [sys.executable, game_toy.__file__, logs]
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            next(line for line in process.stdout if "topic='car'" in line)
            time.sleep(1)
            yield process
        finally:
            process.kill()


def test_a_kill_loses_at_most_a_quarter_second(toy_process, logs):
    killed_ns = time.time_ns()
    toy_process.kill()
    toy_process.wait()
    (run,) = simlog.list_runs(logs).runs
    rows = run.stream("car")
    assert run.status == "recovered" and "vx" in run.channels().columns
    assert rows["frame"].to_list() == list(range(len(rows)))
    assert killed_ns - rows["t_receive_ns"].max() <= 0.25e9


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_signal_seals_the_run(toy_process, logs, number):
    toy_process.send_signal(number)
    assert toy_process.wait(60) == 0
    assert [run.status for run in simlog.list_runs(logs).runs] == ["complete"]


def test_a_disk_that_refuses_ends_the_recording_and_keeps_its_rows(toy_process, logs):
    resource.prlimit(toy_process.pid, resource.RLIMIT_FSIZE, (1000, 1000))
    assert "all that was written is kept" in toy_process.communicate(timeout=60)[1]
    (run,) = simlog.list_runs(logs).runs
    assert len(run.stream("car")) > 50


class SteppedGame(Source):
    """Its caller puts what `read` is to yield into `pending`."""

    period_s = None

    def __init__(self):
        self.pending, self.track, self.dropped = [], "oval", 0

    def describe(self):
        car = StreamInfo(losses=Losses(causes={"dropped": self.dropped}))
        return SourceInfo("stepped", tags={"track": self.track}, streams={"car": car})

    def read(self):
        while self.pending:
            yield self.pending.pop(0)


def step(number):
    return Batch("car", pa.table({"t_sim_ns": [number * 10**7], "vx": [float(number)]}))


def test_a_stepped_source_gives_a_run_for_each_session_with_its_own_tags_and_losses(logs):
    game = SteppedGame()
    with LiveRecorder(game, logs) as recorder:
        game.pending, game.dropped = [step(0), step(1), EndOfRun()], 3
        recorder.flush()
        assert [run.status for run in recorder.runs] == ["complete"]
        game.pending, game.track, game.dropped = [step(2)], "ring", 0
        recorder.flush()
        game.pending, game.dropped = [step(3)], 1
    assert [
        (run.tags["track"], run.channels()["vx"].to_list(), run.manifest.streams["car"].lost)
        for run in recorder.runs
    ] == [("oval", [0, 1], 3), ("ring", [2, 3], 1)]


@pytest.mark.parametrize("begin_at_start", [False, True])
def test_a_silent_source_is_an_error_and_leaves_no_run(logs, begin_at_start):
    recorder = LiveRecorder(SteppedGame(), logs, begin_at_start=begin_at_start)
    with pytest.raises(simlog.SimlogError, match="stepped sent no data"):
        recorder.record(duration_s=0.01)
    assert recorder.runs == list(logs.glob("*/run.json")) == []


def test_a_failing_task_truncates_the_run_and_all_is_released(logs):
    class Disconnecting(SteppedGame):
        closed = False

        @contextmanager
        def open(self):
            yield [self.poll]
            self.closed = True

        def poll(self):
            self.pending = [step(0)]
            raise ConnectionError("the game has gone")

    game, before = Disconnecting(), (sys.getswitchinterval(), gc.get_freeze_count() > 0)
    recorder = LiveRecorder(game, logs)
    with pytest.raises(ConnectionError):
        recorder.record()
    (run,) = recorder.runs
    assert (run.status, len(run.stream("car")), game.closed) == ("truncated", 1, True)
    assert (sys.getswitchinterval(), gc.get_freeze_count() > 0) == before


@pytest.fixture
def failing_sync(monkeypatch):
    """From the call on, the disk refuses to sync the journal."""

    def refuse(self):
        raise OSError(errno.ENOSPC, "No space left on device")

    return lambda: monkeypatch.setattr(JournalWriter, "sync", refuse)


def test_a_disk_that_fails_while_the_source_is_silent_ends_the_recording(logs, failing_sync):
    game = SteppedGame()
    game.period_s, game.pending = 0.01, [step(0)]
    recorder = LiveRecorder(game, logs).start()
    until(lambda: rows_recorded(recorder))
    failing_sync()
    until(lambda: recorder.failed)
    with pytest.raises(DiskError, match="No space left"):
        recorder.stop()
    (run,) = recorder.runs
    assert (run.status, len(run.stream("car"))) == ("truncated", 1)


def test_a_run_whose_only_write_was_interrupted_keeps_its_rows(logs, monkeypatch):
    append = JournalWriter.append

    def interrupted(*arguments):
        append(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(JournalWriter, "append", interrupted)
    with pytest.raises(KeyboardInterrupt), LiveRecorder(SteppedGame(), logs) as recorder:
        recorder.store([step(7)])
    (run,) = simlog.list_runs(logs).runs
    assert run.channels()["vx"].to_list() == [7]


def test_another_task_does_not_delay_the_mapping_of_a_streams_first_rows(logs):
    class MappedLate(SteppedGame):
        mapping = Mapping()

        def describe(self):
            return SourceInfo("late", mapping=self.mapping)

        def read(self):
            yield from super().read()
            recorder.store([])  # As a task with nothing to store does, at any time.
            self.mapping = Mapping.model_validate({"channels": {"vx": {"from": "car:vx"}}})

    game = MappedLate()
    with LiveRecorder(game, logs) as recorder:
        game.pending = [step(0)]
        recorder.flush()
        until(lambda: "vx" in simlog.open_run("last", logs).manifest.mapping.channels)
