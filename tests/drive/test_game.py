"""The whole loop: the stand-in game's window and pages, a policy, the watchdog and the pad."""

import json
import math
import os
import signal
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog.logger.bridges.assetto.feed import StepStamp
from simlog.logger.bridges.assetto.ini import read_ini
from simlog.trainers.closed_loop.race_monitor import RaceMonitor
from support.game import Game, follow_track
from support.game_folder import GameFolder, until


class Session:
    """A game on a small ring. It reads its controls when it starts, as the real one does."""

    def __init__(self, folder, display, device, start, stack):
        self.installed = GameFolder(folder)
        (self.installed.cfg / "camera_manager.ini").write_text(
            "[LAST_CAMERA]\nMODE=2\nDRIVABLE_MODE=2\n"
        )
        self.before = self.installed.settings()
        self.pages, self.logs = folder / "pages", folder / "logs"
        self.pages.mkdir()
        self.frozen = False
        self._display, self._device, self._start, self._stack = display, device, start, stack

    def command(self, **options):
        places = {"game_dir": self.installed.game, "documents": self.installed.documents}
        options |= places | {"pages": self.pages, "logs": self.logs, "port": self.installed.port}
        script, arguments = (
            Path(__file__).with_name("bar_driver.py"),
            json.dumps(options, default=str),
        )
        self.process = self._start(script, arguments, DISPLAY=self._display)

    def expect(self, words):
        assert any(words in line for line in self.process.stdout), self.process.stderr.read()

    def begin(self, ai=False, before_line_m=20):
        from Xlib import X, display

        self.game = game = Game(self.pages, port=self.installed.port)
        self._stack.callback(game.close)
        turn = np.linspace(0, math.tau, 400, endpoint=False)
        game.track = simlog.Track.through(30 * np.cos(turn), 30 * np.sin(turn), closed=True)
        game.put_at(len(game.track.x) - 2 * before_line_m)
        game.ai = ai
        uses_joystick = (
            read_ini(self.installed.cfg / "controls.ini")["HEADER"]["INPUT_METHOD"] == "X360"
        )
        screen = display.Display(self._display)
        self._stack.callback(screen.close)
        window = screen.screen().root.create_window(9, 9, 320, 180, 0, X.CopyFromParent)
        window.set_wm_class("acs.exe", "acs.exe")
        window.set_wm_name("Assetto Corsa")
        window.map()
        pixmap, context = window.create_pixmap(320, 180, 24), window.create_gc()

        def draw():
            if uses_joystick:
                game.controls = self._device.controls()
            if not self.frozen:
                bar = min(max(round(160 - follow_track(game)[0] * game.lock_deg), 4), 316)
                for colour, box in ((40 + game.frame % 199, (0, 320)), (0xFFFFFF, (bar - 3, 7))):
                    context.change(foreground=colour)
                    pixmap.fill_rectangle(context, box[0], 0, box[1], 180)
                window.copy_area(context, pixmap, 0, 0, 320, 180, 0, 0)
                screen.flush()

        game.on_draw.append(draw)
        self._stack.enter_context(game.running())

    def report(self):
        output = self.process.stdout.readlines()
        assert self.process.wait() == 0, self.process.stderr.read()
        return json.loads(output[-1])


@pytest.fixture
def session(tmp_path, display, device, start):
    with ExitStack() as stack:
        yield Session(tmp_path, display, device, start, stack)


def test_model_steers_the_game_over_the_line_and_restores_the_settings(session, device):
    session.command(reference_s=10)
    session.expect("Waiting for the game")
    session.begin(before_line_m=30)
    report = session.report()
    assert (report["laps"], report["interventions"]) == (1, 0)
    assert report["lap_time_ratio"] == pytest.approx(session.game.last_lap_ms / 10_000)
    assert device.heard()[-2:] == ["pad 0 0 0", "destroyed"]
    assert session.installed.settings() == session.before
    run = simlog.open_run(report["run"], session.logs)
    assert (run.status, run.tags["driver"], run.tags["view"]) == ("complete", "model", "bonnet")
    predictions = run.stream("predictions")
    assert run.tags["teacher_grip"] == run.manifest.details["drive"]["teacher_grip"] == 1.2
    assert predictions["predicted.throttle"].max() == pytest.approx(0.4 / 1.2)
    assert len(predictions) == report["frames"] > 5
    assert set(predictions["t_sim_ns"]) <= set(run.stream("frames")["t_sim_ns"])
    assert predictions["predicted.steering_wheel_angle"].median() > 0.5
    assert predictions["true.throttle"].null_count() == len(predictions)
    assert predictions["latency_ns"].min() > 0
    path = run.channels(["x", "y"]).drop_nulls()
    driven = path.filter(path["t_ns"] <= predictions["t_sim_ns"].max())
    assert np.abs(np.hypot(driven["x"], driven["y"]) - 30).max() < 2


def test_stale_frames_an_intervention_and_a_kill_each_release_the_throttle(session, device):
    session.command(laps=99)
    session.expect("Waiting for the game")
    session.begin()
    session.expect("driving")
    until(lambda: session.game.vehicle["speed"] > 3, 60)
    session.frozen = True
    until(lambda: device.controls()[1] == 0, 30)
    session.frozen = False
    until(lambda: device.controls()[1] > 0, 30)

    session.game.tyres_out = 4
    session.expect("Intervention: off-track")
    until(lambda: device.controls()[1:] == (0, 1), 30)
    session.game.tyres_out = 0
    session.game.put_at(150)
    session.expect("The car is back")
    until(lambda: device.controls()[1] > 0, 30)

    until(
        lambda: any('"cause"' in file.read_text() for file in session.logs.glob("*/run.json")), 30
    )
    os.killpg(session.process.pid, signal.SIGKILL)
    until(lambda: device.heard("destroyed"), 30)
    assert device.controls() == (0, 0, 0)
    until(lambda: session.installed.settings() == session.before, 30)
    (run,) = simlog.list_runs(session.logs).runs
    assert run.status == "recovered" and len(run.stream("predictions"))
    (event,) = run.manifest.details["drive"]["events"]
    assert (event["cause"], event["episode"]) == ("off-track", 0)


def test_session_that_began_with_other_controls_is_refused(session, device):
    session.begin()
    session.command(wait_s=1)
    _, output = session.process.communicate(timeout=120)
    assert "does not respond to the brake or the steering or the throttle" in output
    assert device.controls() == (0, 0, 0)
    assert session.installed.settings() == session.before


def test_shadow_touches_nothing_and_compares_with_the_games_ai(session, device):
    session.begin(ai=True)
    session.command(shadow=True, laps=99, duration_s=2, lock_deg=session.game.lock_deg)
    report = session.report()
    assert report["errors"]["steering_wheel_angle"] < math.radians(10)
    assert not device.heard() and not (session.installed.cfg / "controllers").exists()


def test_another_camera_is_refused_before_anything_is_touched(session, device):
    (session.installed.cfg / "camera_manager.ini").write_text("[LAST_CAMERA]\nMODE=0\n")
    session.command()
    _, output = session.process.communicate(timeout=120)
    assert 'camera view "bonnet"' in output
    assert not device.heard() and not session.logs.exists()


def test_race_monitor_waits_out_the_start_lights_and_counts_a_stop_once():
    monitor = RaceMonitor()
    graphics = {"completedLaps": 3, "iLastTime": 0, "distanceTraveled": 0.0}
    for second, kph in enumerate([0] * 22 + [50] + [0] * 10):
        now = StepStamp(second * 10**9, 0, 0, 1, None, 0)
        monitor.update(now, {"speedKmh": kph, "numberOfTyresOut": 3}, graphics)
    assert [(event["cause"], event["time_s"]) for event in monitor.events] == [("stopped", 25)]
    assert monitor.needs_reset and not monitor.lap_times_s
