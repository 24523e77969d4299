"""The in-game app and its ring buffer, frame by frame."""

import json
import subprocess
import sys
from contextlib import closing

import pytest

from simlog.logger.bridges.assetto import simlog_telemetry
from simlog.logger.bridges.assetto.app_ring import AppReader
from simlog.logger.bridges.assetto.install import install_ac_app
from support import game_app
from support.game import LIVE, PAUSED, turn_left
from support.game_stepping import SteppedReader, assert_turns_left, draw_frames
from support.wine import OLDEST_PYTHON


class HostedApp:
    """The installed app, in the oldest available Python."""

    def __init__(self, path, game):
        python = OLDEST_PYTHON if OLDEST_PYTHON.exists() else sys.executable
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen([python, game_app.__file__, path], text=True, **pipes)
        self.game = game
        self.frame()
        game.on_draw[:] = [self.frame]

    def frame(self, seconds=0.015):
        state = self.game.app_state() | {"seconds": seconds}
        print(json.dumps(state), file=self.process.stdin, flush=True)
        assert self.process.stdout.readline(), self.process.stderr.read()

    def close(self):
        self.game.on_draw.clear()
        assert self.process.communicate()[1] == "simlog_telemetry: started\n"


@pytest.fixture
def app(installed, pages, logs):
    path = install_ac_app(installed.game, installed.documents, pages)
    return path, SteppedReader(logs, "app", lambda feed: AppReader(feed, pages))


def test_a_left_turn_through_the_app_with_opponents(make_game, app):
    path, ring = app
    game = make_game(driver=turn_left)
    game.opponents = 2
    with closing(HostedApp(path, game)):
        ring.poll()
        draw_frames(game, ring, 40)
        game.status = PAUSED
        draw_frames(game, ring, 10)
        game.status = LIVE
        draw_frames(game, ring, 40)
    (run,) = ring.runs()
    assert_turns_left(run, game, lacking=("roll", "yaw"))
    car, opponents = run.stream("car"), run.stream("opponents")
    assert len(car) == 80
    assert car["t_sim_ns"][-1] == pytest.approx(79 * 15e6, abs=2000)
    assert opponents["car"].unique().sort().to_list() == [1, 2]
    assert len(opponents) == pytest.approx(2 * 1.2 * 20, abs=3)
    ahead = opponents["WorldPosition"].arr.get(2)
    assert ahead[1] - ahead[0] == pytest.approx(10, abs=1e-3)


def test_the_app_samples_by_time_and_its_ring_counts_what_it_overwrites(make_game, app):
    path, ring = app
    game = make_game()
    game.draw()
    with closing(HostedApp(path, game)) as hosted:
        hosted.frame()
        ring.poll()
        assert ring.feed.latest is None  # That sample was there before the recorder.
        for _ in range(300):
            hosted.frame(1 / 300)
        ring.poll()
        assert len(ring.feed.buffers[0].rows["car"]) == pytest.approx(100, abs=2)
        for _ in range(600):
            hosted.frame()
        ring.poll()
    with closing(HostedApp(path, game)):  # The session is loaded again.
        ring.poll()
        draw_frames(game, ring, 40)
    (run,) = ring.runs()
    assert run.manifest.streams["car"].losses.causes == {"missed": 600 - 511}
    assert run.stream("car").filter(episode=1).height == 40


def test_the_app_is_python_3_3():
    command = [sys.executable, "-c", "import vermin; vermin.main()", "-t=3.3-", "-p=1"]
    result = subprocess.run([*command, simlog_telemetry.__file__], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
