"""What can be set on each model, with `--set` or in Python."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from simlog.schemas.channels import ChannelName
from simlog.schemas.tags import TagName
from simlog.schemas.userfiles import UserModel
from simlog.trainers.mlp.settings import Hidden, Listed

Word = BeforeValidator(lambda text: str(text).strip().lower().replace("_", "-"))
Curriculum = Literal[
    "none", "self-taught", "anti", "random", "human-1", "human-2", "expert", "given"
]


class SensorSettings(UserModel):
    inputs: Annotated[list[ChannelName] | None, Listed] = None
    """The default is those of the six sensors that the dataset has."""


class PaperSettings(SensorSettings):
    hidden: Hidden = Field(default_factory=lambda: [64, 64, 64])
    epochs: int = Field(default=50, ge=1, le=100_000)
    batch: int = Field(default=32, ge=1, le=65_536)
    learning_rate: float = Field(default=1e-4, gt=0, le=1)
    curriculum: Annotated[Curriculum, Word] = "none"
    theta: int = Field(default=1, ge=1)
    """How many classes are added at a time, and how many epochs pass between additions."""
    classes: Annotated[list[TagName], Listed, Field(min_length=1)] | None = None
    """The tags whose combinations are the classes. The default is mu and pace."""
    order: Annotated[list[str], Listed] = Field(default_factory=list)
    """The classes of the `given` curriculum, easiest first."""
    expert_mu: Annotated[list[float], Listed] = Field(default_factory=lambda: [0.8, 0.9])

    @model_validator(mode="after")
    def _order_is_used(self) -> "PaperSettings":
        if bool(self.order) != (self.curriculum == "given"):
            raise ValueError("order and the curriculum `given` go together. Set both, or neither.")
        return self


class EstimatorSettings(SensorSettings):
    members: int = Field(default=4, ge=2, le=32)
    hidden: Hidden = Field(default_factory=lambda: [64, 64])
    epochs: int = Field(default=20, ge=1, le=100_000)
    """Of each stage. An epoch is one pass over the rows, but 50 to 1,000 steps."""
    batch: int = Field(default=128, ge=1, le=16_384)
    learning_rate: float = Field(default=3e-3, gt=0, le=1)
    weight_decay: float = Field(default=0.02, ge=0, le=1)
    tyres_shown: bool = True
    """False if the driving that it adapts to does not show the rear tyres' stiffness."""


class FilterSettings(SensorSettings):
    epochs: int = Field(default=4, ge=1, le=1000)
    """Rounds of ten least-squares steps."""
