"""The closed loop in the built-in world. Simulated time pauses during inference."""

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
from simlog.trainers.closed_loop.report import PREDICTIONS, DriveReport, Interrupted, Prediction
from simlog.trainers.closed_loop.runner import PolicyLike, PolicyRunner, check_limits
from simlog.trainers.driving.policy import Controls

_FLUSH_S = 0.1
_TURN_S = 2.0  # With an oracle_share, the driver is drawn at random this often.


class _DriveLog:
    """Records a drive as a run: the world's streams, and the predictions."""

    def __init__(
        self,
        world: World,
        runner: PolicyRunner,
        logs: str | Path,
        tags: dict[str, Any],
        shadow: bool,
    ) -> None:
        setup = world.setup
        setup_tags: dict[str, object] = {"laps": setup.laps, "delay_ms": setup.delay_ms}
        setup_tags |= {"direction": "cw" if world.circuit.track.clockwise else "ccw"}
        setup_tags |= {name: Path(getattr(setup, name)).name for name in ("track", "car")}
        tags = clean_tags({"driver": "model", "shadow": shadow, **setup_tags}) | tags
        manifest = RunManifest(source="builtin", simulated=True, model_driven=not shadow, tags=tags)
        recording.describe(manifest, setup)
        manifest.details["drive"] = self._details = runner.details(logs)
        self.run = LiveRun(logs, manifest)
        self._world, self._runner = world, runner
        self._recording = recording.LapRecorder(world, self.run)
        self._pending: dict[int, Prediction] = {}  # By time in ns.
        self._flushed = time.monotonic()

    def step(self, image: bytes, label: Command, issued: Command, row: Prediction) -> None:
        self._pending[self._world.ticks * recording.TICK_NS] = row
        self._recording.step(image, label, issued)
        if time.monotonic() - self._flushed > _FLUSH_S:
            self.flush()

    def save_interventions(self) -> None:
        """At once, so that the viewer lists them, and a drive that is killed keeps them."""
        self.flush()  # With the rows that led up to them.
        events = [asdict(event) for event in self._world.interventions]
        with self.run.edit() as manifest:
            manifest.details["drive"] = self._details | {"events": [*events]}

    def flush(self) -> None:
        rows, self._pending, self._flushed = self._pending, {}, time.monotonic()
        if rows:
            self._recording.flush()
            columns = self._runner.predictions.columns(list(rows.values()))
            self.run.write(PREDICTIONS, pa.table({recording.TIME: list(rows), **columns}))


def drive_builtin(
    driver: PolicyLike,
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
    round of DAgger. The oracle (the expert) drives for `oracle_share` of the time, and with
    `shadow` for all of it. `duration_s` is simulated time. With `logs=None` nothing is recorded.
    """
    if not 0 <= oracle_share <= 1:
        raise UsageError(f"oracle_share is {oracle_share}.", "Give 0 to 1.")
    duration_limit_s, intervention_limit = check_limits(duration_s, max_interventions)
    user_tags, runner = clean_tags(tags), PolicyRunner(driver)
    policy = runner.policy
    runner.require_view(
        racing.VIEW, "Drive it where it learned, or train on `simlog scenarios run ignition`."
    )
    try:
        setup = validate(CameraLaps, {"rate_hz": policy.rate_hz} | world_settings, "drive")
    except SimlogError as error:
        raise UsageError(error.problem, error.remedy) from None
    world, reference = World(setup), World(setup)
    let_oracle_drive(reference, 1)
    to_wheel = {"road_wheel_angle": world.car.steering.ratio, "steering_input": world.car.full_lock}
    wheel_rad_per_unit = to_wheel.get(policy.steering, 1.0)
    disturb, rng = Disturbance(world), random.Random(setup.seed_for("turns"))
    oracle_in_control, turn_ends_s, interventions, notes = False, 0.0, -1, []
    metres = round(setup.laps * world.circuit.track.length)

    with ExitStack() as stack:
        stop = stack.enter_context(stop_requests())
        log = None if logs is None else _DriveLog(world, runner, logs, user_tags, shadow)
        if log:
            stack.enter_context(log.run)
            stack.callback(log.flush)
        start_s = time.monotonic()
        while not (world.done or stop.is_set()) and world.time_s < duration_limit_s:
            if len(world.interventions) > interventions:
                interventions = len(world.interventions)
                if log:
                    log.save_interventions()
                if world.cannot_finish or interventions > intervention_limit:
                    notes.append(f"Given up after {interventions} interventions.")
                    break
                policy.reset()
            if world.time_s >= turn_ends_s:
                oracle_in_control = shadow or rng.random() < oracle_share
                turn_ends_s = world.time_s + _TURN_S
                progress(f"Lap {world.lap}", round(world.progress_m), metres)
            image, label = recording.capture(world), world.label()
            predicted, latency_ns = runner.act(image, (racing.WIDTH, racing.HEIGHT), world.speed)
            true = Controls(label.steering_wheel_angle / wheel_rad_per_unit, *label[1:])
            row = runner.predictions.add(predicted, true, latency_ns)
            command = Command(predicted.steering * wheel_rad_per_unit, *predicted[1:])
            issued = disturb(label if oracle_in_control else command)
            if log:
                log.step(image, label, issued, row)
            else:
                world.step(issued)
            if real_time:
                pause(start_s + world.time_s - time.monotonic(), stop)
        if log:
            log.flush()
        let_oracle_drive(reference, len(world.lap_times))
        report = DriveReport(
            "builtin",
            Path(setup.track).name,
            shadow,
            [round(seconds, 3) for seconds in world.lap_times],
            [round(seconds, 3) for seconds in reference.lap_times],
            [asdict(event) for event in world.interventions],
            **runner.predictions.summary(),
            run=log.run.id if log else None,
            notes=notes,
        )
        if setup.delay_ms and report.latency_ms.get("median", 0) > setup.delay_ms:
            notes.append("Inference takes longer than the simulated delay: results are optimistic.")
        if log:
            with log.run.edit() as manifest:
                recording.set_results(manifest, world)
                manifest.details["drive"] = runner.details(log.run.folder.parent) | report.flat()
    if stop.is_set():
        raise Interrupted(report)
    return report
