"""A fitted car in the simulator, driven by a log's steering and speed, beside that log."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from simlog.logger.analysis.driving import Driving
from simlog.logger.analysis.measuring import measure_driving
from simlog.logger.analysis.motion import Geometry
from simlog.logger.signals.fields import Floats
from simlog.scenarios.cars.changes import car_value, changed_car
from simlog.scenarios.identification.samples import Samples
from simlog.scenarios.identification.single_track import RATE_HZ
from simlog.scenarios.identification.windows import Window, joined
from simlog.scenarios.simulators.builtin.replaying import simulate_log
from simlog.schemas.analysis import Figure
from simlog.schemas.car import MAX_MU, Car

COMPARED = {
    "yaw_rate": "sensor_yaw_rate",
    "ay": "sensor_ay",
    "roll_rate": "sensor_roll_rate",
    "roll": "roll",
    "sideslip": "sideslip",
}
"""Each channel of a log, and the simulator's name for it."""
_STEERING = "sensors.steering_wheel_angle"
_RUN_UP_S = 2.0
_SMOOTHING_S = 0.2  # Errors are of the motion, and not of the vibration.


@dataclass(frozen=True)
class Trace:
    """One window, at the filter's rate. The simulated channels are NaN after a spin."""

    window: Window
    logged: Driving
    simulated: Driving


@dataclass(frozen=True)
class Replay:
    traces: list[Trace]
    errors: dict[str, tuple[float, float]]
    """For each channel, the RMS of its error and the RMS of the log."""
    spun: int
    """The windows in which the simulated car spun or rolled over. Their rest has no error."""
    figures: dict[str, tuple[Figure, Figure]]
    """The handling figures that both support: the log's, and the simulator's."""

    def summary(self) -> dict[str, object]:
        return {
            "seconds": sum(trace.window.seconds for trace in self.traces),
            "spun": self.spun,
            "channels": {n: {"rmse": error, "rms": rms} for n, (error, rms) in self.errors.items()},
            "figures": {
                key: {"logged": logged.value, "simulated": simulated.value}
                for key, (logged, simulated) in self.figures.items()
            },
        }


def replay(car: Car, friction: Mapping[str, float], steering: str, windows: list[Window]) -> Replay:
    """Each window starts afresh, so that an error does not outlast it. `friction` is by run."""
    # A car without sensors gets ideal ones, since a replay compares what they read.
    sensors = {"yaw_rate", *(name for name, sensor in car.sensors or () if sensor)}
    exact = changed_car(car, {f"sensors.{name}.noise": 0.0 for name in sensors})
    traces = [_trace(exact, min(friction[one.run], MAX_MU), steering, one) for one in windows]
    errors = {}
    for name in COMPARED:
        pairs = [
            [side.smoothed(side[name], _SMOOTHING_S) for side in (trace.logged, trace.simulated)]
            for trace in traces
            if name in trace.logged
        ]
        logged, simulated = np.hstack([np.empty((2, 0)), *pairs])
        if (both := np.isfinite(logged + simulated)).any():
            errors[name] = _rms((simulated - logged)[both]), _rms(logged[both])
    spun = sum(bool(np.isnan(trace.simulated["yaw_rate"][-1])) for trace in traces)
    return Replay(traces, errors, spun, _figures(car, traces))


def _rms(values: Floats) -> float:
    return math.sqrt(np.mean(values**2))


def _trace(car: Car, mu: float, steering: str, window: Window) -> Trace:
    driving = window.driving
    # As much of a run-up as has no gap.
    earliest = max(window.first - round(_RUN_UP_S * driving.rate_hz), 0)
    before = slice(earliest, window.first)
    usable = np.isfinite(driving["steering"][before]) & (driving["speed"][before] > 0)
    run_up = math.floor(np.cumprod(usable[::-1]).sum() / driving.rate_hz * RATE_HZ)
    first = window.first - round(run_up * driving.rate_hz / RATE_HZ)
    samples = Samples([replace(window, first=first)])

    to_wheel = {"road_wheel_angle": car.steering.ratio, "steering_input": car.full_lock}
    read = samples.shifted("steering", car_value(car, f"{_STEERING}.delay_s"))
    angle = read * to_wheel.get(steering, 1.0) - car_value(car, f"{_STEERING}.bias")
    angle = angle / (1 + car_value(car, f"{_STEERING}.scale_error"))
    angle = angle.clip(-car.full_lock, car.full_lock)
    speed = samples.shifted("u", car_value(car, "sensors.speed.delay_s")).clip(0, car.top_speed)
    names = {name: column for name, column in COMPARED.items() if window.has(name)}
    # An ideal IMU tilts with the body. A fitted one's scale makes it read as the log's does.
    if "ay" in names and "ay" not in driving.with_gravity and not (car.sensors and car.sensors.ay):
        names["ay"] = "ay"
    t = np.arange(len(samples)) / RATE_HZ
    columns = simulate_log(car, t, angle, speed, mu, names=list(names.values()))

    logged = {"steering_wheel_angle": angle, "speed": speed}
    simulated = logged | {name: columns[column] for name, column in names.items()}
    rows = np.minimum(first + (t * driving.rate_hz).astype(int), window.stop - 1)
    for name in names:
        logged[name] = np.where(np.isnan(driving[name][rows]), np.nan, samples.shifted(name))
    if "roll" in names:  # The road's crown and the sensor's mount are no part of the car.
        offsets = logged["roll"] - simulated["roll"]
        logged["roll"] -= np.nanmean(offsets) if np.isfinite(offsets).any() else 0
    sides = (
        Driving(one, RATE_HZ, driving.time_ns(first), driving.episode, {}, driving.with_gravity)
        for one in (logged, simulated)
    )
    return Trace(window, *(side.part(run_up, len(t)) for side in sides))


def _figures(car: Car, traces: Sequence[Trace]) -> dict[str, tuple[Figure, Figure]]:
    """Windows that follow each other are measured as one, at the maneuvers that the log has."""
    logged, simulated = [], []
    for episode, stretch in enumerate(joined([trace.window for trace in traces])):
        own = [
            trace
            for trace in traces
            if trace.window.driving is stretch.driving
            and stretch.first <= trace.window.first < stretch.stop
        ]
        logged.append(_concatenated([trace.logged for trace in own], episode))
        simulated.append(_concatenated([trace.simulated for trace in own], episode))
    geometry = Geometry(car.body.wheelbase, car.steering.ratio, car.body.front_weight)
    of_log = measure_driving(logged, geometry)
    of_car = measure_driving(simulated, geometry, of_log.maneuvers).figures
    return {key: (figure, of_car[key]) for key, figure in of_log.figures.items() if key in of_car}


def _concatenated(parts: Sequence[Driving], episode: int) -> Driving:
    channels = {
        name: np.concatenate([one[name] if name in one else one.t * np.nan for one in parts])
        for name in dict.fromkeys(name for part in parts for name in part.channels)
    }
    return replace(parts[0], channels=channels, episode=episode)
