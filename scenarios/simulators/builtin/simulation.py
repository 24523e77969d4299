"""Simulating a plan: from the plan to the compiled loop's arrays, and from its log to tables."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from simlog.logger.arrays import from_numpy
from simlog.scenarios.dynamics import RATE_HZ, records
from simlog.scenarios.maneuvers import Plan
from simlog.scenarios.simulators.builtin import loop
from simlog.scenarios.tracks.track import Floats
from simlog.schemas.car import Car
from simlog.schemas.channels import CHANNELS
from simlog.schemas.errors import SimlogError
from simlog.schemas.mapping import Mapping, clock_column
from simlog.schemas.tags import TagValue, tag_value

_BUFFER_FACTOR, _BUFFER_EXTRA_S = 1.15, 5  # A log buffer's length, from the expected duration.
_MAX_BUFFERS = 10


@dataclass(frozen=True)
class SimulationResult:
    streams: dict[str, pa.Table]
    """"state" holds the true state and the driver's inputs, "imu" what the IMU measures."""
    mapping: Mapping
    tags: dict[str, TagValue]
    """`outcome`, with `outcome_s` unless that is "ok", and `gates_missed` on a cone course."""


def simulate_plan(plan: Plan, car: Car, substeps: int | None = None) -> SimulationResult:
    """Simulate a plan. `substeps` is the number of integration steps in each logged 10 ms."""
    track, path = plan.path, np.empty(0, records.PATH_POINT)
    if track:
        path = records.path_points(track)
        path["speed"], path["acceleration"] = plan.speed_profile(car)
    state = records.initial_state(car, *plan.start_pose, plan.start_speed)
    constants = records.car_record(car)
    if substeps:
        constants["substeps"] = substeps
    steering = np.empty(0)
    if plan.steering:
        time = np.arange(round(plan.duration * RATE_HZ) + 1) / RATE_HZ
        steering = np.interp(time, plan.steering.time, plan.steering.angle)
    run = records.record(
        speed=plan.speed,
        acceleration=plan.acceleration,
        coast_from=math.inf if plan.coast_from is None else plan.coast_from,
        length=plan.length,
        spacing=track.spacing if track else 1.0,
        closed=bool(track and track.closed),
        half_width=track.width / 2 if track else math.inf,
        sliding=plan.driver == "sliding",
        target_speed=plan.start_speed,
        outcome=loop.OK,
        **dict.fromkeys(("index", "points_passed", "ahead", "speed_integral"), 0.0),
        **dict.fromkeys(("row", "stopping_s", "outcome_s", "done"), 0.0),
    )[0]
    wheels = records.wheel_records(car, plan.start_speed)
    friction = np.array([(-math.inf, plan.mu), *sorted(plan.mu_changes)], float)

    seconds = plan.duration
    if track:
        seconds += plan.length * (np.mean(1 / path["speed"]) - 1 / plan.speed)
    size = len(steering) or round((_BUFFER_FACTOR * seconds + _BUFFER_EXTRA_S) * RATE_HZ)
    logs: list[NDArray[np.float32]] = []
    logs64: list[Floats] = []
    while not run["done"]:
        if len(logs) == _MAX_BUFFERS:
            raise SimlogError(
                f"the car has not finished the course after {run['row'] / RATE_HZ:.0f} s.",
                "Check that its torque, power and steering lock are enough for it.",
            )
        log = np.empty((len(loop.COLUMNS), size), np.float32)
        log64 = np.empty((len(loop.FLOAT64_COLUMNS), size))
        rows = loop.run_loop(state, wheels, constants, run, path, steering, friction, log, log64)
        logs.append(log[:, :rows])
        logs64.append(log64[:, :rows])

    columns: dict[str, NDArray[Any]] = dict(zip(loop.COLUMNS, _concatenate(logs), strict=True))
    columns.update(zip(loop.FLOAT64_COLUMNS, _concatenate(logs64), strict=True))
    progress = columns.pop("progress")
    columns["steering_input"] = columns["steering_wheel_angle"] / np.float32(car.full_lock)
    columns["lap"] = np.ones(len(progress), np.int32)
    if track and track.closed:
        laps = np.maximum.accumulate(progress) // track.length + 1
        columns["lap"] = laps.clip(1, math.ceil(plan.laps)).astype(np.int32)

    tags: dict[str, TagValue] = {"outcome": loop.OUTCOMES[int(run["outcome"])]}
    if run["outcome"] != loop.OK:
        tags["outcome_s"] = tag_value(round(float(run["outcome_s"]), 2))
    if plan.gates:
        tags["gates_missed"] = _gates_missed(plan, car, columns["x"], columns["y"])
    return SimulationResult(_streams(columns), _mapping(), tags)


def _concatenate(parts: list[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def _gates_missed(plan: Plan, car: Car, x: Floats, y: Floats) -> int:
    """Count the gates that the car did not reach, or passed with its body over a cone."""
    gate_x, gate_y, width = np.array([(gate.x, gate.y, gate.width) for gate in plan.gates]).T
    car_y = np.interp(gate_x, np.maximum.accumulate(x), y, right=np.inf)
    return int(np.count_nonzero(np.abs(car_y - gate_y) > (width - car.body.width) / 2))


def _streams(columns: dict[str, NDArray[Any]]) -> dict[str, pa.Table]:
    clock = clock_column("sim")
    time = np.arange(len(columns["x"]), dtype=np.int64) * (10**9 // RATE_HZ)
    state = {name: from_numpy(values) for name, values in {clock: time, **columns}.items()}
    imu = {clock: state[clock]}
    imu |= {name: state.pop(f"imu_{name}") for name in ("ax", "ay", "az")}
    imu |= {name: state[name] for name in ("roll_rate", "pitch_rate", "yaw_rate")}
    return {"state": pa.table(state), "imu": pa.table(imu)}


def _mapping() -> Mapping:
    names = [name for name in CHANNELS if name in (*loop.COLUMNS, "steering_input", "mu", "lap")]
    return Mapping.model_validate(
        {"time": {"from": "sim"}, "channels": {name: f"state:{name}" for name in names}}
    )
