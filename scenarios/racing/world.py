"""The closed-loop world: look, decide, and let a period pass."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from simlog.scenarios.cars import load_car
from simlog.scenarios.dynamics import RATE_HZ, records
from simlog.scenarios.racing import motion
from simlog.scenarios.racing.circuit import load_circuit
from simlog.scenarios.racing.laps import CameraLaps
from simlog.scenarios.racing.oracle import Command, Oracle
from simlog.scenarios.tracks.track import Floats
from simlog.schemas.errors import SimlogError

if TYPE_CHECKING:
    from PIL.Image import Image

    from simlog.scenarios.racing.camera import Camera

STILL_S = 2.0
PUT_BACK_S = 1.0
"""The time that an intervention takes. Nothing is recorded meanwhile."""
_WRONG_WAY = 30.0
_SLOWEST = 2.0  # m/s. A car that gains less than this over half a minute has stopped racing.
_PATIENCE_S = 30.0
_HOPELESS = 1 / 20  # Interventions for each metre of the laps begun.
_PROGRESS = motion.COLUMNS.index("progress")

Cause = Literal["off-track", "stopped", "wrong-way", "rolled-over"]


@dataclass(frozen=True)
class Intervention:
    time_s: float
    lap: int
    distance_m: float
    """From the start line."""
    cause: Cause


class World:
    """A car on a circuit, from a standing start. Call `frame`, `label` and `step` until `done`."""

    def __init__(self, setup: CameraLaps) -> None:
        self.setup = setup
        self.car = load_car(setup.car)
        self.circuit = load_circuit(setup.track, setup.direction)
        self.ticks = 0
        """The time, in steps of 10 ms."""
        self.period = round(RATE_HZ / setup.rate_hz)
        self.interventions: list[Intervention] = []
        self.lap_times: list[float] = []
        self._delay = round(setup.delay_ms * RATE_HZ / 1000)
        lag_s = (self._delay + self.period / 2) / RATE_HZ
        self.oracle = Oracle(self.circuit.line, self.car, setup.mu, lag_s)
        self._road = motion.points(self.circuit.track)
        self._constants = records.car_record(self.car)
        self._curves = records.tyre_curves(self.car)
        substeps = records.stable_substeps(self.car)
        self._place = motion.place_record(self.circuit.track, setup.mu, substeps)
        self._furthest, self._gained = 0.0, (0.0, 0.0)
        self._set_down()

    @property
    def time_s(self) -> float:
        return self.ticks / RATE_HZ

    @property
    def speed(self) -> float:
        return float(self.body["speed"])

    @property
    def progress_m(self) -> float:
        """Along the middle of the road, over all laps."""
        return float(self._place["progress"])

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
        """What the bonnet camera sees. It is good until the next call."""
        return self.camera.picture(self.body, self.progress_m, self.time_s)

    def label(self) -> Command:
        """What the oracle would command on seeing this frame."""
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
        log = log[: motion.roll_on(*self._inputs, queue[:period], log)]
        queue[: self._delay] = queue[period:]
        self._count_laps(log[:, _PROGRESS])
        self.ticks += period
        if not self.done and (cause := self._mishap()):
            self._intervene(cause)
        return log

    @property
    def hopeless(self) -> bool:
        """Whether the car has been put back so often that it will not finish."""
        return len(self.interventions) >= _HOPELESS * self.circuit.track.length * self.lap + 10

    def require_progress(self) -> None:
        if self.hopeless:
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

    def _mishap(self) -> Cause | None:
        place = self._place
        progress = self.progress_m
        self._furthest = max(self._furthest, progress)
        if progress > self._gained[0] + _SLOWEST * _PATIENCE_S:
            self._gained = progress, self.time_s
        if self.body["tipped"]:
            return "rolled-over"
        if place["wheels_off"] == 4:
            return "off-track"
        if place["still_s"] > STILL_S - 1e-6 or self.time_s > self._gained[1] + _PATIENCE_S:
            return "stopped"
        return "wrong-way" if progress < self._furthest - _WRONG_WAY else None

    def _intervene(self, cause: Cause) -> None:
        track = self.circuit.track
        distance = self.progress_m % track.length
        self.interventions.append(Intervention(self.time_s, self.lap, distance, cause))
        self.ticks += self.period * math.ceil(PUT_BACK_S * RATE_HZ / self.period)
        self._place["index"] = round(self._furthest / track.spacing)
        self._set_down()

    def _set_down(self) -> None:
        """At rest in the middle of the road."""
        track, place = self.circuit.track, self._place
        i = int(place["index"]) % len(track.x)
        yaw = track.heading[i]
        if self.interventions:  # The heading keeps counting turns.
            yaw += math.tau * round((self.body["yaw"] - yaw) / math.tau)
        state = records.initial_state(self.car, track.x[i], track.y[i], yaw, 0.0)
        wheels = records.wheel_records(self.car, 0.0)
        wheels["mu"] = self.setup.mu
        self.body: records.Record = state[0]
        """The true state, with the fields of `records.STATE`."""
        place["progress"] = self._furthest = float(place["index"] * track.spacing)
        place["still_s"] = place["wheels_off"] = 0
        self._gained = self._furthest, self.time_s
        self._queue = np.zeros((self._delay + self.period, 3))
        self._inputs = (
            state,
            state.view(np.float64),
            wheels,
            self._constants,
            self._curves,
            wheels["brake_torque"].copy(),
            self._road,
            self.circuit.kerbs,
            place,
        )
        self.oracle.find(track.x[i], track.y[i])


def let_oracle_drive(world: World, laps: int) -> None:
    """Drive on, undisturbed and with the camera off, until so many laps are finished."""
    while len(world.lap_times) < laps:
        world.require_progress()
        world.step(world.label())
