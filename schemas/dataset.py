"""`dataset.json`: what a dataset's rows mean, and where each came from."""

from contextlib import suppress
from pathlib import Path

from pydantic import Field, JsonValue, field_validator, model_validator

from simlog.schemas import older_game_runs
from simlog.schemas.channels import AnyChannelName
from simlog.schemas.recipe import SPLITS, SplitName
from simlog.schemas.stored import Declaring, Stored, Versioned
from simlog.schemas.tags import TagValue
from simlog.schemas.timing import ChannelTiming

DATASET_FORMAT = 1
MANIFEST = "dataset.json"
BUILT_FILES = (
    r"dataset\.json|README\.md|contact-sheet\.jpg|overview\.png|fingerprints\.arrow|"
    r"(train|validation|test)/part-\d+\.parquet"
)
DATASET_FILES = rf"{BUILT_FILES}|checksums\.json|cache/.*"
"""Any other file in a dataset's folder is the user's."""


class Statistics(Stored):
    count: int
    mean: float
    std: float
    min: float
    max: float


class SplitInfo(Stored):
    rows: int = 0
    runs: int = 0
    files: list[str] = Field(default_factory=list)


class Share(Stored):
    """The rows that a run, or one episode or lap of it, gave to a split."""

    split: SplitName
    rows: int
    episode: int | None = None
    lap: int | None = None
    tags: dict[str, TagValue] = Field(default_factory=dict)
    """The tags that the recipe derived."""
    copy_of: str | None = None


class DatasetRun(Stored):
    id: str
    source: str
    cell: str | None
    tags: dict[str, TagValue]
    clock: str
    sources: dict[str, str]
    """The mapping of each channel, as it stood at the build."""
    shares: list[Share] = Field(default_factory=list)
    dropped: dict[str, int] = Field(default_factory=dict)
    """Rows that were dropped, by cause."""
    digests: dict[str, str] = Field(default_factory=dict)
    """Hashes of the `rows` that it gave, and of its `mapping`, `marks` and `waivers`."""

    @property
    def swapped_channels(self) -> list[str]:
        """Those that simlog 0.1, which kept no digests, took from the wrong field of the game's."""
        return [] if self.digests else older_game_runs.swapped_channels(self.sources)


class LeftOut(Stored):
    id: str
    episode: int | None = None
    reason: str


class DatasetManifest(Declaring, Versioned):
    format: int = DATASET_FORMAT
    rate_hz: float
    lookahead: int
    """In periods. With the rate, it fixes the low-pass."""
    latency_s: float
    """The furthest that any row looks ahead."""
    timing: dict[str, ChannelTiming] = Field(default_factory=dict)
    """By channel. simlog 0.1 did not store it."""
    delay_s: float
    """How much later than a row its controls were taken."""
    max_step_ns: int
    """Rows of an episode that are further apart than this have a gap between them."""
    gravity: bool | None
    """Whether the accelerations include gravity; null if there are none."""
    channels: list[AnyChannelName]
    units: dict[str, str]
    skipped_channels: dict[str, str]
    """Channels that some runs have and the dataset does not, each with the reason."""
    split_by: str
    """run, episode, lap, time, or a tag's name."""
    splits: dict[SplitName, SplitInfo]
    statistics: dict[str, Statistics]
    """From the train split alone."""
    notes: list[str]
    recipe: dict[str, JsonValue]
    runs: list[DatasetRun]
    left_out: list[LeftOut]
    file_crcs: dict[str, int] = Field(default_factory=dict)
    """The CRC-32 of its Parquet files and fingerprints. simlog 0.1 did not store them."""
    card_crc: int | None = None
    """The CRC-32 of README.md as it was written."""

    @field_validator("splits")
    @classmethod
    def _has_every_split(cls, splits: dict[SplitName, SplitInfo]) -> dict[SplitName, SplitInfo]:
        if lacking := [name for name in SPLITS if name not in splits or not splits[name].files]:
            raise ValueError(f"no files are listed for {lacking[0]}.")
        return splits

    @model_validator(mode="after")
    def _declares_its_channels(self) -> "DatasetManifest":
        declared = self.declared
        if unknown := [name for name in self.channels if name not in declared]:
            raise ValueError(f"channels: {unknown[0]} is neither standard nor under custom.")
        return self


def is_dataset(folder: Path) -> bool:
    """Whether a folder is a dataset, even a damaged one: building it again is the remedy."""
    with suppress(OSError), (folder / MANIFEST).open("rb") as file:
        if b'"rate_hz"' in file.read(256):
            return True
    with suppress(OSError, ValueError):
        import pyarrow.parquet as pq

        with (folder / "train" / "part-00000.parquet").open("rb") as file:
            return bool(pq.read_schema(file).names[:3] == ["run_id", "episode", "t_ns"])
    return False
