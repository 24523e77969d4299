"""The closed loop in Assetto Corsa: the recorder's frames, the model, and a guarded joystick."""

import math
import queue
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from simlog.logger.bridges.assetto.feed import WAITING, StepStamp, now_ns
from simlog.logger.bridges.assetto.frames import Frames
from simlog.logger.bridges.assetto.install import find_game
from simlog.logger.bridges.assetto.layouts import StructLayout
from simlog.logger.bridges.assetto.pages import Pages
from simlog.logger.bridges.assetto.recorder import AcRecorder
from simlog.logger.bridges.assetto.steering_lock import LockFit
from simlog.logger.bridges.assetto.udp import PORT
from simlog.logger.bridges.assetto.win32 import on_window_close
from simlog.logger.bridges.stopping import stop_requests
from simlog.logger.bridges.watching import check_duration
from simlog.scenarios import racing
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.progress import Notify, quiet
from simlog.trainers.closed_loop.game_grip import TeacherGrip
from simlog.trainers.closed_loop.game_setup import (
    camera_view,
    check_controls,
    controller_profile,
    wheel_lock_deg,
)
from simlog.trainers.closed_loop.race_monitor import RaceMonitor
from simlog.trainers.closed_loop.report import PREDICTIONS, DriveReport, Interrupted, PredictionLog
from simlog.trainers.closed_loop.runner import PolicyLike, PolicyRunner, check_limits
from simlog.trainers.closed_loop.watchdog import GuardedJoystick
from simlog.trainers.driving.policy import Controls

_STALE_PERIODS, _STALE_S = 2, 0.15  # A frame is stale when it is older than the sum of the two.
_POLL_S = 0.05
_VJOY_DEVICES = 16
_GAME_CLOSED_S = 10.0  # Without telemetry for this long, the game has closed.


class _PredictionLayout(StructLayout):
    """Lets the recorder store predictions beside its own streams, on its own clocks."""

    def __init__(self, predictions: PredictionLog) -> None:
        self.name, self._predictions = PREDICTIONS, predictions

    def columns(self, structures: Sequence[Any]) -> dict[str, pa.Array]:
        return self._predictions.columns(structures)


@dataclass
class _GameLoop:
    runner: PolicyRunner
    recorder: AcRecorder
    joystick: GuardedJoystick | None
    stop: threading.Event
    notify: Notify
    grip: TeacherGrip
    gain: float = 1.0
    """The share of full lock at full deflection of the steering axis."""

    def __post_init__(self) -> None:
        self.monitor = RaceMonitor()
        self.notes: list[str] = []
        self._frames: queue.SimpleQueue[tuple[StepStamp, bytes]] = queue.SimpleQueue()
        self._stale_s = _STALE_PERIODS / self.runner.policy.rate_hz + _STALE_S

    @property
    def stopped(self) -> bool:
        return self.stop.is_set() or self.recorder.failed

    def wait_for_car(self, folder: str | Path | None, wait_s: float) -> Pages | None:
        """The pages of a live session whose car responds. None if the user stopped first."""
        self.notify("Waiting for the game. Start a session, and press Drive.")
        deadline, reported = time.monotonic() + wait_s, ""
        while not self.stopped:
            failure = self.recorder.feed.obstacle or SimlogError(
                f"the game sent no driving in {wait_s:g} s.",
                "Start a session and press Drive. `simlog doctor` tries each link.",
            )
            if not self.recorder.feed.state and (pages := Pages.open(folder)):
                if pages.identify().game != "ac":
                    pages.close()
                    raise SimlogError("this is Competizione.", "Only Assetto Corsa can be driven.")
                try:
                    if self.joystick:
                        self.gain = check_controls(self.joystick, pages, self.stop)
                    return pages
                except SimlogError as error:
                    pages.close()
                    if self.joystick and self.joystick.process.poll() is not None:
                        raise
                    failure = error
                    if reported != error.problem and not self.stopped:
                        self.notify(f"Still waiting: {error}")
                        reported = error.problem
            if time.monotonic() > deadline:
                raise failure
            time.sleep(_POLL_S)
        return None

    def race(
        self,
        pages: Pages,
        size: tuple[int, int],
        steering_at_lock: Callable[[], float | None],
        done: Callable[[], bool],
        wait_s: float,
    ) -> None:
        """`steering_at_lock` gives the policy's steering at full lock, once that is known."""
        feed, monitor, joystick = self.recorder.feed, self.monitor, self.joystick
        policy, predictions = self.runner.policy, self.runner.predictions
        assert feed.latest is not None
        buffer = feed.latest.buffer
        buffer.layouts[PREDICTIONS] = _PredictionLayout(predictions)
        feed.on_frame = lambda moment, image: self._frames.put((moment, image))
        last_frame_s = time.monotonic()
        while not (self.stopped or done()):
            frame, latest = self._newest_frame(), feed.latest
            if latest is None or latest.buffer is not buffer:
                self.notes.append("The drive ended because the car or the track changed.")
                return
            physics = pages.values("physics")
            if not feed.state:
                message = monitor.update(latest, physics, pages.values("graphics"))
                if message:
                    policy.reset()
                    self.notify(message)
                    details = self.recorder.details
                    details["drive"] = details["drive"] | {"events": list(monitor.events)}
            if joystick and monitor.needs_reset:
                joystick.set(0.0, 0.0, float(not feed.state), self._stale_s)
            if frame is None:
                idle_s = time.monotonic() - last_frame_s
                if feed.state == WAITING and idle_s > min(_GAME_CLOSED_S, wait_s):
                    self.notes.append("The drive ended because the game closed.")
                    return
                if not feed.state and idle_s > wait_s:
                    why = self.recorder.status().notes or ["`simlog doctor capture` says why."]
                    raise SimlogError(f"no frame has come for {wait_s:g} s.", why[-1])
                if feed.state not in ("", WAITING):  # A paused game sends no frames.
                    last_frame_s = time.monotonic()
                continue
            last_frame_s, (moment, image) = time.monotonic(), frame
            speed = self.grip.teachers_speed(physics["speedKmh"] / 3.6)
            predicted = self.grip.own_controls(self.runner.act(image, size, speed)[0])
            age_ns, lock, true = now_ns() - moment.t_receive_ns, steering_at_lock(), None
            if joystick and lock and not monitor.needs_reset:
                axis = min(max(predicted.steering / lock, -1.0), 1.0) / self.gain
                joystick.set(axis, *predicted[1:], self._stale_s - age_ns / 1e9)
            elif not joystick and lock:
                true = Controls(-physics["steerAngle"] * lock, physics["gas"], physics["brake"])
            buffer.add(PREDICTIONS, moment, predictions.add(predicted, true, age_ns))

    def _newest_frame(self) -> tuple[StepStamp, bytes] | None:
        """A model that is slower than the camera skips frames, and never falls behind."""
        frame = None
        with suppress(queue.Empty):
            frame = self._frames.get(timeout=_POLL_S)
            while True:
                frame = self._frames.get_nowait()
        return frame


def drive_ac(
    driver: PolicyLike,
    *,
    laps: int = 1,
    shadow: bool = False,
    duration_s: float | None = None,
    max_interventions: int | None = None,
    view: str | None = None,
    reference_s: float | None = None,
    lock_deg: float | None = None,
    teacher_grip: float | None = None,
    size: tuple[int, int] | str | None = None,
    through_overlays: bool = False,
    device: int = 1,
    game_dir: str | Path | None = None,
    documents: str | Path | None = None,
    pages: str | Path | None = None,
    port: int = PORT,
    wait_s: float = 180.0,
    logs: str | Path = "logs",
    tags: Mapping[str, object] | None = None,
    notify: Notify = quiet,
) -> DriveReport:
    """Drive the session that the user starts. With `shadow`, only predict while another drives.

    `view` names the camera in use, in place of the one in the game's settings. `reference_s` is
    the lap time to compare with. `notify` gets instructions for the user. `size` is that of the
    frames, by default the size that the model trained on. `teacher_grip` is how many times the
    model's grip its teacher had, which it allows for by driving more slowly. By default that is
    the game's AI's 1.2, unless people drove all of the model's runs.
    """
    duration_limit_s, intervention_limit = check_limits(duration_s, max_interventions)
    for seconds in (reference_s, wait_s):
        check_duration(seconds)
    if laps < 1:
        raise UsageError(f"laps is {laps}.", "Give 1 or more.")
    if not 1 <= device <= _VJOY_DEVICES:
        raise UsageError(f"there is no vJoy device {device}.", f"Give 1 to {_VJOY_DEVICES}.")
    runner = PolicyRunner(driver)
    if shadow and teacher_grip is not None:
        raise UsageError("with --shadow the model does not drive.", "Leave out --teacher-grip.")
    grip = TeacherGrip.of(runner.policy, 1.0 if shadow else teacher_grip)
    allowance = {} if shadow else {"teacher_grip": grip.factor}
    steering = runner.policy.steering
    if steering == "road_wheel_angle":
        raise SimlogError(
            "the model steers by road_wheel_angle, which the game does not take.",
            "Train it on steering_wheel_angle or steering_input.",
        )
    folders = None if shadow and view else find_game(game_dir, documents)
    view = view or (camera_view(folders) if folders else "")
    remedy = (
        "Choose the camera that its frames had. The game saves its camera only as it ends: "
        f'if the right one is in use, say so with --view "{runner.view}"'
    )
    if runner.view == racing.VIEW:
        remedy = "It has never seen the game. Train on frames from `simlog record ac --frames`."
    runner.require_view(view, remedy)
    frames = Frames(runner.policy.rate_hz, size or runner.size, through_overlays=through_overlays)
    fits: dict[str, LockFit] = {}
    recorder = AcRecorder(
        logs=logs,
        pages=pages,
        port=port,
        frames=frames,
        lock_deg=lock_deg,
        lock_fits=fits,
        tags={"driver": "model", "shadow": shadow, "view": view, **allowance, **(tags or {})},
        details={"drive": runner.details(logs) | allowance | {"events": []}},
        model_driven=not shadow,
    )
    with ExitStack() as stack:
        stop = stack.enter_context(stop_requests())
        stack.enter_context(on_window_close(stop.set))
        recording = stack.enter_context(ExitStack())  # So that it is sealed after the pedals lift.
        joystick = None
        if folders and not shadow:
            joystick = stack.enter_context(closing(GuardedJoystick(device)))
            recording.enter_context(controller_profile(folders))
        recording.enter_context(recorder)
        loop = _GameLoop(runner, recorder, joystick, stop, notify, grip)
        if grip.factor > 1:
            loop.notes.append(
                f"The model drove at {1 / grip.teachers_speed(1):.0%} of its teacher's speed, to "
                f"allow for the teacher's {grip.factor:g} times its grip. If a person taught it, "
                "give --teacher-grip 1."
            )
        if (live_pages := loop.wait_for_car(pages, wait_s)) is not None:
            car, start_s = stack.enter_context(live_pages).identify().car, time.monotonic()

            def steering_at_lock() -> float | None:
                if steering == "steering_input":
                    return 1.0
                wheel = wheel_lock_deg(loop.gain) if joystick and sys.platform == "win32" else None
                degrees = lock_deg or fits.get(car, LockFit()).lock_deg or wheel
                return math.radians(degrees) if degrees else None

            def done() -> bool:
                too_many = len(loop.monitor.events) > intervention_limit
                late = time.monotonic() - start_s > duration_limit_s
                return len(loop.monitor.lap_times_s) >= laps or too_many or late

            if joystick and steering_at_lock() is None:
                raise SimlogError(
                    "the car's steering lock is unknown, as the game sent nothing over UDP.",
                    "Give the steering wheel's angle from the centre to one stop as --lock DEG",
                )
            notify(f"The model is {'only predicting' if shadow else 'driving'}. Ctrl+C stops it.")
            loop.race(live_pages, frames.pixels, steering_at_lock, done, wait_s)
    run = next((run for run in recorder.runs if PREDICTIONS in run.manifest.streams), None)
    run = run or recorder.runs[-1]
    report = DriveReport(
        "ac",
        str(run.tags.get("track", "")),
        shadow,
        loop.monitor.lap_times_s,
        [reference_s] if reference_s else [],
        loop.monitor.events,
        **runner.predictions.summary(),
        run=run.id,
        notes=loop.notes,
    )
    with run.edit() as manifest:
        manifest.tags["interventions"] = report.interventions
        manifest.details["drive"] = runner.details(logs) | allowance | report.flat()
    if stop.is_set():
        raise Interrupted(report)
    return report
