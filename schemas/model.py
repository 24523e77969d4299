"""A model's folder: `model.json`, the lines of `curves.jsonl`, and saved evaluations."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, JsonValue

from simlog.schemas.custom import CustomOverrides
from simlog.schemas.dataset import Statistics
from simlog.schemas.stored import Declaring, Stored, Versioned
from simlog.schemas.timing import ChannelTiming

MODEL_FORMAT = 1
MANIFEST = "model.json"
MODEL_FILES = (
    r"model\.json|(weights|checkpoint)\.safetensors|seen\.arrow|curves\.jsonl|\.lock|"
    r"evaluations/[^/]+/(evaluation\.json|[^/]+\.(png|jpg))"
)
"""Any other file in a model's folder is the user's."""

_Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63)]


class InputMeaning(Declaring):
    """What a model's inputs mean. Input that means something else is converted or refused.

    `custom` holds the model's custom outputs too.
    """

    channels: list[str] = Field(min_length=1)
    units: dict[str, str]
    rate_hz: float = Field(ge=0.001, le=100_000)
    lookahead: int = Field(ge=2, le=16)
    """In periods. With the rate, it fixes the low-pass."""
    latency_s: float
    timing: dict[str, ChannelTiming] = Field(default_factory=dict)
    """By channel. simlog 0.1 did not store it."""
    delay_s: float = Field(ge=-1e6, le=1e6)
    gravity: bool | None
    """Whether the accelerations include gravity; null if the model reads none."""
    recipe_custom: CustomOverrides = Field(default_factory=dict)
    """The entries for its channels under `[custom]` in the dataset's recipe."""


class Stretch(Stored):
    """Both ends are included."""

    episode: _Int64
    start_ns: _Int64
    end_ns: _Int64


class SeenRun(Stored):
    id: str
    stretches: list[Stretch] | None = None
    """Null if the whole run was for training."""
    clock: str | None = None
    """The clock that timed the stretches."""


class Plugin(Stored):
    """Where a user's network came from. It is told to the user, and never loaded from there."""

    file: str
    name: str
    """Of the class."""
    digest: str
    """Of the code. Comments and layout do not count."""


class Baseline(Stored):
    """What the training rows say of one output."""

    mean: float
    weights: dict[str, float] = Field(default_factory=dict)
    """With `intercept`, the least-squares fit on the inputs."""
    intercept: float = 0


class ModelManifest(Versioned):
    format: int = MODEL_FORMAT
    model: str
    family: str
    plugin: Plugin | None = None
    status: Literal["training", "done"] = "training"
    seed: int
    settings: dict[str, JsonValue]
    dataset: str
    dataset_digest: str
    parent: str | None = None
    """The model that this one was fine-tuned from."""
    parent_digest: str | None = None
    weights_digest: str | None = None
    """The first 16 digits of the weights file's SHA-256. It is checked where it is given."""
    device: str
    inputs: InputMeaning
    outputs: list[str] = Field(min_length=1)
    ahead: int = Field(default=0, ge=0, le=1_000_000)
    """How many rows after its last input the outputs lie."""
    normalization: dict[str, Statistics]
    baselines: dict[str, Baseline] = Field(default_factory=dict)
    """By output. simlog 0.1 did not store them."""
    details: dict[str, JsonValue] = Field(default_factory=dict)
    """What only the model's family understands."""
    seen: list[SeenRun]
    """A parent's runs are included."""


class Sample(Stored):
    """Some predictions beside the truth, in SI."""

    run_id: str
    episode: int
    t_ns: list[int]
    truth: dict[str, list[float]]
    predicted: dict[str, list[float]]


class CurvePoint(Stored):
    """A line of `curves.jsonl`."""

    model_config = ConfigDict(ser_json_inf_nan="null")

    epoch: int
    """How many epochs are done, of `epochs`."""
    epochs: int
    step: int
    elapsed_s: float = 0
    stage: str | None = None
    """For a training in several parts, such as a curriculum's teacher and learner."""
    metrics: dict[str, float | None]
    """`train_loss`, and whatever else is measured."""
    classes: list[str] | None = None
    """The classes that a curriculum trained on in this epoch."""
    samples: list[Sample] = Field(default_factory=list)


class WorstError(Stored):
    output: str
    run_id: str
    episode: int
    t_ns: int
    truth: float
    predicted: float


class Evaluation(Versioned):
    format: int = MODEL_FORMAT
    model: str
    dataset: str
    split: str
    rows: int
    runs: int
    held_out: bool
    """Whether the model trained on none of the rows that were scored."""
    seen_rows: int
    """Rows of the split that the model trained on. They are scored only in `train`."""
    metrics: dict[str, dict[str, JsonValue]]
    """For each output, its figures."""
    conditions: dict[str, dict[str, dict[str, JsonValue]]] = Field(default_factory=dict)
    """The same figures for each value of each tag."""
    baselines: dict[str, dict[str, dict[str, JsonValue]]] = Field(default_factory=dict)
    """For each output, the figures of each trivial prediction on the same rows."""
    loses_to: dict[str, list[str]] = Field(default_factory=dict)
    """For an output, the baselines with a smaller RMS error, the best first."""
    worst: list[WorstError] = Field(default_factory=list)
    plots: list[str] = Field(default_factory=list)
    """File names, in the evaluation's folder."""
    notes: list[str] = Field(default_factory=list)

    def flat(self) -> dict[str, JsonValue]:
        """As `evaluate --json` prints it: each output's figures at the top."""
        return {**self.metrics, **self.model_dump(mode="json", exclude={"metrics"})}
