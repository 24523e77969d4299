"""The closed loop in the built-in world. Time stands still while the model thinks."""

import random
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa

from simlog.logger.bridges.stopping import stop_requests
from simlog.logger.bridges.watching import pause
from simlog.logger.runs.live import LiveRun
from simlog.scenarios import racing
from simlog.scenarios.racing import recording
from simlog.scenarios.racing.disturbance import Disturbance
from simlog.scenarios.racing.laps import CameraLaps
from simlog.scenarios.racing.oracle import Command
from simlog.scenarios.racing.world import World, let_oracle_drive
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.progress import Progress, quiet
from simlog.schemas.run import RunManifest
from simlog.schemas.tags import clean_tags
from simlog.schemas.userfiles import validate
from simlog.trainers.closed_loop.report import PREDICTIONS, DriveReport, Interrupted, Row
from simlog.trainers.closed_loop.runner import Driver, Pilot, check_limits
from simlog.trainers.driving.policy import Controls

_FLUSH_S = 0.1
_TURN_S = 2.0  # With an oracle_share, who drives is drawn anew this often.


class _Log:
    """A drive's run."""

    def __init__(
        self, world: World, pilot: Pilot, logs: str | Path, tags: dict[str, Any], shadow: bool
    ) -> None:
        setup = world.setup
        given: dict[str, object] = {"laps": setup.laps, "delay_ms": setup.delay_ms}
        given |= {"direction": "cw" if world.circuit.track.clockwise else "ccw"}
        given |= {name: Path(getattr(setup, name)).name for name in ("track", "car")}
        tags = clean_tags({"driver": "model", "shadow": shadow, **given}) | tags
        manifest = RunManifest(source="builtin", simulated=True, model_driven=not shadow, tags=tags)
        recording.describe(manifest, setup)
        manifest.details["drive"] = pilot.details(logs)
        self.run = LiveRun(logs, manifest)
        self._world, self._pilot = world, pilot
        self._recording = recording.Recording(world, self.run)
        self._times: list[int] = []
        self._rows: list[Row] = []
        self._flushed = time.monotonic()

    def step(self, image: bytes, label: Command, issued: Command, row: Row) -> None:
        self._rows.append(row)
        self._times.append(self._world.ticks * recording.TICK_NS)
        self._recording.step(image, label, issued)
        if time.monotonic() - self._flushed > _FLUSH_S:
            self.flush()

    def flush(self) -> None:
        times, self._times, self._flushed = self._times, [], time.monotonic()
        rows, self._rows = self._rows, []
        if times:
            self._recording.flush()
            columns = self._pilot.predictions.columns(rows)
            self.run.write(PREDICTIONS, pa.table({recording.TIME: times, **columns}))


def drive_builtin(
    driver: Driver,
    *,
    shadow: bool = False,
    oracle_share: float = 0.0,
    duration_s: float | None = None,
    max_interventions: int | None = None,
    real_time: bool = False,
    logs: str | Path | None = "logs",
    tags: Mapping[str, object] | None = None,
    progress: Progress = quiet,
    **world_settings: Any,
) -> DriveReport:
    """Drive laps from a standing start. `world_settings` are the fields of `CameraLaps`.

    The run's mapped controls are the oracle's labels for each frame, so it can be trained on as a
    round of DAgger. The oracle takes the wheel for `oracle_share` of the time, and with `shadow`
    for all of it. `duration_s` is simulated time. With `logs=None` nothing is recorded.
    """
    if not 0 <= oracle_share <= 1:
        raise UsageError(f"oracle_share is {oracle_share}.", "Give 0 to 1.")
    check_limits(duration_s, max_interventions)
    own_tags, pilot = clean_tags(tags), Pilot(driver)
    policy = pilot.policy
    pilot.require_view(
        racing.VIEW, "Drive it where it learned, or train on `simlog scenarios run ignition`."
    )
    try:
        setup = validate(CameraLaps, {"rate_hz": policy.rate_hz} | world_settings, "drive")
    except SimlogError as error:
        raise UsageError(error.problem, error.remedy) from None
    world, reference = World(setup), World(setup)
    let_oracle_drive(reference, 1)
    car = world.car
    per_unit = {"road_wheel_angle": car.steering.ratio, "steering_input": car.full_lock}.get(
        policy.steering, 1.0
    )
    disturb, chance = Disturbance(world), random.Random(setup.chance("turns"))
    oracle_drives, turn_ends_s, seen, notes = False, 0.0, -1, []
    metres = round(setup.laps * world.circuit.track.length)

    with ExitStack() as stack:
        stop = stack.enter_context(stop_requests())
        log = None if logs is None else _Log(world, pilot, logs, own_tags, shadow)
        if log:
            stack.enter_context(log.run)
            stack.callback(log.flush)
        began = time.monotonic()
        while not (world.done or stop.is_set()):
            if duration_s is not None and world.time_s >= duration_s:
                break
            if len(world.interventions) > seen:
                seen = len(world.interventions)
                if world.hopeless or (max_interventions is not None and seen > max_interventions):
                    notes.append(f"Given up after {seen} interventions.")
                    break
                policy.reset()
            if world.time_s >= turn_ends_s:
                oracle_drives = shadow or chance.random() < oracle_share
                turn_ends_s = world.time_s + _TURN_S
                progress(f"Lap {world.lap}", round(world.progress_m), metres)
            image, label = recording.capture(world), world.label()
            said, latency_ns = pilot.act(image, (racing.WIDTH, racing.HEIGHT), world.speed)
            true = Controls(label[0] / per_unit, *label[1:])
            row = pilot.predictions.add(said, true, latency_ns)
            issued = disturb(label if oracle_drives else Command(said[0] * per_unit, *said[1:]))
            if log:
                log.step(image, label, issued, row)
            else:
                world.step(issued)
            if real_time:
                pause(began + world.time_s - time.monotonic(), stop)
        if log:
            log.flush()
        let_oracle_drive(reference, len(world.lap_times))
        report = DriveReport(
            "builtin",
            Path(setup.track).name,
            shadow,
            [round(seconds, 3) for seconds in world.lap_times],
            [round(seconds, 3) for seconds in reference.lap_times],
            [asdict(each) for each in world.interventions],
            **pilot.predictions.summary(),
            run=log.run.id if log else None,
            notes=notes,
        )
        if setup.delay_ms and report.latency_ms.get("median", 0) > setup.delay_ms:
            notes.append("The model takes longer than the simulated delay, which flatters it.")
        if log:
            with log.run.edit() as manifest:
                recording.conclude(manifest, world)
                manifest.details["drive"] = pilot.details(log.run.folder.parent) | report.flat()
    if stop.is_set():
        raise Interrupted(report)
    return report
