"""Stepping the stand-in game and a reader by hand, so that nothing depends on timing."""

import math

import pytest

from simlog.logger.bridges.assetto.feed import GameState
from support.game import PLAYER
from support.game_storing import SessionRecorder


class SteppedReader:
    def __init__(self, logs, via, make_reader, lock_deg=None):
        self.feed = GameState()
        self._reader = make_reader(self.feed)
        self.poll = self._reader.poll
        self._options = {"logs": logs, "via": via, "lock_deg": lock_deg}

    def runs(self):
        self._reader.close()
        buffers = [buffer for buffer in self.feed.buffers if buffer.rows]
        return [SessionRecorder(buffer, **self._options).close("complete") for buffer in buffers]


def drive(game, reader, steps):
    reader.poll()
    game.advance(steps, reader.poll)


def assert_turns_left(run, game, lacking=()):
    last, state = run.channels().drop_nulls().row(-1, named=True), game.state
    for name in {"ay", "yaw_rate", "roll", "yaw", "steering_wheel_angle"} - set(lacking):
        assert last[name] > 0 or name == "yaw"
        assert math.remainder(last[name] - state[name], math.tau) == pytest.approx(0, abs=0.1)
    for name in {"speed", "vx", "x", "y", "wheel_speed_fr"} - set(lacking):
        assert last[name] == pytest.approx(state[name], abs=0.6)
    assert last["wheel_speed_fr"] > last["wheel_speed_fl"]
    assert (last["gear"], last["lap"]) == (3, 1)
    assert last["throttle"] == pytest.approx(0.15)
    assert not set(lacking) & set(last)
    assert (run.tags["car"], run.tags["track"], run.manifest.simulated) == (
        "ks_race",
        "imola",
        True,
    )
    for file in filter(lambda path: path.is_file(), run.folder.rglob("*.json")):
        assert PLAYER.encode() not in file.read_bytes()
    assert not any(PLAYER in str(run.stream(name).row(0)) for name in run.manifest.streams)


def draw_frames(game, reader, count):
    for _ in range(count):
        game.advance(5)
        reader.poll()
