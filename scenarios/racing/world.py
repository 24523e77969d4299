"""The closed-loop environment: it renders a frame, takes a command, and advances one period."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from simlog.scenarios.cars import load_car
from simlog.scenarios.dynamics import RATE_HZ, records
from simlog.scenarios.racing import motion
from simlog.scenarios.racing.circuit import load_circuit
from simlog.scenarios.racing.handling import measure_handling
from simlog.scenarios.racing.laps import CameraLaps
from simlog.scenarios.racing.oracle import Command, Oracle
from simlog.scenarios.tracks.track import Floats
from simlog.schemas.errors import SimlogError

if TYPE_CHECKING:
    from PIL.Image import Image

    from simlog.scenarios.racing.camera import Camera

_MAX_STILL_S = 2.0
_RESET_S = 1.0  # The time that an intervention takes. Nothing is recorded meanwhile.
_WRONG_WAY_M = 30.0
_CRAWL_SPEED, _CRAWL_S = 2.0, 30.0  # A car that averages less, m/s, for this long has stopped.
_MAX_RESETS_PER_M, _SPARE_RESETS = 1 / 20, 10  # A car that needs more will not finish.

Cause = Literal["off-track", "stopped", "wrong-way", "rolled-over"]


@dataclass(frozen=True)
class Intervention:
    time_s: float
    lap: int
    distance_m: float
    """From the start line."""
    cause: Cause


class World:
    """A car on a circuit, from a standing start. Call `frame`, `label` and `step` until `done`.

    Without `put_back`, an intervention is listed and the car stays where it is.
    """

    def __init__(self, setup: CameraLaps, put_back: bool = True) -> None:
        self.setup, self._put_back = setup, put_back
        self.car = load_car(setup.car)
        self.circuit = load_circuit(setup.track, setup.direction)
        self.ticks = 0
        """The time, in steps of 10 ms."""
        self.period = round(RATE_HZ / setup.rate_hz)
        self.interventions: list[Intervention] = []
        self.lap_times: list[float] = []
        self._delay = round(setup.delay_ms * RATE_HZ / 1000)
        lag_s = (self._delay + self.period / 2) / RATE_HZ
        self._constants = records.car_record(self.car)
        handling = measure_handling(self.car, setup.mu)
        self.oracle = Oracle(self.circuit.line, self._constants, handling, lag_s)
        self._road = records.path_points(self.circuit.track)
        self._on_road = records.record(
            spacing=self.circuit.track.spacing,
            half_width=self.circuit.track.width / 2,
            mu=setup.mu,
            **dict.fromkeys(("index", "progress", "wheels_off", "still_s"), 0.0),
        )[0]
        self._furthest = self._checkpoint_m = self._checkpoint_s = 0.0
        self._reset()

    @property
    def time_s(self) -> float:
        return self.ticks / RATE_HZ

    @property
    def speed(self) -> float:
        return float(self.body["speed"])

    @property
    def progress_m(self) -> float:
        """The distance along the centre line, over all laps."""
        return float(self._on_road["progress"])

    @property
    def lap(self) -> int:
        """Counted from 1."""
        return min(len(self.lap_times) + 1, self.setup.laps)

    @property
    def done(self) -> bool:
        return len(self.lap_times) >= self.setup.laps

    @cached_property
    def camera(self) -> "Camera":
        from simlog.scenarios.racing.camera import Camera

        return Camera(self.circuit, self.car, self.setup)

    def frame(self) -> "Image":
        """The bonnet camera's image. The next call overwrites it."""
        return self.camera.render(self.body, self.progress_m, self.time_s)

    def label(self) -> Command:
        """The oracle's command for the current frame."""
        return self.oracle.command(self.body)

    def step(self, command: Command) -> Floats:
        """Issue a command, which acts after the delay, and drive on to the next frame.

        Returns a row of `motion.COLUMNS` for each 10 ms, the first of them 10 ms after the frame.
        """
        if not math.isfinite(sum(command)):
            raise SimlogError(f"the driver's controls are {tuple(command)}.", "Give numbers.")
        lock, period, queue = self.car.full_lock, self.period, self._queue
        angle, throttle, brake = command
        queue[self._delay :] = (
            min(max(angle, -lock), lock),
            min(max(throttle, 0.0), 1.0),
            min(max(brake, 0.0), 1.0),
        )
        log = np.empty((period, len(motion.COLUMNS)))
        log = log[: motion.drive_period(*self._inputs, queue[:period], log)]
        queue[: self._delay] = queue[period:]
        self._count_laps(log[:, motion.PROGRESS])
        self.ticks += period
        if not self.done and (cause := self._failure()):
            self._intervene(cause)
        return log

    @property
    def cannot_finish(self) -> bool:
        """Whether the car has been reset so often that it will not finish."""
        allowed = _MAX_RESETS_PER_M * self.circuit.track.length * self.lap + _SPARE_RESETS
        return len(self.interventions) >= allowed

    def require_progress(self) -> None:
        if self.cannot_finish:
            raise SimlogError(
                f"the oracle cannot lap {self.setup.track} in the car {self.setup.car}.",
                "Check that its corners are no tighter than the car can turn.",
            )

    def _count_laps(self, progress: Floats) -> None:
        line = (len(self.lap_times) + 1) * self.circuit.track.length
        if progress[-1] >= line:
            row = int(np.argmax(progress >= line))
            late_s = min((progress[row] - line) / max(self.speed, 1.0), 1 / RATE_HZ)
            crossed_s = (self.ticks + row + 1) / RATE_HZ - late_s
            self.lap_times.append(float(crossed_s - sum(self.lap_times)))

    def _failure(self) -> Cause | None:
        on_road, progress = self._on_road, self.progress_m
        self._furthest = max(self._furthest, progress)
        if progress > self._checkpoint_m + _CRAWL_SPEED * _CRAWL_S:
            self._checkpoint_m, self._checkpoint_s = progress, self.time_s
        if self.body["rolled_over"]:
            return "rolled-over"
        if on_road["wheels_off"] == 4:
            return "off-track"
        crawling = self.time_s > self._checkpoint_s + _CRAWL_S
        if crawling or on_road["still_s"] > _MAX_STILL_S - 1e-6:
            return "stopped"
        return "wrong-way" if progress < self._furthest - _WRONG_WAY_M else None

    def _intervene(self, cause: Cause) -> None:
        track = self.circuit.track
        distance = self.progress_m % track.length
        self.interventions.append(Intervention(self.time_s, self.lap, distance, cause))
        if not self._put_back:
            return
        self.ticks += self.period * math.ceil(_RESET_S * RATE_HZ / self.period)
        self._on_road["index"] = round(self._furthest / track.spacing)
        self._reset()

    def _reset(self) -> None:
        """Put the car at rest on the centre line."""
        track, on_road = self.circuit.track, self._on_road
        i = int(on_road["index"]) % len(track.x)
        yaw = track.heading[i]
        if self.interventions:  # The heading keeps counting turns.
            yaw += math.tau * round((self.body["yaw"] - yaw) / math.tau)
        state = records.initial_state(self.car, track.x[i], track.y[i], yaw, 0.0)
        wheels = records.wheel_records(self.car, 0.0, self.setup.mu)
        self.body: records.Record = state[0]
        """The true state, with the fields of `records.STATE`."""
        on_road["progress"] = self._furthest = float(on_road["index"] * track.spacing)
        on_road["still_s"] = on_road["wheels_off"] = 0
        self._checkpoint_m, self._checkpoint_s = self._furthest, self.time_s
        self._queue = np.zeros((self._delay + self.period, len(Command._fields)))
        car = state, wheels, self._constants, wheels["brake_torque"].copy()
        self._inputs = (*car, self._road, self.circuit.kerbs, on_road)
        self.oracle.relocate(track.x[i], track.y[i])


def let_oracle_drive(world: World, laps: int) -> None:
    """Drive on, undisturbed and with the camera off, until `laps` laps are finished."""
    while len(world.lap_times) < laps:
        world.require_progress()
        world.step(world.label())
