"""What `simlog analyze` finds in a run: its laps, its maneuvers and its figures."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from simlog.schemas.errors import SimlogError
from simlog.schemas.state import Origin
from simlog.schemas.tags import TagValue

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

ManeuverKind = Literal[
    "ramp",
    "circle",
    "step",
    "sine",
    "sweep",
    "sine-with-dwell",
    "fishhook",
    "lane-change",
    "slalom",
]
LapKind = Literal["flying", "out", "in", "pit", "incomplete", "invalid"]


class Unsupported(SimlogError):
    """A drive does not support a figure. The message becomes the reason for its absence."""


@dataclass(frozen=True)
class Figure:
    """One measured number. Its key names its unit, as in `understeer_deg_g`."""

    value: float
    uncertainty: float | None = None
    """The half width of its 95% interval. A count has none."""


@dataclass(frozen=True)
class Series:
    label: str
    x: "NDArray[np.floating]"
    y: "NDArray[np.floating]"
    style: Literal["line", "points", "fit"] = "line"
    """`fit` is what was derived from the other series: a fitted line, a limit or a marker."""


@dataclass(frozen=True)
class Curve:
    """One plot. Curves with the same title and axes can be drawn over each other."""

    title: str
    x_label: str
    y_label: str
    series: list[Series]
    log_x: bool = False
    equal_axes: bool = False


@dataclass(kw_only=True)
class Measured:
    """The figures of a run, or of one maneuver in it."""

    figures: dict[str, Figure] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    """Why the drive does not support a figure, or leaves a criterion undecided, by its key."""
    criteria: dict[str, bool | None] = field(default_factory=dict)
    """Whether each criterion is met. None where a figure that it needs is absent."""
    curves: list[Curve] = field(default_factory=list)
    """Only on request. They are no part of the JSON."""

    def measures(self) -> dict[str, Any]:
        return {
            "figures": {key: figure.value for key, figure in self.figures.items()},
            "uncertainty": {key: figure.uncertainty for key, figure in self.figures.items()},
            "absent": self.absent,
            "criteria": self.criteria,
        }


@dataclass(kw_only=True)
class Lap:
    lap: int
    episode: int
    start_ns: int
    end_ns: int
    start_s: float = 0.0
    """From the start of its episode."""
    time_s: float
    kind: LapKind = "flying"
    timed: bool = True
    """Whether it is timed from the line to the line, as a comparison needs."""
    best: bool = False
    distance_m: float | None = None
    sectors_s: list[float | None] = field(default_factory=list)


@dataclass(kw_only=True)
class DrivenManeuver(Measured):
    """A test maneuver that was found in a run."""

    number: int
    """Counts from 1 in each run."""
    kind: str
    episode: int
    start_ns: int
    end_ns: int
    start_s: float = 0.0
    end_s: float = 0.0
    """Both from the start of its episode, as `simlog mark` counts."""
    direction: Literal["left", "right"] | None = None
    """Of its first steering."""
    speed_kph: float | None = None

    def summary(self) -> dict[str, Any]:
        own = {k: v for k, v in vars(self).items() if k not in Measured.__dataclass_fields__}
        return own | self.measures()


@dataclass(kw_only=True)
class RunAnalysis(Measured):
    """What `analyze` finds in one run."""

    run: str
    """The run's id."""
    name: str
    origin: Origin = "unknown"
    error: str | None = None
    """Why the run could not be read. It then has no figures."""
    tags: dict[str, TagValue] = field(default_factory=dict)
    laps: list[Lap] = field(default_factory=list)
    maneuvers: list[DrivenManeuver] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        """The run's entry in `simlog analyze --json`."""
        return {
            "run": self.run,
            "name": self.name,
            "origin": self.origin,
            "error": self.error,
            "tags": self.tags,
            **self.measures(),
            "laps": [asdict(lap) for lap in self.laps],
            "maneuvers": [maneuver.summary() for maneuver in self.maneuvers],
            "notes": self.notes,
        }
