"""What can be set on each driving model, with `--set` or in Python."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from simlog.schemas.userfiles import UserModel

_Lowercase = BeforeValidator(lambda text: str(text).strip().lower())


class ImitationSettings(UserModel):
    epochs: int | None = Field(default=5, ge=1, le=100_000)
    batch: int = Field(default=64, ge=2, le=4096)
    learning_rate: float = Field(default=1e-3, gt=0, le=1)
    frames: int | None = Field(default=None, ge=2)
    """Train on only this many frames, drawn at random."""
    mirror: bool = True
    jitter: int = Field(default=5, ge=0, le=30)
    """The most that a frame is shifted each way, in pixels of the model's input."""
    blur: float = Field(default=1.0, ge=0, le=5)
    """The largest standard deviation of the Gaussian blur, in pixels."""
    light: float = Field(default=0.0, ge=0, le=0.9)
    """The largest change of brightness, as a share. Each colour varies by a third of it."""
    precision: Annotated[Literal["auto", "float32", "bfloat16"], _Lowercase] = "auto"
    """`auto` is bfloat16 where the hardware has it."""


class CnnSettings(ImitationSettings):
    targets: Annotated[Literal["100", "unit"], _Lowercase] = "100"
    """The controls are scaled to -100..100, or to 0..1."""


class ResNetSettings(ImitationSettings):
    speed: bool = True
    pretrained: str | None = None
    """A ResNet-18 on the Hugging Face hub, such as microsoft/resnet-18, or a folder with one."""


class DriverSettings(ImitationSettings):
    epochs: int | None = Field(default=None, ge=1, le=100_000)
    """By default enough to train on `FRAME_BUDGET` frames in all, and at most `MAX_EPOCHS`."""
    batch: int = Field(default=256, ge=2, le=4096)
    learning_rate: float = Field(default=1e-2, gt=0, le=1)
    jitter: int = Field(default=0, ge=0, le=30)
    blur: float = Field(default=0.0, ge=0, le=5)
    light: float = Field(default=0.15, ge=0, le=0.9)
    width: int = Field(default=32, ge=2, le=256)
    """The channels of the first convolution. The others grow with it."""
    rows: int = Field(default=32, ge=16, le=180)
    columns: int = Field(default=128, ge=32, le=320, multiple_of=32)
    """The size of the model's input."""
    caution: float = Field(default=0.1, ge=0, le=1)
    """When driving, the pedals are predicted for a speed that is higher by this share."""
    pitch: float = Field(default=0.0, ge=0, le=15)
    """The most that the horizon is shifted up or down in training, in rows of a frame of 180."""
    brake_bias: float = Field(default=0.0, ge=0, le=10)
    """When driving, this is added to the brake's logit and taken from the throttle's."""
    mirror_average: bool = False
    """With `mirror`, a prediction is the mean of those for the frame and for its mirror image."""


class UserSettings(ImitationSettings):
    """For a network of the user's own."""

    rows: int = Field(default=66, ge=8, le=1024)
    columns: int = Field(default=200, ge=8, le=1024)
    """The size of the network's input."""
    jitter: int = Field(default=0, ge=0, le=30)
    blur: float = Field(default=0.0, ge=0, le=5)
    light: float = Field(default=0.15, ge=0, le=0.9)


FRAME_BUDGET = 2_000_000
MAX_EPOCHS = 15
BONNET_DEFAULTS = {"pitch": 4.0, "caution": 0.13, "brake_bias": 2.0, "mirror_average": True}
"""Those of `driver` for a bonnet camera. Another may look from above, and has no horizon."""

SETTINGS: dict[str, type[ImitationSettings]] = {
    "driver": DriverSettings,
    "paper-cnn": CnnSettings,
    "paper-cnn-speed": CnnSettings,
    "paper-resnet": ResNetSettings,
}
