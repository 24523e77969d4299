"""A drive's report, and the predictions that it records."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from simlog.trainers.driving.policy import Controls

PREDICTIONS = "predictions"


@dataclass
class DriveReport:
    """The result of a drive. `run` is the id of its run."""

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


@dataclass
class GymReport:
    """The result of a drive in a Gymnasium environment. `run` is the id of its run."""

    env: str
    seed: int
    """Of the first episode."""
    returns: list[float]
    """The sum of the rewards of each episode that the environment ended."""
    steps: list[int]
    latency_ms: dict[str, float]
    run: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def episodes(self) -> int:
        return len(self.returns)

    @property
    def mean_return(self) -> float | None:
        return float(np.mean(self.returns)) if self.returns else None

    def flat(self) -> dict[str, Any]:
        """As `drive --json` prints it."""
        summary = {"episodes": self.episodes, "mean_return": self.mean_return, "sim": "gym"}
        return summary | asdict(self)


class Interrupted(KeyboardInterrupt):
    """The user stopped a drive. Its run is sealed."""

    def __init__(self, report: DriveReport | GymReport) -> None:
        super().__init__()
        self.report = report


class Prediction(NamedTuple):
    predicted: Controls
    true: Controls | None
    latency_ns: int


class PredictionLog:
    """The stream `predictions`: each predicted control and, where known, the true one."""

    def __init__(self, steering: str) -> None:
        self._channels = steering, "throttle", "brake"
        self._latencies_ns: list[int] = []
        self._error_sums, self._labelled = np.zeros(3), 0

    def add(self, predicted: Controls, true: Controls | None, latency_ns: int) -> Prediction:
        self._latencies_ns.append(latency_ns)
        if true is not None:
            self._error_sums += np.abs(np.subtract(predicted, true))
            self._labelled += 1
        return Prediction(predicted, true, latency_ns)

    def columns(self, rows: Sequence[Prediction]) -> dict[str, pa.Array]:
        columns = {}
        for i, name in enumerate(self._channels):
            columns[f"predicted.{name}"] = pa.array([r.predicted[i] for r in rows], pa.float32())
            true = [row.true[i] if row.true else None for row in rows]
            columns[f"true.{name}"] = pa.array(true, pa.float32())
        return columns | {"latency_ns": pa.array([row.latency_ns for row in rows], pa.int64())}

    def summary(self) -> dict[str, Any]:
        """The fields `frames`, `latency_ms` and `errors` of a `DriveReport`."""
        latency_ms, errors = {}, {}
        if self._latencies_ns:
            for name, percent in (("median", 50), ("p99", 99), ("max", 100)):
                latency_ms[name] = round(float(np.percentile(self._latencies_ns, percent) / 1e6), 3)
        if self._labelled:
            means = (self._error_sums / self._labelled).tolist()
            errors = dict(zip(self._channels, means, strict=True))
        return {"frames": len(self._latencies_ns), "latency_ms": latency_ms, "errors": errors}


def relative_name(path: Path, logs: Path) -> str:
    """A path relative to the logs folder, so that a run stores no absolute path.

    Where the two share no folder but the root, only the last name is kept.
    """
    path, logs = path.resolve(), logs.resolve()
    shared = [folder for folder in (logs, *logs.parents) if path.is_relative_to(folder)]
    return Path(os.path.relpath(path, logs)).as_posix() if len(shared) > 1 else path.name
