"""The parameters of `camera-laps`. Validating and hashing them loads no compiled code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, get_args

import xxhash
from pydantic import BeforeValidator, Field, field_validator

from simlog.scenarios import dynamics, racing
from simlog.scenarios.cars import load_car
from simlog.scenarios.tracks import NAMED_TRACKS
from simlog.schemas.tags import AnyCase
from simlog.schemas.userfiles import UserModel, validate

NAME = "camera-laps"
Light = Literal["noon", "morning", "evening", "overcast", "haze", "dusk"]
LIGHTS: tuple[Light, ...] = get_args(Light)


class CameraLaps(UserModel):
    """Laps from rest, with a bonnet camera and the oracle's controls."""

    track: Annotated[str, BeforeValidator(str)] = "club"
    """A name, a seed or a centre-line CSV."""
    direction: Annotated[Literal["cw", "ccw"] | None, AnyCase] = None
    """By default as the track is drawn, which for a seed or a name is "ccw"."""
    laps: int = Field(default=1, ge=1, le=1000)
    car: Annotated[str, BeforeValidator(str)] = "race"
    mu: float = Field(default=1.0, ge=0.3, le=1.5)
    light: Annotated[Light | None, AnyCase] = None
    """By default a random one."""
    rivals: int = Field(default=6, ge=0, le=40)
    """The number of opponents, spread round the lap."""
    disturbance: float = Field(default=0.0, ge=0, le=2)
    """The strength of random disturbances of the controls. At 1 the car seldom leaves the road."""
    seed: int = Field(default=0, ge=0)
    """With the track and the direction, it seeds the scenery, the light and the disturbances."""
    rate_hz: float = Field(default=10.0, ge=2, le=100)
    """The rate of frames and commands."""
    delay_ms: float = Field(default=100.0, ge=0, le=1000, multiple_of=1000 // dynamics.RATE_HZ)
    """From a frame to the moment at which its command starts to act."""

    @field_validator("rate_hz")
    @classmethod
    def _period_is_whole(cls, rate_hz: float) -> float:
        steps = dynamics.RATE_HZ / rate_hz
        if abs(steps - round(steps)) > 1e-3:
            raise ValueError("the period must be a multiple of 10 ms, as at 5, 10, 20 or 25 Hz.")
        return rate_hz

    def _track_key(self) -> bytes:
        name = self.track.strip().lower()
        if name.isdecimal() or name in NAMED_TRACKS or not Path(self.track).is_file():
            return name.encode()
        return Path(self.track).read_bytes()

    def seed_for(self, purpose: str) -> int:
        """The seed of an independent random stream for each `purpose`."""
        key = f" {self.direction or 'ccw'} {self.seed} {purpose}".encode()
        return xxhash.xxh3_64_intdigest(self._track_key() + key)

    @property
    def lighting(self) -> Light:
        return self.light or LIGHTS[self.seed_for("light") % len(LIGHTS)]

    def fingerprint(self) -> str:
        parts = dynamics.VERSION, racing.VERSION, self.model_dump(exclude={"track", "car"})
        text = f"{parts} {load_car(self.car).model_dump_json()}"
        return xxhash.xxh3_128_hexdigest(text.encode() + self._track_key())


def camera_laps(cell: Mapping[str, object]) -> CameraLaps | None:
    """A grid cell's laps, or None if it names another maneuver."""
    parameters = dict(cell)
    if str(parameters.pop("maneuver", "")).strip().lower() != NAME:
        return None
    return validate(CameraLaps, parameters, NAME)
