"""Replaying a log: the steering wheel follows its angle, and the driver its speed."""

from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BeforeValidator, Field, model_validator

from simlog.scenarios.maneuvers.base import Maneuver
from simlog.scenarios.maneuvers.plan import Plan, Steering
from simlog.scenarios.tracks.track import Floats
from simlog.schemas.car import MAX_SPEED, Car
from simlog.schemas.errors import SimlogError

LEAD_IN_S = 2.0
"""Before the log starts, the wheel is turned to its first angle and the car settles."""
_TURN_IN_S = 0.7
_READ_HZ = 100
_EXCERPT = "excerpt.npz"
_MAX_GAP_S = 1.0
_MAX_REVERSING = 1.0  # m/s. Less is a sensor's error at rest, or a car that rolls back a little.
_MIN_TOP_SPEED = 0.1  # m/s
_STEERING, _SPEEDS = ("steering_wheel_angle", "road_wheel_angle"), ("speed", "vx")


def replay_plan(time: ArrayLike, steering: ArrayLike, speed: ArrayLike, mu: float = 1.0) -> Plan:
    """The plan for a log in s, rad at the steering wheel and m/s. Short gaps are bridged."""
    time, steering, speed = (np.asarray(values, float) for values in (time, steering, speed))
    if time.ndim != 1 or not time.shape == steering.shape == speed.shape:
        raise SimlogError("a log's lengths differ.", "Give one angle and one speed for each time.")
    if len(time) < 2 or not (np.diff(time) >= 0).all():
        raise SimlogError("a log needs two or more times.", "Give them in ascending order.")
    steering, speed = _bridged(time, steering, "steering"), _bridged(time, speed, "speed")
    if speed.min() < -_MAX_REVERSING:
        raise SimlogError(
            f"the log reverses at {time[speed.argmin()]:.1f} s, and the simulator cannot.",
            "Replay a stretch before or after that.",
        )
    if not _MIN_TOP_SPEED <= speed.max() <= MAX_SPEED:
        raise SimlogError(
            f"the log's highest speed is {speed.max():.3g} m/s.",
            "Replay a stretch in which the car moves, and check the speed's unit.",
        )
    trace = Steering(
        np.r_[0, _TURN_IN_S, time - time[0] + LEAD_IN_S], np.r_[0, steering[0], steering]
    )
    speeds = np.r_[speed[0], speed[0], speed].clip(0)
    return Plan(speeds.max(), mu, steering=trace, start_speed=speeds[0], speeds=speeds)


def _bridged(time: Floats, values: Floats, name: str) -> Floats:
    """A gap is a run of NaN, or a jump in the time itself."""
    known = np.isfinite(values)
    edges = np.r_[time[0], time[known], time[-1]]
    gaps = np.diff(edges)
    if gaps.max() > _MAX_GAP_S or not known.any():
        start = edges[gaps.argmax()]
        raise SimlogError(
            f"the log has no {name} from {start:.1f} to {start + gaps.max():.1f} s.",
            "Replay a stretch before or after that.",
        )
    return values if known.all() else np.interp(time, time[known], values[known])


class Replay(Maneuver):
    """A run's steering and speed. The steering is open-loop, and stops at this car's full lock."""

    log: Annotated[str, BeforeValidator(str)]
    """The run's folder."""
    episode: int = Field(default=0, ge=0)
    from_s: float = Field(default=0.0, ge=0)
    """Seconds from the start of the episode, as is `to_s`."""
    to_s: float | None = Field(default=None, gt=0)
    steer_scale: float = Field(default=1.0, ge=-10, le=10)
    """Multiplies the steering. -1 mirrors the drive."""
    speed_scale: float = Field(default=1.0, gt=0, le=10)

    @model_validator(mode="after")
    def _refuse_speed(self) -> "Replay":
        if "speed_kph" in self.model_fields_set:
            raise ValueError("the log sets the speed. Give speed_scale in place of speed_kph.")
        return self

    def lay_out(self, car: Car) -> Plan:
        time, steering, speed, at_road = self._stretch()
        scale = self.steer_scale * (car.steering.ratio if at_road else 1)
        steering = (scale * steering).clip(-car.full_lock, car.full_lock)
        try:
            return replay_plan(time, steering, self.speed_scale * speed, self.mu)
        except SimlogError as error:
            raise SimlogError(f"{self.log}: {error.problem}", error.remedy) from None

    def excerpt(self) -> tuple[Path, bytes]:
        """The path and content of a small file that stands in for the run on another machine."""
        np.savez(file := BytesIO(), *self._stretch())
        return Path(self.log, _EXCERPT), file.getvalue()

    def _stretch(self) -> tuple[Floats, Floats, Floats, bool]:
        manifest, excerpt = Path(self.log, "run.json"), Path(self.log, _EXCERPT)
        if not manifest.is_file():
            if excerpt.is_file():
                with np.load(excerpt) as arrays:
                    time, steering, speed, at_road = arrays.values()
                return time, steering, speed, bool(at_road)
            raise SimlogError(
                f"{self.log}: this is not a run's folder.",
                'Import the log, and give a path from the grid\'s folder, like log = "logs/ID".',
            )
        time, steering, speed, at_road = _read(self.log, self.episode, manifest.read_bytes())
        rows = (self.from_s <= time) & (time <= (self.to_s or np.inf))
        if rows.sum() < 2:
            raise SimlogError(
                f"{self.log}: from_s and to_s leave nothing of episode {self.episode}.",
                f"Give a start and a later end, from 0 to {time[-1]:.1f} s.",
            )
        return time[rows], steering[rows], speed[rows], at_road


@lru_cache(maxsize=8)
def _read(folder: str, episode: int, _manifest: bytes) -> tuple[Floats, Floats, Floats, bool]:
    """Time, steering, speed, and whether that steering is the road wheels'.

    The manifest is part of the cache's key, since it holds the mapping and the files' checksums.
    """
    from simlog.logger.runs.run import Run
    from simlog.logger.signals.series import offered_channels

    run = Run(folder)
    offered = offered_channels(run.manifest.mapping)
    names = []
    for choices in (_STEERING, _SPEEDS):
        if not (found := [name for name in choices if name in offered]):
            raise SimlogError(
                f"{folder}: the run has no {' or '.join(choices)}.", "Map one with `simlog map`."
            )
        names.append(found[0])
    table = run.channels(names, rate=_READ_HZ)
    rows = table.filter(table["episode"] == episode)
    if rows.is_empty():
        raise SimlogError(
            f"{folder}: the run has no episode {episode}.", f"It has {list(run.episodes())}."
        )
    time = (rows["t_ns"].to_numpy() - run.episodes()[episode][0]) / 1e9
    steering, speed = (rows[name].to_numpy().astype(float) for name in names)
    return time, steering, speed, names[0] == "road_wheel_angle"
