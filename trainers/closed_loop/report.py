"""What a drive comes to, and the rows that it records on the way."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from simlog.trainers.driving.policy import Controls

PREDICTIONS = "predictions"


@dataclass
class DriveReport:
    """What a drive came to. `run` is the id of its run."""

    sim: str
    track: str
    shadow: bool
    lap_times_s: list[float]
    """Of the finished laps. They include the time that interventions cost."""
    reference_lap_times_s: list[float]
    """The oracle's, from the same start. In the game, the one that the user gave."""
    events: list[dict[str, Any]]
    """Each intervention: `time_s`, `lap`, `distance_m` and `cause`."""
    frames: int
    latency_ms: dict[str, float]
    """From a frame's pixels to its controls: `median`, `p99` and `max`."""
    errors: dict[str, float]
    """Mean absolute differences from the true controls, where those are known."""
    run: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def laps(self) -> int:
        return len(self.lap_times_s)

    @property
    def interventions(self) -> int:
        return len(self.events)

    @property
    def lap_time_ratio(self) -> float | None:
        """The mean lap time over the reference's. None without a finished lap or a reference."""
        reference = self.reference_lap_times_s[: self.laps]
        return float(np.mean(self.lap_times_s) / np.mean(reference)) if reference else None

    def flat(self) -> dict[str, Any]:
        """As `drive --json` prints it."""
        names = "laps", "interventions", "lap_time_ratio"
        return {name: getattr(self, name) for name in names} | asdict(self)


class Interrupted(KeyboardInterrupt):
    """The user stopped a drive. Its run is sealed."""

    def __init__(self, report: DriveReport) -> None:
        super().__init__()
        self.report = report


Row = tuple[Controls, Controls | None, int]


class Predictions:
    """The stream `predictions`: each control as predicted and, where known, as it should be."""

    def __init__(self, steering: str) -> None:
        self._channels = steering, "throttle", "brake"
        self._latencies_ns: list[int] = []
        self._errors, self._known = np.zeros(3), 0

    def add(self, predicted: Controls, true: Controls | None, latency_ns: int) -> Row:
        self._latencies_ns.append(latency_ns)
        if true is not None:
            self._errors += np.abs(np.subtract(predicted, true))
            self._known += 1
        return predicted, true, latency_ns

    def columns(self, rows: Sequence[Row]) -> dict[str, pa.Array]:
        columns = {}
        for i, name in enumerate(self._channels):
            for side, kind in enumerate(("predicted", "true")):
                controls = (row[:2][side] for row in rows)
                values = [None if each is None else each[i] for each in controls]
                columns[f"{kind}.{name}"] = pa.array(values, pa.float32())
        return columns | {"latency_ns": pa.array([row[2] for row in rows], pa.int64())}

    def summary(self) -> dict[str, Any]:
        """The fields of a report."""
        names, latencies = ("median", "p99", "max"), self._latencies_ns
        figures = np.percentile(latencies, [50, 99, 100]) / 1e6 if latencies else ()
        errors = self._errors / self._known if self._known else ()
        return {
            "frames": len(latencies),
            "latency_ms": {n: round(float(ms), 3) for n, ms in zip(names, figures, strict=False)},
            "errors": {n: float(mean) for n, mean in zip(self._channels, errors, strict=False)},
        }


def relative_name(path: Path, logs: Path) -> str:
    """A path as a run keeps it: from the logs folder, so that it tells nothing of the machine.

    Where the two share no folder but the root, only the last name is kept.
    """
    path, logs = path.resolve(), logs.resolve()
    shared = [folder for folder in (logs, *logs.parents) if path.is_relative_to(folder)]
    return Path(os.path.relpath(path, logs)).as_posix() if len(shared) > 1 else path.name
