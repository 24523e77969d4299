"""The closed loop in Assetto Corsa: the recorder's frames, the model, and a guarded joystick."""

import math
import queue
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from simlog.logger.bridges.assetto.feed import WAITING, Moment, now_ns
from simlog.logger.bridges.assetto.frames import Frames
from simlog.logger.bridges.assetto.install import find_game
from simlog.logger.bridges.assetto.layouts import Layout
from simlog.logger.bridges.assetto.pages import Pages
from simlog.logger.bridges.assetto.recorder import AcRecorder
from simlog.logger.bridges.assetto.steering_lock import LockFit
from simlog.logger.bridges.assetto.udp import PORT
from simlog.logger.bridges.assetto.win32 import on_window_close
from simlog.logger.bridges.joystick.vjoy import WHEEL_DEG
from simlog.logger.bridges.stopping import stop_requests
from simlog.logger.bridges.watching import check_duration
from simlog.scenarios import racing
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.progress import Notify, quiet
from simlog.trainers.closed_loop.game_setup import camera_view, check_answer, controller_profile
from simlog.trainers.closed_loop.race_monitor import Marshal
from simlog.trainers.closed_loop.report import PREDICTIONS, DriveReport, Interrupted, Predictions
from simlog.trainers.closed_loop.runner import Driver, Pilot, check_limits
from simlog.trainers.closed_loop.watchdog import GuardedJoystick
from simlog.trainers.driving.policy import Controls

_STALE_PERIODS, _STALE_S = 2, 0.15  # A frame is stale when it is as old as both together.
_LOOK_S = 0.05
_GONE_S = 10.0


class _Rows(Layout):
    """Lets the recorder store predictions beside its own streams, on its own clocks."""

    def __init__(self, predictions: Predictions) -> None:
        self.name, self._predictions = PREDICTIONS, predictions

    def columns(self, structures: Sequence[Any]) -> dict[str, pa.Array]:
        return self._predictions.columns(structures)


class _Loop:
    def __init__(
        self,
        pilot: Pilot,
        recorder: AcRecorder,
        joystick: GuardedJoystick | None,
        stop: threading.Event,
        notify: Notify,
    ) -> None:
        self.pilot, self.recorder, self.joystick, self.stop = pilot, recorder, joystick, stop
        self.marshal = Marshal()
        self.notes: list[str] = []
        self.gain = 1.0
        """The share of full lock for a whole steering axis."""
        self._notify = notify
        self._frames: queue.LifoQueue[tuple[Moment, bytes]] = queue.LifoQueue()
        self._stale_s = _STALE_PERIODS / pilot.policy.rate_hz + _STALE_S

    @property
    def over(self) -> bool:
        return self.stop.is_set() or self.recorder.failed

    def wait_for_car(self, folder: str | Path | None, wait_s: float) -> Pages | None:
        """The pages of a live session whose car answers. None if the user gave up."""
        self._notify("Waiting for the game. Start a session, and press Drive.")
        deadline, said = time.monotonic() + wait_s, ""
        while not self.over:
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
                        self.gain = check_answer(self.joystick, pages, self.stop)
                    return pages
                except SimlogError as error:
                    pages.close()
                    if self.joystick and self.joystick.process.poll() is not None:
                        raise
                    failure = error
                    if said != error.problem and not self.over:
                        self._notify(f"So far, {error}")
                        said = error.problem
            if time.monotonic() > deadline:
                raise failure
            time.sleep(_LOOK_S)
        return None

    def race(
        self,
        pages: Pages,
        size: tuple[int, int],
        per_lock: Callable[[], float | None],
        done: Callable[[], bool],
        wait_s: float,
    ) -> None:
        """`per_lock` gives the policy's steering at full lock, once that is known."""
        feed, marshal, joystick, pilot = self.recorder.feed, self.marshal, self.joystick, self.pilot
        assert feed.latest is not None
        take = feed.latest.take
        take.layouts[PREDICTIONS] = _Rows(pilot.predictions)
        feed.on_frame = lambda moment, image: self._frames.put((moment, image))
        framed = time.monotonic()
        while not (self.over or done()):
            frame, latest = self._newest(), feed.latest
            if latest is None or latest.take is not take:
                self.notes.append("The drive ended as the car or the track changed.")
                return
            physics = pages.values("physics")
            if not feed.state and (
                news := marshal.watch(latest, physics, pages.values("graphics"))
            ):
                pilot.policy.reset()
                self._notify(news)
            if joystick and marshal.waiting:
                joystick.set(0.0, 0.0, float(not feed.state), self._stale_s)
            if frame is None:
                idle_s = time.monotonic() - framed
                if feed.state == WAITING and idle_s > min(_GONE_S, wait_s):
                    self.notes.append("The drive ended as the game did.")
                    return
                if not feed.state and idle_s > wait_s:
                    why = self.recorder.status().notes or ["`simlog doctor capture` says why."]
                    raise SimlogError(f"no frame has come for {wait_s:g} s.", why[-1])
                framed = time.monotonic() if feed.state not in ("", WAITING) else framed
                continue
            framed, (moment, image) = time.monotonic(), frame
            said, _ = pilot.act(image, size, physics["speedKmh"] / 3.6)
            age_ns, lock, true = now_ns() - moment.t_receive_ns, per_lock(), None
            if joystick and lock and not marshal.waiting:
                axis = min(max(said.steering / lock, -1.0), 1.0) / self.gain
                joystick.set(axis, said.throttle, said.brake, self._stale_s - age_ns / 1e9)
            elif not joystick and lock:
                true = Controls(-physics["steerAngle"] * lock, physics["gas"], physics["brake"])
            take.add(PREDICTIONS, moment, pilot.predictions.add(said, true, age_ns))

    def _newest(self) -> tuple[Moment, bytes] | None:
        """A model that is slower than the camera skips frames, and never falls behind."""
        waiting = []
        with suppress(queue.Empty):
            waiting.append(self._frames.get(timeout=_LOOK_S))
            while True:
                waiting.append(self._frames.get_nowait())
        return max(waiting, key=lambda frame: frame[0].t_receive_ns, default=None)


def drive_ac(
    driver: Driver,
    *,
    laps: int = 1,
    shadow: bool = False,
    duration_s: float | None = None,
    max_interventions: int | None = None,
    view: str | None = None,
    reference_s: float | None = None,
    lock_deg: float | None = None,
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
    the lap time to compare with. `notify` hears what the user should do next. `size` is that of the
    frames, by default as the model learned from.
    """
    check_limits(duration_s, max_interventions)
    for seconds in (reference_s, wait_s):
        check_duration(seconds)
    if laps < 1 or not 1 <= device <= 16:
        raise UsageError(
            f"laps is {laps}, and the vJoy device {device}.", "Both count from 1, devices to 16."
        )
    pilot = Pilot(driver)
    steering = pilot.policy.steering
    if steering == "road_wheel_angle":
        raise SimlogError(
            "the model steers by road_wheel_angle, which the game does not take.",
            "Train it on steering_wheel_angle or steering_input.",
        )
    folders = None if shadow and view else find_game(game_dir, documents)
    view = view or (camera_view(folders) if folders else "")
    pilot.require_view(
        view,
        "It has never seen the game. Train on frames from `simlog record ac --frames`."
        if pilot.view == racing.VIEW
        else "Choose the camera that its frames had. The game saves its camera only as it ends: "
        f'if the right one is in use, say so with --view "{pilot.view}"',
    )
    frames = Frames(pilot.policy.rate_hz, size or pilot.size, through_overlays=through_overlays)
    fits: dict[str, LockFit] = {}
    recorder = AcRecorder(
        logs=logs,
        pages=pages,
        port=port,
        frames=frames,
        lock_deg=lock_deg,
        lock_fits=fits,
        tags={"driver": "model", "shadow": shadow, "view": view, **(tags or {})},
        details={"drive": pilot.details(logs)},
        model_driven=not shadow,
    )
    with ExitStack() as stack:
        stop = stack.enter_context(stop_requests())
        stack.enter_context(on_window_close(stop.set))
        recording = stack.enter_context(ExitStack())  # So that it is sealed after the release.
        joystick = None
        if folders and not shadow:
            joystick = stack.enter_context(closing(GuardedJoystick(device)))
            recording.enter_context(controller_profile(folders))
        recording.enter_context(recorder)
        loop = _Loop(pilot, recorder, joystick, stop, notify)
        if (found := loop.wait_for_car(pages, wait_s)) is not None:
            car, began = stack.enter_context(found).identify().car, time.monotonic()

            def per_lock() -> float | None:
                if steering == "steering_input":
                    return 1.0
                # The wheel's profile fixes the degrees, so the check has measured the lock.
                wheel = WHEEL_DEG / loop.gain if joystick and sys.platform == "win32" else None
                degrees = lock_deg or fits.get(car, LockFit()).lock_deg or wheel
                return math.radians(degrees) if degrees else None

            def done() -> bool:
                marshal = loop.marshal
                too_many = max_interventions is not None and len(marshal.events) > max_interventions
                late = duration_s is not None and time.monotonic() - began > duration_s
                return len(marshal.lap_times_s) >= laps or too_many or late

            if joystick and per_lock() is None:
                raise SimlogError(
                    "the car's steering lock is unknown, as the game's UDP did not answer.",
                    "Give the steering wheel's angle from the centre to one stop as --lock DEG",
                )
            notify("The model is watching." if shadow else "The model is driving. Ctrl+C stops it.")
            loop.race(found, frames.pixels, per_lock, done, wait_s)
    run = next((run for run in recorder.runs if PREDICTIONS in run.manifest.streams), None)
    run = run or recorder.runs[-1]
    report = DriveReport(
        "ac",
        str(run.tags.get("track", "")),
        shadow,
        loop.marshal.lap_times_s,
        [reference_s] if reference_s else [],
        loop.marshal.events,
        **pilot.predictions.summary(),
        run=run.id,
        notes=loop.notes,
    )
    with run.edit() as manifest:
        manifest.tags["interventions"] = report.interventions
        manifest.details["drive"] = pilot.details(logs) | report.flat()
    if stop.is_set():
        raise Interrupted(report)
    return report
