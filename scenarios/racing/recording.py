"""Laps in the racing world as the streams of a run."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from simlog.logger.bridges.assetto.frames import encode
from simlog.scenarios import dynamics, racing
from simlog.scenarios.racing.disturbance import Disturbance
from simlog.scenarios.racing.laps import CameraLaps
from simlog.scenarios.racing.motion import COLUMNS
from simlog.scenarios.racing.oracle import Command
from simlog.scenarios.racing.world import World
from simlog.scenarios.tracks.track import Floats
from simlog.schemas.channels import CHANNELS
from simlog.schemas.mapping import Mapping, clock_column
from simlog.schemas.run import RunManifest, StreamInfo

if TYPE_CHECKING:
    from simlog.logger.runs.live import LiveRun
    from simlog.logger.runs.staged import StagedRun

TIME = clock_column("sim")
TICK_NS = 10**9 // dynamics.RATE_HZ
_LABELS = ("steering_wheel_angle", "road_wheel_angle", "steering_input", "throttle", "brake")
_STATE_COLUMNS = [name for name in COLUMNS if name != "handbrake" and not name.startswith("imu_")]
_FLOAT64_COLUMNS = ("x", "y", "progress")
_BATCH_FRAMES = 256


def capture(world: World) -> bytes:
    """The current frame as a JPEG."""
    return encode(world.frame(), optimize=False)


def describe(manifest: RunManifest, setup: CameraLaps) -> None:
    """Give a run its mapping and tags. The mapped controls are the oracle's, whoever drove."""
    channels = {name: f"state:{name}" for name in _STATE_COLUMNS if name in CHANNELS}
    channels |= {name: f"oracle:{name}" for name in (*_LABELS, "speed", "lap")}
    manifest.mapping = Mapping.model_validate(
        {
            "time": {"from": "sim"},
            "channels": channels | {"frame": "frames:image"},
            "invalid": {"off track": {"from": "state:wheels_off", "min": 4}},
        }
    )
    tags: dict[str, Any] = {"view": racing.VIEW, "car": setup.car, "light": setup.lighting}
    manifest.tags = tags | {"driver": "oracle"} | manifest.tags
    manifest.details |= {
        "simulator_version": dynamics.VERSION,
        "world_version": racing.VERSION,
        "world": setup.model_dump(exclude={"track", "car"}),
    }


def set_results(manifest: RunManifest, world: World) -> None:
    manifest.tags["interventions"] = len(world.interventions)
    manifest.details["lap_times_s"] = [round(seconds, 3) for seconds in world.lap_times]
    manifest.details["interventions"] = [asdict(event) for event in world.interventions]


class LapRecorder:
    """Steps a world, and buffers its frames, labels and states until `flush` writes them."""

    def __init__(self, world: World, run: "StagedRun | LiveRun") -> None:
        self._world, self._run = world, run
        self._steps: list[tuple[int, int, float, bytes, Command, bool, Floats]] = []
        run.declare("frames", StreamInfo(kind="frames"))

    def __len__(self) -> int:
        return len(self._steps)

    def step(self, image: bytes, label: Command, issued: Command) -> None:
        world = self._world
        before = world.ticks, world.lap, world.speed
        self._steps.append((*before, image, label, issued == label, world.step(issued)))

    def flush(self) -> None:
        if not self._steps:
            return
        car = self._world.car
        ticks, laps, speeds, images, commands, followed, logs = zip(*self._steps, strict=True)
        self._steps.clear()
        angle, throttle, brake = np.array(commands, np.float32).T
        labels = angle, angle / car.steering.ratio, angle / car.full_lock, throttle, brake
        oracle = {TIME: np.array(ticks) * TICK_NS, **dict(zip(_LABELS, labels, strict=True))}
        oracle |= {"speed": np.array(speeds, np.float32), "lap": np.array(laps, np.int32)}
        oracle["followed"] = np.array(followed)
        steps = [tick + np.arange(1, len(log) + 1) for tick, log in zip(ticks, logs, strict=True)]
        columns = dict(zip(COLUMNS, np.vstack(logs).T, strict=True))
        state = {TIME: np.concatenate(steps) * TICK_NS}
        for name in _STATE_COLUMNS:
            state[name] = columns[name].astype("f8" if name in _FLOAT64_COLUMNS else "f4")
        state["wheels_off"] = state["wheels_off"].astype(np.int8)
        frames = {"image": pa.array(images, pa.binary()), "format": ["jpeg"] * len(images)}
        self._run.write("state", pa.table(state))
        self._run.write("oracle", pa.table(oracle))
        self._run.write("frames", pa.table({TIME: oracle[TIME], **frames}))


def record_laps(setup: CameraLaps, run: "StagedRun") -> None:
    """Record a cell's laps, with the oracle driving."""
    world = World(setup)
    describe(run.manifest, setup)
    recording, disturb = LapRecorder(world, run), Disturbance(world)
    while not world.done:
        world.require_progress()
        label = world.label()
        recording.step(capture(world), label, disturb(label))
        if len(recording) == _BATCH_FRAMES:
            recording.flush()
    recording.flush()
    set_results(run.manifest, world)
