"""`run.json`: everything about a run but its samples."""

from datetime import datetime, timezone
from typing import Annotated, Any, Literal

from pydantic import (
    AwareDatetime,
    Field,
    JsonValue,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic_core import to_json

from simlog.schemas import older_game_runs
from simlog.schemas.mapping import Clock, Mapping
from simlog.schemas.names import cell_name, file_name_to_name, unreserved
from simlog.schemas.state import REJECTED, RESULT_TAGS, RunState, read_state
from simlog.schemas.stored import Stored, Versioned
from simlog.schemas.tags import TagValue

RUN_FORMAT = 1

Status = Literal["recording", "complete", "recovered", "truncated"]
"""`recovered` was sealed after its recorder died. `truncated` ended in an error or a cut file."""

_Count = Annotated[int, Field(ge=0, lt=2**63)]
_Nanoseconds = Annotated[int, Field(ge=-(2**63), lt=2**63)]


class Losses(Stored):
    """Messages that the source sent and the run does not hold."""

    causes: dict[str, int] = Field(default_factory=dict)
    basis: Literal["counted", "estimated", "lower_bound"] = "counted"
    """`estimated` comes from holes in the stamps, where the source numbers nothing.
    `lower_bound` means that more may have been lost, which nothing could count."""

    @property
    def total(self) -> int | None:
        """None for a lower bound. Only a count can prove that nothing was lost."""
        total = sum(self.causes.values())
        return total if self.basis == "counted" or (total and self.basis == "estimated") else None


class StreamInfo(Stored):
    kind: Literal["table", "frames"] = "table"
    """A `frames` stream holds encoded pictures in its `image` column."""
    type: str | None = None
    """The source's name for the rows' type, such as sensor_msgs/msg/Imu."""
    folder: str = Field(default="", pattern=r"^[a-z0-9_-]{0,99}$")
    """Below the run's `streams` folder. The store sets it, as it does `parts` and `rows`."""
    parts: list[_Count] = Field(default_factory=list)
    footers: dict[int, int] = Field(default_factory=dict)
    """The CRC-32 of each part's footer, which holds its types. Parquet checksums only pages."""
    rows: _Count = 0
    lost: int | None = None
    """The total of `losses`; null where the source cannot tell."""
    losses: Losses | None = None
    units: dict[str, str] = Field(default_factory=dict)
    """By column, the unit that the source states, in the source's spelling."""
    ambiguous: dict[str, str] = Field(default_factory=dict)
    """By column, why its cells can be read in two ways. Mapping such a column is an error."""
    details: dict[str, JsonValue] = Field(default_factory=dict)
    """Whatever else the source knows of the stream, such as its QoS."""

    @model_validator(mode="after")
    def _migrate(self) -> "StreamInfo":
        """simlog 0.1 kept `units` and `ambiguous` in `details`."""
        for key in self.details.keys() & {"units", "ambiguous"}:
            if isinstance(by_column := self.details[key], dict):
                setattr(self, key, {name: str(text) for name, text in by_column.items() if text})
                del self.details[key]
        return self

    @property
    def lost_at_least(self) -> int:
        """The losses that are known, also where their total is not."""
        return sum(self.losses.causes.values()) if self.losses else self.lost or 0


def describe_lost(infos: list[StreamInfo]) -> str:
    known = [info for info in infos if info.lost is not None]
    total = sum(info.lost_at_least for info in infos)
    at_least = "at least " if not known or len(known) < len(infos) else ""
    if at_least and not total:
        return "unknown"
    estimated = any(info.losses and info.losses.basis == "estimated" for info in known)
    return f"{at_least}{total:,}{' estimated' if estimated else ''}"


class TimeBase(Stored):
    """The clock that gives a run's `t_ns`."""

    clock: Clock
    reason: str
    reference: str | None = None
    """For `sim`: the stream through which unstamped streams get their simulation time."""
    stamped: list[str] = Field(default_factory=list)
    """For `sim`: the streams whose header stamps are simulation time."""


class Mark(Stored):
    """A stretch of bad driving, which datasets leave out. Times are on the run's clock."""

    episode: _Count
    start_ns: _Nanoseconds
    end_ns: _Nanoseconds
    reason: str = ""


class TimingLine(Stored):
    """A line across the track, at which a logger times laps. Angles are in radians."""

    latitude: float
    longitude: float
    course: float | None = None
    """The direction in which it is crossed: from east, growing to the left."""
    name: str = ""


class LoggedLap(Stored):
    lap: int
    """The value of the `lap` channel during it."""
    time_s: float


class LapTiming(Stored):
    """What a track logger's file says of its laps."""

    start: TimingLine | None = None
    finish: TimingLine | None = None
    """Only where a course does not end at its start."""
    splits: list[TimingLine] = Field(default_factory=list)
    laps: list[LoggedLap] = Field(default_factory=list)
    """The logger's own times. The first may run from the start of the log."""


class GivenMapping(Stored):
    name: str = ""
    """The name of its file. A mapping from Python has none."""
    entries: dict[str, dict[str, Any] | None]
    """The keys as they were written, by place, such as "time" and "channels.vx"."""


class Edits(Stored):
    """What a user has given a run, by which a later import tells an edit from a repeat."""

    mappings: list[GivenMapping] = Field(default_factory=list)
    """Oldest first."""
    imported_tags: dict[str, TagValue] = Field(default_factory=dict)
    """The value that an import last gave each tag."""
    tags: list[str] = Field(default_factory=list)
    """The tags that were set or removed on this run alone."""
    partial: bool = False
    """Whether the run is older than this record, and may have changes that it does not list."""


class RunHeader(Versioned):
    """The keys of `run.json` that say what a run is. A listing may read these alone."""

    format: int = RUN_FORMAT
    id: str = ""
    name: str = ""
    """What people call it. Where it is empty, the id stands in."""
    source: str
    """Where the run came from, such as ros2, bag or python."""
    status: Status = "complete"
    created: AwareDatetime = Field(default_factory=lambda: datetime.now(timezone.utc))
    reinstated: AwareDatetime | None = None
    """When a sweep last made this its cell's current run again, after a newer one had been."""
    simulated: bool | None = None
    """Null where the source cannot tell. The tag `origin` overrides it."""
    model_driven: bool = False
    """Whether a model had the controls, whatever the tag `driver` says."""
    cell: str | None = None
    """The grid cell that was driven."""
    versions: dict[str, str] = Field(default_factory=dict)
    """By tag, a hash of the values of the car, track or file that it named at the time."""
    replaces: list[str] = Field(default_factory=list)
    """The runs of this log from before it grew or was saved again. It holds all their rows."""
    tags: dict[str, TagValue] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _migrate_level(self) -> "RunHeader":
        if self.source == older_game_runs.SOURCE and self.cell:
            self.tags = older_game_runs.with_level_renamed(self.tags)
        return self

    @property
    def label(self) -> str:
        """What a message calls it."""
        return self.name or self.id

    @property
    def state(self) -> RunState:
        """All that decides whether a run is used. No other code gives its tags a meaning."""
        return read_state(self.tags, self.simulated, self.model_driven)

    def reject(self, reason: str) -> None:
        """Record that the run contradicts its tags, so that datasets leave it out."""
        self.tags[REJECTED] = reason


class RunManifest(RunHeader):
    streams: dict[str, StreamInfo] = Field(default_factory=dict)
    definitions: dict[str, str] = Field(default_factory=dict)
    """The text that defines each stream's `type`."""
    mapping: Mapping = Field(default_factory=Mapping)
    alternatives: dict[str, list[str]] = Field(default_factory=dict)
    """For a channel that several fields offer, those that the source's mapping did not choose."""
    time: TimeBase | None = None
    """The automatic choice, made when the run is sealed. `mapping.time` overrides it."""
    exported_from: int | None = None
    """For an export that was imported again with all its rows, `exports.run_number` of its run."""
    lap_timing: LapTiming | None = None
    marks: list[Mark] = Field(default_factory=list)
    waived: dict[str, str] = Field(default_factory=dict)
    """The findings of `simlog check` that the user accepts, by key, each with a reason."""
    inputs: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """The values behind `versions`. Copies of files are in the run's folder `inputs`."""
    edits: Edits | None = None
    notes: list[str] = Field(default_factory=list)
    """What a user should know about this run, in sentences."""
    details: dict[str, JsonValue] = Field(default_factory=dict)
    """Whatever else the source knows of the run, such as the name of the imported file."""

    @property
    def swept_by(self) -> str | None:
        """The simulator that drove it as a grid's cell, also for an export of such a run."""
        return self.source if self.cell else str(self.details.get("swept_by", "")) or None

    @field_validator("mapping", mode="wrap")
    @classmethod
    def _once(cls, given: Any, check: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        """With a dict as context, equal mappings are checked and held once. They are most of it."""
        if info.context is None:
            return check(given)
        if (key := to_json(given)) not in info.context:
            info.context[key] = check(given)
        return info.context[key]

    @model_validator(mode="after")
    def _is_consistent(self) -> "RunManifest":
        for name, info in self.streams.items():
            if len(set(info.parts)) < len(info.parts) or (info.rows and not info.parts):
                raise ValueError(f'the parts of stream "{name}" are listed wrongly.')
        filled = [name for name, info in self.streams.items() if info.rows]
        if self.time and self.time.reference not in (None, *filled):
            raise ValueError(f'time.reference: no stream "{self.time.reference}" has rows.')
        return self

    @model_validator(mode="after")
    def _migrate(self) -> "RunManifest":
        """simlog 0.1 had no `model_driven`, and a user's tag could replace `driver=model`."""
        if "model_driven" not in self.model_fields_set and "drive" in self.details:
            self.model_driven = self.tags.get("shadow") is not True
        return self

    @model_validator(mode="after")
    def _migrate_udp(self) -> "RunManifest":
        """simlog 0.1 swapped `ay` and `az` of Assetto Corsa's UDP."""
        is_udp = self.source == older_game_runs.SOURCE and self.details.get("via") == "udp"
        if is_udp and older_game_runs.UDP_CORRECTED not in self.details:
            self.mapping = older_game_runs.with_udp_axes_corrected(self.mapping)
            self.details[older_game_runs.UDP_CORRECTED] = True
        return self

    @model_validator(mode="after")
    def _named(self) -> "RunManifest":
        """A run that has no name yet takes that of its imported file, or else of its grid cell."""
        if self.name:
            return self
        file, files = self.details.get("name"), self.details.get("files")
        if isinstance(file, str) and isinstance(files, list) and self.id.startswith(self.source):
            self.name = unreserved(file_name_to_name(file, is_folder=file not in files), file)
        elif self.cell:
            added = {*RESULT_TAGS, *(self.edits.tags if self.edits else ())}
            self.name = cell_name({k: v for k, v in self.tags.items() if k not in added}, self.cell)
        return self

    @field_serializer("mapping")
    def _as_typed(self, mapping: Mapping) -> dict[str, Any]:
        return mapping.model_dump(mode="json", by_alias=True, exclude_defaults=True)
