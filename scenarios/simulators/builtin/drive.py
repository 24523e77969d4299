"""Driving a plan: from the plan to the compiled loop's arrays, and from its log to tables."""

import math
from typing import Any, get_args

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from simlog.scenarios.dynamics import RATE_HZ, records
from simlog.scenarios.dynamics.records import LOGGED, WHEEL_NAMES, Records
from simlog.scenarios.maneuvers import Plan
from simlog.scenarios.simulators.builtin import Drive, Outcome, driver
from simlog.scenarios.tracks.track import Floats
from simlog.schemas.car import Car
from simlog.schemas.channels import CHANNELS, STANDARD_GRAVITY
from simlog.schemas.errors import SimlogError
from simlog.schemas.mapping import Mapping, clock_column
from simlog.schemas.tags import TagValue, tag_value

_COLUMNS = (
    *LOGGED,
    *(f"{quantity}_{wheel}" for quantity in ("wheel_speed", "load") for wheel in WHEEL_NAMES),
)
_POINT = np.dtype(
    [
        (name, "f8")
        for name in ("x", "y", "heading", "cos", "sin", "curvature", "speed", "acceleration")
    ]
)
# The shares of the grip that a driver plans to use in corners, and to brake for them.
_CORNERING = 0.72
_BRAKING = 0.45


def drive_plan(plan: Plan, car: Car, substeps: int | None = None) -> Drive:
    """Drive a plan. `substeps` is the number of integration steps in each logged 10 ms."""
    track = plan.path
    path = driven_path(plan, car)
    x, y, yaw = (track.x[0], track.y[0], track.heading[0]) if track else (0.0, 0.0, 0.0)
    state = records.initial_state(car, x, y, yaw, plan.start_speed)
    steering = np.empty(0)
    if plan.steering:
        time = np.arange(round(plan.duration * RATE_HZ) + 1) / RATE_HZ
        steering = np.interp(time, plan.steering.time, plan.steering.angle)
    job = records.record(
        speed=plan.speed,
        acceleration=plan.acceleration,
        coast_from=math.inf if plan.coast_from is None else plan.coast_from,
        length=plan.length,
        spacing=track.spacing if track else 1.0,
        closed=bool(track and track.closed),
        half_width=track.width / 2 if track else math.inf,
        sliding=plan.driver == "sliding",
        substeps=substeps or records.stable_substeps(car),
        target=plan.start_speed,
        **dict.fromkeys(("row", "index", "passed", "along", "trim", "stopping", "done"), 0.0),
        outcome=driver.OK,
        outcome_time=0.0,
    )[0]
    inputs = (
        state,
        state.view(np.float64),
        records.wheel_records(car, plan.start_speed),
        records.car_record(car)[0],
        records.tyre_curves(car),
        job,
        path,
        steering,
        np.array([(-math.inf, plan.mu), *sorted(plan.mu_changes)], float),
    )

    seconds = plan.duration
    if track:
        seconds += plan.length * (np.mean(1 / path["speed"]) - 1 / plan.speed)
    size = len(steering) or round((1.15 * seconds + 5) * RATE_HZ)
    logs: list[NDArray[np.float32]] = []
    fine_logs: list[Floats] = []
    while not job["done"]:
        if len(logs) == 10:
            raise SimlogError(
                f"the car has not finished the course after {job['row'] / RATE_HZ:.0f} s.",
                "Check that its torque, power and steering lock are enough for it.",
            )
        log, fine_log = np.empty((len(_COLUMNS), size), np.float32), np.empty((4, size))
        rows = driver.drive(*inputs, log, fine_log)
        logs.append(log[:, :rows])
        fine_logs.append(fine_log[:, :rows])

    columns: dict[str, NDArray[Any]] = dict(zip(_COLUMNS, _joined(logs), strict=True))
    columns["x"], columns["y"], columns["mu"], progress = _joined(fine_logs)
    columns["steering_input"] = columns["steering_wheel_angle"] / np.float32(car.full_lock)
    columns["lap"] = np.ones(len(progress), np.int32)
    if track and track.closed:
        laps = np.maximum.accumulate(progress) // track.length + 1
        columns["lap"] = laps.clip(1, math.ceil(plan.laps)).astype(np.int32)

    tags: dict[str, TagValue] = {"outcome": get_args(Outcome)[int(job["outcome"])]}
    if job["outcome"] != driver.OK:
        tags["outcome_s"] = tag_value(round(float(job["outcome_time"]), 2))
    if plan.gates:
        tags["gates_missed"] = _gates_missed(plan, car, columns["x"], columns["y"])
    return Drive(_streams(columns), _mapping(), tags)


def _joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def driven_path(plan: Plan, car: Car) -> Records:
    """The plan's path, with the speed that the driver allows at each point."""
    track = plan.path
    if track is None:
        return np.empty(0, _POINT)
    path = np.empty(len(track.x), _POINT)
    path["x"], path["y"], path["heading"] = track.x, track.y, track.heading
    path["cos"], path["sin"] = np.cos(track.heading), np.sin(track.heading)
    path["curvature"] = track.curvature
    path["speed"], path["acceleration"] = plan.speed, 0.0
    if plan.slow_for_corners:
        # The driver plans for the least grip on the road, and for no more than keeps the car up.
        mu = min([plan.mu, *(mu for _, mu in plan.mu_changes)]) * car.tyre.grip
        grip = STANDARD_GRAVITY * min(mu, 0.8 * car.front.track / 2 / car.body.cg_height)
        bend = np.maximum(np.abs(track.curvature), 1e-9)
        squared = np.minimum(plan.speed**2, _CORNERING * grip / bend)
        squared = np.tile(squared, 1 + track.closed)  # The next lap's first corner counts too.
        shed = 2 * _BRAKING * grip * track.spacing * np.arange(len(squared))
        squared = np.minimum.accumulate((squared + shed)[::-1])[::-1] - shed
        change = np.gradient(squared, track.spacing)[: len(path)] / 2
        path["speed"] = np.sqrt(squared[: len(path)])
        path["acceleration"] = np.where(change < -1e-3, change, 0.0)
    return path


def _gates_missed(plan: Plan, car: Car, x: Floats, y: Floats) -> int:
    """Gates that the middle of the car did not reach, or passed too near a cone to fit."""
    at, middle, width = np.array([(gate.x, gate.y, gate.width) for gate in plan.gates]).T
    passed = np.interp(at, np.maximum.accumulate(x), y, right=np.inf)
    return int(np.count_nonzero(np.abs(passed - middle) > (width - car.body.width) / 2))


def _streams(columns: dict[str, NDArray[Any]]) -> dict[str, pa.Table]:
    time = np.arange(len(columns["x"]), dtype=np.int64) * (10**9 // RATE_HZ)
    state = {
        name: _column(values) for name, values in {clock_column("sim"): time, **columns}.items()
    }
    imu = {clock_column("sim"): state[clock_column("sim")]}
    imu |= {name: state.pop(f"imu_{name}") for name in ("ax", "ay", "az")}
    imu |= {name: state[name] for name in ("roll_rate", "pitch_rate", "yaw_rate")}
    return {
        name: pa.Table.from_arrays(list(stream.values()), list(stream))
        for name, stream in (("state", state), ("imu", imu))
    }


def _column(values: NDArray[Any]) -> pa.Array:
    # pa.array would import pandas, where that is installed, which costs as much as 100 runs.
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def _mapping() -> Mapping:
    names = [name for name in CHANNELS if name in (*_COLUMNS, "steering_input", "mu", "lap")]
    return Mapping.model_validate(
        {"time": {"from": "sim"}, "channels": {name: f"state:{name}" for name in names}}
    )
